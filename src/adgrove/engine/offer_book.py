"""A placement's offers and their bids, laid out for quick decisions."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from adgrove.budgets.accounts import Accounts
from adgrove.budgets.auction import Auction
from adgrove.budgets.campaign_table import NO_CAMPAIGN
from adgrove.budgets.delivery import HOUSE
from adgrove.budgets.keywords.index import NO_MATCHES, KeywordIndex, Matches
from adgrove.budgets.keywords.keys import NO_KEYWORDS, Keywords
from adgrove.engine.offer_rules.condition_index import HOLDS, ConditionIndex
from adgrove.engine.offer_rules.conditions import Condition
from adgrove.engine.offer_rules.frequency import Cap, StopCause
from adgrove.errors import AdgroveError, suggest
from adgrove.runtime.arrays import Array, Bools, Ints
from adgrove.runtime.jit import kernel
from adgrove.runtime.name_index import UNKNOWN, NameIndex

_FEW_RETIRED = 100
_ROW = np.dtype(
    [
        ("bid_micros", np.int64),  # The flat bid, or a house offer's value.
        ("starts_s", np.float64),
        ("ends_s", np.float64),
        ("account", np.int32),  # The advertiser's row in `Accounts.table`, or `HOUSE`.
        ("paused", np.bool_),
        ("is_on_any_query", np.bool_),  # It is listed now, as a house offer or with a flat bid.
        ("is_gated", np.bool_),  # Only `ConditionIndex.gated_places` makes it a candidate.
        ("needs_visitor", np.bool_),
        ("first_step", np.int32),  # Of its condition, in the `ConditionIndex`.
        ("min_share", np.float64),
        ("offer", np.int32),  # A number that the listings of one offer share.
        ("campaign", np.int32),  # Its number in the `CampaignTable`, or `NO_CAMPAIGN`.
        ("per_thousand", np.bool_),
    ],
    align=True,
)


@dataclass(frozen=True, slots=True)
class Listing:
    """An offer as the book has it, once for each campaign that it is in.

    With no advertiser, it is a free house offer. A keyword's bid takes the place of the flat bid.
    """

    id: str
    advertiser: str | None = None
    bid_micros: int | None = None
    keywords: Keywords = NO_KEYWORDS
    paused: bool = False
    starts_s: float = -math.inf
    ends_s: float = math.inf
    attributes: Mapping[str, Any] | None = None
    value_micros: int = 0  # What a click on a house offer is worth. It competes like a bid.
    when: Condition | None = None
    cap: Cap | None = None
    stop_after: StopCause | None = None
    min_share: float = 0.0
    campaign: str | None = None
    per_thousand: bool = False  # Whether its bids are for a thousand impressions.

    def __post_init__(self) -> None:
        has_bid = self.bid_micros is not None or self.keywords.bid_count > 0
        if has_bid and self.advertiser is None:
            raise AdgroveError(f"Offer {self.id!r} has a bid but no advertiser to pay it.")
        if not has_bid and self.advertiser is not None:
            raise AdgroveError(f"Offer {self.id!r} has an advertiser but no bid.")
        if (self.bid_micros or 0) < 0:
            raise AdgroveError(f"Offer {self.id!r} has a negative bid.")
        if self.value_micros and self.advertiser is not None:
            raise AdgroveError(f"Offer {self.id!r} has an advertiser, so it cannot have a value.")

    @property
    def highest_bid_micros(self) -> int:
        return max(self.bid_micros or 0, self.keywords.highest_bid_micros)

    def easiest_bid_micros(self, least: int) -> int:
        """Return the bid that is the last to be ruled out: the lowest that reaches `least`."""
        bids = np.append(self.keywords.rows["bid"][: self.keywords.bid_count], self.bid_micros or 0)
        return int(bids.min(where=bids >= least, initial=self.highest_bid_micros))


class OfferBook:
    """An offer's place is its index in `offers`, `ids` and `table`.

    An offer has a *listing*, with a place of its own, for each campaign that it is in.

    What stands at a place never changes, so requests on their way stay right. A changed offer gets
    a new place, and the owner starts a new book once this one `is_mostly_retired`.
    """

    def __init__(
        self, offers: Iterable[Listing], accounts: Accounts, auction: Auction | None = None
    ) -> None:
        self.accounts, self.auction = accounts, auction or Auction()
        self.offers: list[Listing] = []
        self.ids: list[str] = []
        self.table = np.zeros(16, _ROW)
        self.places: dict[str, int] = {}  # One for each offer that is listed now.
        self.names = NameIndex()  # The same, for many at once.
        self._more_places: dict[str, list[int]] = {}  # Of each that has ever had several at once.
        self._listing_count = 0
        self.confirmed_share = 1.0  # Of the ads by the thousand that are shown.
        self.change_count = 0  # Places that were looked up hold only until it rises.
        self.is_paused = False  # As a whole.
        self.has_paid = self.has_house = self.has_paused = self.has_dates = False  # At any place.
        self.has_conditions = self.has_min_shares = False
        self.has_caps = self.has_stops = self.has_campaigns = self.has_thousands = False
        self.lowest_bid_micros = math.inf  # 0 once any offer has keywords.
        self.conditions = ConditionIndex()
        self._index = KeywordIndex()  # Its bidders are places.
        for offer in offers:
            if self._place_in(offer.id, offer.campaign) is not None:
                raise AdgroveError(f"Two offers are named {offer.id!r}.")
            self.put(offer)

    def __contains__(self, name: str) -> bool:
        return name in self.places

    @property
    def is_mostly_retired(self) -> bool:
        return len(self.ids) > 2 * self._listing_count + _FEW_RETIRED

    @property
    def has_shared_offers(self) -> bool:
        return bool(self._more_places)

    def put(self, offer: Listing) -> None:
        """List an offer, in place of any other of its name and campaign."""
        known = self.places.get(offer.id)
        number = len(self.ids) if known is None else self.table["offer"].item(known)
        self.remove(offer.id, offer.campaign)
        if (place := len(self.ids)) == len(self.table):
            self.table = np.concatenate([self.table, np.zeros_like(self.table)])
        account = self.accounts.row(offer.advertiser) if offer.advertiser else HOUSE
        flight = (offer.starts_s, offer.ends_s)
        is_on_any_query = account == HOUSE or bool(offer.bid_micros)
        bid = offer.bid_micros or offer.value_micros
        step, is_gated = self.conditions.put(place, offer.when) if offer.when else (HOLDS, False)
        rules = (is_gated, bool(offer.cap or offer.stop_after), step, offer.min_share)
        campaign = self.accounts.campaigns.number(offer.campaign) if offer.campaign else NO_CAMPAIGN
        listing = (number, campaign, offer.per_thousand)
        self.table[place] = (bid, *flight, account, offer.paused, is_on_any_query, *rules, *listing)
        self.offers.append(offer)
        self.ids.append(offer.id)
        if self.places.setdefault(offer.id, place) != place:
            self._more_places.setdefault(offer.id, []).append(place)
        else:
            self.names.put(offer.id, place)
        self._listing_count += 1
        self.has_campaigns |= campaign != NO_CAMPAIGN
        self.has_thousands |= offer.per_thousand
        self.has_paid |= account != HOUSE
        self.has_house |= account == HOUSE
        if offer.keywords is not NO_KEYWORDS:
            self.lowest_bid_micros = 0
        elif account != HOUSE:
            self.lowest_bid_micros = min(self.lowest_bid_micros, bid)
        self.has_paused |= offer.paused
        self.has_dates |= flight != (-math.inf, math.inf)
        self.has_conditions |= step != HOLDS
        self.has_caps |= offer.cap is not None
        self.has_stops |= offer.stop_after is not None
        self.has_min_shares |= offer.min_share > 0
        self._index.put(place, offer.keywords)

    def index_in_steps(self, offers: Sequence[Listing]) -> Iterator[None]:
        """Do the slow part of putting these offers next, and yield every few milliseconds."""
        for place, offer in enumerate(offers, len(self.ids)):
            yield from self._index.put_in_steps(place, offer.keywords)

    def remove(self, name: str, campaign: str | None = None) -> None:
        vars(self).pop("_on_any_query", None)
        self.change_count += 1
        if (place := self._place_in(name, campaign)) is None:
            return
        if others := [own for own in self.listings(name) if own != place]:
            self.places[name], *self._more_places[name] = others
        else:
            del self.places[name]
        self.names.put(name, self.places.get(name, UNKNOWN))
        self.table["is_on_any_query"][place] = False
        self._index.remove(place)
        self._listing_count -= 1

    def listings(self, name: str) -> list[int]:
        """Return the places where an offer is listed now."""
        place = self.places.get(name)
        return [] if place is None else [place, *self._more_places.get(name, ())]

    def was_shared(self, name: str) -> bool:
        return name in self._more_places

    def are_listings_of(self, places: Ints, name: str) -> Bools:
        place, numbers = self.places.get(name), self.table["offer"]
        return np.asarray(numbers[places] == (-1 if place is None else numbers[place]))

    def widest_cap(self, name: str) -> Cap | None:
        """Return the offer's cap that counts the most showings."""
        caps = [cap for place in self.listings(name) if (cap := self.offers[place].cap)]
        return max(caps) if caps else None

    def every_place(self) -> Ints:
        more = chain.from_iterable(self._more_places.values())
        return np.fromiter(chain(self.places.values(), more), np.int64, self._listing_count)

    def repeats_among(self, names: Sequence[str]) -> list[int]:
        """Return the index in `names` of each further listing that `places_of` adds."""
        return [at for at, name in enumerate(names) for _ in self._more_places.get(name, ())]

    def names_at(self, places: Ints) -> list[str]:
        return list(map(self.ids.__getitem__, places.tolist()))

    def places_of(self, names: Sequence[str]) -> Ints:
        """Return a place for each offer, and then those of their further listings."""
        if isinstance(names, str):
            raise AdgroveError(f"eligible must be a list of offers, such as [{names!r}].")
        places, are_known = self.names.find(names)
        if not are_known:
            name = str(names[int(places.argmin())])
            raise AdgroveError(f"There is no offer {name!r}. {suggest(name, self.places)}")
        if not self._more_places:
            return places
        more = [place for name in names for place in self._more_places.get(name, ())]
        return np.append(places, more) if more else places

    def matches(self, query: str | None) -> Matches:
        """Return the places whose keywords match a query's spelling."""
        return self._index.find(query, len(self.ids)) if query and self._index else NO_MATCHES

    def keyword_of(self, place: int, matches: Matches) -> str | None:
        """Return the keyword that gave an offer its bid, or that ruled it out."""
        at = bisect_left(matches.bidders, place)
        if at == len(matches.bidders) or matches.bidders.item(at) != place:
            return None
        return self.offers[place].keywords.text(matches.numbers.item(at))

    def places_for(self, matches: Matches, passed: Ints) -> Ints:
        """Return the offers that match or need no keyword. Do not change the array.

        It lacks most of those whose conditions cannot hold with these `passed` tests.
        """
        found = matches.bidders
        if len(passed) and self.conditions.has_gates:
            gated = self.conditions.gated_places(passed)
            found = np.sort(np.append(found, gated[self.table["is_on_any_query"][gated]]))
        return _union(self._on_any_query, found) if len(found) else self._on_any_query

    def bids_at(self, starts: Ints, places: Ints, matches: Sequence[Matches]) -> tuple[Ints, Ints]:
        """Return the accounts and bids of some requests' candidates, laid end to end.

        A bid is `NEGATIVE` where a keyword forbids one.
        """
        accounts, bids = _flat_bids(self.table, places)
        for request, own in enumerate(matches if self._index else ()):
            if len(own.bidders):
                _put_keyword_bids(starts, request, places, own.bidders, own.bids_micros, bids)
        return accounts, bids

    def _place_in(self, name: str, campaign: str | None) -> int | None:
        for place in self.listings(name):
            if self.offers[place].campaign == campaign:
                return place
        return None

    @cached_property
    def _on_any_query(self) -> Ints:
        return np.flatnonzero(self.table["is_on_any_query"] & ~self.table["is_gated"])


@kernel
def _union(places: Ints, others: Ints) -> Ints:
    """Merge two rising lists, of which the second may have a place twice."""
    union, count, at = np.empty(len(places) + len(others), np.int64), 0, 0
    for other in others:
        if count and union[count - 1] == other:
            continue
        while at < len(places) and places[at] <= other:
            union[count] = places[at]
            count, at = count + (places[at] < other), at + 1
        union[count], count = other, count + 1
    for place in places[at:]:
        union[count], count = place, count + 1
    return union[:count]


@kernel
def _flat_bids(table: Array, places: Ints) -> tuple[Ints, Ints]:
    accounts, bids = np.empty(len(places), np.int32), np.empty(len(places), np.int64)
    for candidate, place in enumerate(places):
        accounts[candidate], bids[candidate] = table[place]["account"], table[place]["bid_micros"]
    return accounts, bids


@kernel
def _put_keyword_bids(
    starts: Ints, request: int, places: Ints, matched: Ints, matched_bids: Ints, bids: Ints
) -> None:
    at = 0
    for candidate in range(starts[request], starts[request + 1]):
        place = places[candidate]
        if at == len(matched) or matched[at] != place:  # Usually they come in the same order.
            at = np.searchsorted(matched, place)
        if at < len(matched) and matched[at] == place:
            bids[candidate], at = matched_bids[at], at + 1

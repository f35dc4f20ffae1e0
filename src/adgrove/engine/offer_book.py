"""A placement's offers and their bids, laid out for quick decisions."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from adgrove.budgets.accounts import Accounts
from adgrove.budgets.auction import Auction
from adgrove.budgets.delivery import HOUSE
from adgrove.budgets.keywords import keyword_key
from adgrove.errors import AdgroveError, suggest
from adgrove.runtime.arrays import Ints

_FEW_RETIRED = 100
_ROW = np.dtype(
    [
        ("bid_micros", np.int64),  # The flat bid.
        ("starts_s", np.float64),
        ("ends_s", np.float64),
        ("account", np.int32),  # The advertiser's row in `Accounts.table`, or `HOUSE`.
        ("paused", np.bool_),
    ],
    align=True,
)


@dataclass(frozen=True, slots=True)
class Offer:
    """With no advertiser, a free house offer. A keyword's bid takes the place of the flat bid."""

    id: str
    advertiser: str | None = None
    bid_micros: int | None = None
    bids_micros: Mapping[str, int] = field(default_factory=dict)
    paused: bool = False
    starts_s: float = -math.inf
    ends_s: float = math.inf
    attributes: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        has_bid = self.bid_micros is not None or bool(self.bids_micros)
        if has_bid and self.advertiser is None:
            raise AdgroveError(f"Offer {self.id!r} has a bid but no advertiser to pay it.")
        if not has_bid and self.advertiser is not None:
            raise AdgroveError(f"Offer {self.id!r} has an advertiser but no bid.")
        if min(self.bid_micros or 0, 0, *self.bids_micros.values()) < 0:
            raise AdgroveError(f"Offer {self.id!r} has a negative bid.")
        folded: dict[str, int] = {}
        for keyword, bid in self.bids_micros.items():
            if not (key := keyword_key(keyword)):
                raise AdgroveError(f"Offer {self.id!r} has a bid on an empty keyword.")
            if folded.setdefault(key, bid) != bid:
                raise AdgroveError(f"Offer {self.id!r} has two different bids on {key!r}.")
        object.__setattr__(self, "bids_micros", folded)

    @property
    def highest_bid_micros(self) -> int:
        return max([self.bid_micros or 0, *self.bids_micros.values()])


class Bidders(NamedTuple):
    places: Ints
    accounts: Ints
    bids_micros: Ints


class OfferBook:
    """An offer's place is its index in `offers`, `ids` and `table`.

    What stands at a place never changes, so requests on their way stay right. A changed offer gets
    a new place, and the owner starts a new book once this one `is_mostly_retired`.
    """

    def __init__(
        self, offers: Iterable[Offer], accounts: Accounts, auction: Auction | None = None
    ) -> None:
        self.accounts, self.auction = accounts, auction or Auction()
        self.offers: list[Offer] = []
        self.ids: list[str] = []
        self.table = np.zeros(16, _ROW)
        self.places: dict[str, int] = {}  # Of the offers that are listed now.
        self.is_paused = False  # As a whole.
        self.has_paid = self.has_paused = self.has_dates = False  # At any place.
        self._keywords: dict[str, dict[int, int]] = {}  # Each one's bids, by place.
        for offer in offers:
            if offer.id in self:
                raise AdgroveError(f"Two offers are named {offer.id!r}.")
            self.put(offer)

    def __contains__(self, name: str) -> bool:
        return name in self.places

    @property
    def is_mostly_retired(self) -> bool:
        return len(self.ids) > 2 * len(self.places) + _FEW_RETIRED

    def put(self, offer: Offer) -> None:
        """List an offer, in place of any other of its name."""
        self.remove(offer.id)
        if (place := len(self.ids)) == len(self.table):
            self.table = np.concatenate([self.table, np.zeros_like(self.table)])
        account = self.accounts.row(offer.advertiser) if offer.advertiser else HOUSE
        flight = (offer.starts_s, offer.ends_s)
        self.table[place] = (offer.bid_micros or 0, *flight, account, offer.paused)
        self.offers.append(offer)
        self.ids.append(offer.id)
        self.places[offer.id] = place
        self.has_paid |= account != HOUSE
        self.has_paused |= offer.paused
        self.has_dates |= flight != (-math.inf, math.inf)
        for keyword, bid in offer.bids_micros.items():
            self._keywords.setdefault(keyword, {})[place] = bid

    def remove(self, name: str) -> None:
        vars(self).pop("_everyone", None)
        if (place := self.places.pop(name, None)) is not None:
            for keyword in self.offers[place].bids_micros:
                del self._keywords[keyword][place]

    def places_of(self, names: Sequence[str]) -> Ints:
        if isinstance(names, str):
            raise AdgroveError(f"eligible must be a list of offers, such as [{names!r}].")
        try:
            return np.fromiter(map(self.places.__getitem__, names), np.int64, len(names))
        except KeyError as error:
            name = str(error.args[0])
            raise AdgroveError(
                f"There is no offer {name!r}. {suggest(name, self.places)}"
            ) from None

    def bidders(self, places: Ints | None, keyword: str | None) -> Bidders:
        """Return these offers, or all, with their bids on a keyword. Do not change the arrays."""
        found = self._everyone if places is None else self._with_flat_bids(places)
        if not (keyword and (on_keyword := self._keywords.get(keyword))):
            return found
        bids = map(on_keyword.get, found.places.tolist(), found.bids_micros.tolist())
        return found._replace(bids_micros=np.fromiter(bids, np.int64, len(found.places)))

    @cached_property
    def _everyone(self) -> Bidders:
        return self._with_flat_bids(np.fromiter(self.places.values(), np.int64, len(self.places)))

    def _with_flat_bids(self, places: Ints) -> Bidders:
        return Bidders(places, self.table["account"][places], self.table["bid_micros"][places])

"""A placement's offers and their bids, laid out for quick decisions."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from adgrove.budgets.accounts import Accounts
from adgrove.budgets.auction import Auction
from adgrove.budgets.delivery import HOUSE
from adgrove.budgets.keywords import keyword_key
from adgrove.errors import AdgroveError, suggest
from adgrove.runtime.arrays import Ints


@dataclass(frozen=True)
class Offer:
    """With no advertiser, a free house offer. A keyword's bid takes the place of the flat bid."""

    id: str
    advertiser: str | None = None
    bid_micros: int | None = None
    bids_micros: Mapping[str, int] = field(default_factory=dict)
    paused: bool = False
    starts_s: float = -math.inf
    ends_s: float = math.inf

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


class OfferBook:
    """An offer's place is its index in `offers`, and in each of the arrays."""

    def __init__(
        self, offers: Sequence[Offer], accounts: Accounts, auction: Auction | None = None
    ) -> None:
        self.offers, self.accounts, self.auction = offers, accounts, auction or Auction()
        self.ids = [offer.id for offer in offers]
        self._places = {name: place for place, name in enumerate(self.ids)}
        if len(self._places) < len(offers):
            raise AdgroveError(f"Two offers are named {Counter(self.ids).most_common(1)[0][0]!r}.")
        self.places: Ints = np.arange(len(offers))
        rows = [accounts.row(offer.advertiser) if offer.advertiser else HOUSE for offer in offers]
        self.account_rows = np.array(rows, np.int32)
        self.paused = np.array([offer.paused for offer in offers], np.bool_)
        self.starts_s = np.array([offer.starts_s for offer in offers], np.float64)
        self.ends_s = np.array([offer.ends_s for offer in offers], np.float64)
        self.has_paid = any(row != HOUSE for row in rows)
        self.has_dates = bool(np.isfinite([self.starts_s, self.ends_s]).any())
        self._flat_bids = np.array([offer.bid_micros or 0 for offer in offers], np.int64)
        self._index_keywords(offers)

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def _index_keywords(self, offers: Sequence[Offer]) -> None:
        numbers: dict[str, int] = {}
        keys = [key for offer in offers for key in offer.bids_micros]
        keyword = np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)
        bids = np.array([bid for offer in offers for bid in offer.bids_micros.values()], np.int64)
        sizes = np.array([len(offer.bids_micros) for offer in offers], np.int64)
        order = np.argsort(keyword)
        self._keywords, self._bids = numbers, bids[order]
        self._bidders = np.repeat(np.arange(len(offers)), sizes)[order]
        self._starts = [0, *np.bincount(keyword).cumsum().tolist()]

    def bids_on(self, key: str | None) -> Ints:
        """Return each offer's bid on a `keyword_key`, or 0. The caller must not change them."""
        keyword = self._keywords.get(key) if key else None
        if keyword is None:
            return self._flat_bids
        bids, entries = self._flat_bids.copy(), slice(*self._starts[keyword : keyword + 2])
        bids[self._bidders[entries]] = self._bids[entries]
        return bids

    def places_of(self, names: Iterable[str]) -> Ints:
        """Return the distinct places of these offers, in order."""
        if isinstance(names, str):
            raise AdgroveError(f"eligible must be a list of offers, such as [{names!r}].")
        try:
            return np.array(sorted({self._places[name] for name in names}), np.intp)
        except KeyError as error:
            name = str(error.args[0])
            raise AdgroveError(f"There is no offer {name!r}. {suggest(name, self.ids)}") from None

"""Sorting queries into kinds. Queries of one kind draw the same bids, so rules treat them alike.

Where every keyword is exact, each is a kind. Otherwise a query may match one advertiser's phrase
and another's broad keyword, and a kind is added for each such set of bids when it first comes.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np

from adgrove.allocation.bids import Bids
from adgrove.allocation.stream import NOBODY
from adgrove.budgets.keywords.index import KeywordIndex
from adgrove.budgets.keywords.keys import NEGATIVE
from adgrove.budgets.keywords.syntax import MatchType, bid_keyword
from adgrove.budgets.keywords.words import spelling_of, words_of
from adgrove.budgets.pacing.planner import Demand
from adgrove.runtime.arrays import Array, Ints


class QueryKinds:
    """`demand`, `bid_micros` and `click_rate` hold the bids of every kind so far."""

    def __init__(self, bids: Bids, least_bid_micros: int | None = None) -> None:
        """With `least_bid_micros`, only playable bids are kept. The others still take part in
        matching, since a bid that is too low does not give way to a less specific one.
        """
        self._bids, first = bids, bids
        self._is_kept = np.ones(len(bids.bid_micros), np.bool_)
        if least_bid_micros is not None:
            self._is_kept = bids.is_playable(least_bid_micros)
            first = bids.playable(least_bid_micros)
        self.demand, self.bid_micros = first.demand, first.bid_micros
        self.click_rate = first.click_rate
        self._columns = [_Column(own) for own in (*self.demand, self.bid_micros, self.click_rate)]
        self._kinds: dict[bytes, int] = {b"": NOBODY}  # By the numbers of their bids.

    def __len__(self) -> int:
        return len(self.demand.starts) - 1

    def as_bids(self) -> Bids:
        return replace(
            self._bids,
            starts=self.demand.starts,
            advertiser=self.demand.advertiser,
            bid_micros=self.bid_micros,
            click_rate=self.click_rate,
        )

    def numbered(self, queries: Iterable[str]) -> Ints:
        """Return each query's kind, or `NOBODY` where no bid matches."""
        spellings = map(spelling_of, queries)
        if (exact := self._kinds_by_words) is not None:
            return np.array([exact.get(words_of(own), NOBODY) for own in spellings], np.int32)
        return np.array(list(map(self._kind_of, spellings)), np.int32)

    @cached_property
    def _kinds_by_words(self) -> dict[str, int] | None:
        """A shortcut past the index, where no query can match two keywords."""
        kinds: dict[str, int] = {}
        for text, kind in self._bids.keywords.items():
            keyword = bid_keyword(text)
            is_alone = kinds.setdefault(words_of(keyword.spelling), kind) == kind
            if keyword.match != MatchType.EXACT or not is_alone:
                return None
        return None if self._bids.negatives else kinds

    @cached_property
    def _index(self) -> KeywordIndex:
        index = KeywordIndex()
        for advertiser, keywords in enumerate(self._bids.keywords_by_advertiser()):
            index.put(advertiser, keywords)
        return index

    def _kind_of(self, spelling: str) -> int:
        bids, found = self._bids, self._index.find(spelling)
        order, starts = bids.by_advertiser
        matched = order[(starts[found.bidders] + found.numbers)[found.bids_micros != NEGATIVE]]
        kind = self._kinds.setdefault(matched.tobytes(), len(self))
        if kind == len(self):
            self._add_kind(matched[self._is_kept[matched]])
        return kind

    def _add_kind(self, numbers: Ints) -> None:
        bids, (starts, advertiser, worth, bid_micros, click_rate) = self._bids, self._columns
        self.demand = Demand(
            starts.extended(np.array([len(self.bid_micros) + len(numbers)])),
            advertiser.extended(bids.advertiser[numbers]),
            worth.extended(bids.demand.worth[numbers]),
        )
        self.bid_micros = bid_micros.extended(bids.bid_micros[numbers])
        self.click_rate = click_rate.extended(bids.click_rate[numbers])


class _Column:
    """An array with room to spare, so that adding to it takes constant time on average."""

    def __init__(self, values: Array) -> None:
        self._values, self._size = values, len(values)

    def extended(self, more: Array) -> Array:
        start, self._size = self._size, self._size + len(more)
        if self._size > len(self._values):
            self._values = np.pad(self._values, (0, self._size))
        self._values[start : self._size] = more
        return self._values[: self._size]

"""Advertisers' bids and budgets, grouped by keyword."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from adgrove.allocation.stream import NOBODY
from adgrove.budgets.keywords import keyword_key
from adgrove.budgets.pacing.planner import Demand
from adgrove.errors import AdgroveError
from adgrove.money import MICROS
from adgrove.runtime.arrays import Floats, Ints

_MAX_TOTAL_UNITS = 9 * 10**12  # So that a sum of micros fits 64 bits.


@dataclass(frozen=True, eq=False, repr=False)
class Bids:
    """Keyword k's bids are at `starts[k]:starts[k + 1]`, in the order of `advertisers`."""

    advertisers: list[str]
    budget_micros: Ints
    keywords: dict[str, int]
    starts: Ints
    advertiser: Ints
    bid_micros: Ints
    click_rate: Floats
    defaults: tuple[str, ...] = ()  # What options filled in, in sentences.
    notes: tuple[str, ...] = ()  # Already said on the `adgrove` logger.

    @classmethod
    def grouped(
        cls,
        advertisers: list[str],
        budget_micros: Ints,
        keywords: dict[str, int],
        *,
        keyword: Ints,
        advertiser: Ints,
        bid_micros: Ints,
        click_rate: Floats,
    ) -> "Bids":
        """Group bids that come in any order, with keywords and advertisers given by number."""
        if budget_micros.sum(dtype=np.float64) > _MAX_TOTAL_UNITS * MICROS:
            raise AdgroveError(f"The budgets add up to more than {_MAX_TOTAL_UNITS:,}, the limit.")
        order = np.argsort(keyword.astype(np.int64) * len(advertisers) + advertiser)
        return cls(
            advertisers,
            budget_micros.astype(np.int64),
            keywords,
            np.append(0, np.bincount(keyword, minlength=len(keywords)).cumsum()),
            advertiser[order].astype(np.int32),
            bid_micros[order].astype(np.int64),
            click_rate[order].astype(np.float64),
        )

    def __repr__(self) -> str:
        return f"<Bids: {len(self.advertisers):,} advertisers, {len(self.keywords):,} keywords>"

    @cached_property
    def demand(self) -> Demand:
        # Rounded so that 1.00 x 3% ties with 0.30 x 10%.
        worth = np.round(self.bid_micros * self.click_rate, 6)
        return Demand(self.starts, self.advertiser, worth)

    @property
    def keyword(self) -> Ints:
        """The number of each bid's keyword."""
        return np.arange(len(self.keywords)).repeat(np.diff(self.starts))

    def numbered(self, queries: Iterable[str]) -> Ints:
        """Return the number of each query's keyword, or `NOBODY`."""
        find = self.keywords.get
        return np.array([find(keyword_key(query), NOBODY) for query in queries], np.int32)

    def playable(self, least_bid_micros: int) -> "Bids":
        """Return the bids that could ever be shown: neither too low nor above their own budget."""
        kept = self.bid_micros >= least_bid_micros
        kept &= self.bid_micros <= self.budget_micros[self.advertiser]
        if kept.all():
            return self
        return Bids(
            self.advertisers,
            self.budget_micros,
            self.keywords,
            np.append(0, kept.cumsum())[self.starts],
            self.advertiser[kept],
            self.bid_micros[kept],
            self.click_rate[kept],
        )

"""Advertisers' bids and budgets, grouped by keyword."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from adgrove.budgets.keywords.keys import Keywords
from adgrove.budgets.pacing.planner import Demand
from adgrove.errors import AdgroveError
from adgrove.money import MICROS
from adgrove.runtime.arrays import Bools, Floats, Ints

_MAX_TOTAL_UNITS = 9 * 10**12  # So that a sum of micros fits 64 bits.


@dataclass(frozen=True, eq=False, repr=False)
class Bids:
    """The bids on queries of kind k are at `starts[k]:starts[k + 1]`, in order of advertiser.

    The first kinds are the `keywords`, each with the bids made on it. `QueryKinds` may add more.
    """

    advertisers: list[str]
    budget_micros: Ints
    keywords: dict[str, int]  # Written as in an offer's `bids`, and numbered in order.
    starts: Ints
    advertiser: Ints
    bid_micros: Ints
    click_rate: Floats
    negatives: Mapping[int, Sequence[str]] = field(default_factory=dict)  # By advertiser.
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
    def kind(self) -> Ints:
        """Each bid's kind of query."""
        return np.arange(len(self.starts) - 1).repeat(np.diff(self.starts))

    @cached_property
    def by_advertiser(self) -> tuple[Ints, Ints]:
        """The keywords' bids in order of advertiser, and where each advertiser's start."""
        advertiser = self.advertiser[: self.starts[len(self.keywords)]]
        counts = np.bincount(advertiser, minlength=len(self.advertisers))
        return np.argsort(advertiser, kind="stable"), np.append(0, counts.cumsum())

    def keywords_by_advertiser(self) -> Iterator[Keywords]:
        """Yield each advertiser's keywords, in the order of `by_advertiser`."""
        (order, starts), texts = self.by_advertiser, list(self.keywords)
        kinds, bids = self.kind[order].tolist(), self.bid_micros[order].tolist()
        for advertiser, (start, stop) in enumerate(pairwise(starts.tolist())):
            own = {texts[kinds[at]]: bids[at] for at in range(start, stop)}
            yield Keywords(own, self.negatives.get(advertiser, ()))

    def is_playable(self, least_bid_micros: int) -> Bools:
        """Say which bids could ever be shown: neither too low nor above their own budget."""
        is_affordable = self.bid_micros <= self.budget_micros[self.advertiser]
        return is_affordable & (self.bid_micros >= least_bid_micros)

    def playable(self, least_bid_micros: int) -> "Bids":
        if (kept := self.is_playable(least_bid_micros)).all():
            return self
        return replace(
            self,
            starts=np.append(0, kept.cumsum())[self.starts],
            advertiser=self.advertiser[kept],
            bid_micros=self.bid_micros[kept],
            click_rate=self.click_rate[kept],
        )

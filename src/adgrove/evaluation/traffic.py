"""A log's rows as arrays, and the ways to split them."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np

from adgrove.errors import AdgroveError
from adgrove.evaluation.estimates.off_policy import is_binary
from adgrove.runtime.arrays import Floats, Ints
from adgrove.tables import Log
from adgrove.tables.logs.eligible_lists import Eligible

# Up to this many offers may have a model each, or a column each in a table of all the rows.
MOST_OFFERS_APART = 2_000

_FEWEST_ROWS = 30
_STRAY_SHARE = 0.05  # Of an average offer's rows.
_SELDOM = 0.1  # Of an even share.


@dataclass(frozen=True)
class Weighing:
    """What rows of totals add to traffic. Such a row's reward is the mean of its showings."""

    sizes: Floats  # The showings that each row counts for.
    exposures: Floats  # How many independent showings would be as noisy.
    noise: Floats  # The variance of each row's reward.
    are_clicks: bool
    advantages: Floats  # For each offer: what its delivery multiplies its rate by.
    doubts: Floats  # For each offer: the share of its rate that may still be due to its delivery.
    swing: float  # The relative standard error that periods add to all the rates alike.

    def take(self, index: Ints) -> Self:
        return replace(
            self, sizes=self.sizes[index], exposures=self.exposures[index], noise=self.noise[index]
        )


@dataclass(frozen=True)
class Traffic:
    offer_count: int
    offers: Ints
    rewards: Floats
    propensities: Floats
    eligible: Eligible | None = None
    visitors: Ints | None = None
    strays: tuple[int, ...] = ()  # Offers shown too seldom for any policy to be judged on them.
    weighing: Weighing | None = None
    emphasis: Floats | None = None  # What each row counts for. See `estimates.emphasis`.

    def __len__(self) -> int:
        return len(self.offers)

    @property
    def sizes(self) -> Floats:
        """The showings in each row."""
        if self.emphasis is not None:
            return self.emphasis
        return self.weighing.sizes if self.weighing else np.broadcast_to(1.0, len(self))

    @property
    def candidate_counts(self) -> Ints:
        if self.eligible is None:
            return np.broadcast_to(self.offer_count, len(self))
        return self.eligible.sizes

    @property
    def showings(self) -> int:
        return round(float(self.sizes.sum()))

    @property
    def relative_sizes(self) -> Floats | float:
        """What to multiply rows' values by, so that their plain mean is that of the showings."""
        return self.sizes / self.sizes.mean() if self.weighing else 1.0

    @property
    def are_clicks(self) -> bool:
        return self.weighing.are_clicks if self.weighing else is_binary(self.rewards)

    @property
    def measure(self) -> Literal["rate", "amount"]:
        return "rate" if self.are_clicks else "amount"

    @property
    def mean_reward(self) -> float:
        return float((self.relative_sizes * self.rewards).mean())

    @property
    def typical_reward(self) -> float:
        return float(np.abs(self.relative_sizes * self.rewards).mean())

    @property
    def explores_little(self) -> bool:
        """Whether a third of the pairs of a row and an offer had far less than an even chance.

        The weights 1/p of the rows with a fair chance count the pairs that had one.
        """
        fair = self.propensities * self.candidate_counts >= _SELDOM
        return bool(
            (self.sizes[fair] / self.propensities[fair]).sum() < 2 / 3 * self.chances().sum()
        )

    def take(self, index: Ints) -> Self:
        visitors = self.visitors
        return type(self)(
            self.offer_count,
            self.offers[index],
            self.rewards[index],
            self.propensities[index],
            None if self.eligible is None else self.eligible.take(index),
            None if visitors is None else np.unique(visitors[index], return_inverse=True)[1],
            self.strays,
            self.weighing.take(index) if self.weighing else None,
            None if self.emphasis is None else self.emphasis[index],
        )

    def by_offer(self, values: Floats | None = None) -> Floats:
        return np.bincount(self.offers, values, self.offer_count).astype(float)

    def least_propensity(self) -> float:
        """The rarest choice seen, or implied by what a near-certain one left to the others."""
        left = 1 - self.propensities[self.propensities < 1 - 1e-6].max(initial=0)
        return float(min(self.propensities.min(), left / max(self.candidate_counts.max() - 1, 1)))

    def chances(self) -> Floats:
        """Count the showings that could have been of each offer."""
        if self.eligible is None:
            return np.full(self.offer_count, self.sizes.sum())
        return self.eligible.by_offer(self.sizes)


def are_fixed_shares(offers: Ints, propensities: Floats) -> bool:
    usual = np.zeros(offers.max() + 1)
    usual[offers] = propensities
    return np.allclose(propensities, usual[offers], rtol=0.01)


def strays_of(traffic: Traffic) -> tuple[int, ...]:
    """Find offers, such as a test or a typo, whose few rows would outweigh the rest of the log."""
    if traffic.eligible is not None or not are_fixed_shares(traffic.offers, traffic.propensities):
        return ()
    counts = traffic.by_offer(traffic.sizes)
    is_stray = counts < min(_FEWEST_ROWS, _STRAY_SHARE * counts.mean())
    return tuple(np.flatnonzero(is_stray).tolist()) if (~is_stray).sum() > 1 else ()


class Fold(NamedTuple):
    train: Ints
    test: Ints


def random_folds(rows: int, visitors: Ints | None, count: int, seed: int) -> list[Fold]:
    """Hold out every row once. A visitor's rows stay together."""
    groups = np.arange(rows) if visitors is None else visitors
    places = (np.random.default_rng(seed).permutation(int(groups.max()) + 1) % count)[groups]
    return [
        Fold(np.flatnonzero(places != place), np.flatnonzero(places == place))
        for place in np.unique(places)
    ]


def folds_of(log: Log, count: int, seed: int) -> list[Fold]:
    """Split at random or, with times, test each period but the first on what came before it."""
    if log.times is None:
        folds = random_folds(len(log.offers), log.visitors, count, seed)
        if len(folds) < 2:
            raise AdgroveError(f"{log.name} has only one visitor, so none can be held out.")
        return folds
    ordered = np.sort(log.times)
    if ordered[0] == ordered[-1]:
        raise AdgroveError(f"{log.name} cannot be split by time: every row has the same time.")
    second = ordered[np.searchsorted(ordered, ordered[0], "right")]
    starts = np.unique(np.maximum(ordered[len(ordered) * np.arange(1, count) // count], second))
    periods = np.searchsorted(starts, log.times, "right")
    return [
        Fold(np.flatnonzero(periods < period), np.flatnonzero(periods == period))
        for period in range(1, len(starts) + 1)
    ]


def sample_of(index: Ints, most: int, seed: int) -> Ints:
    if len(index) <= most:
        return index
    return np.sort(np.random.default_rng(seed).choice(index, most, replace=False))

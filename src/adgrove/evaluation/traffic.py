"""A log's rows as arrays, and the ways to split them."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from adgrove.errors import AdgroveError
from adgrove.runtime.arrays import Bools, Floats, Ints
from adgrove.tables import Log


@dataclass(frozen=True)
class Traffic:
    offer_count: int
    offers: Ints
    rewards: Floats
    propensities: Floats
    eligible: Bools | None = None
    visitors: Ints | None = None

    def __len__(self) -> int:
        return len(self.offers)

    def take(self, index: Ints) -> Self:
        visitors = self.visitors
        return type(self)(
            self.offer_count,
            self.offers[index],
            self.rewards[index],
            self.propensities[index],
            self.eligible_at(index),
            None if visitors is None else np.unique(visitors[index], return_inverse=True)[1],
        )

    def eligible_at(self, index: Ints) -> Bools | None:
        return None if self.eligible is None else self.eligible[index]

    def by_offer(self, values: Floats | None = None) -> Floats:
        return np.bincount(self.offers, values, self.offer_count).astype(float)

    def least_propensity(self) -> float:
        """The rarest choice seen, or implied by what a near-certain one left to the others."""
        left = 1 - self.propensities[self.propensities < 1 - 1e-6].max(initial=0)
        return float(min(self.propensities.min(), left / max(self.offer_count - 1, 1)))

    def chances(self) -> Floats:
        """Count the rows that could have shown each offer."""
        if self.eligible is None:
            return np.full(self.offer_count, float(len(self)))
        return np.asarray(self.eligible.sum(axis=0), float)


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


def in_parts(index: Ints, offer_count: int, cells: int = 1_000_000) -> list[Ints]:
    """Split rows so that no table of rows x offers is large."""
    return np.array_split(index, 1 + len(index) * offer_count // cells)

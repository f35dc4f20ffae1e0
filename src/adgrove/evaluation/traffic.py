"""A log's rows as arrays, and the ways to split them."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from adgrove.errors import AdgroveError
from adgrove.explore import Explorer
from adgrove.runtime.arrays import Bools, Floats, Ints
from adgrove.tables import Log

_FEWEST_ROWS = 30
_STRAY_SHARE = 0.05  # Of an average offer's rows.
_SELDOM = 0.1  # Of an even share.


@dataclass(frozen=True)
class Traffic:
    offer_count: int
    offers: Ints
    rewards: Floats
    propensities: Floats
    eligible: Bools | None = None
    visitors: Ints | None = None
    strays: tuple[int, ...] = ()  # Offers shown too seldom for any policy to be judged on them.

    def __len__(self) -> int:
        return len(self.offers)

    @property
    def typical_reward(self) -> float:
        return float(np.abs(self.rewards).mean())

    @property
    def explores_little(self) -> bool:
        """Whether a third of the pairs of a row and an offer had far less than an even chance.

        The weights 1/p of the rows with a fair chance count the pairs that had one.
        """
        choices = self.offer_count if self.eligible is None else self.eligible.sum(axis=1)
        fair = self.propensities[self.propensities * choices >= _SELDOM]
        return bool((1 / fair).sum() < 2 / 3 * self.chances().sum())

    def take(self, index: Ints) -> Self:
        visitors = self.visitors
        return type(self)(
            self.offer_count,
            self.offers[index],
            self.rewards[index],
            self.propensities[index],
            None if self.eligible is None else self.eligible[index],
            None if visitors is None else np.unique(visitors[index], return_inverse=True)[1],
            self.strays,
        )

    def choices(
        self, explorer: Explorer, index: Ints, mean: Floats, spread: Floats, untried: Bools | None
    ) -> Floats:
        """Return a policy's probabilities on some rows. One row of estimates serves for all."""
        allowed = np.isin(np.arange(self.offer_count), self.strays, invert=True)
        if self.eligible is not None:
            allowed = self.eligible[index] & allowed
        if self.eligible is not None and len(mean) == 1:
            mean, spread = (np.repeat(own, len(index), axis=0) for own in (mean, spread))
        table = explorer.probabilities(mean, spread, None, allowed, untried)
        return np.broadcast_to(table, (len(index), self.offer_count))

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


def are_fixed_shares(offers: Ints, propensities: Floats) -> bool:
    usual = np.zeros(offers.max() + 1)
    usual[offers] = propensities
    return np.allclose(propensities, usual[offers], rtol=0.01)


def strays_of(traffic: Traffic) -> tuple[int, ...]:
    """Find offers, such as a test or a typo, whose few rows would outweigh the rest of the log."""
    if traffic.eligible is not None or not are_fixed_shares(traffic.offers, traffic.propensities):
        return ()
    counts = traffic.by_offer()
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


def in_parts(index: Ints, offer_count: int, cells: int = 1_000_000) -> list[Ints]:
    """Split rows so that no table of rows x offers is large."""
    return np.array_split(index, 1 + len(index) * offer_count // cells)

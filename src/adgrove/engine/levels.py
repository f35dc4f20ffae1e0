"""Each offer's level: how its rewards since the model's training compare with what was expected.

The model's mean and spread for a candidate are taken as a gamma prior, and the offer's recent
rewards as Poisson counts. So the less sure the model is, the sooner the counts take over.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from adgrove.runtime.arrays import Bools, Floats, Ints
from adgrove.runtime.jit import kernel

_SURPRISE = 3.5  # In standard errors. Past this the offer has changed, however sure the model is.


class Level(NamedTuple):
    """In events: clicks, or amounts divided by the size of the offer's usual one."""

    observed: float = 0.0
    expected: float = 0.0  # By the model, and by now.
    # What else is expected, for each unit of a candidate's mean. It is of the showings that came
    # before the model, and so have no estimate of its own.
    exposure: float = 0.0
    on_trial: float = 0.0  # 1 while it is owed an even share, whatever the model makes of it.


_OBSERVED, _EXPECTED, _EXPOSURE, _ON_TRIAL = range(len(Level._fields))


class Prior(NamedTuple):
    """What all offers' rewards suggest of any one, while there is no model."""

    mean: float
    spread: float


class Levels:
    """One placement's, by an offer's name and by its place in the book."""

    def __init__(self) -> None:
        self.ceiling = 1.0  # The highest mean.
        self.prior: Prior | None = None
        self.by_name: dict[str, Level] = {}
        self._by_place = np.zeros((0, len(Level._fields)))

    def put(self, name: str, places: Iterable[int], level: Level) -> None:
        self.by_name[name] = level
        for place in places:
            if place >= len(old := self._by_place):
                self._by_place = np.zeros((2 * place + 1, old.shape[1]))
                self._by_place[: len(old)] = old
            self._by_place[place] = level

    def without_places(self) -> "Levels":
        """Return the same levels for a new book, less those that have lapsed."""
        other = Levels()
        other.prior = self.prior
        other.by_name = {name: level for name, level in self.by_name.items() if any(level)}
        return other

    def list_at(self, places: Iterable[int], names: Iterable[str]) -> None:
        """Carry levels over to offers' new places."""
        for place, name in zip(places, names, strict=True):
            if level := self.by_name.get(name):
                self.put(name, [place], level)

    def updated(self, places: Ints, mean: Floats, spread: Floats) -> tuple[Floats, Floats]:
        if not self.by_name:
            return mean, spread
        if self.prior:
            mean, spread = np.full(len(mean), self.prior[0]), np.full(len(mean), self.prior[1])
        both = _posterior(self._by_place, places, mean, spread, self.ceiling)
        return both[0], both[1]

    def still_untried(self, places: Ints, mean: Floats, untried: Bools) -> Bools:
        """An offer is tried once it has earned something, or was expected to by now."""
        return _untried(self._by_place, places, mean, untried) if self.by_name else untried


@kernel
def _posterior(table: Floats, places: Ints, means: Floats, spreads: Floats, most: float) -> Floats:
    result = np.empty((2, len(places)))
    for candidate, place in enumerate(places):
        mean, spread = means[candidate], spreads[candidate]
        if place < len(table) and mean > 0:
            observed = table[place, _OBSERVED]
            expected = table[place, _EXPECTED] + table[place, _EXPOSURE] * mean
            variance = (spread / mean) ** 2  # Relative, so it is 1 / the gamma's shape.
            excess = (observed - expected) ** 2 - _SURPRISE**2 * max(observed, expected)
            if excess > 0:
                variance = max(variance, excess / max(expected, 1.0) ** 2)
            gain = 1 + variance * observed
            mean = min(mean * gain / (1 + variance * expected), most)
            spread = mean * math.sqrt(variance / gain)
        result[0, candidate], result[1, candidate] = mean, spread
    return result


@kernel
def _untried(table: Floats, places: Ints, means: Floats, untried: Bools) -> Bools:
    result = untried.copy()
    for candidate, place in enumerate(places):
        if place < len(table):
            expected = table[place, _EXPECTED] + table[place, _EXPOSURE] * means[candidate]
            is_unknown = untried[candidate] and max(table[place, _OBSERVED], expected) < 1
            result[candidate] = is_unknown or table[place, _ON_TRIAL] > 0
    return result

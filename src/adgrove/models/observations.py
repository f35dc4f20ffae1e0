"""What a model learns from."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from adgrove.features import AnyRows, Rows
from adgrove.runtime.arrays import Array, Bools, Floats, Ints

_USUAL_CLICK_RATE = 0.05
_FLUKES, _FLUKE_SIZE = 3, 20
_FOLDS = 4
_EVENTS_TO_HOLD_OUT = 2_000
_ROWS_TO_REFIT = 300_000


@dataclass(frozen=True)
class Observations:
    rows: AnyRows
    offers: Ints
    rewards: Floats
    offer_count: int  # Offers with no rows get a prior.
    propensities: Floats | None = None  # NaN where unknown.
    attributes: Rows | None = None  # One row for each offer.

    def __len__(self) -> int:
        return len(self.rewards)

    def take(self, index: Array | slice) -> Self:
        return replace(
            self,
            rows=self.rows.take(index),
            offers=self.offers[index],
            rewards=self.rewards[index],
            propensities=None if self.propensities is None else self.propensities[index],
        )

    def tamed(self) -> Self:
        """Cap the few amounts that dwarf all others, as one alone would decide every choice."""
        if self.are_clicks or len(self) <= _FLUKES:
            return self
        cap = _FLUKE_SIZE * np.partition(np.abs(self.rewards), -_FLUKES - 1)[-_FLUKES - 1]
        return replace(self, rewards=np.clip(self.rewards, -cap, cap)) if cap else self

    @cached_property
    def are_clicks(self) -> bool:
        return bool(((self.rewards == 0) | (self.rewards == 1)).all())

    @cached_property
    def by_offer(self) -> list[Ints]:
        """The positions of each offer's rows."""
        counts = np.bincount(self.offers, minlength=self.offer_count)
        return np.split(np.argsort(self.offers, kind="stable"), np.cumsum(counts)[:-1])

    @cached_property
    def mean(self) -> float:
        """The mean reward. A click rate stays clear of 0 and 1."""
        if not len(self):
            return _USUAL_CLICK_RATE
        if self.are_clicks:
            return (float(self.rewards.sum()) + 0.5) / (len(self) + 1)
        return float(self.rewards.mean())

    @cached_property
    def variance(self) -> float:
        if self.are_clicks:
            return self.mean * (1 - self.mean)
        return float(self.rewards.var()) or self.mean**2

    @property
    def effect_size(self) -> float:
        """The scale on which offers and visitors may be expected to differ."""
        if self.are_clicks:
            return min(self.mean, 0.5)
        return min(float(np.abs(self.rewards).mean()), math.sqrt(self.variance))

    def events(self, index: Array | slice = slice(None)) -> int:
        """Count the rows that teach something: the clicks, or the misses if those are rarer."""
        rewards = self.rewards[index]
        _, counts = np.unique(rewards, return_counts=True)
        return len(rewards) - int(counts.max(initial=0))

    @property
    def is_worth_refitting(self) -> bool:
        """Whether the held-out rows would add enough to pay for a second fit on all rows."""
        return len(self) < _ROWS_TO_REFIT

    def held_out_folds(self, seed: int) -> list[Bools]:
        """Return disjoint masks of rows to hold out: as few as hold enough events."""
        parts = _FOLDS if self.is_worth_refitting else 2 * _FOLDS
        needed = math.ceil(parts * _EVENTS_TO_HOLD_OUT / max(1, self.events()))
        part_of_row = np.random.default_rng(seed).permutation(len(self)) % parts
        most = _FOLDS if self.is_worth_refitting else 1
        return [part_of_row == part for part in range(min(needed, most))]

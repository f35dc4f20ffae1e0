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
_MOSTLY_EARNING = 0.5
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
    # How much of a showing each row is: its expected reward is this times the true rate. A low
    # slot is part of a showing, and so is a row whose outcome may be still to come. A row of
    # totals may be many.
    exposures: Floats | None = None
    values: Rows | None = None  # Those of each row's candidate.
    history: Floats | None = None  # Columns that say what the visitor did with the offer before.

    def __len__(self) -> int:
        return len(self.rewards)

    def take(self, index: Array | slice) -> Self:
        return replace(
            self,
            rows=self.rows.take(index),
            offers=self.offers[index],
            rewards=self.rewards[index],
            propensities=None if self.propensities is None else self.propensities[index],
            exposures=None if self.exposures is None else self.exposures[index],
            values=None if self.values is None else self.values.take(index),
            history=None if self.history is None else self.history[index],
        )

    def tamed(self) -> Self:
        """Cap the few amounts that dwarf all others, as one alone would decide every choice."""
        if self.are_clicks or self.has_totals or len(self) <= _FLUKES:
            return self
        cap = _FLUKE_SIZE * np.partition(np.abs(self.rewards), -_FLUKES - 1)[-_FLUKES - 1]
        return replace(self, rewards=np.clip(self.rewards, -cap, cap)) if cap else self

    def as_whole_showings(self, chances: Floats, seed: int) -> tuple[Ints, Self]:
        """Return some rows that have the true rates with no exposures, and their positions.

        `chances` estimates how likely a whole showing is to earn anything. Rows that earned
        nothing are thinned out, at even steps through each offer's rows, which adds little noise.
        """
        exposures, rewards = self.exposure_of_rows, self.rewards
        is_rare = self.are_clicks or np.count_nonzero(rewards) < _MOSTLY_EARNING * self.showings
        if is_rare and not self.has_totals:
            shares = np.where(rewards, 1.0, exposures * (1 - chances) / (1 - exposures * chances))
        else:  # Exposure may well scale such amounts, and not only their chance.
            shares, rewards = exposures, rewards / exposures
        order = np.argsort(self.offers, kind="stable")
        reached = np.cumsum(shares[order]) + np.random.default_rng(seed).random()
        kept = np.sort(order[np.diff(np.floor(reached), prepend=0) > 0])
        return kept, replace(self, rewards=rewards, exposures=None).take(kept)

    @property
    def exposure_of_rows(self) -> Floats:
        return np.ones(len(self)) if self.exposures is None else self.exposures

    @property
    def has_totals(self) -> bool:
        return self.exposures is not None and bool((self.exposures > 1).any())

    @cached_property
    def showings(self) -> float:
        return len(self) if self.exposures is None else float(self.exposures.sum())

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
            clicks = float(self.rewards.sum())
            return (clicks + 0.5) / (max(self.showings, clicks) + 1)
        return float(self.rewards.sum()) / self.showings

    @cached_property
    def variance(self) -> float:
        if self.are_clicks:
            return self.mean * (1 - self.mean)
        misses = self.rewards - self.exposure_of_rows * self.mean
        return float(misses @ misses) / self.showings or self.mean**2

    @cached_property
    def offer_variances(self) -> Floats:
        """The variance of each offer's rewards. A sofa's orders vary far more than a magnet's.

        Each offer starts with one reward of the usual size, or one with none yet would seem sure.
        """
        count, exposures = self.offer_count, self.exposure_of_rows
        if self.are_clicks or self.has_totals or not self.variance:
            return np.full(count, self.variance)
        showings = np.bincount(self.offers, exposures, count)
        means = np.bincount(self.offers, self.rewards, count) / (showings + 1e-300)
        squares = np.bincount(
            self.offers, (self.rewards - exposures * means[self.offers]) ** 2, count
        )
        usual = max((self.rewards @ self.rewards / np.abs(self.rewards).sum()) ** 2, self.variance)
        return np.asarray((squares + usual) / (showings + usual / self.variance))

    @property
    def effect_size(self) -> float:
        """The scale on which offers and visitors may be expected to differ."""
        if self.are_clicks:
            return min(self.mean, 0.5)
        return min(float(np.abs(self.rewards).sum()) / self.showings, math.sqrt(self.variance))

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

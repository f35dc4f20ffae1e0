"""A fitted model.

With few offers it is a blend: each offer's rate, plus the weighted departures of its parts from
that rate. The pair model then adds what candidates' values say, and scores offers with no rows.
For a catalog the pair model stands alone.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from adgrove.errors import AdgroveError
from adgrove.features import AnyRows, Rows
from adgrove.models.basis import Basis
from adgrove.models.blend import PARTS, Blend, estimate_blended, estimate_imported
from adgrove.models.describing import Describer
from adgrove.models.linear import Linear
from adgrove.models.pairs.pair_scoring import Pairs, estimate_pairs
from adgrove.models.rates import Rates
from adgrove.models.sets import Sets, flags_of_rows
from adgrove.models.smooth import Smooth
from adgrove.runtime.arrays import Array, Floats, Ints
from adgrove.runtime.threads import in_threads
from adgrove.trees.block_scoring import BLOCK_ROWS
from adgrove.trees.ensemble import Ensemble
from adgrove.trees.scoring import Scorer

__all__ = ["PARTS", "Model", "Slates"]

_CELLS_AT_ONCE = 2_000_000
_NOTHING: Floats = np.empty(0)


class Slates(NamedTuple):
    """Each row's candidates, laid end to end."""

    starts: Ints  # int64: each row's first candidate, then their number.
    outputs: Ints  # int64: each candidate's offer, as the model numbers them.
    tilts: Floats = _NOTHING  # From `Model.tilts`. With none, values are taken to be typical.
    # A table to use in place of the pair model's own profiles, and each candidate's row of it.
    profiles: tuple[Floats, Ints] | None = None

    @classmethod
    def of_everyone(cls, rows: int, offers: int) -> Self:
        return cls(offers * np.arange(rows + 1), np.tile(np.arange(offers), rows))


@dataclass(frozen=True)
class Model:
    are_clicks: bool
    column_variables: Ints
    number_count: int
    rates: Rates
    weights: Floats  # In the order of PARTS.
    boosted: Ensemble | None = None
    logistic: Linear | None = None
    forest: Ensemble | None = None
    smooth: Smooth | None = None
    is_imported: bool = False  # If so, the boosted trees alone give the estimates.
    sets: Sets | None = None  # If given, the trees' flags are these, and not the rows' own.
    pairs: Pairs | None = None
    fitted_on_rates: bool = False  # As for totals. Then no part gives log odds, even of clicks.

    def estimate(self, rows: AnyRows, threads: int = 1) -> tuple[Floats, Floats]:
        """Return each offer's expected reward and its uncertainty, both rows x offers."""
        mean, spread = np.empty((2, len(rows), len(self.rates.mean)))
        self._fill(rows, mean, spread, threads)
        return mean, spread

    def predict(self, rows: AnyRows, threads: int = 1) -> Floats:
        mean = np.empty((len(rows), len(self.rates.mean)))
        self._fill(rows, mean, mean[:0], threads)
        return mean

    def estimate_slates(
        self, contexts: tuple[Floats, Ints, Ints], slates: Slates
    ) -> tuple[Floats, Floats]:
        """Like `estimate` for only each row's candidates, in time that follows their number.

        `contexts` are numbers, starts and flags, as in `Rows`.
        """
        mean, spread, scores = (
            np.empty(len(slates.outputs)),
            np.empty(len(slates.outputs)),
            _NOTHING,
        )
        if self._scorer:
            numbers = contexts[0]
            tested = (numbers, *flags_of_rows(self.sets, numbers)) if self.sets else contexts
            scores = self._scorer.score_some(tested, slates.starts, slates.outputs, *self._layout)
        self._finish(contexts, slates, scores, mean, spread)
        return mean, spread

    def predict_shown(self, rows: AnyRows, offers: Ints, values: Rows | None = None) -> Floats:
        """Return the expected reward of one candidate in each row."""
        mean, tilts = np.empty(len(rows)), self.tilts(values)
        for run, part in rows.parts():
            slates = Slates(np.arange(len(part) + 1), offers[run].astype(np.int64), tilts[run])
            mean[run] = self.estimate_slates((part.numbers, part.starts, part.flags), slates)[0]
        return mean

    def tilts(self, values: Rows | None) -> Floats:
        """Return how candidates' values move their margins, or nothing if they cannot."""
        if values is None or self.pairs is None or not self.pairs.reads_values:
            return _NOTHING
        return self.pairs.tilts(values)

    @property
    def is_for_catalog(self) -> bool:
        """Whether the pair model stands alone, and no part of the blend was fitted."""
        return self.pairs is not None and self.pairs.stands_alone

    def only(self, name: str) -> Self:
        """Return one part as a model of its own. With too few rows for parts, that is the rates."""
        weights = [part == name and getattr(self, part) is not None for part in PARTS]
        return replace(self, weights=np.array(weights, float), smooth=None).trimmed()

    def trimmed(self) -> Self:
        """Drop the parts that have no weight. The smooth one stays, for the uncertainty."""
        unused = [part for part, weight in zip(PARTS, self.weights, strict=True) if not weight]
        return replace(self, **{part: None for part in unused if part != "smooth"})  # type: ignore[arg-type]

    def first_trees(self, count: int) -> Self:
        """Return the model with only the first trees of each offer's forest."""
        return replace(self, forest=self.forest and self.forest.first_trees(count))

    @property
    def trees_in_forest(self) -> int:
        """How many trees each offer's forest has."""
        return int(np.diff(self.forest.output_starts).max()) if self.forest else 0

    @property
    def importance(self) -> Floats:
        """Each variable's share of what the trees' splits gained, or of the linear weights."""
        columns: Floats = np.zeros(len(self.column_variables))
        for trees in (self.forest, self.boosted):
            if trees and trees.column_gains.any():
                columns += trees.column_gains[: len(columns)] / trees.column_gains.sum()
        if self.logistic and not columns.any():
            slots = np.append(np.arange(self.number_count), self.logistic.flag_slots)
            own = np.append((self.logistic.own**2).mean(axis=1), 0.0)
            columns = self.logistic.shared**2 + own[slots]
        if self.pairs and self.is_for_catalog:
            columns = self.pairs.column_importance()
        return np.bincount(self.column_variables, columns) / (columns.sum() or 1)

    def check(self, like: Rows, attributes: Rows, values: Rows) -> None:
        """Refuse arrays that would send a kernel out of bounds on rows shaped like these."""
        rates = self.rates
        offers, numbers, flags = len(rates.mean), like.number_count, like.flag_count
        expected: list[tuple[Array, str, tuple[int, ...]]] = [
            (self.weights, "f8", (len(PARTS),)),
            (self.column_variables, "i8", (numbers + flags,)),
            (rates.rows, "i8", (offers,)),
            *((array, "f8", (offers,)) for array in (rates.mean, rates.spread, rates.prior)),
        ]
        sound = self.number_count == numbers
        sound &= np.array_equal(self.column_variables, like.column_variables)
        for trees, outputs in ((self.forest, offers), (self.boosted, offers + 1)):
            if trees:
                trees.check()
                sound &= trees.number_count == numbers and self._flags_fit(trees, flags)
                expected.append((trees.bases, "f8", (outputs,)))
        shapes: list[tuple[int, ...]]
        if linear := self.logistic:
            shapes = [(numbers,), (numbers,), (offers,), (numbers + flags,), (flags,)]
            shapes.append((max(numbers, linear.flag_slots.max(initial=0) + bool(flags)), offers))
            expected += zip(linear, ["f8"] * 4 + ["i4", "f8"], shapes, strict=True)
        if smooth := self.smooth:
            basis = smooth.basis
            components, bumps, mixed = len(basis.center), len(basis.mixing), len(basis.bump_center)
            slots, entries = (
                max(numbers, basis.flag_slots.max(initial=-1) + 1),
                1 + components + mixed,
            )
            knots = (numbers, max(basis.knots.shape[-1], 1))
            shapes = [knots, knots, (flags,), (slots, components), (components,)]
            shapes += [(components, bumps), (bumps, mixed), (mixed,)]
            expected += zip(basis, ["f4", "f4", "i4"] + ["f4"] * 5, shapes, strict=True)
            expected.append((smooth.weights, "f8", (offers, entries)))
            leading = smooth.leading.size
            expected.append((smooth.leading, "i8", (leading,)))
            expected.append((smooth.covariances, "f4", (offers, entries + math.comb(leading, 2))))
            sound &= bool(((smooth.leading >= 0) & (smooth.leading < entries)).all())
        for array, kind, shape in expected:
            sound &= array.dtype == kind and array.shape == shape and bool(np.isfinite(array).all())
        sound &= self.pairs is None or self.pairs.is_sound(like, attributes, values, offers)
        missing = [getattr(self, part) is None for part in PARTS]
        sound &= not self.is_imported or self.weights.tolist() == [p == "boosted" for p in PARTS]
        if not sound or self.weights[missing].any():
            raise AdgroveError("its arrays do not fit together")

    def _flags_fit(self, trees: Ensemble, flag_count: int) -> bool:
        if self.sets is None:
            return trees.flag_count == flag_count
        is_alone = self.forest is None and not flag_count
        return is_alone and self.sets.are_sound(trees.number_count, trees.flag_count)

    def _finish(
        self,
        contexts: tuple[Floats, Ints, Ints],
        slates: Slates,
        scores: Floats,
        mean: Floats,
        spread: Floats,
    ) -> None:
        """Write the estimates, given the trees' scores. `spread` may be empty."""
        pairs, starts = self.pairs, slates.starts
        if self.is_imported:
            estimate_imported(self.are_clicks, starts, scores, mean, spread)
        elif not (pairs and pairs.stands_alone):
            estimate_blended(self._blend, contexts, starts, slates.outputs, scores, mean, spread)
        if pairs:
            profiles, places = slates.profiles or (pairs.profiles, slates.outputs)
            spread = spread if len(spread) else np.zeros(len(mean))
            chosen = (starts, places, profiles, slates.tilts)
            estimate_pairs(pairs.link, pairs.unit, pairs.visitor, contexts, *chosen, mean, spread)

    def _fill(self, rows: AnyRows, mean: Floats, spread: Floats, threads: int) -> None:
        offers = mean.shape[1]
        step = min(max(512, min(8192, len(rows) // threads + 1)), _CELLS_AT_ONCE // offers + 1)
        if self.sets:  # A row can be in thousands of sets.
            step = min(step, BLOCK_ROWS)

        def fill_from(start: int) -> None:
            part = slice(start, start + step)
            some = rows.take(part).in_memory()
            tested = self.sets.flagged(some) if self.sets else some
            scores = self._scorer.score(tested).ravel() if self._scorer else _NOTHING
            everyone = Slates.of_everyone(len(some), offers)
            contexts = (some.numbers, some.starts, some.flags)
            self._finish(contexts, everyone, scores, mean[part].ravel(), spread[part].ravel())

        _ = self._scorer, self._blend  # Built once, before the threads start.
        in_threads(fill_from, range(0, len(rows), step), threads, "Scoring")

    @cached_property
    def _scorer(self) -> Scorer | None:
        """One scorer for the boosted trees' outputs and then the forests'."""
        used = self.trimmed()
        ensembles = [trees for trees in (used.boosted, used.forest) if trees]
        return Scorer(Ensemble.join(ensembles)) if ensembles else None

    @cached_property
    def _layout(self) -> tuple[int, Ints]:
        """How many of the scorer's outputs are shared, and where each kind of the rest starts."""
        used, offers = self.trimmed(), len(self.rates.mean)
        shared = int(used.boosted is not None)
        return shared, shared + offers * np.arange(shared + (used.forest is not None))

    @cached_property
    def _blend(self) -> Blend:
        smooth = self.smooth or _NO_SMOOTH
        return Blend(
            self.are_clicks,
            self.are_clicks and not self.fitted_on_rates,
            self.weights,
            self.rates.mean,
            self.rates.spread,
            self.logistic or _NO_LINEAR,
            Describer.of(smooth.basis),
            smooth.weights,
            smooth.leading,
            smooth.covariances,
        )


def _empty(*kinds: str) -> list[Array]:
    """Make empty arrays from kinds such as "f4x2", for a kernel that takes one set of types."""
    return [np.empty((0,) * int(kind[-1]), kind[:2]) for kind in kinds]


_NO_LINEAR = Linear(*_empty("f8x1", "f8x1", "f8x1", "f8x1", "i4x1", "f8x2"))
_NO_BASIS = Basis(*_empty("f4x2", "f4x2", "i4x1", "f4x2", "f4x1", "f4x2", "f4x2", "f4x1"))
_NO_SMOOTH = Smooth(_NO_BASIS, *_empty("f8x2", "i8x1", "f4x2"))

"""A fitted pair model, and its estimates.

    margin = x'w[offer] + tilt

x is the visitor's columns. An offer's weights w are what its attributes suggest, plus a part of
its own. The first weight is its level, and the others are its tastes. The tilt is the effect of
the values that the request gave the candidate.

A profile is all that scoring needs of an offer, as one row of floats. So a candidate costs one
short dot product, however many attributes it has and however large the catalog is.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from adgrove.features import Rows
from adgrove.models.pairs.columns import (
    QUANTILES,
    Scale,
    VisitorColumns,
    column_count,
    describe_visitor,
    expand,
)
from adgrove.runtime.arrays import Array, Floats, Ints
from adgrove.runtime.jit import summing_kernel, undispatched

# How a margin becomes a reward: for clicks, for amounts, and for amounts that are often negative.
LOGIT, LOG, IDENTITY = range(3)

# A profile's entries. USUAL_TILT is for an offer with trees or weights of its own in the blend:
# the tilt that their estimates already include. It is NaN for an offer scored by this model alone.
VARIANCE, USUAL_TILT, LEVEL = range(3)

HISTORY_COLUMNS = 2
_WIDEST_MARGIN = 30.0


class Attributes(NamedTuple):
    """What an offer's attributes say of its profile."""

    scale: Scale
    blank: Floats  # The profile of an offer whose attribute columns are all zero.
    effects: Floats  # attribute columns x weights
    variances: Floats  # The posterior variance of each column's effect on the level.
    center: Floats


class Values(NamedTuple):
    scale: Scale
    effects: Floats  # For each column, then the tilt when all are zero.


@dataclass(frozen=True)
class Pairs:
    link: int
    unit: float  # Of amounts.
    stands_alone: bool  # Whether it scores every offer, and not only the untried ones.
    visitor: VisitorColumns
    attributes: Attributes
    values: Values
    profiles: Floats  # For each of the model's outputs.
    history_effects: Floats
    # The part of each level that comes from its visitors' usual history with the offer. A caller
    # that knows the real history takes it out again.
    usual_history: Floats

    @property
    def reads_values(self) -> bool:
        return len(self.values.effects) > 1

    def profiles_of(self, attributes: Rows) -> Floats:
        """Return the profiles of offers that have no rows."""
        rows = attributes.numbers, attributes.starts, attributes.flags
        return prior_profiles(self.attributes, *rows)

    def tilts(self, values: Rows) -> Floats:
        return _tilts(self.values, values.numbers, values.starts, values.flags)

    def column_importance(self) -> Floats:
        """How much each of the context's columns moves the estimates."""
        squares = (self.profiles[:, LEVEL:].astype(float) ** 2).mean(axis=0)
        return np.where(self.visitor.slots, squares[self.visitor.slots], 0.0)

    def is_sound(self, contexts: Rows, attributes: Rows, values: Rows, outputs: int) -> bool:
        """Whether the arrays fit each other, and rows shaped like these."""
        width, described = len(self.visitor.center), column_count(attributes)
        expected: list[tuple[Array, str, tuple[int, ...]]] = [
            (self.visitor.slots, "i4", (contexts.number_count + contexts.flag_count,)),
            (self.visitor.center, "f4", (max(width, 1),)),
            (self.attributes.blank, "f8", (LEVEL + width,)),
            (self.attributes.effects, "f4", (described, width)),
            (self.attributes.variances, "f4", (described,)),
            (self.attributes.center, "f4", (described,)),
            (self.values.effects, "f8", (column_count(values) + 1,)),
            (self.profiles, "f4", (outputs, LEVEL + width)),
            (self.history_effects, "f8", (HISTORY_COLUMNS,)),
            (self.usual_history, "f4", (outputs,)),
        ]
        scales = (self.visitor.scale, self.attributes.scale, self.values.scale)
        for scale, rows in zip(scales, (contexts, attributes, values), strict=True):
            expected += [(part, "f4", (rows.number_count, len(QUANTILES))) for part in scale]
        return (
            all(array.dtype == kind and array.shape == shape for array, kind, shape in expected)
            and all(np.isfinite(own).all() for own, _, _ in expected if own is not self.profiles)
            and bool(np.isfinite(np.delete(self.profiles, USUAL_TILT, axis=1)).all())
            and bool(((self.visitor.slots >= 0) & (self.visitor.slots < width)).all())
            and self.link in (LOGIT, LOG, IDENTITY)
            and 0 < self.unit < math.inf
        )


@summing_kernel
def prior_profiles(attributes: Attributes, numbers: Floats, starts: Ints, flags: Ints) -> Floats:
    row_starts, columns, entries = expand(attributes.scale, numbers, starts, flags)
    profiles = np.empty((len(numbers), len(attributes.blank)), np.float32)
    for row, profile in enumerate(profiles):
        for place, value in enumerate(attributes.blank):
            profile[place] = value
        for at in range(row_starts[row], row_starts[row + 1]):
            column, entry = columns[at], entries[at]
            rise = entry * (entry - 2 * attributes.center[column])
            profile[VARIANCE] += rise * attributes.variances[column]
            for weight in range(len(profile) - LEVEL):
                profile[LEVEL + weight] += entry * attributes.effects[column, weight]
        profile[USUAL_TILT] = np.nan
    return profiles


@summing_kernel
def _tilts(values: Values, numbers: Floats, starts: Ints, flags: Ints) -> Floats:
    row_starts, columns, entries = expand(values.scale, numbers, starts, flags)
    tilts = np.full(len(numbers), values.effects[-1])
    for row in range(len(numbers)):
        for at in range(row_starts[row], row_starts[row + 1]):
            tilts[row] += entries[at] * values.effects[columns[at]]
    return tilts


@undispatched
@summing_kernel
def estimate_pairs(
    link: int,
    unit: float,
    visitor: VisitorColumns,
    contexts: tuple[Floats, Ints, Ints],
    candidate_starts: Ints,
    places: Ints,
    profiles: Floats,
    tilts: Floats,
    mean: Floats,
    spread: Floats,
) -> None:
    """Write each candidate's estimate, or tilt the one that the blend has written.

    `places` are the candidates' rows of `profiles`. With no `tilts`, all are zero.
    """
    numbers, starts, flags = contexts
    x = np.empty(len(visitor.center), np.float32)
    for row in range(len(numbers)):
        describe_visitor(visitor, numbers[row], flags[starts[row] : starts[row + 1]], x)
        for at in range(candidate_starts[row], candidate_starts[row + 1]):
            place, tilt = np.uint64(places[at]), tilts[at] if len(tilts) else 0.0
            if np.isnan(profiles[place, USUAL_TILT]):
                margin = np.float32(0)
                for weight in range(np.uint64(len(x))):
                    margin += x[weight] * profiles[place, np.uint64(LEVEL) + weight]
                variance = max(float(profiles[place, VARIANCE]), 0.0)
                mean[at], spread[at] = _reward(link, unit, float(margin) + tilt, variance)
            elif len(tilts):
                tilt -= profiles[place, USUAL_TILT]
                mean[at], spread[at] = _tilted(link, unit, mean[at], spread[at], tilt)


@summing_kernel
def _reward(link: int, unit: float, margin: float, variance: float) -> tuple[float, float]:
    """Return the mean and standard deviation of the reward, from those of a normal margin."""
    if link == IDENTITY:
        return unit * margin, unit * math.sqrt(variance)
    odds = math.exp(min(max(margin, -_WIDEST_MARGIN), _WIDEST_MARGIN))
    if link == LOG:
        return unit * odds, unit * odds * math.sqrt(variance * (1 + variance / 2))
    rate = odds / (1 + odds)
    stretch = 1 + variance / 2 * (1 - 2 * rate) ** 2
    return rate, rate * (1 - rate) * math.sqrt(variance * stretch)


@summing_kernel
def _tilted(link: int, unit: float, mean: float, spread: float, tilt: float) -> tuple[float, float]:
    if link == IDENTITY:
        return mean + unit * tilt, spread
    factor = math.exp(min(max(tilt, -_WIDEST_MARGIN), _WIDEST_MARGIN))
    if link == LOG:
        return mean * factor, spread * factor
    total = 1 - mean + mean * factor
    return mean * factor / total, spread * factor / total**2

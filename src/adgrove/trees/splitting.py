"""The best split of a node, by the score G²/(H + λ) of its two sides.

A split's test is one integer. For a number it is (column * BINS + bin) * 2 + missing: rows pass
if their bin is higher, and missing rows pass if `missing` is 1. Flag f's test follows all those,
and rows pass if they have the flag.
"""

from typing import Any, NamedTuple

import numpy as np

from adgrove.features.quantiles import BINS
from adgrove.runtime.arrays import Array, Floats, Ints
from adgrove.runtime.jit import inlined
from adgrove.trees.binning import Binned
from adgrove.trees.histogram import hessian_in, rows_in

TESTS_PER_NUMBER = 2 * BINS
LEAF = -1


class Limits(NamedTuple):
    """What a side must have, and λ. Hessians are in fixed-point units."""

    min_rows: int
    min_hessian: float
    reg_lambda: float


class Split(NamedTuple):
    score: float
    test: int
    gradient: int  # The cell of the rows that pass.
    weight: int


class Scratch(NamedTuple):
    """Room for the cuts of one number."""

    gradients: Ints
    weights: Ints
    cuts: Ints
    scores: Floats


def make_scratch() -> Scratch:
    gradients, weights, cuts = np.empty((3, BINS), np.int64)
    return Scratch(gradients, weights, cuts, np.empty(BINS))


@inlined
def score_of(gradient: int, weight: int, limits: Limits) -> float:
    return float(gradient) * float(gradient) / (hessian_in(weight) + limits.reg_lambda)


@inlined
def _split_score(gradient: int, weight: int, node: Split, limits: Limits) -> float:
    """Score the split whose passing side has this cell, or return -1 if it is not allowed."""
    rest = node.weight - weight
    passing, failing = float(hessian_in(weight)), float(hessian_in(rest))
    allowed = min(rows_in(weight), rows_in(rest)) >= limits.min_rows
    allowed &= (passing >= limits.min_hessian) & (failing >= limits.min_hessian)
    passing, failing = passing + limits.reg_lambda, failing + limits.reg_lambda
    top = float(gradient) ** 2 * failing + float(node.gradient - gradient) ** 2 * passing
    return top / (passing * failing) if allowed else -1.0


@inlined
def best_flag_split(
    data: Binned, histogram: Array, group: int, node: Split, best: Split, limits: Limits
) -> tuple[Split, bool]:
    """Try one variable's flags. Also say whether the variable varies within the node."""
    first_test = data.bins.shape[1] * TESTS_PER_NUMBER
    varies = False
    for flag in range(data.flag_groups[group], data.flag_groups[group + 1]):
        gradient, weight = histogram[flag, 0], histogram[flag, 1]
        varies |= (weight != 0) & (weight != node.weight)
        if rows_in(weight) >= limits.min_rows:
            score = _split_score(gradient, weight, node, limits)
            if score > best.score:
                best = Split(score, first_test + flag, gradient, weight)
    return best, varies


@inlined
def best_number_split(
    cells: Array, column: Any, node: Split, best: Split, limits: Limits, scratch: Scratch
) -> tuple[Split, bool]:
    """Try every cut of one number. Also say whether the number varies within the node."""
    missing_gradient, missing_weight = cells[-1, 0], cells[-1, 1]
    gradients, weights, cuts, scores = scratch
    # What lies above each bin that has rows. Empty bins are overwritten, with no branch.
    gradient, weight, count = node.gradient - missing_gradient, node.weight - missing_weight, 0
    for cut in range(len(cells) - 1):
        gradient, weight = gradient - cells[cut, 0], weight - cells[cut, 1]
        end = np.uint64(count)
        gradients[end], weights[end], cuts[end] = gradient, weight, cut
        count += cells[cut, 1] != 0
    for missing in range(2 if missing_weight else 1):
        extra_gradient, extra_weight = missing * missing_gradient, missing * missing_weight
        top = -1  # Floats that are not negative are ordered as their bits are.
        for place in range(count):  # This loop compiles to vector code.
            gradient, weight = gradients[place] + extra_gradient, weights[place] + extra_weight
            scores[place] = _split_score(gradient, weight, node, limits)
            top = max(top, int(np.float64(scores[place]).view(np.int64)))
        highest = np.int64(top).view(np.float64)
        if top >= 0 and highest > best.score:
            winner = 0
            while scores[winner] != highest:
                winner += 1
            gradient, weight = gradients[winner] + extra_gradient, weights[winner] + extra_weight
            # Halfway across the empty bins above, where new values may yet fall.
            cut = (
                (cuts[winner] + cuts[winner + 1] - 1) // 2 if winner + 1 < count else len(cells) - 2
            )
            # With no missing values to learn from, they follow the larger side.
            passes = missing if missing_weight else int(2 * weight > node.weight)
            best = Split(highest, column * TESTS_PER_NUMBER + 2 * cut + passes, gradient, weight)
    return best, count + (missing_weight != 0) > 1

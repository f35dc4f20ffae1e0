"""The best split of a node, by the score G²/(H + λ) of its two sides.

A split's test is one integer. For a number it is (column * BINS + bin) * 2 + missing: rows pass
if their bin is higher, and missing rows pass if `missing` is 1. Flag f's test follows all those,
and rows pass if they have the flag.
"""

from typing import NamedTuple

from adgrove.runtime.arrays import Array
from adgrove.runtime.jit import inlined, lean_kernel
from adgrove.trees.binning import BINS, MISSING, Binned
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


@inlined
def score_of(gradient: int, weight: int, limits: Limits) -> float:
    return float(gradient) * float(gradient) / (hessian_in(weight) + limits.reg_lambda)


@inlined
def _better(best: Split, test: int, gradient: int, weight: int, node: Split, at: Limits) -> Split:
    """Return the split whose passing side has this cell, if it is allowed and beats `best`."""
    rest = node.weight - weight
    if min(rows_in(weight), rows_in(rest)) < at.min_rows:
        return best
    passing, failing = float(hessian_in(weight)), float(hessian_in(rest))
    if min(passing, failing) < at.min_hessian:
        return best
    passing, failing = passing + at.reg_lambda, failing + at.reg_lambda
    # Cross-multiplied, to divide only for a new best.
    top = float(gradient) ** 2 * failing + float(node.gradient - gradient) ** 2 * passing
    if top > best.score * (1 + 1e-13) * passing * failing:
        return Split(top / (passing * failing), test, gradient, weight)
    return best


@lean_kernel
def best_flag_split(
    data: Binned, histogram: Array, group: int, node: Split, best: Split, limits: Limits
) -> tuple[Split, bool]:
    """Try one variable's flags. Also say whether the variable varies within the node."""
    first_test = data.bins.shape[1] * TESTS_PER_NUMBER
    varies = False
    for flag in range(data.flag_groups[group], data.flag_groups[group + 1]):
        gradient, weight = histogram[flag, 0], histogram[flag, 1]
        varies |= (weight != 0) & (weight != node.weight)
        best = _better(best, first_test + flag, gradient, weight, node, limits)
    return best, varies


@lean_kernel
def best_number_split(
    cells: Array, column: int, bin_count: int, node: Split, best: Split, limits: Limits
) -> tuple[Split, bool]:
    """Try every cut of one number. Also say whether the number varies within the node."""
    any_missing = cells[MISSING, 1] != 0
    before = best.test
    varies = False
    for missing in range(2 if any_missing else 1):
        gradient, weight = node.gradient, node.weight
        if not missing:
            gradient, weight = gradient - cells[MISSING, 0], weight - cells[MISSING, 1]
        for cut in range(bin_count):
            gradient, weight = gradient - cells[cut, 0], weight - cells[cut, 1]
            varies |= (weight != 0) & (weight != node.weight)
            test = column * TESTS_PER_NUMBER + 2 * cut + missing
            best = _better(best, test, gradient, weight, node, limits)
            if rows_in(weight) < limits.min_rows and varies:
                break
    if best.test == before:
        return best, varies
    # With no missing values to learn from, they follow the larger side.
    missing = best.test & 1 if any_missing else int(2 * best.weight > node.weight)
    cut = _middle_of_gap(cells, best.test % TESTS_PER_NUMBER // 2, bin_count)
    test = column * TESTS_PER_NUMBER + 2 * cut + missing
    return Split(best.score, test, best.gradient, best.weight), varies


@inlined
def _middle_of_gap(cells: Array, cut: int, bin_count: int) -> int:
    """Move a cut halfway across the empty bins above it, where new values may yet fall."""
    above = cut + 1
    while above < bin_count and cells[above, 1] == 0:
        above += 1
    return (cut + above - 1) // 2 if above < bin_count else bin_count - 1

"""A small regression tree with many outputs, grown best split first.

It is scikit-learn's `DecisionTreeRegressor` with `max_leaf_nodes`, which takes far longer to import
than this takes to run.
"""

import math
from typing import NamedTuple, TypeAlias

import numpy as np

from adgrove.runtime.arrays import Bools, Floats, Ints

_CELLS_AT_ONCE = 1_000_000
_ROUNDING = 1e-12  # As a share of the outputs' squares. A smaller gain is none.


class Cut(NamedTuple):
    gain: float  # The fall in squared error.
    column: int  # The numbers come first, and then the flags.
    highest: float  # Values up to this go left. If infinite, only missing values do not.
    missing_left: bool

    def goes_left(self, values: Floats) -> Bools:
        return np.where(np.isnan(values), self.missing_left, values <= self.highest)


Path: TypeAlias = tuple[tuple[Cut, bool], ...]  # Each cut above a leaf, and whether it is left.
_NO_CUT = Cut(0.0, 0, 0.0, False)


def grow_gain_tree(
    table: Floats, number_count: int, outputs: Floats, leaves: int, least_share: float
) -> tuple[list[Path], Floats]:
    """Return the path to each leaf, and what the cuts on each column gained."""
    fewest, noise = math.ceil(least_share * len(table)), _ROUNDING * np.vdot(outputs, outputs)

    def leaf(path: Path, rows: Ints) -> tuple[Cut, Path, Ints]:
        return _best_cut(table[rows], number_count, outputs[rows], fewest), path, rows

    grown, gains = [leaf((), np.arange(len(table)))], np.zeros(table.shape[1])
    while len(grown) < leaves:
        grown.sort(key=lambda own: own[0].gain)
        if grown[-1][0].gain <= noise:
            break
        cut, path, rows = grown.pop()
        gains[cut.column] += cut.gain
        left = cut.goes_left(table[rows, cut.column])
        grown += [leaf((*path, (cut, side)), rows[left == side]) for side in (True, False)]
    return [path for _, path, _ in grown], gains


def _best_cut(table: Floats, number_count: int, outputs: Floats, fewest: int) -> Cut:
    if len(table) < 2 * fewest:
        return _NO_CUT
    outputs, flags, cuts = outputs - outputs.mean(axis=0), table[:, number_count:], [_NO_CUT]
    step = _CELLS_AT_ONCE // outputs.size + 1
    for first in range(0, number_count, step):
        cuts += _number_cuts(
            table[:, first : min(first + step, number_count)], first, outputs, fewest
        )
    if flags.size:
        gains = _gains(flags.T @ outputs, flags.sum(axis=0), len(table), fewest)
        cuts.append(Cut(gains.max(), number_count + int(gains.argmax()), 0.5, False))
    return max(cuts, key=lambda cut: cut.gain)


def _number_cuts(numbers: Floats, first: int, outputs: Floats, fewest: int) -> list[Cut]:
    """Return the best cut with missing values on the right, and the best with them on the left."""
    order, size, missing = numbers.argsort(axis=0), len(numbers), np.isnan(numbers)
    ordered = np.take_along_axis(numbers, order, 0).astype(float)
    below, above = ordered[:-1], np.where(np.isnan(ordered[1:]), np.inf, ordered[1:])
    sums, counts, cuts = outputs[order[:-1]].cumsum(axis=0), np.arange(1, size)[:, None], []
    for missing_left in (False, True)[: 1 + missing.any()]:
        if missing_left:
            sums, counts = sums + missing.T @ outputs, counts + missing.sum(axis=0)
        gains = _gains(sums, counts, size, fewest) * (below < above)
        at, column = map(int, np.unravel_index(gains.argmax(), gains.shape))
        # With no missing values to learn from, they follow the larger side.
        side = missing_left if missing[:, column].any() else 2 * (at + 1) > size
        middle = (below[at, column] + above[at, column]) / 2
        cuts.append(Cut(gains[at, column], first + column, middle, side))
    return cuts


def _gains(sums: Floats, counts: Floats | Ints, size: int, fewest: int) -> Floats:
    """`sums` are of one side's centered outputs, and `counts` are of its rows."""
    smaller = np.minimum(counts, size - counts).astype(float)
    scale = (smaller >= fewest) * size / np.maximum(smaller * (size - smaller), 1)
    return np.asarray(np.einsum("...o,...o", sums, sums) * scale)

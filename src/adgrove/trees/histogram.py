"""Sums of gradients by bin.

A cell is two int64: the gradient, and the hessian above a count of rows. Both are fixed point, so
one vector add updates all three, a sibling's cells come from an exact subtraction, and the order
of the adds never matters. A histogram holds one cell for each flag, then each number's bins.
"""

import math

import numpy as np

from adgrove.runtime.arrays import Array
from adgrove.runtime.jit import inlined, lean_kernel
from adgrove.trees.binning import COUNT_BITS, Binned
from adgrove.trees.intrinsics import add_pair, prefetch

_ROWS_AHEAD = 12
_ROWS_AHEAD_FOR_NUMBERS = 32  # A row takes less time there, and memory no less.
_COLUMNS_AT_ONCE = 5  # Their cells fit in the first-level cache together.
_ROWS_AT_ONCE = 2048
_CACHE_LINE = 64


def fixed_point_units(gradient_bound: float, hessian_bound: float) -> tuple[float, float]:
    """Return the finest units, powers of two, in which sums up to these bounds fit in a cell."""
    return (
        2.0 ** (math.frexp(max(gradient_bound, 1e-200))[1] - 61),
        2.0 ** (math.frexp(hessian_bound)[1] - (62 - COUNT_BITS)),
    )


@inlined
def one_row(hessian: int) -> int:
    """Return the second half of the cell of one row."""
    return (hessian << COUNT_BITS) | 1


@inlined
def rows_in(weight: int) -> int:
    return weight & ((1 << COUNT_BITS) - 1)


@inlined
def hessian_in(weight: int) -> int:
    return weight >> COUNT_BITS


@lean_kernel
def sum_flags(data: Binned, cells: Array, rows: Array, histogram: Array) -> None:
    """Fill the flags' cells from `rows`."""
    _clear(histogram[: len(data.bitsets)])
    if len(data.flags) == 0:
        return
    starts, flags, last = data.starts, data.flags, len(rows) - 1
    for position, row in enumerate(rows):
        prefetch(starts, rows[min(position + 2 * _ROWS_AHEAD, last)])
        coming = rows[min(position + _ROWS_AHEAD, last)]
        prefetch(cells, coming)
        prefetch(flags, starts[coming])
        prefetch(flags, starts[coming] + 32)
        gradient, weight = cells[row, 0], cells[row, 1]
        for flag in flags[starts[row] : starts[row + 1]]:
            add_pair(histogram, flag, gradient, weight)


@lean_kernel
def sum_numbers(data: Binned, cells: Array, rows: Array, columns: Array, histogram: Array) -> None:
    """Fill the cells of the numbers in `columns` from `rows`."""
    for column in columns:
        _clear(histogram[data.cell_starts[column] : data.cell_starts[column + 1]])
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some_rows = rows[start : start + _ROWS_AT_ONCE]
        for first in range(0, len(columns), _COLUMNS_AT_ONCE):
            group = columns[first : first + _COLUMNS_AT_ONCE]
            _add_columns(data, cells, some_rows, group, histogram)


@inlined
def _add_columns(data: Binned, cells: Array, rows: Array, columns: Array, histogram: Array) -> None:
    # In tuples, the columns and their first cells stay in registers, and their loops unroll.
    bins, last, starts = data.bins, len(columns) - 1, data.cell_starts
    a, b, c = columns[0], columns[min(1, last)], columns[min(2, last)]
    d, e = columns[min(3, last)], columns[min(4, last)]
    firsts = (starts[a], starts[b], starts[c], starts[d], starts[e])
    width, final = bins.shape[1], len(rows) - 1
    for position in range(len(rows)):
        coming = rows[np.uint64(min(position + _ROWS_AHEAD_FOR_NUMBERS, final))]
        prefetch(cells, coming)
        prefetch(bins[0], np.int64(coming) * width + a)
        if width > _CACHE_LINE:
            for column in (b, c, d, e):
                prefetch(bins[0], np.int64(coming) * width + column)
        row = rows[np.uint64(position)]
        gradient, weight = cells[row, 0], cells[row, 1]
        # All reads come first, so that none waits behind a write that might change it.
        found = (bins[row, a], bins[row, b], bins[row, c], bins[row, d], bins[row, e])
        for place in range(_COLUMNS_AT_ONCE):
            if place <= last:
                add_pair(histogram, firsts[place] + found[place], gradient, weight)


@inlined
def _clear(cells: Array) -> None:
    for index in range(len(cells)):
        cells[index, 0] = cells[index, 1] = 0


@lean_kernel
def subtract(histogram: Array, part: Array, size: int) -> None:
    for index in range(size):
        add_pair(histogram, index, -part[index, 0], -part[index, 1])

"""Sums of gradients by bin.

A cell is two int64: the gradient, and the hessian above a count of rows. Both are fixed point, so
one vector add updates all three, a sibling's cells come from an exact subtraction, and the order
of the adds never matters. A histogram holds one cell for each flag, then BINS for each number.
"""

import math

from adgrove.runtime.arrays import Array, Ints
from adgrove.runtime.jit import inlined, lean_kernel
from adgrove.trees.binning import BINS, COUNT_BITS, Binned
from adgrove.trees.intrinsics import add_pair, prefetch

_ROWS_AHEAD = 12
_COLUMNS_AT_ONCE = 6  # Their cells fit in the first-level cache together.
_ROWS_AT_ONCE = 2048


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


@inlined
def first_cell(data: Binned, column: int) -> int:
    return len(data.bitsets) + column * BINS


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
        _clear(histogram[first_cell(data, column) :][:BINS])
    numbers = histogram[len(data.bitsets) :]
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some_rows = rows[start : start + _ROWS_AT_ONCE]
        done = 0
        while done < len(columns):
            # A constant width lets the compiler unroll the loop over columns.
            left = columns[done:]
            if len(left) >= _COLUMNS_AT_ONCE:
                done += _add_columns(data.bins, cells, some_rows, left, _COLUMNS_AT_ONCE, numbers)
            else:
                done += _add_columns(data.bins, cells, some_rows, left, len(left), numbers)


@inlined
def _add_columns(
    bins: Array, cells: Array, rows: Array, columns: Ints, width: int, numbers: Array
) -> int:
    for row in rows:
        gradient, weight, row_bins = cells[row, 0], cells[row, 1], bins[row]
        for position in range(width):
            column = columns[position]
            add_pair(numbers, int(column) * BINS + row_bins[column], gradient, weight)
    return width


@inlined
def _clear(cells: Array) -> None:
    for index in range(len(cells)):
        cells[index, 0] = cells[index, 1] = 0


@lean_kernel
def subtract(histogram: Array, part: Array, size: int) -> None:
    for index in range(size):
        add_pair(histogram, index, -part[index, 0], -part[index, 1])

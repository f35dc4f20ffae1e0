"""Sums of gradients by bin.

A cell is two int64: the gradient, and the hessian above a count of rows. Both are fixed point, so
one vector add updates all three, a sibling's cells come from an exact subtraction, and the order
of the adds never matters. A histogram holds one cell for each flag, then each number's bins.

In a forest most rows may be misses with the same cell: no gradient, and a weight of one. These
"plain" rows come last in every node, and they need only be counted.
"""

import math

import numpy as np

from adgrove.runtime.arrays import Array
from adgrove.runtime.jit import inlined, lean_part
from adgrove.trees.binning import CELLS_AT_ONCE, COUNT_BITS, Binned
from adgrove.trees.intrinsics import add_bits, add_pair, prefetch

_ROWS_AHEAD = 12
_ROWS_AHEAD_FOR_BITS = 24  # A row takes less time there, and memory no less.
_ROWS_AT_ONCE = 512  # They stay in the first-level cache from one column to the next.
_COUNTED_AT_ONCE = 252  # A multiple of four that fits in a byte.
_LISTED_IN_CACHE_LINE = 32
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


@inlined
def sum_listed(data: Binned, cells: Array, rows: Array, histogram: Array) -> None:
    """Add `rows` to the cells in their lists."""
    starts, lists, last = data.starts, data.lists, len(rows) - 1
    for position in range(len(rows) if len(lists) else 0):
        prefetch(starts, rows[np.uint64(min(position + 2 * _ROWS_AHEAD, last))])
        coming = rows[np.uint64(min(position + _ROWS_AHEAD, last))]
        prefetch(cells, coming)
        prefetch(lists, starts[coming])
        prefetch(lists, starts[coming] + _LISTED_IN_CACHE_LINE)
        row = rows[position]
        gradient, weight = cells[row, 0], cells[row, 1]
        at, stop = np.uint64(starts[row]), np.uint64(starts[row + np.uint32(1)])
        while at < stop:
            for _ in range(CELLS_AT_ONCE):
                add_pair(histogram, lists[at], gradient, weight)
                at += np.uint64(1)


@inlined
def count_flags(bit_rows: Array, weight: int, rows: Array, counts: Array, cells: Array) -> None:
    """Add plain `rows` to the flags' `cells`, 64 flags of four rows at a time.

    `counts` has a zero byte for each flag, and is left so.
    """
    last, blank = len(rows) - 1, np.uint32(len(bit_rows) - 1)
    for start in range(0, len(rows), _COUNTED_AT_ONCE):
        for at in range(start, min(start + _COUNTED_AT_ONCE, len(rows)), 4):
            for ahead in range(_ROWS_AHEAD_FOR_BITS, _ROWS_AHEAD_FOR_BITS + 4):
                coming = np.int64(rows[np.uint64(min(at + ahead, last))])
                prefetch(bit_rows, coming)
                prefetch(bit_rows, coming + 1)
            a = rows[np.uint64(at)]
            b = rows[np.uint64(at + 1)] if at + 1 <= last else blank
            c = rows[np.uint64(at + 2)] if at + 2 <= last else blank
            d = rows[np.uint64(at + 3)] if at + 3 <= last else blank
            for word in range(bit_rows.shape[1]):
                # All reads come first, so that the four adds share one load and one store.
                found = bit_rows[a, word], bit_rows[b, word], bit_rows[c, word], bit_rows[d, word]
                for place in range(4):
                    add_bits(counts, word, found[place], 1)
        for flag in range(len(cells)):
            cells[flag, 1] += counts[flag] * weight
        for flag in range(len(counts)):
            counts[flag] = 0


@lean_part
def sum_numbers(
    data: Binned, cells: Array, rows: Array, first_plain: int, columns: Array, histogram: Array
) -> None:
    """Fill the cells of the numbers in `columns` from `rows`."""
    for column in columns:
        clear(histogram[data.cell_starts[column] : data.cell_starts[column + 1]])
    starts, width, last = data.cell_starts, data.bins.shape[1], first_plain - 1
    for position in range(first_plain):
        coming = rows[np.uint64(min(position + _ROWS_AHEAD, last))]
        prefetch(cells, coming)
        prefetch(data.bins[0], np.int64(coming) * width + columns[0])
        prefetch(data.bins[0], np.int64(coming) * width + columns[-1])
        row = rows[position]
        gradient, weight, found = cells[row, 0], cells[row, 1], data.bins[row]
        for place in range(len(columns)):
            column = columns[place]
            add_pair(histogram, starts[column] + found[column], gradient, weight)
    by_column = reads_by_column(data, len(rows))
    for start in range(first_plain, len(rows), _ROWS_AT_ONCE):
        plain, weight = rows[start : start + _ROWS_AT_ONCE], cells[rows[-1], 1]
        for column in columns:
            own = histogram[starts[column] :]
            bins = data.bins_by_column[column] if by_column else data.bins[:, column]
            for position in range(len(plain)):
                add_pair(own, bins[plain[position]], 0, weight)


@inlined
def reads_by_column(data: Binned, node_rows: int) -> bool:
    """Say whether a node's rows lie so close that a column's bins for them share cache lines."""
    return len(data.bins_by_column) > 0 and node_rows * _CACHE_LINE > len(data.bins)


@inlined
def clear(cells: Array) -> None:
    for index in range(len(cells)):
        cells[index, 0] = cells[index, 1] = 0


@inlined
def subtract(histogram: Array, part: Array) -> None:
    for index in range(len(part)):
        add_pair(histogram, index, -part[index, 0], -part[index, 1])

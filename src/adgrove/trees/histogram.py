"""Sums of gradients by bin.

A cell is two int64: the gradient, and the hessian above a count of rows. Both are fixed point, so
one vector add updates all three, a sibling's cells come from an exact subtraction, and the order
of the adds never matters. A histogram holds one cell for each flag, then each number's bins.

In a forest most rows may be misses with the same cell: no gradient, and a weight of one. These
"plain" rows come last in every node, and they need only be counted.
"""

import math
from typing import NamedTuple

import numpy as np

from adgrove.features.quantiles import BINS
from adgrove.runtime.arrays import Array
from adgrove.runtime.jit import inlined, lean_part
from adgrove.trees.binning import CELLS_AT_ONCE, COUNT_BITS, Binned
from adgrove.trees.intrinsics import (
    TALLIED_ROWS,
    TALLIED_WORDS,
    TALLY_DIGITS,
    add_bits,
    add_pair,
    prefetch,
    tally_bits,
)

_ROWS_AHEAD = 12
_COLUMNS_AT_ONCE = 6
_COUNTED_AT_ONCE = 17 * TALLIED_ROWS  # The most that fit in a byte.
_LISTED_IN_CACHE_LINE = 32
_CACHE_LINE = 64


class Counters(NamedTuple):
    """Room to count plain rows in. The counts are zero between uses."""

    of_flags: Array  # uint8
    of_bins: Array  # uint32, BINS for each of _COLUMNS_AT_ONCE numbers
    offsets: Array  # Where those numbers are in a row's bins, or among the columns.
    digits: Array


def make_counters(data: Binned) -> Counters:
    return Counters(
        np.zeros(64 * data.bit_rows.shape[1], np.uint8),
        np.zeros(_COLUMNS_AT_ONCE * BINS, np.uint32),
        np.zeros(_COLUMNS_AT_ONCE, np.uint64),
        np.empty((TALLY_DIGITS, TALLIED_WORDS), np.uint64),
    )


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
def count_flags(bit_rows: Array, weight: int, rows: Array, room: Counters, cells: Array) -> None:
    """Add plain `rows` to the flags' `cells`."""
    counts, words = room.of_flags, (len(cells) + 63) // 64
    for start in range(0, len(rows), _COUNTED_AT_ONCE):
        for at in range(start, min(start + _COUNTED_AT_ONCE, len(rows)), TALLIED_ROWS):
            for coming in rows[at + 2 * TALLIED_ROWS : at + 3 * TALLIED_ROWS]:
                prefetch(bit_rows, coming)
            for first in range(0, words, TALLIED_WORDS):
                tally_bits(room.digits, bit_rows, first, rows, at)
                for word in range(min(words - first, TALLIED_WORDS)):
                    found = room.digits[:, word]
                    # All reads come first, so that the adds share one load and one store.
                    digits = found[0], found[1], found[2], found[3]
                    for digit in range(TALLY_DIGITS):
                        add_bits(counts, first + word, digits[digit], 1 << digit)
        for flag in range(len(cells)):
            cells[flag, 1] += counts[flag] * weight
        for flag in range(len(counts)):
            counts[flag] = 0


@lean_part
def sum_numbers(
    data: Binned,
    cells: Array,
    rows: Array,
    first_plain: int,
    columns: Array,
    room: Counters,
    histogram: Array,
) -> None:
    """Fill the cells of the numbers in `columns` from `rows`."""
    starts, width, last = data.cell_starts, data.bins.shape[1], first_plain - 1
    plain, by_column = rows[first_plain:], reads_by_column(data, len(rows))
    for first in range(0, len(columns), _COLUMNS_AT_ONCE):
        some = columns[first : first + _COLUMNS_AT_ONCE]
        _count_bins(data, plain, some, by_column, room)
        weight = cells[plain[0], 1] if len(plain) else 0
        for place, column in enumerate(some):
            own, counts = histogram[starts[column] :], room.of_bins[place * BINS :]
            for at in range(starts[column + 1] - starts[column]):
                own[at, 0], own[at, 1], counts[at] = 0, counts[at] * weight, 0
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


@inlined
def _count_bins(data: Binned, rows: Array, columns: Array, by_column: bool, room: Counters) -> None:
    """Count `rows` by their bin in each of a few columns, in one pass."""
    table = data.bins_by_column if by_column else data.bins
    row_step, column_step = (1, table.shape[1]) if by_column else (table.shape[1], 1)
    bins, counts, offsets = table.flat, room.of_bins, room.offsets
    for place, column in enumerate(columns):
        offsets[place] = column * column_step
    for position in range(len(rows)):
        start = np.uint64(rows[position] * row_step)
        for place in range(_COLUMNS_AT_ONCE):  # A fixed count, so that it is unrolled.
            if place == len(columns):
                break
            counts[place * BINS + np.int64(bins[start + offsets[place]])] += np.uint32(1)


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
    whole, taken = histogram.flat, part.flat  # Flat, so that the loop compiles to vector code.
    for index in range(np.uint64(part.size)):
        whole[index] -= taken[index]

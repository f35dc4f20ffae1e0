"""Moving a node's rows to its children, LANES rows at a time and with no branch on a row."""

import numpy as np

from adgrove.runtime.arrays import Array
from adgrove.runtime.jit import inlined, lean_part
from adgrove.trees.binning import Binned
from adgrove.trees.histogram import reads_by_column
from adgrove.trees.intrinsics import LANES, bins_within, bits_of_rows, copy_chosen
from adgrove.trees.splitting import TESTS_PER_NUMBER

_EVERY_LANE = (1 << LANES) - 1


def make_room(rows: int) -> tuple[Array, Array]:
    """Return the arrays `rows` and `spare`, with room for whole vectors past their ends."""
    return np.zeros(rows + LANES, np.uint32), np.zeros(rows + 3 * LANES, np.uint32)


@inlined
def partition(data: Binned, test: int, rows: Array, count: int, spare: Array) -> int:
    """Of `rows[:count]`, put those that fail `test` first, keeping their order, and count them."""
    column, numbers = test // TESTS_PER_NUMBER, data.bins.shape[1]
    if column >= numbers:
        return partition_by_bits(
            data.bitsets[test - numbers * TESTS_PER_NUMBER], rows, count, spare
        )
    bins = data.bins_by_column[column] if reads_by_column(data, count) else data.bins[:, column]
    missing_bin = data.cell_starts[column + 1] - data.cell_starts[column] - 1
    cut, highest = test % TESTS_PER_NUMBER // 2, missing_bin - 1 + test % 2
    ends = _begin(rows, count, spare)
    for start in range(0, count, LANES):
        ends = _place(rows, start, count, bins_within(bins, rows, start, cut, highest), spare, ends)
    return _finish(rows, count, spare, ends)


@lean_part
def partition_by_bits(bitset: Array, rows: Array, count: int, spare: Array) -> int:
    """Like `partition`. A row passes if its bit is set in a bitset of bytes."""
    ends = _begin(rows, count, spare)
    for start in range(0, count, LANES):
        ends = _place(rows, start, count, bits_of_rows(bitset, rows, start), spare, ends)
    return _finish(rows, count, spare, ends)


@inlined
def leave_out(bitset: Array, order: Array, rows: Array, spare: Array) -> int:
    """Fill `rows` from `order`, with the rows in `bitset` last, and count the others."""
    for position in range(len(order)):
        rows[position] = order[position]
    return partition_by_bits(bitset, rows, len(order), spare)


@inlined
def _begin(rows: Array, count: int, spare: Array) -> tuple[int, int]:
    """Set aside the next node's first rows, which whole vectors may overwrite."""
    copy_chosen(spare, len(spare) - LANES, rows, count, _EVERY_LANE)
    return 0, 0


@inlined
def _finish(rows: Array, count: int, spare: Array, ends: tuple[int, int]) -> int:
    failed, passed = ends
    for start in range(0, passed, LANES):
        copy_chosen(rows, failed + start, spare, start, _EVERY_LANE)
    copy_chosen(rows, count, spare, len(spare) - LANES, _EVERY_LANE)
    return failed


@inlined
def _place(
    rows: Array, start: int, count: int, passing: int, spare: Array, ends: tuple[int, int]
) -> tuple[int, int]:
    """Add one vector's passing rows to `spare`, and its others to the front of `rows`."""
    own, (failed, passed) = (1 << min(count - start, LANES)) - 1, ends
    passed += copy_chosen(spare, passed, rows, start, own & passing)
    failed += copy_chosen(rows, failed, rows, start, own & ~passing)
    return failed, passed

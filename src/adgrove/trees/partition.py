"""Moving a node's rows to its children."""

import numpy as np

from adgrove.runtime.arrays import Array
from adgrove.runtime.jit import inlined, lean_kernel
from adgrove.trees.binning import Binned
from adgrove.trees.splitting import TESTS_PER_NUMBER


@lean_kernel
def partition(data: Binned, test: int, rows: Array, spare: Array) -> int:
    """Put the rows that fail `test` first, keeping their order, and return how many they are."""
    column = test // TESTS_PER_NUMBER
    failed = passed = np.uint64(0)
    if column < data.bins.shape[1]:
        bins, cut = data.bins[:, column], test % TESTS_PER_NUMBER // 2
        missing_bin = data.cell_starts[column + 1] - data.cell_starts[column] - 1
        highest = missing_bin - 1 + test % 2
        for row in rows:
            passes = (bins[row] > cut) & (bins[row] <= highest)
            failed, passed = _place(row, np.uint64(passes), rows, failed, spare, passed)
    else:
        bitset = data.bitsets[test - data.bins.shape[1] * TESTS_PER_NUMBER]
        for row in rows:
            passes = (bitset[row >> np.uint32(3)] >> (row & np.uint32(7))) & np.uint32(1)
            failed, passed = _place(row, np.uint64(passes), rows, failed, spare, passed)
    tail = rows[np.int64(failed) :]
    for position in range(len(tail)):
        tail[position] = spare[position]
    return len(rows) - len(tail)


@inlined
def _place(
    row: int, passes: np.uint64, rows: Array, failed: np.uint64, spare: Array, passed: np.uint64
) -> tuple[np.uint64, np.uint64]:
    """Write to both sides and advance one, so that there is no branch to mispredict."""
    rows[failed] = row
    spare[passed] = row
    return failed + np.uint64(1) - passes, passed + passes

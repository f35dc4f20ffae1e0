"""Arrays and SciPy sparse matrices as rows of numbers and flags.

A column of zeros and ones is a flag. So is each step of a column that is nearly always zero: it
becomes a few flags, "above this cut" or "below it", and a wide sparse matrix is never made dense.
The rule looks at values alone, so the dense and the sparse form of a matrix give the same model.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
from scipy import sparse

from adgrove.features.rows import Rows
from adgrove.runtime.arrays import Array, Bools, Floats, Ints
from adgrove.runtime.jit import inlined, kernel, lean_kernel
from adgrove.trees.intrinsics import lowest_bit

_SPARSE_SHARE = 0.02
_MOST_CUTS = 16
_NONZERO, _NOT_ONE, _NAN = range(3)
_IMPLIED = np.empty(0, np.int64), np.empty(0, np.int32)  # A dense matrix's row starts and columns.

# Each column's place among the numbers or -1, the cuts' starts, the cuts, and the count of numbers.
Tables: TypeAlias = tuple[Ints, Ints, Floats, int]


@dataclass(frozen=True)
class MatrixLayout:
    is_number: Bools
    cut_starts: Ints  # Each column's first flag, then the number of flags.
    cuts: Floats  # A flag is set by values beyond its cut, as seen from zero.

    @classmethod
    def fit(cls, matrix: Any) -> Self:
        matrix, width = _canonical(matrix), matrix.shape[1]
        counts = np.zeros((width, 3), np.int64)
        _count_values(*_entries(matrix), matrix.shape[0], counts)
        is_binary = counts[:, _NOT_ONE] == 0
        is_rare = (counts[:, _NONZERO] <= _SPARSE_SHARE * matrix.shape[0]) & (counts[:, _NAN] == 0)
        binary, stepped = np.flatnonzero(is_binary), np.flatnonzero(is_rare & ~is_binary)
        owners, steps = _steps(sparse.coo_array(matrix[:, stepped] if len(stepped) else (1, 0)))
        columns = np.append(binary, stepped[owners])
        cuts = np.append(np.full(len(binary), 0.5), steps)[np.argsort(columns, kind="stable")]
        starts = np.append(0, np.bincount(columns, minlength=width).cumsum())
        return cls(~(is_binary | is_rare), starts, cuts)

    @cached_property
    def _variables(self) -> tuple[Ints, Ints]:
        """The column behind each flag, and behind each number."""
        flags = np.repeat(np.arange(len(self.is_number)), np.diff(self.cut_starts))
        return flags, np.flatnonzero(self.is_number)

    @cached_property
    def tables(self) -> Tables:
        places = np.where(self.is_number, np.cumsum(self.is_number) - 1, -1)
        return places, self.cut_starts, self.cuts, int(self.is_number.sum())

    def encode(self, matrix: Any) -> Rows:
        matrix, count = _canonical(matrix), matrix.shape[0]
        if isinstance(matrix, np.ndarray) and self.is_number.all():  # No copy is needed.
            no_flags = np.zeros(count + 1, np.int64), np.empty(0, np.int32)
            return Rows(_writable(matrix, np.float32), *no_flags, *self._variables)
        return Rows(*scan(*_entries(matrix), count, self.tables)[0], *self._variables)


def _steps(matrix: Any) -> tuple[Ints, Floats]:
    """Return each cut's column and place: between distinct values, or between their quantiles.

    Each side of zero in each column is one group, and its cuts run outward.
    """
    values = matrix.data[matrix.data != 0].astype(np.float32)
    sides = 2 * matrix.col[matrix.data != 0].astype(np.int64) + (values > 0)
    # The bits of positive floats sort as the floats do, so one key sorts by group and then size.
    keys = np.sort(sides << 32 | np.abs(values).view(np.int32))
    _, firsts, sizes = np.unique(keys >> 32, return_index=True, return_counts=True)
    is_new = np.diff(keys, prepend=-1) != 0
    crowded = np.add.reduceat(is_new, firsts, dtype=np.int64) > _MOST_CUTS
    kept = is_new & ~crowded.repeat(sizes)
    kept[firsts[crowded, None] + np.arange(_MOST_CUTS) * sizes[crowded, None] // _MOST_CUTS] = True
    keys = keys[kept]
    keys = keys[np.diff(keys, prepend=-1) != 0]
    sides, levels = keys >> 32, keys.astype(np.int32).view(np.float32).astype(np.float64)
    below = np.where(np.diff(sides, prepend=-1) == 0, np.roll(levels, 1), 0)
    return sides // 2, (below + levels) / np.where(sides % 2, 2, -2)


def _canonical(matrix: Any) -> Any:
    """Return the matrix with no entry stored twice, and leave the caller's as it is."""
    if not isinstance(matrix, np.ndarray) and not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def _entries(matrix: Any) -> tuple[Floats, Ints, Ints]:
    """Return values, row starts and columns."""
    if isinstance(matrix, np.ndarray):
        return _writable(matrix.ravel(), np.float32), *_IMPLIED
    starts, columns = _writable(matrix.indptr, np.int64), _writable(matrix.indices, np.int32)
    return _writable(matrix.data, np.float32), starts, columns


def _writable(array: Array, kind: type) -> Array:
    """Give kernels one type of array, so that each compiles once."""
    return np.require(array, kind, ["C", "W"])


@inlined
def _span_of(row: int, starts: Ints, width: int) -> tuple[int, int]:
    return (starts[row], starts[row + 1]) if len(starts) else (row * width, (row + 1) * width)


@inlined
def _column_of(columns: Ints, position: int, row_start: int) -> np.uint64:
    return np.uint64(columns[np.uint64(position)] if len(columns) else position - row_start)


@inlined
def _nonzero_bits(values: Floats) -> int:
    """Return a bit for each of up to 64 values. Vector code finds them, with no branch on each."""
    bits = np.int64(0)
    for place in range(len(values)):
        bits |= np.int64(values[place] != 0) << place
    return bits  # type: ignore[return-value]


@lean_kernel
def _count_values(values: Floats, starts: Ints, columns: Ints, rows: int, counts: Ints) -> None:
    for row in range(rows):
        start, stop = _span_of(row, starts, len(counts))
        for first in range(start, stop, 64):
            bits = _nonzero_bits(values[first : min(first + 64, stop)])
            while bits:
                position, bits = first + lowest_bit(bits), bits & (bits - 1)
                value, column = values[np.uint64(position)], _column_of(columns, position, start)
                counts[column, _NONZERO] += 1
                counts[column, _NOT_ONE] += value != 1
                counts[column, _NAN] += np.isnan(value)


@kernel
def scan(
    values: Floats, starts: Ints, columns: Ints, rows: int, tables: Tables
) -> tuple[tuple[Floats, Ints, Ints], bool]:
    """Read the matrix once, for its numbers, starts and flags. Say if any value is infinite."""
    places, cut_starts, cuts, number_count = tables
    numbers, flag_starts = np.zeros((rows, number_count), np.float32), np.zeros(rows + 1, np.int64)
    flags = np.empty(len(cuts) + len(values) // (1 if len(starts) else 8), np.int32)
    size, has_infinite = 0, False
    for row in range(rows):
        if size + len(cuts) > len(flags):
            full, flags = flags, np.empty(2 * len(flags), np.int32)
            for place in range(size):
                flags[place] = full[place]
        start, stop = _span_of(row, starts, len(places))
        for first in range(start, stop, 64):
            bits = _nonzero_bits(values[first : min(first + 64, stop)])
            while bits:
                position, bits = first + lowest_bit(bits), bits & (bits - 1)
                value, column = values[np.uint64(position)], _column_of(columns, position, start)
                has_infinite |= np.isinf(value)
                if places[column] >= 0:
                    numbers[row, places[column]] = value
                flag = np.uint64(cut_starts[column])
                while flag < np.uint64(cut_starts[column + np.uint64(1)]):
                    if value > cuts[flag] > 0 or value < cuts[flag] < 0:
                        flags[np.uint64(size)] = flag
                        size += 1
                    flag += np.uint64(1)
        flag_starts[row + 1] = size
    return (numbers, flag_starts, flags[:size]), has_infinite

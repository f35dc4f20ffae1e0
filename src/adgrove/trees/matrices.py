"""Arrays and SciPy sparse matrices as rows of numbers and flags.

A column of zeros and ones is a flag. So is each step of a column that is nearly always zero: it
becomes a few flags, "above this cut" or "below it", and a wide sparse matrix is never made dense.
The rule looks at values alone, so the dense and the sparse form of a matrix give the same model.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from adgrove.features.rows import Rows
from adgrove.runtime.arrays import Array, Bools, Floats, Ints
from adgrove.runtime.jit import inlined, kernel

_SPARSE_SHARE = 0.02
_MOST_CUTS = 16
_NONZERO, _NOT_ONE, _NAN = range(3)


@dataclass(frozen=True)
class MatrixLayout:
    is_number: Bools
    cut_starts: Ints  # Each column's first flag, then the number of flags.
    cuts: Floats  # A flag is set by values beyond its cut, as seen from zero.

    @classmethod
    def fit(cls, matrix: Any) -> Self:
        matrix, width = _canonical(matrix), matrix.shape[1]
        counts = np.zeros((width, 3), np.int64)
        _count_values(*_entries(matrix), counts)
        is_binary = counts[:, _NOT_ONE] == 0
        is_rare = (counts[:, _NONZERO] <= _SPARSE_SHARE * matrix.shape[0]) & (counts[:, _NAN] == 0)
        binary, stepped = np.flatnonzero(is_binary), np.flatnonzero(is_rare & ~is_binary)
        owners, steps = _steps(sparse.coo_array(matrix[:, stepped]))
        columns = np.append(binary, stepped[owners])
        cuts = np.append(np.full(len(binary), 0.5), steps)[np.argsort(columns, kind="stable")]
        starts = np.append(0, np.bincount(columns, minlength=width).cumsum())
        return cls(~(is_binary | is_rare), starts, cuts)

    @cached_property
    def _variables(self) -> tuple[Ints, Ints]:
        """The column behind each flag, and behind each number."""
        flags = np.repeat(np.arange(len(self.is_number)), np.diff(self.cut_starts))
        return flags, np.flatnonzero(self.is_number)

    def encode(self, matrix: Any) -> Rows:
        matrix, (flag_variables, number_variables) = _canonical(matrix), self._variables
        if not isinstance(matrix, np.ndarray):
            numbers = matrix[:, number_variables].toarray()
        else:
            numbers = matrix.take(number_variables, axis=1) if len(self.cuts) else matrix
        starts, flags = np.zeros(matrix.shape[0] + 1, np.int64), np.empty(0, np.int32)
        if len(self.cuts):
            # Once to count, and once to write.
            entries = _entries(matrix)
            _find_flags(*entries, self.cut_starts, self.cuts, starts, flags)
            flags = np.empty(starts[-1], np.int32)
            _find_flags(*entries, self.cut_starts, self.cuts, starts, flags)
        return Rows(_writable(numbers, np.float32), starts, flags, flag_variables, number_variables)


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
    """Return values, row starts and columns. A dense matrix has no columns: they are implied."""
    if not isinstance(matrix, np.ndarray):
        values, starts, columns = matrix.data, matrix.indptr, matrix.indices
    else:
        values, columns = matrix.ravel(), np.empty(0, np.int32)
        starts = np.arange(matrix.shape[0] + 1) * matrix.shape[1]
    return _writable(values, np.float32), _writable(starts, np.int64), _writable(columns, np.int32)


def _writable(array: Array, kind: type) -> Array:
    """Give kernels one type of array, so that each compiles once."""
    return np.require(array, kind, ["C", "W"])


@inlined
def _column_of(columns: Ints, position: int, row_start: int) -> int:
    return int(columns[position]) if len(columns) else position - row_start


@kernel
def _count_values(values: Floats, starts: Ints, columns: Ints, counts: Ints) -> None:
    for row in range(len(starts) - 1):
        for position in range(starts[row], starts[row + 1]):
            value = values[position]
            if value != 0:
                column = _column_of(columns, position, starts[row])
                counts[column, _NONZERO] += 1
                counts[column, _NOT_ONE] += value != 1
                counts[column, _NAN] += np.isnan(value)


@kernel
def _find_flags(
    values: Floats,
    starts: Ints,
    columns: Ints,
    cut_starts: Ints,
    cuts: Floats,
    flag_starts: Ints,
    flags: Ints,
) -> None:
    size = 0
    for row in range(len(starts) - 1):
        for position in range(starts[row], starts[row + 1]):
            value = values[position]
            if value == 0:
                continue
            column = _column_of(columns, position, starts[row])
            for flag in range(cut_starts[column], cut_starts[column + 1]):
                if value > cuts[flag] > 0 or value < cuts[flag] < 0:
                    if len(flags):
                        flags[size] = flag
                    size += 1
        flag_starts[row + 1] = size

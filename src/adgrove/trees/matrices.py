"""Arrays and SciPy sparse matrices as rows of numbers and flags.

A column of zeros and ones is a flag. So is each step of a column that is nearly always zero: it
becomes a few flags, "above this cut" or "below it", and a wide sparse matrix is never made dense.
The rule looks at values alone, so the dense and the sparse form of a matrix give the same model.
"""

from dataclasses import dataclass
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
        counts = np.zeros((matrix.shape[1], 3), np.int64)
        _count_values(*_entries(matrix), counts)
        is_binary = counts[:, _NOT_ONE] == 0
        is_rare = (counts[:, _NONZERO] <= _SPARSE_SHARE * matrix.shape[0]) & (counts[:, _NAN] == 0)
        cuts = [np.array([0.5])] * matrix.shape[1]
        stepped = np.flatnonzero(is_rare & ~is_binary)
        if len(stepped):
            columns = sparse.csc_array(matrix[:, stepped])
            values = np.split(columns.data, columns.indptr[1:-1])
            for column, own in zip(stepped, values, strict=True):
                cuts[column] = np.append(-_steps(-own[own < 0]), _steps(own[own > 0]))
        is_number = ~(is_binary | is_rare)
        kept = [own[:0] if dense else own for own, dense in zip(cuts, is_number, strict=True)]
        return cls(is_number, np.cumsum([0, *map(len, kept)]), np.concatenate(kept))

    def encode(self, matrix: Any) -> Rows:
        number_variables = np.flatnonzero(self.is_number)
        flag_variables = np.repeat(np.arange(len(self.is_number)), np.diff(self.cut_starts))
        numbers = matrix if self.is_number.all() else matrix[:, number_variables]
        numbers = numbers if isinstance(numbers, np.ndarray) else numbers.toarray()
        starts, flags = np.zeros(matrix.shape[0] + 1, np.int64), np.empty(0, np.int32)
        if len(self.cuts):
            # Once to count, and once to write.
            _find_flags(*_entries(matrix), self.cut_starts, self.cuts, starts, flags)
            flags = np.empty(starts[-1], np.int32)
            _find_flags(*_entries(matrix), self.cut_starts, self.cuts, starts, flags)
        numbers = np.require(numbers, np.float32, ["C", "W"])
        return Rows(numbers, starts, flags, flag_variables, number_variables)


def _steps(positive: Floats) -> Floats:
    """Return cuts between zero and the distinct values, or between their quantiles."""
    levels = np.unique(positive)
    if len(levels) > _MOST_CUTS:
        levels = np.unique(np.sort(positive)[np.arange(_MOST_CUTS) * len(positive) // _MOST_CUTS])
    return np.asarray((np.append(0.0, levels[:-1]) + levels[: len(levels)]) / 2)


def _entries(matrix: Any) -> tuple[Floats, Ints, Ints]:
    """Return values, row starts and columns. A dense matrix has no columns: they are implied."""
    if not isinstance(matrix, np.ndarray):
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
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

"""Encoded contexts: dense numbers, and sparse yes-or-no flags.

Row `r` has the flags `flags[starts[r]:starts[r + 1]]`, each at most once, in ascending order.
Columns are numbered with the numbers first, so flag `f` is column `number_count + f`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from adgrove.runtime.arrays import Array, Floats, Ints
from adgrove.runtime.jit import kernel


@dataclass(frozen=True)
class Rows:
    numbers: Floats  # float32, rows x numbers, NaN where missing
    starts: Ints  # int64
    flags: Ints  # int32
    flag_variables: Ints  # The variable of each flag, ascending. A category has many flags.
    number_variables: Ints  # The variable of each number.

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def number_count(self) -> int:
        return len(self.number_variables)

    @property
    def flag_count(self) -> int:
        return len(self.flag_variables)

    @property
    def column_variables(self) -> Ints:
        return np.concatenate([self.number_variables, self.flag_variables])

    @property
    def variable_count(self) -> int:
        return int(self.column_variables.max(initial=-1)) + 1

    def take(self, index: Array | slice) -> Self:
        """Return the rows picked by positions, a mask or a slice."""
        picked = np.arange(len(self))[index]
        starts = np.zeros(len(picked) + 1, np.int64)
        np.cumsum(self.starts[picked + 1] - self.starts[picked], out=starts[1:])
        flags = _take_flags(self.starts, self.flags, picked, starts)
        numbers = self.numbers.take(picked, axis=0)
        return type(self)(numbers, starts, flags, self.flag_variables, self.number_variables)

    def flag_matrix(self) -> sparse.csr_array:
        ones = np.ones(len(self.flags), np.float32)
        starts = self.starts.astype(np.int32) if len(ones) < 2**31 else self.starts
        return sparse.csr_array((ones, self.flags, starts), shape=(len(self), self.flag_count))

    def flag_totals(self) -> Ints:
        """Count the rows that have each flag."""
        return _count(self.flags, self.flag_count)

    def commonest_flags(self, most: int, least_rows: int = 0) -> Ints:
        """Return the flags that the most rows have, the commonest first."""
        totals = self.flag_totals()
        commonest = np.argsort(-totals, kind="stable")[:most]
        return commonest[totals[commonest] >= least_rows]

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        lengths = np.concatenate([[0], *(np.diff(part.starts) for part in parts)])
        return cls(
            np.concatenate([part.numbers for part in parts]),
            np.cumsum(lengths),
            np.concatenate([part.flags for part in parts]),
            parts[0].flag_variables,
            parts[0].number_variables,
        )


@kernel
def _take_flags(starts: Ints, flags: Ints, picked: Ints, new_starts: Ints) -> Ints:
    taken = np.empty(new_starts[-1], np.int32)
    for position, row in enumerate(picked):
        for offset in range(starts[row + 1] - starts[row]):
            taken[new_starts[position] + offset] = flags[starts[row] + offset]
    return taken


@kernel
def _count(flags: Ints, flag_count: int) -> Ints:
    totals = np.zeros(flag_count, np.int64)  # np.bincount would first copy the flags as int64.
    for flag in flags:
        totals[flag] += 1
    return totals

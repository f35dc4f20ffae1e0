"""Encoded contexts: dense numbers, and sparse yes-or-no flags.

Row `r` has the flags `flags[starts[r]:starts[r + 1]]`, each at most once, in ascending order.
Columns are numbered with the numbers first, so flag `f` is column `number_count + f`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from adgrove.features.quantiles import fit_edges, to_bins
from adgrove.runtime.arrays import Array, Floats, Ints
from adgrove.runtime.jit import kernel


class AnyRows(ABC):
    """What exact rows and the compact rows of a large log have in common."""

    starts: Ints  # int64
    flags: Array
    flag_variables: Ints  # The variable of each flag, ascending. A category has many flags.
    number_variables: Ints  # The variable of each number.

    def __len__(self) -> int:
        return len(self.starts) - 1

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

    @abstractmethod
    def take(self, index: Array | slice) -> Self:
        """Return the rows picked by positions, a mask or a slice."""

    @abstractmethod
    def with_number(self, values: Floats, variable: int) -> Self: ...

    @abstractmethod
    def in_memory(self) -> "Rows":
        """Return the rows with their numbers as floats. For many rows, use `parts`."""

    @abstractmethod
    def runs(self) -> Iterator[slice]:
        """Yield consecutive runs of rows that fit in memory, and let go of each after its turn."""

    @abstractmethod
    def bin_edges(self) -> Floats: ...

    @abstractmethod
    def binned(self, edges: Floats, threads: int = 1) -> Array:
        """Return rows x numbers. The edges are those of these rows, or of rows that hold them."""

    def parts(self) -> Iterator[tuple[slice, "Rows"]]:
        for run in self.runs():
            yield run, self.take(run).in_memory()

    def flag_totals(self) -> Ints:
        """Count the rows that have each flag."""
        totals = np.zeros(self.flag_count, np.int64)
        for run in self.runs():
            _count(self.flags[self.starts[run.start] : self.starts[run.stop]], totals)
        return totals

    def commonest_flags(self, most: int, least_rows: int = 0) -> Ints:
        """Return the flags that the most rows have, the commonest first."""
        totals = self.flag_totals()
        commonest = np.argsort(-totals, kind="stable")[:most]
        return commonest[totals[commonest] >= least_rows]

    def _positions(self, index: Array | slice) -> tuple[Ints, Ints]:
        """Return the picked rows' positions, and where their flags start once they are taken."""
        if isinstance(index, slice):
            picked = np.arange(*index.indices(len(self)))
        else:
            index = np.asarray(index)
            picked = np.flatnonzero(index) if index.dtype == bool else index.astype(np.int64)
        starts = np.zeros(len(picked) + 1, np.int64)
        np.cumsum(self.starts[picked + 1] - self.starts[picked], out=starts[1:])
        return picked, starts


@dataclass(frozen=True)
class Rows(AnyRows):
    numbers: Floats  # float32, rows x numbers, NaN where missing
    starts: Ints
    flags: Ints  # int32
    flag_variables: Ints
    number_variables: Ints

    def take(self, index: Array | slice) -> Self:
        if isinstance(index, slice) and index.indices(len(self)) == (0, len(self), 1):
            return self
        picked, starts = self._positions(index)
        flags = np.empty(starts[-1], np.int32)
        copy_flags(self.starts, self.flags, picked, starts, flags)
        numbers = self.numbers.take(picked, axis=0)
        return type(self)(numbers, starts, flags, self.flag_variables, self.number_variables)

    def with_number(self, values: Floats, variable: int) -> Self:
        numbers = np.column_stack([self.numbers, values.astype(np.float32)])
        variables = np.append(self.number_variables, variable)
        return replace(self, numbers=numbers, number_variables=variables)

    def in_memory(self) -> Self:
        return self

    def runs(self) -> Iterator[slice]:
        yield slice(0, len(self))

    def bin_edges(self) -> Floats:
        return fit_edges(self.numbers)

    def binned(self, edges: Floats, threads: int = 1) -> Array:
        return to_bins(self.numbers, edges, threads)

    def flag_matrix(self) -> sparse.csr_array:
        ones = np.ones(len(self.flags), np.float32)
        starts = self.starts.astype(np.int32) if len(ones) < 2**31 else self.starts
        return sparse.csr_array((ones, self.flags, starts), shape=(len(self), self.flag_count))

    @classmethod
    def without_columns(cls, count: int) -> Self:
        numbers, starts = np.empty((count, 0), np.float32), np.zeros(count + 1, np.int64)
        no_variables = np.empty(0, np.int64)
        return cls(numbers, starts, np.empty(0, np.int32), no_variables, no_variables)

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
def copy_flags(starts: Ints, flags: Array, picked: Ints, new_starts: Ints, taken: Array) -> None:
    for position, row in enumerate(picked):
        for offset in range(starts[row + 1] - starts[row]):
            taken[new_starts[position] + offset] = flags[starts[row] + offset]


@kernel
def _count(flags: Array, totals: Ints) -> None:
    for flag in flags:  # np.bincount would first copy the flags as int64.
        totals[flag] += 1

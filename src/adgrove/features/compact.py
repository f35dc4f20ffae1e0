"""The rows of a large log: one byte for each number, on disk if need be.

Trees see what they would see of the exact rows. Other models see each number as the median of its
bin, of which there are up to 255.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from adgrove.features.quantiles import fit_edges, from_bins, to_bins, typical_values
from adgrove.features.rows import AnyRows, Rows, copy_flags
from adgrove.runtime.arrays import Array, Floats, Ints
from adgrove.runtime.scratch import Spool, large_array, release

_CELLS_AT_ONCE = 4_000_000
_CELLS_BETWEEN_RELEASES = 64_000_000


@dataclass(frozen=True)
class CompactRows(AnyRows):
    bins: Array  # uint8, rows x numbers
    edges: Floats  # numbers x BINS
    values: Floats  # numbers x BINS: what each bin stands for.
    starts: Ints
    flags: Array  # uint16, or int32 if there are too many
    flag_variables: Ints
    number_variables: Ints

    @classmethod
    def of(cls, rows: Rows, edges: Floats, values: Floats) -> Self:
        flags = rows.flags.astype(np.uint16) if rows.flag_count <= 2**16 else rows.flags
        owners = rows.flag_variables, rows.number_variables
        return cls(to_bins(rows.numbers, edges), edges, values, rows.starts, flags, *owners)

    @classmethod
    def on_disk(cls, parts: Iterable[Self]) -> Self:
        """Join consecutive parts, of which only one has to be in memory at a time."""
        bins, flags, lengths = Spool(np.uint8), None, [np.zeros(1, np.int64)]
        for part in parts:
            flags = flags or Spool(part.flags.dtype)
            bins.append(part.bins)
            flags.append(part.flags)
            lengths.append(np.diff(part.starts))
        assert flags is not None
        starts = np.cumsum(np.concatenate(lengths))
        shape = len(starts) - 1, part.number_count
        return replace(part, bins=bins.mapped().reshape(shape), starts=starts, flags=flags.mapped())

    def take(self, index: Array | slice) -> Self:
        picked, starts = self._positions(index)
        bins = large_array((len(picked), self.number_count), np.uint8)
        flags = large_array((int(starts[-1]),), self.flags.dtype)
        # By where they come from, since reading one row maps the pages of its neighbors too.
        stretches = picked // self._rows_in(_CELLS_BETWEEN_RELEASES)
        ascending = bool((np.diff(stretches) >= 0).all())
        cuts = np.flatnonzero(np.diff(stretches) * ascending) + 1
        for start, stop in zip([0, *cuts], [*cuts, len(picked)], strict=True):
            some = picked[start:stop]
            self.bins.take(some, axis=0, out=bins[start:stop], mode="clip")  # "raise" would copy.
            copy_flags(self.starts, self.flags, some, starts[start:], flags)
            release(self.bins, self.flags, bins, flags)
        return replace(self, bins=bins, starts=starts, flags=flags)

    def with_number(self, values: Floats, variable: int) -> Self:
        column = values.astype(np.float32)[:, None]
        own = fit_edges(column)
        coding = np.vstack([self.edges, own]), np.vstack([self.values, typical_values(column, own)])
        return self.on_disk(
            self.of(part.with_number(values[run], variable), *coding) for run, part in self.parts()
        )

    def in_memory(self) -> Rows:
        numbers, flags = from_bins(self.bins, self.values), self.flags.astype(np.int32)
        return Rows(numbers, self.starts, flags, self.flag_variables, self.number_variables)

    def runs(self) -> Iterator[slice]:
        step = self._rows_in(_CELLS_AT_ONCE)
        for start in range(0, max(len(self), 1), step):
            yield slice(start, min(start + step, len(self)))
            release(self.bins, self.flags)

    def bin_edges(self) -> Floats:
        return self.edges

    def binned(self, edges: Floats, threads: int = 1) -> Array:
        return self.bins

    def _rows_in(self, cells: int) -> int:
        return max(1, cells // (self.number_count + len(self.flags) // max(len(self), 1) + 1))

"""The compact form that trees grow on.

A number becomes a one-byte quantile bin. Flags are kept twice: as each row's list, for histograms,
and as one bitset for each flag, for partitioning.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from adgrove.errors import AdgroveError
from adgrove.features.quantiles import missing_bins
from adgrove.features.rows import AnyRows
from adgrove.runtime.arrays import Array, Floats, Ints
from adgrove.runtime.jit import kernel
from adgrove.runtime.scratch import large_array

COUNT_BITS = 28  # Histograms count rows in this many bits.

_BITSET_BITS = 2**32  # Beyond 2,048 flags, the rarest are left out to keep bitsets this small.
_MOST_FLAGS = 2**16 - 1


class Binned(NamedTuple):
    bins: Array  # uint8, rows x numbers
    # Where each number's bins start in a histogram, which begins with the flags, and then its end.
    # A number's last bin is for missing values.
    cell_starts: Ints
    starts: Ints
    flags: Array  # uint16
    bitsets: Array  # uint8, flags x bytes
    # A split draws candidates: one for each number, then one for each variable that has flags.
    # Those of the i-th such variable are flag_groups[i] up to flag_groups[i + 1].
    flag_groups: Ints


@dataclass(frozen=True)
class Binning:
    edges: Floats  # As in `features.quantiles`.
    kept_flags: Ints
    flag_count: int

    @classmethod
    def fit(cls, rows: AnyRows, min_leaf_rows: int = 1) -> Self:
        room = min(_MOST_FLAGS, max(2048, _BITSET_BITS // max(1, len(rows))))
        kept = np.sort(rows.commonest_flags(room, min_leaf_rows))
        return cls(rows.bin_edges(), kept, rows.flag_count)

    def narrowed(self, rows: AnyRows, min_leaf_rows: int) -> Self:
        """Drop the flags too rare in some rows to fill a leaf. Every node pays for every flag."""
        is_common = rows.flag_totals()[self.kept_flags] >= min_leaf_rows
        return replace(self, kept_flags=self.kept_flags[is_common])

    def apply(self, rows: AnyRows, threads: int = 1) -> Binned:
        if len(rows) >= 2**COUNT_BITS:
            raise AdgroveError(f"Trees take fewer than {2**COUNT_BITS:,} rows, not {len(rows):,}.")
        renumbered = np.full(rows.flag_count, -1, np.int32)
        renumbered[self.kept_flags] = np.arange(len(self.kept_flags))
        bitsets = np.zeros((len(self.kept_flags), len(rows) // 8 + 1), np.uint8)
        flags = large_array(rows.flags.shape, np.uint16)
        starts = _keep_flags(rows.starts, rows.flags, renumbered, bitsets, flags)
        variables = rows.flag_variables[self.kept_flags]
        groups = np.append(np.flatnonzero(np.diff(variables, prepend=-1)), len(variables))
        cell_starts = np.cumsum(np.append(len(bitsets), missing_bins(self.edges) + 1))
        bins = rows.binned(self.edges, threads)
        return Binned(bins, cell_starts, starts, flags[: starts[-1]], bitsets, groups)


@kernel
def _keep_flags(starts: Ints, flags: Array, renumbered: Ints, bitsets: Array, kept: Array) -> Ints:
    kept_starts = np.zeros(len(starts), np.int64)
    size = 0
    for row in range(len(starts) - 1):
        for position in range(starts[row], starts[row + 1]):
            flag = renumbered[flags[position]]
            if flag >= 0:
                kept[size] = flag
                size += 1
                bitsets[flag, row >> 3] |= 1 << (row & 7)
        kept_starts[row + 1] = size
    return kept_starts

"""The compact form that trees grow on.

A number becomes a one-byte quantile bin. Flags are kept twice: as each row's list, for histograms,
and as one bitset for each flag, for partitioning.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from adgrove.errors import AdgroveError
from adgrove.features.rows import Rows
from adgrove.runtime.arrays import Array, Floats, Ints
from adgrove.runtime.jit import kernel, lean_kernel
from adgrove.runtime.threads import in_threads

BINS = 256
COUNT_BITS = 28  # Histograms count rows in this many bits.

_VALUE_BINS = BINS - 1  # One more is for missing values.
_ROWS_FOR_EDGES = 200_000
_BITSET_BITS = 2**32  # Beyond 2,048 flags, the rarest are left out to keep bitsets this small.
_MOST_FLAGS = 2**16 - 1
_ROWS_AT_ONCE = 256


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
    edges: Floats  # numbers x BINS, padded with infinity. Bin b is (edges[b - 1], edges[b]].
    kept_flags: Ints
    flag_count: int

    @classmethod
    def fit(cls, rows: Rows, min_leaf_rows: int = 1) -> Self:
        sample = rows.numbers
        if len(rows) > _ROWS_FOR_EDGES:  # At random, as a stride could match a cycle in the rows.
            picked = np.random.default_rng(0).choice(len(rows), _ROWS_FOR_EDGES, replace=False)
            sample = sample[np.sort(picked)]
        edges = np.full((rows.number_count, BINS), np.inf, np.float32)
        for column, column_edges in enumerate(edges):
            _find_edges(np.sort(sample[:, column]), column_edges)
        room = min(_MOST_FLAGS, max(2048, _BITSET_BITS // max(1, len(rows))))
        return cls(edges, np.sort(rows.commonest_flags(room, min_leaf_rows)), rows.flag_count)

    def apply(self, rows: Rows, threads: int = 1) -> Binned:
        if len(rows) >= 2**COUNT_BITS:
            raise AdgroveError(f"Trees take fewer than {2**COUNT_BITS:,} rows, not {len(rows):,}.")
        bins = np.empty(rows.numbers.shape, np.uint8)
        missing = np.isfinite(self.edges).sum(axis=1) + 1
        step = max(50_000, -(-len(rows) // threads))
        parts = [slice(start, start + step) for start in range(0, len(rows), step)]
        in_threads(lambda at: _bin(rows.numbers[at], self.edges, missing, bins[at]), parts, threads)
        renumbered = np.full(rows.flag_count, -1, np.int32)
        renumbered[self.kept_flags] = np.arange(len(self.kept_flags))
        bitsets = np.zeros((len(self.kept_flags), len(rows) // 8 + 1), np.uint8)
        starts, flags = _keep_flags(rows.starts, rows.flags, renumbered, bitsets)
        variables = rows.flag_variables[self.kept_flags]
        groups = np.append(np.flatnonzero(np.diff(variables, prepend=-1)), len(variables))
        cell_starts = np.cumsum(np.append(len(bitsets), missing + 1))
        return Binned(bins, cell_starts, starts, flags, bitsets, groups)


@kernel
def _find_edges(ordered: Floats, edges: Floats) -> None:
    """Cut between distinct values: everywhere if they are few, else into equal shares of rows."""
    present = len(ordered)
    while present and np.isnan(ordered[present - 1]):
        present -= 1
    gaps_left = 0
    for position in range(1, present):
        gaps_left += ordered[position] != ordered[position - 1]
    cuts = bin_start = 0
    for position in range(1, present):
        below, above = ordered[position - 1], ordered[position]
        if below == above:
            continue
        bins_left = _VALUE_BINS - cuts
        full = (position - bin_start) * bins_left >= present - bin_start
        # A value that would fill a bin alone must not share one with the values before it.
        ahead = position + (present - bin_start) // bins_left
        heavy_next = ahead < present and ordered[ahead] == above
        if bins_left > 1 and (gaps_left < bins_left or full or heavy_next):
            middle = np.float32(below / 2 + above / 2)
            edges[cuts] = middle if below <= middle < above else below
            cuts, bin_start = cuts + 1, position
        gaps_left -= 1


@lean_kernel
def _bin(numbers: Floats, edges: Floats, missing: Ints, bins: Array) -> None:
    for start in range(0, len(numbers), _ROWS_AT_ONCE):
        for column in range(numbers.shape[1]):
            cuts = edges[column]
            for row in range(start, min(start + _ROWS_AT_ONCE, len(numbers))):
                value = numbers[row, column]
                low = 0
                for level in range(8):  # A binary search without branches.
                    width = 128 >> level
                    low += width * int(cuts[low + width - 1] < value)
                bins[row, column] = missing[column] if np.isnan(value) else low


@kernel
def _keep_flags(starts: Ints, flags: Ints, renumbered: Ints, bitsets: Array) -> tuple[Ints, Array]:
    kept_starts = np.zeros(len(starts), np.int64)
    kept = np.empty(len(flags), np.uint16)
    size = 0
    for row in range(len(starts) - 1):
        for position in range(starts[row], starts[row + 1]):
            flag = renumbered[flags[position]]
            if flag >= 0:
                kept[size] = flag
                size += 1
                bitsets[flag, row >> 3] |= 1 << (row & 7)
        kept_starts[row + 1] = size
    return kept_starts, kept[:size]

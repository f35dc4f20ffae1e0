"""The compact form that trees grow on.

A number becomes a one-byte quantile bin. Numbers and flags are each kept twice: by row, for
histograms, and by column, for partitioning. A histogram has a cell for each flag and each bin, and
a row's list names the cells that the row adds to.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from adgrove.errors import AdgroveError
from adgrove.features.quantiles import missing_bins
from adgrove.features.rows import AnyRows
from adgrove.runtime.arrays import Array, Floats, Ints
from adgrove.runtime.jit import lean_kernel
from adgrove.runtime.scratch import aligned_zeros, large_array
from adgrove.trees.intrinsics import TALLIED_WORDS

COUNT_BITS = 28  # Histograms count rows in this many bits.
CELLS_AT_ONCE = 4

_BITSET_BITS = 2**32  # Beyond 2,048 flags, the rarest are left out to keep bitsets this small.
_MOST_LISTED_CELLS = 2**16
_MOST_COPIED_BINS = 2**25  # For a larger log, memory matters more than the speed that copies buy.
_ROWS_AT_ONCE = 4096


class Binned(NamedTuple):
    bins: Array  # uint8, rows x numbers
    bins_by_column: Array  # A copy, or empty.
    # Where each number's bins start in a histogram, which begins with the flags, and then its end.
    # A number's last bin is for missing values.
    cell_starts: Ints
    starts: Ints  # Where each row's list starts.
    lists: Array  # uint16. Spare cells pad each list to a multiple of CELLS_AT_ONCE.
    listed_numbers: int  # How many numbers the lists hold beside the flags: all or none.
    # All rows, with nearby ones sorted by the length of their lists. In this order the processor
    # foresees where each list ends. With bit rows few lists are read, and the rows ascend.
    order: Array
    bitsets: Array  # uint8, flags x bytes
    bit_rows: Array  # The flags once more, as uint64 rows x words, then blank rows. Or empty.
    # A split draws candidates: one for each number, then one for each variable that has flags.
    # Those of the i-th such variable are flag_groups[i] up to flag_groups[i + 1].
    flag_groups: Ints


@dataclass(frozen=True)
class Binning:
    edges: Floats  # As in `features.quantiles`.
    kept_flags: Ints
    flag_count: int

    @classmethod
    def fit(cls, rows: AnyRows, min_leaf_rows: int = 1, edges: Floats | None = None) -> Self:
        room = min(_MOST_LISTED_CELLS - CELLS_AT_ONCE, max(2048, _BITSET_BITS // max(1, len(rows))))
        kept = np.sort(rows.commonest_flags(room, min_leaf_rows))
        return cls(rows.bin_edges() if edges is None else edges, kept, rows.flag_count)

    def narrowed(self, rows: AnyRows, min_leaf_rows: int) -> Self:
        """Drop the flags too rare in some rows to fill a leaf. Every node pays for every flag."""
        is_common = rows.flag_totals()[self.kept_flags] >= min_leaf_rows
        return replace(self, kept_flags=self.kept_flags[is_common])

    def apply(
        self,
        rows: AnyRows,
        threads: int = 1,
        list_numbers: bool = False,
        with_bit_rows: bool = False,
    ) -> Binned:
        """Boosting gains from `list_numbers`, and a forest on rare clicks from `with_bit_rows`."""
        if len(rows) >= 2**COUNT_BITS:
            raise AdgroveError(f"Trees take fewer than {2**COUNT_BITS:,} rows, not {len(rows):,}.")
        renumbered = np.full(rows.flag_count, -1, np.int32)
        renumbered[self.kept_flags] = np.arange(len(self.kept_flags))
        bins, flag_count = rows.binned(self.edges, threads), len(self.kept_flags)
        cell_starts = np.cumsum(np.append(flag_count + CELLS_AT_ONCE, missing_bins(self.edges) + 1))
        copied = bins if bins.size <= _MOST_COPIED_BINS else bins[:, :0]
        listed = copied if list_numbers and cell_starts[-1] <= _MOST_LISTED_CELLS else bins[:, :0]
        words = -(-flag_count // 64)
        # Where flags are very sparse, a row's list is quicker to read than its bits.
        with_bit_rows &= 0 < words * len(rows) <= len(rows.flags) and not listed.size
        if 2 * words > TALLIED_WORDS:  # Whole cache lines are quicker to fetch.
            words += -words % TALLIED_WORDS
        room = len(rows.flags) + listed.size
        room += (CELLS_AT_ONCE - 1) * min(len(rows), room)
        variables = rows.flag_variables[self.kept_flags]
        data = Binned(
            bins=bins,
            bins_by_column=_by_column(copied),
            cell_starts=cell_starts,
            starts=np.zeros(len(rows) + 1, np.int64),
            lists=large_array((room,), np.uint16),
            listed_numbers=listed.shape[1],
            order=np.empty(len(rows), np.uint32),
            bitsets=np.zeros((flag_count, len(rows) // 8 + 1), np.uint8),
            bit_rows=aligned_zeros(((len(rows) + TALLIED_WORDS) * with_bit_rows, words), np.uint64),
            flag_groups=np.append(np.flatnonzero(np.diff(variables, prepend=-1)), len(variables)),
        )
        _fill(data, rows.starts, rows.flags, renumbered)
        lengths = np.diff(data.starts).astype(np.uint16) * (not with_bit_rows)
        for part in _parts(len(rows)):
            data.order[part] = part.start + np.argsort(lengths[part], kind="stable")
        return data._replace(lists=data.lists[: data.starts[-1]])


def _parts(count: int) -> list[slice]:
    """Return runs of rows that stay in the cache."""
    return [slice(start, start + _ROWS_AT_ONCE) for start in range(0, count, _ROWS_AT_ONCE)]


def _by_column(bins: Array) -> Array:
    columns = np.empty(bins.shape[::-1], np.uint8)
    for part in _parts(len(bins)):
        columns[:, part] = bins[part].T
    return columns


@lean_kernel
def _fill(data: Binned, starts: Ints, flags: Array, renumbered: Ints) -> None:
    """Write the lists and both sets of bits."""
    size, lists, bit = 0, data.lists, np.uint64(1)
    for row in range(len(starts) - 1):
        own = lists[size:]
        for column in range(data.listed_numbers):
            own[column] = data.cell_starts[column] + data.bins[row, column]
        size += data.listed_numbers
        for position in range(starts[row], starts[row + 1]):
            flag = renumbered[np.uint32(flags[np.uint64(position)])]
            if flag >= 0:
                lists[np.uint64(size)] = flag
                size += 1
                data.bitsets[flag, row >> 3] |= 1 << (row & 7)
                if len(data.bit_rows):
                    data.bit_rows[row, flag >> 6] |= bit << np.uint64(flag & 63)
        while size % CELLS_AT_ONCE:
            lists[size] = len(data.bitsets) + size % CELLS_AT_ONCE
            size += 1
        data.starts[row + 1] = size

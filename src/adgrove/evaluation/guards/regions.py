"""Groups of rows that one variable picks out, in which the guards look for trouble.

Rows are summed into cells, and regions are sums of cells. A flag is one cell, and a number has one
for each set of bins that its ranges do not tell apart.
"""

from typing import Any

import numpy as np
from scipy import sparse

from adgrove.features import AnyRows, Schema
from adgrove.features.quantiles import BINS, missing_bins
from adgrove.runtime.arrays import Array, Bools, Floats, Ints
from adgrove.runtime.jit import lean_kernel

_LEAST_SHARE_OF_ROWS = 0.001
_LEAST_SHARE_OF_EVENTS = 0.01
_COMMON_VALUE = 0.05
_ENTRIES_AT_ONCE = 1_000_000


def _has_misses(rewards: Floats) -> bool:
    """Whether the least reward is a common one, as no click or no sale is."""
    is_common = np.mean(rewards == rewards.min()) >= _COMMON_VALUE
    return bool(is_common) or len(np.unique(rewards[:10_000])) <= 2


class Regions:
    """Each flag that is not rare, a few ranges of each number, and the complements of them all."""

    def __init__(self, schema: Schema, rows: AnyRows, rewards: Floats, threads: int = 1) -> None:
        self.has_misses = _has_misses(rewards)
        self.events: Bools = rewards > (rewards.min() if self.has_misses else np.median(rewards))
        edges, flags = rows.bin_edges(), rows.flag_count
        self._rows, self._bins = rows, rows.binned(edges, threads)
        self._flag_cells = np.arange(flags, dtype=np.uint32)
        self._bin_cells = flags + np.arange(edges.size, dtype=np.uint32).reshape(edges.shape)
        misses, hits = self._cell_sums(_one_a_row(self.events, 2), flags + edges.size)
        is_common = (misses + hits)[:flags] >= _LEAST_SHARE_OF_ROWS * len(rows)
        is_telling = hits[:flags] > _LEAST_SHARE_OF_EVENTS * self.events.sum()
        kept = np.flatnonzero(is_common | is_telling)
        self._flag_cells[:] = len(kept)  # One cell, in no region, takes all the other flags.
        self._flag_cells[kept] = np.arange(len(kept))
        blocks: list[Any] = [sparse.eye_array(len(kept), len(kept) + 1)]
        owners, first = [*rows.flag_variables[kept]], len(kept) + 1
        numbers = zip(self._bin_cells, missing_bins(edges), rows.number_variables, strict=True)
        for cells, missing, variable in numbers:
            ranges = _ranges(misses[cells] + hits[cells], hits[cells], missing)
            _, examples, kinds = np.unique(2 ** np.arange(len(ranges)) @ ranges, True, True)
            cells[:], first = first + kinds, first + len(examples)
            blocks.append(ranges[:, examples])
            owners += [variable] * len(ranges)
        self._regions: Any = sparse.block_diag(blocks, "csr")
        self.columns: Array = np.array([schema.variables[at].column for at in owners] * 2, object)

    def sums(self, groups: Ints, count: int, weights: Floats | None = None) -> Floats:
        """Add up the rows' weights. The result is regions x groups."""
        return self.sums_of_table(_one_a_row(groups, count, weights))

    def sums_of_table(self, table: Bools | sparse.csr_array) -> Floats:
        """Add up each column of a table that has a row for each row."""
        inside = self._regions @ self._cell_sums(table, self._regions.shape[1]).T
        return np.concatenate([inside, np.maximum(table.sum(axis=0) - inside, 0)])

    def _cell_sums(self, table: Any, cells: int) -> Floats:
        """Return groups x cells."""
        rows, sums = self._rows, np.zeros((table.shape[1], cells))
        contexts = self._bins, self._bin_cells, rows.starts, rows.flags, self._flag_cells
        step = _ENTRIES_AT_ONCE // (1 if sparse.issparse(table) else table.shape[1])
        for run in rows.runs():
            for first in range(run.start, run.stop, step):
                part = sparse.csr_array(table[first : min(first + step, run.stop)], dtype=float)
                _add_rows(first, part.indptr, part.indices, part.data, *contexts, sums)
        return sums


def _one_a_row(columns: Array, width: int, values: Floats | None = None) -> sparse.csr_array:
    starts = np.arange(len(columns) + 1, dtype=np.int32)
    values = np.ones(len(columns)) if values is None else values
    return sparse.csr_array((values, columns.astype(np.int32), starts), (len(columns), width))


def _ranges(counts: Floats, hits: Floats, missing: int) -> Bools:
    """Return ranges x bins: the quartiles, the most telling cut, the usual value and missing."""
    below, rows = np.cumsum(counts), counts.sum()
    surplus = np.cumsum(hits) - below * hits.sum() / rows
    telling = int((np.square(surplus) / np.maximum(below * (rows - below), 1)).argmax())
    cuts = {telling, *np.searchsorted(below, rows * np.array([0.25, 0.5, 0.75])).tolist()}
    values = {missing} if counts[missing] else set()
    if counts.max() >= _COMMON_VALUE * rows:
        values.add(int(counts.argmax()))
    every = np.arange(BINS)
    return np.array([every <= cut for cut in sorted(cuts)] + [every == at for at in sorted(values)])


@lean_kernel
def _add_rows(
    first: int,
    group_starts: Ints,
    groups: Ints,
    weights: Floats,
    bins: Array,
    bin_cells: Array,
    starts: Ints,
    flags: Array,
    flag_cells: Array,
    sums: Floats,
) -> None:
    for place in range(len(group_starts) - 1):
        row = first + place
        for member in range(group_starts[place], group_starts[place + 1]):
            own, weight = sums[groups[member]], weights[member]
            for column in range(bins.shape[1]):
                own[bin_cells[column, bins[row, column]]] += weight
            for flag in flags[starts[row] : starts[row + 1]]:
                own[flag_cells[np.uint32(flag)]] += weight

"""Groups of rows that one variable picks out, in which the guards look for trouble."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from adgrove.features import Rows, Schema
from adgrove.runtime.arrays import Array, Bools, Floats, Ints
from adgrove.trees.binning import BINS, Binning

_LEAST_SHARE_OF_ROWS = 0.001
_LEAST_SHARE_OF_EVENTS = 0.01
_COMMON_VALUE = 0.05
_MISSING = BINS - 1


def _has_misses(rewards: Floats) -> bool:
    """Whether the least reward is a common one, as no click or no sale is."""
    is_common = np.mean(rewards == rewards.min()) >= _COMMON_VALUE
    return bool(is_common) or len(np.unique(rewards[:10_000])) <= 2


class Regions:
    """Each flag that is not rare, a few ranges of each number, and the complements of them all."""

    def __init__(self, schema: Schema, rows: Rows, rewards: Floats) -> None:
        self.has_misses = _has_misses(rewards)
        self.events: Bools = rewards > (rewards.min() if self.has_misses else np.median(rewards))
        flags = rows.flag_matrix()
        is_common = rows.flag_totals() >= _LEAST_SHARE_OF_ROWS * len(rows)
        hits = self.events.astype(np.float32) @ flags
        kept = np.flatnonzero(is_common | (hits > _LEAST_SHARE_OF_EVENTS * self.events.sum()))
        self._flags = flags if len(kept) == rows.flag_count else flags[:, kept]
        self._bins = _bins_of(rows)
        self._ranges = [_ranges(bins, self.events) for bins in self._bins]
        sizes = np.array([len(ranges) for ranges in self._ranges], int)
        owners = np.append(rows.flag_variables[kept], np.repeat(rows.number_variables, sizes))
        self.columns: Array = np.array([schema.variables[at].column for at in owners] * 2, object)

    def sums(self, groups: Ints, count: int, weights: Floats | None = None) -> Floats:
        """Add up the rows' weights. The result is regions x groups."""
        weights = np.ones(len(groups)) if weights is None else weights
        return self.sums_of_table(_one_a_row(groups, count, weights))

    def sums_of_table(self, table: Bools | sparse.csr_array) -> Floats:
        """Add up each column of a table that has a row for each row."""
        members: Any = sparse.csr_array(table.T).astype(float)
        tables = [(members @ self._flags).toarray().T]
        ones = np.ones(len(self.events))
        for bins, ranges in zip(self._bins, self._ranges, strict=True):
            tables.append(ranges @ (members @ _one_a_row(bins, BINS, ones)).toarray().T)
        inside = np.concatenate(tables)
        return np.concatenate([inside, np.maximum(members.sum(axis=1) - inside, 0)])


def _one_a_row(columns: Ints, width: int, values: Floats) -> sparse.csr_array:
    starts = np.arange(len(columns) + 1, dtype=np.int32)
    return sparse.csr_array((values, columns.astype(np.int32), starts), (len(columns), width))


def _bins_of(rows: Rows) -> Array:
    """Return numbers x rows."""
    none = rows.flags[:0]
    numbers = replace(rows, starts=np.zeros_like(rows.starts), flags=none, flag_variables=none)
    bins = Binning.fit(numbers).apply(numbers).bins
    bins[np.isnan(rows.numbers)] = _MISSING
    return np.ascontiguousarray(bins.T)


def _ranges(bins: Array, events: Bools) -> Bools:
    """Return ranges x bins: missing, the usual value, the quartiles, and the most telling cut."""
    counts = np.bincount(bins, minlength=BINS)
    below, hits = np.cumsum(counts), np.cumsum(np.bincount(bins[events], minlength=BINS))
    spread = np.maximum(below * (len(bins) - below), 1)
    telling = int((np.square(hits - below * events.mean()) / spread).argmax())
    cuts = {telling, *np.searchsorted(below, len(bins) * np.array([0.25, 0.5, 0.75])).tolist()}
    values = {_MISSING} if counts[_MISSING] else set()
    if counts.max() >= _COMMON_VALUE * len(bins):
        values.add(int(counts.argmax()))
    every = np.arange(BINS)
    return np.array([every <= cut for cut in sorted(cuts)] + [every == at for at in sorted(values)])

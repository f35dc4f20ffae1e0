"""Numbers as one-byte quantile bins.

A number's edges are BINS floats, padded with infinity. Bin b is (edges[b - 1], edges[b]], and the
bin after the last is for missing values.
"""

import numpy as np

from adgrove.runtime.arrays import Array, Floats, Ints
from adgrove.runtime.jit import kernel
from adgrove.runtime.searching import count_below
from adgrove.runtime.threads import in_threads

BINS = 256
VALUE_BINS = BINS - 1

_ROWS_FOR_EDGES = 200_000
_ROWS_AT_ONCE = 256
_MANY_COLUMNS, _COARSE_BINS = 1_000, 16


def rows_for_edges(count: int) -> Ints | slice:
    """Pick the rows that place the edges: at random, as a stride could match a cycle in them."""
    if count <= _ROWS_FOR_EDGES:
        return slice(None)
    return np.sort(np.random.default_rng(0).choice(count, _ROWS_FOR_EDGES, replace=False))


def fit_edges(numbers: Floats, value_bins: int = VALUE_BINS) -> Floats:
    """Return numbers x BINS, with edges for at most `value_bins` bins and the missing one."""
    sample = numbers[rows_for_edges(len(numbers))]
    edges = np.full((numbers.shape[1], BINS), np.inf, np.float32)
    for column, column_edges in enumerate(edges):
        _find_edges(np.sort(sample[:, column]), value_bins, column_edges)
    if len(edges) > max(len(numbers), _MANY_COLUMNS):
        _coarsen(edges)
    return edges


def _coarsen(edges: Floats) -> None:
    """Every node pays for every bin, and with more columns than rows fine cuts only fit noise."""
    for column_edges, count in zip(edges, np.isfinite(edges).sum(axis=1), strict=True):
        step = 1 + count // _COARSE_BINS
        kept = column_edges[step // 2 : count : step].copy()
        column_edges[:] = np.inf
        column_edges[: len(kept)] = kept


def missing_bins(edges: Floats) -> Ints:
    return np.asarray(np.isfinite(edges).sum(axis=1) + 1)


def typical_values(numbers: Floats, edges: Floats) -> Floats:
    """Return numbers x BINS: the median of the values in each bin, and NaN for missing ones."""
    values = np.full(edges.shape, np.nan, np.float32)
    for column, bins in enumerate(missing_bins(edges)):
        ordered = np.sort(numbers[:, column])
        stops = np.searchsorted(ordered, edges[column, :bins], "right")
        values[column, :bins] = ordered[(np.append(0, stops[:-1]) + stops) // 2]
    return values


def to_bins(numbers: Floats, edges: Floats, threads: int = 1) -> Array:
    bins, missing = np.empty(numbers.shape, np.uint8), missing_bins(edges)
    step = max(50_000, -(-len(bins) // threads))
    parts = [slice(start, start + step) for start in range(0, len(bins), step)]
    in_threads(lambda at: _bin(numbers[at], edges, missing, bins[at]), parts, threads)
    return bins


@kernel
def from_bins(bins: Array, values: Floats) -> Floats:
    numbers = np.empty(bins.shape, np.float32)
    for row in range(len(bins)):
        for column in range(bins.shape[1]):
            numbers[row, column] = values[column, bins[row, column]]
    return numbers


@kernel
def _find_edges(ordered: Floats, value_bins: int, edges: Floats) -> None:
    """Cut between distinct values: everywhere if they are few, else into equal shares of rows."""
    present = len(ordered)
    while present and np.isnan(ordered[present - 1]):
        present -= 1
    gaps_left = 0
    for position in range(1, present):
        gaps_left += ordered[position] != ordered[position - 1]
    cuts, bin_start, share = 0, 0, present // value_bins
    for position in range(1, present):
        below, above = ordered[position - 1], ordered[position]
        if below == above:
            continue
        bins_left = value_bins - cuts
        full = (position - bin_start) * bins_left >= present - bin_start
        # A value that would fill a bin alone must not share one with the values before it.
        ahead = position + share
        heavy_next = ahead < present and ordered[ahead] == above
        if bins_left > 1 and (gaps_left < bins_left or full or heavy_next):
            middle = np.float32(below / 2 + above / 2)
            edges[cuts] = middle if below <= middle < above else below
            cuts, bin_start, share = cuts + 1, position, (present - position) // (bins_left - 1)
        gaps_left -= 1


@kernel
def _bin(numbers: Floats, edges: Floats, missing: Ints, bins: Array) -> None:
    values, found = np.empty(_ROWS_AT_ONCE, np.float32), np.empty(_ROWS_AT_ONCE, np.uint32)
    for start in range(0, len(numbers), _ROWS_AT_ONCE):
        some, own = numbers[start : start + _ROWS_AT_ONCE], bins[start : start + _ROWS_AT_ONCE]
        for column in range(numbers.shape[1]):
            for row in range(len(some)):
                values[row] = some[row, column]
            count_below(edges[column, : missing[column]], values[: len(some)], found)
            for row in range(len(some)):
                own[row, column] = missing[column] if np.isnan(values[row]) else found[row]

"""Random forests: regression trees on random rows, with random variables at each split."""

import math
from dataclasses import dataclass, replace
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np

from adgrove.features.rows import AnyRows
from adgrove.runtime.arrays import Array, Floats, Ints
from adgrove.runtime.jit import lean_kernel
from adgrove.runtime.progress import tracked
from adgrove.runtime.workers import Threads, Workers
from adgrove.trees.binning import COUNT_BITS, Binned, Binning
from adgrove.trees.block_scoring import BLOCK_ROWS
from adgrove.trees.ensemble import Ensemble
from adgrove.trees.grower import (
    Growth,
    Tree,
    grow,
    harvest,
    make_workspace,
    sum_carried,
)
from adgrove.trees.histogram import fixed_point_units, hessian_in, one_row
from adgrove.trees.intrinsics import MASK_WORDS
from adgrove.trees.randomness import random_bits, tree_seeds
from adgrove.trees.scoring import Scorer

# A tree's rows: a bootstrap sample, the same 63.2% of the rows without their repeats, or all.
Sampling = Literal["bootstrap", "subset", "all"]

_CHANCE_OF_NEGLECT = 1e-4
_MOST_COPIES = 8
_TURNS, _ROWS_FOR_TURNS = 8, 20_000  # Each worker takes several batches, so that all end together.
# The Poisson(1) distribution function, in 32 bits.
_POISSON = tuple(
    int(2**32 * sum(math.exp(-1) / math.factorial(k) for k in range(copies + 1)))
    for copies in range(_MOST_COPIES)
)


def tree_count(variables: int, drawn: int | None = None) -> int:
    """Return the fewest trees B with (1 - M/N)^B < 1e-4, Koh and Gupta's rule.

    That is the chance that one of N variables is never among the M drawn at a tree's root.

    >>> tree_count(800), tree_count(340), tree_count(1)
    (259, 170, 1)
    """
    drawn = math.isqrt(variables) if drawn is None else drawn
    if drawn >= variables:
        return 1
    return math.floor(math.log(_CHANCE_OF_NEGLECT) / math.log1p(-drawn / variables) + 1e-9) + 1


@dataclass(frozen=True)
class Forest:
    ensemble: Ensemble
    left_out: Array  # For each tree, a bitset of the rows that its sample missed.

    def out_of_bag(self, rows: AnyRows, index: Ints, threads: int = 1) -> Floats:
        """Predict some training rows from the trees that did not see them, or NaN if all did."""
        scorer = Scorer(replace(self.ensemble, bases=np.zeros(1), scales=np.ones(1)))
        means = np.empty(len(index))
        for run, part in rows.take(index).parts():
            masks, counts = _no_rows(len(self.left_out), len(part)), np.zeros(len(part), np.int32)
            _pick_bits(self.left_out, index[run], masks, counts)
            means[run] = scorer.score(part, threads, masks)[:, 0] / np.where(counts, counts, np.nan)
        return np.asarray(self.ensemble.bases[0] + means)


class _Planting(NamedTuple):
    """All that it takes to grow any of a forest's trees."""

    data: Binned
    cells: Array  # Each row's cell, at a weight of one.
    growth: Growth
    units: tuple[float, float]
    sampling: Sampling
    has_plain_rows: bool  # See `histogram`.


def fit_forest(
    rows: AnyRows,
    targets: Floats,
    binning: Binning,
    growth: Growth,
    trees: int,
    seed: int,
    threads: int = 1,
    sampling: Sampling = "bootstrap",
    cluster: Workers | None = None,
) -> Forest:
    base = float(targets.min())
    units = fixed_point_units(
        _MOST_COPIES * float((targets - base).sum()), _MOST_COPIES * len(rows)
    )
    gradients = np.rint((targets - base) / units[0]).astype(np.int64)
    cells = np.column_stack([gradients, np.full(len(rows), int(1 / units[1]) << COUNT_BITS | 1)])
    has_plain_rows = sampling != "bootstrap" and bool(2 * np.count_nonzero(gradients) < len(rows))
    growth = growth._replace(zero_is_pure=True)
    data = binning.apply(rows, threads, with_bit_rows=has_plain_rows)
    if has_plain_rows:
        is_plain = gradients[data.order] == 0
        data = data._replace(order=np.append(data.order[~is_plain], data.order[is_plain]))
    planting = _Planting(data, cells, growth, units, sampling, has_plain_rows)
    workers = cluster or Threads(threads)
    turns = _TURNS if len(rows) > _ROWS_FOR_TURNS else 1
    batches = np.array_split(tree_seeds(seed, trees), min(trees, turns * workers.size))
    grown = tracked(workers.map(_grow_batch, planting, batches), "Growing trees", len(batches))
    batches_of_trees, left_out = zip(*grown, strict=True)
    ensemble = Ensemble.assemble([*chain(*batches_of_trees)], binning, base, 1 / trees)
    return Forest(ensemble, np.concatenate(left_out))


def _grow_batch(planting: _Planting, states: Array) -> tuple[list[Tree], Array]:
    data, cells, growth, units, sampling, has_plain_rows = planting
    work = make_workspace(data, growth, has_plain_rows)
    trees, left_out = [], _no_rows(len(states), len(cells))
    work.cells[:] = cells
    least_bits = 0 if sampling == "all" else _POISSON[0]
    for state, bitset in zip(states.copy(), left_out, strict=True):
        repeated = cells if sampling == "bootstrap" else cells[:0]
        size = _sample(data.order, least_bits, repeated, state, work.rows, work.cells, bitset)
        sum_carried(data, work, work.rows[:size], work.histograms[0])
        trees.append(harvest(work, grow(data, work, size, growth, units, state)))
    return trees, left_out


def _no_rows(trees: int, rows: int) -> Array:
    return np.zeros((trees, -(-rows // BLOCK_ROWS) * MASK_WORDS), np.uint64)


@lean_kernel
def _pick_bits(bitsets: Array, rows: Ints, picked: Array, counts: Ints) -> None:
    for tree in range(len(bitsets)):
        for place, row in enumerate(rows):
            bit = (bitsets[tree, row >> 6] >> np.uint64(row & 63)) & np.uint64(1)
            picked[tree, place >> 6] |= bit << np.uint64(place & 63)
            counts[place] += bit


@lean_kernel
def _sample(
    order: Array,
    least_bits: int,
    repeated: Array,
    state: Array,
    rows: Array,
    cells: Array,
    left_out: Array,
) -> int:
    """Put the rows that draw `least_bits` or more into `rows`, and count them.

    Given cells to be `repeated`, weigh each by the same draw read as a Poisson count, which is what
    sampling with replacement tends to.
    """
    size = 0
    while size == 0:  # A few rows may all be missed.
        for word in range(len(left_out)):
            left_out[word] = 0
        for row in order:
            bits = random_bits(state)
            left_out[row >> 6] |= np.uint64(bits < least_bits) << np.uint64(row & 63)
            rows[np.uint64(size)] = row
            size += bits >= least_bits
            if len(repeated):
                copies = 0
                for step in _POISSON:
                    copies += int(bits >= step)
                cells[row, 0] = copies * repeated[row, 0]
                cells[row, 1] = one_row(copies * hessian_in(repeated[row, 1]))
    return size

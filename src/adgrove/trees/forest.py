"""Random forests: regression trees on random rows, with random variables at each split.

Where clicks are rare, a tree may choose its splits from all of its clicks and a weighted sample of
its misses. Its leaves are still the means of all its rows, so predictions stay calibrated.
"""

import math
from dataclasses import dataclass, replace
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np

from adgrove.features.rows import AnyRows
from adgrove.runtime.arrays import Array, Floats, Ints
from adgrove.runtime.jit import inlined, lean_kernel
from adgrove.runtime.progress import tracked
from adgrove.runtime.workers import Threads, Workers
from adgrove.trees.binning import COUNT_BITS, Binned, Binning
from adgrove.trees.block_scoring import BLOCK_ROWS
from adgrove.trees.ensemble import Ensemble
from adgrove.trees.grower import Growth, Workspace, first_plain, grow, make_workspace, sum_carried
from adgrove.trees.grown import Tree, harvest, send_down
from adgrove.trees.histogram import fixed_point_units, hessian_in, one_row
from adgrove.trees.intrinsics import MASK_WORDS
from adgrove.trees.partition import leave_out, partition_by_bits
from adgrove.trees.randomness import bits_ahead, reserve, tree_seeds
from adgrove.trees.scoring import Scorer

# A tree's rows: a bootstrap sample, the same 63.2% of the rows without their repeats, or all.
Sampling = Literal["bootstrap", "subset", "all"]

_CHANCE_OF_NEGLECT = 1e-4
_MOST_COPIES = 8
_FEWEST_SAMPLED_MISSES = 1000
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
    cells: Array  # Each row's cell, before any repeats.
    growth: Growth
    units: tuple[float, float]
    sampling: Sampling
    has_plain_rows: bool  # See `histogram`.
    miss_share: float  # The share of a tree's plain rows that it chooses splits from.


class _Draw(NamedTuple):
    """What 32 random bits must come to, for a row to be among a tree's rows."""

    least: int
    least_to_split: int  # For a plain row also to take part in choosing the splits.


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
    misses_per_click: float = math.inf,
) -> Forest:
    base = _base_of(targets)
    planting = _plan(rows, targets - base, binning, growth, sampling, misses_per_click, threads)
    workers = cluster or Threads(threads)
    turns = _TURNS if len(rows) > _ROWS_FOR_TURNS else 1
    batches = np.array_split(tree_seeds(seed, trees), min(trees, turns * workers.size))
    grown = tracked(workers.map(_grow_batch, planting, batches), "Growing trees", len(batches))
    batches_of_trees, left_out = zip(*grown, strict=True)
    ensemble = Ensemble.assemble([*chain(*batches_of_trees)], binning, base, 1 / trees)
    return Forest(ensemble, np.concatenate(left_out))


def _base_of(targets: Floats) -> float:
    """Return what leaves are measured from: the nearest to 0 from the least target to the median.

    Measured from one far lower target, all the others would differ only in their last digits.
    """
    least = float(targets.min())
    return least if least >= 0 else min(float(np.median(targets)), 0.0)


def _plan(
    rows: AnyRows,
    targets: Floats,
    binning: Binning,
    growth: Growth,
    sampling: Sampling,
    misses_per_click: float,
    threads: int,
) -> _Planting:
    """`targets` are measured from the base, and a miss is 0."""
    units = fixed_point_units(_MOST_COPIES * float(np.abs(targets).sum()), _MOST_COPIES * len(rows))
    gradients = np.rint(targets / units[0]).astype(np.int64)
    is_plain = gradients == 0
    is_plain &= sampling != "bootstrap" and bool(is_plain.mean() > 0.5)
    misses = int(is_plain.sum())
    data = binning.apply(rows, threads, with_bit_rows=misses > 0)
    data = data._replace(order=data.order[np.argsort(is_plain[data.order], kind="stable")])
    wanted = max(_FEWEST_SAMPLED_MISSES, misses_per_click * max(len(rows) - misses, 1))
    share = min(1.0, wanted / max(misses, 1))
    if share < 1:  # A leaf's size is then judged by weight.
        fewest = max(1, int(growth.min_rows * share))
        growth = growth._replace(min_rows=fewest, min_hessian=float(growth.min_rows))
    hessians = (np.where(is_plain, 1 / share, 1) / units[1]).astype(np.int64)
    cells = np.column_stack([gradients, hessians << COUNT_BITS | 1])
    growth = growth._replace(zero_is_pure=bool(targets.min() >= 0))
    return _Planting(data, cells, growth, units, sampling, misses > 0, share)


def _grow_batch(planting: _Planting, states: Array) -> tuple[list[Tree], Array]:
    data, cells, growth, units, sampling, has_plain_rows, miss_share = planting
    work = make_workspace(data, growth, has_plain_rows)
    trees, left_out = [], _no_rows(len(states), len(cells))
    work.cells[:] = cells
    least = 0 if sampling == "all" else _POISSON[0]
    draw = _Draw(least, 2**32 - int(miss_share * (2**32 - least)))
    for state, bitset in zip(states.copy(), left_out, strict=True):
        size, in_bag, seed = _sample(data.order, draw, state, work, bitset, bitset.view(np.uint8))
        if sampling == "bootstrap":
            _repeat(cells.ravel(), np.uint64(seed), work.cells.ravel())
        sum_carried(data, work, work.rows[:size], work.histograms[0])
        count = grow(data, work, size, growth, units, state)
        if miss_share < 1:
            nodes = work.nodes[:count]
            starts, stops = send_down(data, work, count, size, in_bag).T
            sizes = nodes["weight"] % 2**COUNT_BITS + stops - starts
            nodes["value"] = nodes["gradient"] * units[0] / sizes
        trees.append(harvest(work, count))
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
    order: Array, draw: _Draw, state: Array, work: Workspace, left_out: Array, as_bytes: Array
) -> tuple[int, int, np.uint64]:
    """Put first the rows that choose splits, and then the tree's others. Return where each kind
    stops, and the seed of the rows' draws. `as_bytes` is a view of `left_out`."""
    size = in_bag = 0
    while size == 0:  # A few rows may all be missed.
        seed = reserve(state, len(order))
        _mark_below(draw.least, seed, left_out)
        size = in_bag = leave_out(as_bytes, order, work.rows, work.spare)
        if draw.least_to_split > draw.least:
            size = first_plain(work, work.rows[:in_bag])
            _mark_below(draw.least_to_split, seed, left_out)
            size += partition_by_bits(as_bytes, work.rows[size:], in_bag - size, work.spare)
            _mark_below(draw.least, seed, left_out)
    return size, in_bag, seed


@inlined
def _mark_below(least: int, seed: np.uint64, bitset: Array) -> None:
    for word in range(len(bitset)):
        bits = np.uint64(0)
        for place in range(64):
            bits |= np.uint64(bits_ahead(seed, 64 * word + place) < least) << np.uint64(place)
        bitset[word] = bits


@lean_kernel
def _repeat(once: Array, seed: np.uint64, cells: Array) -> None:
    """Weigh each row by its draw read as a Poisson count, which is what sampling with replacement
    tends to. The cells are flat, which lets the loop compile to vector code."""
    for row in range(len(once) // 2):
        bits, copies = bits_ahead(seed, row), 0
        for step in range(_MOST_COPIES):
            copies += int(bits >= _POISSON[step])
        cells[2 * row] = copies * once[2 * row]
        cells[2 * row + 1] = one_row(copies * hessian_in(once[2 * row + 1]))

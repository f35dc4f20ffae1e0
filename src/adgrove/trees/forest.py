"""Random forests: bootstrap regression trees with a random subset of variables at each split."""

import math
import threading
from dataclasses import dataclass, replace

import numpy as np

from adgrove.features.rows import Rows
from adgrove.runtime.arrays import Array, Floats
from adgrove.runtime.jit import lean_kernel
from adgrove.runtime.threads import in_threads
from adgrove.trees.binning import Binned, Binning
from adgrove.trees.ensemble import Ensemble
from adgrove.trees.grower import (
    Growth,
    Tree,
    Workspace,
    grow,
    harvest,
    make_workspace,
    sum_carried,
)
from adgrove.trees.histogram import fixed_point_units, one_row
from adgrove.trees.intrinsics import MASK_WORDS
from adgrove.trees.randomness import random_bits, tree_seeds
from adgrove.trees.scoring import BLOCK_ROWS, Scorer

_CHANCE_OF_NEGLECT = 1e-4
_MOST_COPIES = 8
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
    left_out: Array  # For each tree, a bitset of the rows that its bootstrap missed.

    def out_of_bag(self, rows: Rows, threads: int = 1) -> Floats:
        """Predict each training row from the trees that did not see it, or NaN if all did."""
        sums_only = replace(self.ensemble, bases=np.zeros(1), scales=np.ones(1))
        sums = Scorer(sums_only).score(rows, threads, self.left_out)[:, 0]
        counts = np.zeros(len(rows), np.int32)
        for bitset in self.left_out.view(np.uint8):
            counts += np.unpackbits(bitset, count=len(rows), bitorder="little")
        return np.asarray(self.ensemble.bases[0] + sums / np.where(counts, counts, np.nan))


def fit_forest(
    rows: Rows,
    targets: Floats,
    binning: Binning,
    growth: Growth,
    trees: int,
    seed: int,
    threads: int = 1,
    bootstrap: bool = True,
) -> Forest:
    data = binning.apply(rows, threads)
    base = float(targets.min())
    units = fixed_point_units(
        _MOST_COPIES * float((targets - base).sum()), _MOST_COPIES * len(rows)
    )
    gradients = np.rint((targets - base) / units[0]).astype(np.int64)
    growth = growth._replace(zero_is_pure=True)
    left_out = np.zeros((trees, -(-len(rows) // BLOCK_ROWS) * MASK_WORDS), np.uint64)
    states = tree_seeds(seed, trees)
    own = threading.local()

    def grow_one(tree: int) -> Tree:
        if not hasattr(own, "work"):
            own.work = make_workspace(data, growth)
        state = states[tree].copy()  # Neighbors in one cache line would slow each other's threads.
        count = _grow_on_sample(
            data, own.work, gradients, growth, units, bootstrap, state, left_out[tree]
        )
        return harvest(own.work, count)

    grown = in_threads(grow_one, range(trees), threads, "Growing trees")
    return Forest(Ensemble.assemble(grown, binning, base, 1 / trees), left_out)


@lean_kernel
def _grow_on_sample(
    data: Binned,
    work: Workspace,
    gradients: Array,
    growth: Growth,
    units: tuple[float, float],
    bootstrap: bool,
    state: Array,
    left_out: Array,
) -> int:
    """Weigh each row by a Poisson draw, which is what sampling with replacement tends to."""
    hessian, size = int(1 / units[1]), 0
    while size == 0:  # A few rows may all be missed.
        left_out[:] = 0
        for row in range(len(gradients)):
            copies = 1
            if bootstrap:
                bits, copies = random_bits(state), 0
                for step in _POISSON:
                    copies += int(bits >= step)
            work.cells[row, 0] = copies * gradients[row]
            work.cells[row, 1] = one_row(copies * hessian)
            left_out[row >> 6] |= np.uint64(copies == 0) << np.uint64(row & 63)
            work.rows[size] = row
            size += copies > 0
    sum_carried(data, work, work.rows[:size], work.histograms[0])
    return grow(data, work, size, growth, units, state)

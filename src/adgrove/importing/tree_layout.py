"""From another library's nodes, each with its test, to an ensemble.

A split whose way is known beforehand, such as one on the offer, is left out with its other side.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from adgrove.importing.foreign import NO_CHILD, Foreign, Nodes, Unconvertible
from adgrove.runtime.arrays import Array, Bools, Floats, Ints
from adgrove.runtime.jit import kernel
from adgrove.trees.ensemble import Ensemble
from adgrove.trees.splitting import LEAF

# A split's way is the side that it always takes: 0 for left, 1 for right, or OPEN if the context
# decides.
OPEN = -1
MOST_NODES = 50_000_000


class Tests(NamedTuple):
    """Each node's test. A flag's has the threshold 0, and does not pass if missing."""

    columns: Ints  # OPEN where there is none.
    thresholds: Floats
    missing: Bools
    passes_left: Bools

    @classmethod
    def none(cls, count: int) -> "Tests":
        return cls(np.full(count, OPEN), np.zeros(count, np.float32), *np.zeros((2, count), bool))


class Output(NamedTuple):
    trees: Ints
    ways: Array  # For each node, as int8.
    base: float


def float32_cuts(cuts: Floats) -> Floats:
    """Return thresholds that part float32 numbers as these float64 ones do."""
    with np.errstate(over="ignore"):
        nearest = cuts.astype(np.float32)
        return np.where(nearest > cuts, np.nextafter(nearest, np.float32(-np.inf)), nearest)


def lay_out(
    model: Foreign, tests: Tests, outputs: Iterable[Output], number_count: int, flag_count: int
) -> Ensemble:
    nodes, tested = model.nodes, np.flatnonzero(tests.columns != OPEN)
    keys = np.stack([tests.columns, tests.thresholds, tests.missing], axis=1)[tested]
    distinct, places = np.unique(keys, axis=0, return_inverse=True)
    words = np.full(len(nodes.lefts), LEAF, np.int32)
    words[tested] = 2 * places + tests.passes_left[tested]
    values = np.where(nodes.lefts == NO_CHILD, nodes.values, 0).astype(np.float32)
    parts, bases, size = [], [], 0
    for output in outputs:
        parts.append(_preorder(nodes, words, values, model.tree_starts[output.trees], output.ways))
        bases.append(output.base)
        if (size := size + len(parts[-1][0])) > MOST_NODES:
            raise Unconvertible(
                f"a copy of its trees for each offer takes over {MOST_NODES:,} nodes. "
                "Name fewer offers"
            )
    node_tests, jumps, leaves, sizes = map(np.concatenate, zip(*parts, strict=True))
    gains = np.nan_to_num(nodes.gains[tested]).clip(0, 1e30)
    return Ensemble(
        number_count=number_count,
        flag_count=flag_count,
        test_columns=distinct[:, 0].astype(np.int32),
        test_thresholds=distinct[:, 1].astype(np.float32),
        test_missing=distinct[:, 2].astype(bool),
        node_tests=node_tests,
        node_jumps=jumps,
        node_values=leaves,
        tree_starts=np.cumsum(np.append(0, sizes)),
        output_starts=np.cumsum([0, *(len(part[-1]) for part in parts)]),
        bases=np.array(bases, float),
        scales=np.ones(len(bases)),
        column_gains=np.bincount(tests.columns[tested], gains, number_count + flag_count) + 0.0,
    )


@kernel
def _preorder(
    nodes: Nodes, words: Ints, values: Floats, roots: Ints, ways: Array
) -> tuple[Ints, Ints, Floats, Ints]:
    """Lay out nodes with the busier child next. `words` are tests that pass to go right."""
    tests, jumps = np.empty(len(words), np.int32), np.zeros(len(words), np.int32)
    leaves, sizes = np.empty(len(words), np.float32), np.empty(len(roots), np.int64)
    waiting, jumpers = np.empty(len(words), np.int64), np.empty(len(words), np.int64)
    size = 0
    for tree, root in enumerate(roots):
        first, node, depth = size, root, 0
        while depth >= 0:
            left, right = root + nodes.lefts[node], root + nodes.rights[node]
            if ways[node] != OPEN:
                node = right if ways[node] else left
                continue
            tests[size], leaves[size] = words[node], values[node]
            if nodes.lefts[node] != NO_CHILD:
                right_is_next = nodes.covers[right] > nodes.covers[left]
                tests[size] ^= right_is_next
                node, waiting[depth] = (right, left) if right_is_next else (left, right)
                jumpers[depth] = size
                depth += 1
            elif (depth := depth - 1) >= 0:
                node, jumps[jumpers[depth]] = waiting[depth], size + 1 - jumpers[depth]
            size += 1
        sizes[tree] = size - first
    return tests[:size].copy(), jumps[:size].copy(), leaves[:size].copy(), sizes

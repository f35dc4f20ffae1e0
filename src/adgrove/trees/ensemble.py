"""The one format for forests and boosted trees, with any number of outputs.

An output is `bases + scales * (the sum of its trees' leaves)`. Trees lie one after another, grouped
by output, with their nodes in preorder. A node holds `2 * test + negated`, or LEAF. Rows that pass
jump ahead, and the others go to the next node. Tests are sorted by column, then threshold. A number
passes if it is above the threshold, and a flag if it is set.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from adgrove.errors import AdgroveError
from adgrove.runtime.arrays import Bools, Floats, Ints
from adgrove.trees.binning import Binning
from adgrove.trees.grown import Tree
from adgrove.trees.splitting import LEAF, TESTS_PER_NUMBER


@dataclass(frozen=True)
class Ensemble:
    number_count: int
    flag_count: int
    test_columns: Ints
    test_thresholds: Floats
    test_missing: Bools  # Whether a missing number passes.
    node_tests: Ints
    node_jumps: Ints
    node_values: Floats
    tree_starts: Ints  # Each tree's first node, then the number of nodes.
    output_starts: Ints  # Each output's first tree, then the number of trees.
    bases: Floats
    scales: Floats
    column_gains: Floats  # How much the splits on each column gained in training.

    @property
    def tree_count(self) -> int:
        return len(self.tree_starts) - 1

    @classmethod
    def assemble(cls, trees: Sequence[Tree], binning: Binning, base: float, scale: float) -> Self:
        """Make an ensemble with one output, turning the grower's bins back into thresholds."""
        empty = Tree(*np.empty((2, 0), np.int32), *np.empty((2, 0), np.float32))
        nodes = Tree(*map(np.concatenate, zip(empty, *trees, strict=True)))
        numbers = len(binning.edges)
        first_flag = numbers * TESTS_PER_NUMBER
        is_split = nodes.tests != LEAF
        used, places = np.unique(nodes.tests[is_split] >> 1, return_inverse=True)
        cuts, flags = used[used < first_flag], used[used >= first_flag] - first_flag
        columns = np.concatenate([cuts // TESTS_PER_NUMBER, numbers + binning.kept_flags[flags]])
        gains = np.bincount(places, nodes.gains[is_split])
        node_tests = nodes.tests.copy()
        node_tests[is_split] = 2 * places + (nodes.tests[is_split] & 1)
        return cls(
            number_count=numbers,
            flag_count=binning.flag_count,
            test_columns=columns.astype(np.int32),
            test_thresholds=np.append(binning.edges.flat[cuts // 2], np.zeros_like(flags, "f4")),
            test_missing=np.append(cuts % 2 == 1, np.zeros_like(flags, bool)),
            node_tests=node_tests,
            node_jumps=nodes.jumps,
            node_values=nodes.values,
            tree_starts=np.cumsum([0, *(len(tree.tests) for tree in trees)]),
            output_starts=np.array([0, len(trees)]),
            bases=np.array([base], float),
            scales=np.array([scale], float),
            column_gains=scale * np.bincount(columns, gains, numbers + binning.flag_count),
        )

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Put the parts' outputs side by side. Tests that they share are evaluated once."""
        fields = ("test_columns", "test_thresholds", "test_missing")
        tests = np.array([np.concatenate([getattr(p, name) for p in parts]) for name in fields])
        order = np.lexsort(tests[::-1])
        ordered = tests[:, order]
        is_new = np.append(True, (ordered[:, 1:] != ordered[:, :-1]).any(axis=0))[: len(order)]
        places = np.empty(len(order), np.int32)
        places[order] = np.cumsum(is_new) - 1
        by_part = np.split(places, np.cumsum([len(part.test_columns) for part in parts])[:-1])
        columns, thresholds, missing = ordered[:, is_new]
        return cls(
            number_count=parts[0].number_count,
            flag_count=parts[0].flag_count,
            test_columns=columns.astype(np.int32),
            test_thresholds=thresholds.astype(np.float32),
            test_missing=missing.astype(bool),
            node_tests=np.concatenate([*map(_renumbered, (p.node_tests for p in parts), by_part)]),
            node_jumps=np.concatenate([part.node_jumps for part in parts]),
            node_values=np.concatenate([part.node_values for part in parts]),
            tree_starts=_chained([part.tree_starts for part in parts]),
            output_starts=_chained([part.output_starts for part in parts]),
            bases=np.concatenate([part.bases for part in parts]),
            scales=np.concatenate([part.scales for part in parts]),
            column_gains=np.sum([part.column_gains for part in parts], axis=0),
        )

    def first_trees(self, count: int) -> Self:
        """Keep each output's first trees, and scale them as an average of fewer would be."""
        sizes, had = np.diff(self.tree_starts), np.diff(self.output_starts)
        kept = np.arange(self.tree_count) - np.repeat(self.output_starts[:-1], had) < count
        kept_nodes, has = np.repeat(kept, sizes), np.minimum(had, count)
        return replace(
            self,
            node_tests=self.node_tests[kept_nodes],
            node_jumps=self.node_jumps[kept_nodes],
            node_values=self.node_values[kept_nodes],
            tree_starts=np.cumsum(np.append(0, sizes[kept])),
            output_starts=np.cumsum(np.append(0, has)),
            scales=self.scales * had / np.maximum(has, 1),
        )

    def check(self) -> None:
        """Refuse arrays that would send a scorer out of bounds, since kernels check none."""
        tests, nodes, outputs = len(self.test_columns), len(self.node_tests), len(self.bases)
        columns = self.number_count + self.flag_count
        layout = [
            (self.test_columns, "i4", tests),
            (self.test_thresholds, "f4", tests),
            (self.test_missing, "?", tests),
            (self.node_tests, "i4", nodes),
            (self.node_jumps, "i4", nodes),
            (self.node_values, "f4", nodes),
            (self.tree_starts, "i8", self.tree_count + 1),
            (self.output_starts, "i8", outputs + 1),
            (self.bases, "f8", outputs),
            (self.scales, "f8", outputs),
            (self.column_gains, "f8", columns),
        ]
        sound = (
            all(array.dtype == kind and array.shape == (size,) for array, kind, size in layout)
            and ascends(self.tree_starts, nodes, 1)
            and ascends(self.output_starts, self.tree_count, 0)
            and ((self.test_columns >= 0) & (self.test_columns < columns)).all()
            and (np.diff(self.test_columns) >= 0).all()
            and self._nodes_are_sound()
        )
        if not sound:
            raise AdgroveError("its trees are malformed")

    def _nodes_are_sound(self) -> bool:
        ends = np.repeat(self.tree_starts[1:], np.diff(self.tree_starts))
        lands_inside = (self.node_jumps > 1) & (np.arange(len(ends)) + self.node_jumps < ends)
        is_split = (self.node_tests >= 0) & (self.node_tests < 2 * len(self.test_columns))
        is_leaf = (self.node_tests == LEAF) & (self.node_jumps == 0) & np.isfinite(self.node_values)
        return bool((is_leaf | (is_split & lands_inside)).all())


def _renumbered(node_tests: Ints, places: Ints) -> Ints:
    """Give test t the number places[t]. LEAF is -1, so it reads the last entry of the table."""
    table = np.append(2 * places[:, None] + np.arange(2), LEAF).astype(np.int32)
    return table[node_tests]


def _chained(starts: Sequence[Ints]) -> Ints:
    return np.cumsum(np.concatenate([[0], *map(np.diff, starts)]))


def ascends(starts: Ints, end: int, least_step: int) -> bool:
    steps_are_sound = (np.diff(starts) >= least_step).all()
    return bool(len(starts) and starts[0] == 0 and starts[-1] == end and steps_are_sound)

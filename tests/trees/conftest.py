import numpy as np
import pytest

from adgrove.trees.splitting import LEAF


@pytest.fixture
def mixed():
    """Numbers with few values and gaps, flags of every density, and an amount that uses both."""

    def make(rows=600, seed=0, missing=0.1):
        rng = np.random.default_rng(seed)
        numbers = rng.integers(-20, 20, (rows, 7)).astype(float)
        flags = rng.random((rows, 5)) < [0.03, 0.1, 0.3, 0.5, 0.9]
        y = np.sin(numbers[:, 0] / 5) + flags[:, 2] * (numbers[:, 1] > 3) + rng.normal(0, 0.3, rows)
        numbers[:, :3][rng.random((rows, 3)) < missing] = np.nan
        return np.hstack([numbers, flags]), y

    return make


@pytest.fixture
def plain_walk():
    """Score rows one node at a time, by the format's description and nothing else."""

    def leaf_value(trees, node, values):
        while trees.node_tests[node] != LEAF:
            test, negated = divmod(trees.node_tests[node], 2)
            value = values[trees.test_columns[test]]
            above = value > trees.test_thresholds[test]
            passes = trees.test_missing[test] if np.isnan(value) else above
            node += trees.node_jumps[node] if passes != negated else 1
        return float(trees.node_values[node])

    def walk(trees, rows):
        """Return rows x trees."""
        table = np.hstack([rows.numbers, rows.flag_matrix().toarray()])
        return np.array(
            [[leaf_value(trees, at, row) for at in trees.tree_starts[:-1]] for row in table]
        )

    return walk

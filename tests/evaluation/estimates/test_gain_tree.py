import numpy as np
import pytest
from sklearn.tree import DecisionTreeRegressor

from adgrove.evaluation.estimates.gain_tree import grow_gain_tree


def leaves_of(paths, table):
    found = np.full(len(table), -1)
    for number, path in enumerate(paths):
        tests = [cut.goes_left(table[:, cut.column]) == is_left for cut, is_left in path]
        found[np.all(tests, axis=0)] = number
    return found


@pytest.mark.parametrize(("missing", "leaves"), [(0, 6), (0, 40), (0.2, 6), (0.2, 40)])
def test_it_is_scikit_learns_tree(missing, leaves, monkeypatch):
    monkeypatch.setattr("adgrove.evaluation.estimates.gain_tree._CELLS_AT_ONCE", 9_000)
    rng = np.random.default_rng(0)
    table = np.hstack([rng.normal(size=(2000, 5)).round(1), rng.random((2000, 4)) < 0.3])
    outputs = table @ rng.normal(size=(9, 3)) + rng.normal(size=(2000, 3))
    table[:, :3][rng.random((2000, 3)) < missing] = np.nan
    table, outputs = table.astype(np.float32), outputs + 3 * np.isnan(table[:, :1])
    theirs = DecisionTreeRegressor(max_leaf_nodes=leaves, min_samples_leaf=0.01).fit(table, outputs)
    paths, gains = grow_gain_tree(table, 5, outputs, leaves, 0.01)
    assert len(set(zip(leaves_of(paths, table), theirs.apply(table), strict=True))) == leaves
    assert len(paths) == leaves
    np.testing.assert_allclose(gains / gains.sum(), theirs.feature_importances_, atol=1e-9)


def test_equal_outputs_are_not_split():
    table = np.random.default_rng(0).normal(size=(300, 2))
    paths, gains = grow_gain_tree(table, 2, np.full((300, 2), 0.1), 6, 0.02)
    assert (paths, gains.tolist()) == ([()], [0, 0])

import os
import subprocess
import sys

import numpy as np
import pytest
from sklearn.tree import DecisionTreeRegressor

from adgrove import ForestRegressor
from adgrove.trees.binning import Binning
from adgrove.trees.matrices import MatrixLayout


def one_tree(**settings):
    return ForestRegressor(1, bootstrap=False, max_features=None, **settings)


def naive_fit(X, y, min_rows):
    """Try every cut of every column, with missing values on either side."""
    best, chosen = y.sum() ** 2 / len(y) + 1e-9, None
    for column in X.T:
        for cut in np.unique(column[~np.isnan(column)]):
            for side in (column > cut, ~(column <= cut)):
                if min_rows <= side.sum() <= len(y) - min_rows:
                    score = y[side].sum() ** 2 / side.sum() + y[~side].sum() ** 2 / (~side).sum()
                    if score > best:
                        best, chosen = score, side
    fitted = np.full(len(y), y.mean())
    if chosen is not None:
        for side in (chosen, ~chosen):
            fitted[side] = naive_fit(X[side], y[side], min_rows)
    return fitted


@pytest.mark.parametrize(("seed", "min_rows"), [(0, 5), (1, 12), (2, 40)])
def test_matches_a_naive_exact_grower(mixed, seed, min_rows):
    X, y = mixed(400, seed)
    fitted = one_tree(min_samples_leaf=min_rows).fit(X, y).predict(X)
    np.testing.assert_allclose(fitted, naive_fit(X, y, min_rows), atol=1e-5)


@pytest.mark.parametrize("depth", [2, 5, None])
def test_matches_scikit_learn(mixed, depth):
    X, y = mixed(2000, missing=0)
    theirs = DecisionTreeRegressor(max_depth=depth, min_samples_leaf=10).fit(X, y)
    ours = one_tree(max_depth=depth, min_samples_leaf=10).fit(X, y)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-5)
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=0.005)


@pytest.mark.parametrize(("flags", "numbers"), [(70, 0), (600, 2), (5, 13)])
def test_counting_misses_gives_the_tree_that_summing_them_does(flags, numbers):
    rng = np.random.default_rng(0)
    X = np.hstack([rng.random((5000, flags)) < 0.3, rng.normal(size=(5000, numbers))])
    clicks = rng.random(len(X)) < 0.05 + 0.2 * X[:, flags - 1] + 0.1 * (X[:, -1] > 0.5)
    # Turned over, the rows with the least target are few, so none is merely counted.
    counted, summed = (one_tree(max_depth=5).fit(X, y).predict(X) for y in (clicks, ~clicks))
    np.testing.assert_allclose(counted, 1 - summed, atol=1e-6)


@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (1e12, 0), (1, 1e9), (-1, 0)])
def test_amounts_of_any_size_give_the_same_tree(mixed, scale, offset):
    X, y = mixed()
    moved = one_tree().fit(X, scale * y + offset).predict(X)
    np.testing.assert_allclose((moved - offset) / scale, one_tree().fit(X, y).predict(X), atol=1e-4)


def test_missing_can_be_the_whole_signal():
    X = np.where(np.arange(100) % 4, 7.0, np.nan)[:, None]
    predicted = one_tree().fit(X, np.isnan(X[:, 0])).predict([[np.nan], [7.0], [1e30]])
    assert predicted.tolist() == [1, 0, 0]


def test_an_unforeseen_missing_value_follows_the_larger_side():
    X = np.arange(100.0)[:, None]
    assert one_tree().fit(X, X[:, 0] > 20).predict([[np.nan]]) == 1
    assert one_tree().fit(X, X[:, 0] > 80).predict([[np.nan]]) == 0


def test_bins_hold_equal_shares_beside_a_heavy_value():
    values = np.append(np.zeros(50_000), np.random.default_rng(0).normal(size=50_000))[:, None]
    rows = MatrixLayout.fit(values).encode(values)
    bins = Binning.fit(rows).apply(rows).bins[:, 0]
    assert (np.diff(bins[np.argsort(values[:, 0])].astype(int)) >= 0).all()
    counts = np.sort(np.bincount(bins))
    assert counts[-1] == 50_000
    assert len(counts) > 245
    assert counts[-2] < 450


def test_kernels_stay_in_bounds_and_agree_with_the_jit_off(mixed, tmp_path):
    program = """
import sys, numpy as np, adgrove
X, y = np.load(sys.argv[1]).values()
forest = adgrove.ForestRegressor(2, oob_score=True, random_state=0).fit(X, y)
boosted = adgrove.BoostedClassifier(2, subsample=0.7, pruning="post", random_state=0).fit(X, y > 0)
rare = adgrove.ForestRegressor(2, random_state=0).fit(X, y > 1).predict(X)
sampled = adgrove.BoostedClassifier(2, misses_per_click=2, random_state=0).fit(X, y > 1)
found = [forest.predict(X), forest.predict(X[:3]), boosted.decision_function(X), rare]
found.append(sampled.decision_function(X))
"""
    np.savez(tmp_path / "data.npz", *mixed(150))
    program = program.replace("sys.argv[1]", repr(str(tmp_path / "data.npz")))
    saving = f"{program}np.save({str(tmp_path / 'found.npy')!r}, np.concatenate(found))"
    interpreted = {**os.environ, "NUMBA_DISABLE_JIT": "1"}
    subprocess.run([sys.executable, "-W", "ignore", "-c", saving], env=interpreted, check=True)
    exec(program, compiled := {})
    np.testing.assert_allclose(np.load(tmp_path / "found.npy"), np.concatenate(compiled["found"]))

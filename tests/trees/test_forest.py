from functools import partial

import numpy as np
import pytest
from scipy import sparse
from sklearn.ensemble import RandomForestRegressor
from sklearn.utils.estimator_checks import check_estimator

from adgrove import BoostedClassifier, BoostedRegressor, ForestRegressor
from adgrove.trees.binning import Binning
from adgrove.trees.forest import fit_forest, tree_count
from adgrove.trees.grower import Growth
from adgrove.trees.matrices import MatrixLayout


def test_tree_count_is_the_smallest_that_meets_the_rule():
    assert (tree_count(800), tree_count(340)) == (259, 170)
    assert tree_count(1) == tree_count(9, 9) == 1
    for variables in range(2, 1200, 7):
        missed, count = 1 - int(variables**0.5) / variables, tree_count(variables)
        assert missed**count < 1e-4 * (1 + 1e-9)
        assert missed ** (count - 1) > 1e-4 * (1 - 1e-9)
    assert tree_count(100, 90) == 5  # 0.1^4 is not below 1e-4.


def test_the_rule_is_the_default():
    X = np.random.default_rng(0).random((30, 340))
    assert ForestRegressor().fit(X, X[:, 0]).n_estimators_ == 170


def test_is_as_accurate_as_scikit_learns_forest(mixed):
    (X, y), (new_X, new_y) = mixed(3000), mixed(3000, seed=1)
    settings = {"n_estimators": 60, "max_features": "sqrt", "min_samples_leaf": 8}
    ours = ForestRegressor(**settings, random_state=0, oob_score=True).fit(X, y)
    theirs = RandomForestRegressor(**settings, random_state=0).fit(X, y)
    assert ours.score(new_X, new_y) == pytest.approx(theirs.score(new_X, new_y), abs=0.02)
    assert ours.oob_score_ == pytest.approx(ours.score(new_X, new_y), abs=0.03)
    assert set(np.argsort(-ours.feature_importances_)[:3]) == {0, 1, 9}


@pytest.mark.parametrize("sampling", ["bootstrap", "subset"])
def test_out_of_bag_averages_only_trees_that_missed_the_row(mixed, plain_walk, sampling):
    X, y = mixed(1100)
    rows = MatrixLayout.fit(X).encode(X)
    forest = fit_forest(rows, y, Binning.fit(rows), Growth(3, 20), 6, seed=0, sampling=sampling)
    missed = np.unpackbits(forest.left_out.view(np.uint8), axis=1, bitorder="little")[:, : len(y)].T
    assert missed.mean() == pytest.approx(np.exp(-1), abs=0.02)
    leaves = np.ma.masked_array(plain_walk(forest.ensemble, rows), missed == 0)
    expected = forest.ensemble.bases + leaves.mean(1).filled(np.nan)
    for index in (np.arange(len(y)), np.arange(3, len(y), 7)):
        np.testing.assert_allclose(forest.out_of_bag(rows, index), expected[index])


@pytest.mark.parametrize("drawn", [12, 150])
@pytest.mark.parametrize(("least", "misses"), [(1, np.inf), (0, np.inf), (1, 1), (-1, 1)])
def test_counted_misses_give_each_leaf_the_mean_of_its_rows(plain_walk, drawn, least, misses):
    rng = np.random.default_rng(0)
    numbers = np.where(rng.random((2000, 9)) < 0.1, np.nan, rng.random((2000, 9)))
    X = np.hstack([numbers, rng.random((2000, 141)) < 0.98 / np.arange(1, 142) ** 0.7])
    y = (rng.random(2000) < 0.05 + 0.2 * X[:, 10]) * rng.uniform(least, 1, 2000)
    rows = MatrixLayout.fit(X).encode(X)
    settings = {"sampling": "subset", "misses_per_click": misses}
    forest = fit_forest(rows, y, Binning.fit(rows), Growth(drawn, 20), 1, 0, **settings)
    seen = np.unpackbits(forest.left_out.view(np.uint8), bitorder="little")[: len(y)] == 0
    values, leaves = np.unique(plain_walk(forest.ensemble, rows)[seen, 0], return_inverse=True)
    assert len(values) > 10
    np.testing.assert_allclose(values, np.bincount(leaves, y[seen]) / np.bincount(leaves), 1e-6)


def test_sampled_misses_rank_as_well_and_stay_calibrated():
    rng = np.random.default_rng(0)
    X, new_X = rng.random((2, 30_000, 4))
    y, rates = rng.random(len(X)) < 0.1 * X[:, 0] ** 2, 0.1 * new_X[:, 0] ** 2
    forest = partial(ForestRegressor, 30, min_samples_leaf=100, random_state=0)
    whole, sampled = (forest(misses_per_click=k).fit(X, y).predict(new_X) for k in (None, 8))
    assert (whole != sampled).any()
    assert sampled.mean() == pytest.approx(whole.mean(), rel=0.01)
    assert np.abs(sampled - rates).mean() < 1.1 * np.abs(whole - rates).mean()


def test_only_replacement_repeats_rows():
    X, y = np.zeros((3, 1)), [0, 1, 100]
    means = {
        replace: {
            ForestRegressor(1, replace=replace, random_state=seed).fit(X, y).predict(X)[0]
            for seed in range(40)
        }
        for replace in (False, True)
    }
    assert len(means[False]) <= 7 < len(means[True])  # Three rows have seven subsets.


def test_leaves_hold_the_least_number_of_distinct_rows(mixed, plain_walk):
    X, y = mixed()
    rows = MatrixLayout.fit(X).encode(X)
    forest = fit_forest(rows, y, Binning.fit(rows), Growth(3, 15), 5, seed=0)
    seen = (
        np.unpackbits(forest.left_out.view(np.uint8), axis=1, bitorder="little")[:, : len(y)] == 0
    )
    leaves = zip(plain_walk(forest.ensemble, rows).T, seen, strict=True)
    assert min(np.unique(own[kept], return_counts=True)[1].min() for own, kept in leaves) == 15


@pytest.mark.parametrize(
    "kind", [ForestRegressor, partial(ForestRegressor, replace=True), BoostedRegressor]
)
def test_threads_do_not_change_the_result(mixed, kind):
    X, y = mixed(260_000)
    y = np.maximum(y - 1, 0)
    one, three = (kind(4, n_jobs=jobs, random_state=0, max_depth=5).fit(X, y) for jobs in (1, 3))
    np.testing.assert_array_equal(one.predict(X), three.predict(X))


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_sparse_and_dense_agree_and_neither_is_changed(mixed, form):
    X, y = mixed(2000, missing=0)
    X[:, 3] *= np.random.default_rng(0).random(len(X)) < 0.015  # Rare, of both signs.
    y += X[:, 3]
    matrix, before = form(X), X.copy()
    dense, other = (ForestRegressor(5, min_samples_leaf=1, random_state=0) for _ in range(2))
    np.testing.assert_array_equal(dense.fit(X, y).predict(X), other.fit(matrix, y).predict(matrix))
    assert dense.feature_importances_.argmax() == 3
    np.testing.assert_array_equal(X, before)
    np.testing.assert_array_equal(matrix.toarray(), before)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("kind", [ForestRegressor, BoostedRegressor, BoostedClassifier])
def test_passes_scikit_learns_checks(kind):
    assert {check["status"] for check in check_estimator(kind())} <= {"passed", "skipped"}


@pytest.mark.parametrize("kind", [ForestRegressor, BoostedRegressor])
def test_targets_too_large_to_store_are_refused(kind):
    with pytest.raises(ValueError, match="Use a larger unit"):
        kind().fit([[0], [1]], [0, 1e60])


@pytest.mark.parametrize("level", [0, 1, -1])
@pytest.mark.parametrize("outlier", [-999_999, 999_999])
def test_one_far_target_leaves_the_other_rows_alone(level, outlier):
    X = np.arange(4000.0)[:, None] // 1000
    y = level + 0.01 * X[:, 0]
    forest = ForestRegressor(3, bootstrap=False).fit(X, np.append(outlier, y[1:]))
    assert forest.predict(X[1000:]) == pytest.approx(y[1000:], abs=1e-6)

from dataclasses import replace

import numpy as np
import pytest

from adgrove import AdgroveError, BoostedClassifier, BoostedRegressor, ForestRegressor
from adgrove.trees.ensemble import Ensemble
from adgrove.trees.matrices import MatrixLayout
from adgrove.trees.scoring import Scorer


def one_by_one(scorer, rows):
    return np.vstack([scorer.score(rows.take([row])) for row in range(len(rows))])


@pytest.fixture
def joined(mixed):
    X, y = mixed()
    models = [ForestRegressor(4, random_state=0), BoostedRegressor(3), ForestRegressor(1)]
    targets = [y, -y, np.ones(len(y))]
    parts = [model.fit(X, own).ensemble_ for model, own in zip(models, targets, strict=True)]
    return parts, MatrixLayout.fit(X).encode(mixed(1100, seed=1, missing=0.3)[0])


def test_both_scorers_match_a_plain_walk(joined, plain_walk):
    parts, rows = joined
    sums = [part.bases + part.scales * plain_walk(part, rows).sum(axis=1) for part in parts]
    scorer = Scorer(Ensemble.join(parts))
    np.testing.assert_allclose(scorer.score(rows, threads=2), np.column_stack(sums))
    np.testing.assert_array_equal(one_by_one(scorer, rows), scorer.score(rows))


@pytest.mark.parametrize("count", [1, 20, 64, 65, 1100])
def test_a_group_gets_the_outputs_that_each_row_picks(joined, count):
    parts, rows = joined
    scorer, rows = Scorer(Ensemble.join(parts)), rows.take(slice(count))
    picks = [[[1, 0], [1], [0, 1]][row % 3] for row in range(count)]
    starts, contexts = np.cumsum([0, *map(len, picks)]), (rows.numbers, rows.starts, rows.flags)
    scores = scorer.score_some(contexts, starts, np.concatenate(picks), 1, np.array([1]))
    whole = zip(one_by_one(scorer, rows), picks, strict=True)
    assert scores.tolist() == [own[at + 1] for own, some in whole for at in [-1, *some]]


def test_a_tree_too_large_for_narrow_words(plain_walk):
    rng = np.random.default_rng(0)
    X = rng.random((120_000, 3))
    y = 100 * (X[:, 0] > 0.5) + rng.random(len(X))
    trees = ForestRegressor(1, min_samples_leaf=1, bootstrap=False).fit(X, y).ensemble_
    assert trees.node_jumps.max() >= 2**16
    rows = MatrixLayout.fit(X).encode(X[:100])
    expected = trees.bases + plain_walk(trees, rows)
    np.testing.assert_allclose(Scorer(trees).score(rows), expected)
    np.testing.assert_allclose(one_by_one(Scorer(trees), rows), expected)


@pytest.mark.parametrize("form", [np.float32, np.float64, np.int16, np.asfortranarray])
def test_a_few_rows_score_as_they_do_in_a_batch(mixed, form):
    X, y = mixed(missing=0 if form is np.int16 else 0.1)
    model, X = BoostedClassifier(10).fit(X, y > 0), form(X)
    batch = model.predict_proba(X)
    for part in (slice(1), slice(5, 68), slice(None, None, 20)):
        np.testing.assert_array_equal(model.predict_proba(X[part]), batch[part])


@pytest.mark.parametrize(
    ("row", "cause"),
    [([np.inf] + [0] * 11, "infinity"), ([0] * 11 + [np.inf], "infinity"), ([0] * 11, "features")],
)
def test_a_bad_row_is_refused(mixed, row, cause):
    with pytest.raises(ValueError, match=cause):
        BoostedRegressor(2).fit(*mixed()).predict(np.array([row]))


def test_first_trees_are_a_smaller_forest(mixed):
    X, y = mixed()
    large, small = (ForestRegressor(trees, random_state=0).fit(X, y) for trees in (9, 4))
    scores = Scorer(large.ensemble_.first_trees(4)).score(MatrixLayout.fit(X).encode(X))
    np.testing.assert_allclose(scores[:, 0], small.predict(X))


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("node_jumps", 10**6),
        ("node_jumps", 0),
        ("node_tests", 10**6),
        ("node_tests", -5),
        ("test_columns", -1),
        ("tree_starts", 3),
        ("output_starts", 99),
    ],
)
def test_indices_out_of_bounds_are_refused(joined, field, value):
    trees = Ensemble.join(joined[0])
    trees.check()
    altered = getattr(trees, field).copy()
    altered[0] = value
    with pytest.raises(AdgroveError, match="malformed"):
        replace(trees, **{field: altered}).check()

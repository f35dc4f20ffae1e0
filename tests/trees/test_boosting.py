import numpy as np
import pytest
import xgboost
from scipy.special import expit
from sklearn.metrics import log_loss

from adgrove import BoostedClassifier, BoostedRegressor

TINY = np.array([[1.0], [2.0], [3.0], [4.0]])


def stump(kind, **settings):
    return kind(1, max_depth=1, learning_rate=0.5, min_child_weight=0, **settings)


def test_squared_loss_by_hand():
    # From the mean of 4, G is -5 and 5 and H is 2 and 2. The gain is (25/3 + 25/3 - 0)/2.
    y = [1, 2, 6, 7]
    model = stump(BoostedRegressor).fit(TINY, y)
    assert model.predict(TINY) == pytest.approx(4 + 0.5 * np.array([-5, -5, 5, 5]) / 3)
    assert model.ensemble_.column_gains == pytest.approx([0.5 * 25 / 3])
    assert np.ptp(stump(BoostedRegressor, gamma=8.33).fit(TINY, y).predict(TINY)) > 0
    assert np.ptp(stump(BoostedRegressor, gamma=8.34).fit(TINY, y).predict(TINY)) == 0


def test_logistic_loss_by_hand():
    # From p = 1/4, each h is 3/16. The left has G = -3/4 and H = 9/16, the right 3/4 and 3/16.
    model = stump(BoostedClassifier, reg_lambda=2).fit(TINY, [0, 0, 0, 1])
    leaves = np.array([-0.75 / (9 / 16 + 2)] * 3 + [0.75 / (3 / 16 + 2)])
    assert model.decision_function(TINY) == pytest.approx(np.log(1 / 3) + 0.5 * leaves)


def test_post_pruning_finds_xor_where_pre_stopping_gives_up():
    corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    X = np.repeat(corners, 50, axis=0)
    y = X[:, 0] ^ X[:, 1]
    settings = {"n_estimators": 20, "max_depth": 2, "gamma": 0.5}
    stopped = BoostedClassifier(pruning="pre", **settings).fit(X, y)
    assert stopped.predict_proba(corners)[:, 1] == pytest.approx([0.5] * 4)
    pruned = BoostedClassifier(pruning="post", **settings).fit(X, y)
    assert pruned.predict_proba(corners)[:, 1] == pytest.approx([0, 1, 1, 0], abs=0.1)


def test_post_pruning_removes_what_gains_too_little(mixed):
    X, y = mixed()
    assert np.ptp(BoostedRegressor(3, pruning="post", gamma=1e4).fit(X, y).predict(X)) == 0


@pytest.mark.parametrize("logistic", [False, True])
@pytest.mark.parametrize(("reg_lambda", "gamma"), [(1, 0), (7, 0.8)])
def test_matches_xgboost(mixed, logistic, reg_lambda, gamma):
    X, y = mixed(3000, missing=0)
    y = (y > 0.4).astype(int) if logistic else y
    shared = {"n_estimators": 12, "max_depth": 3, "learning_rate": 0.3, "reg_lambda": reg_lambda}
    kinds = (BoostedClassifier, xgboost.XGBClassifier), (BoostedRegressor, xgboost.XGBRegressor)
    ours, theirs = kinds[not logistic]
    ours = ours(gamma=gamma, pruning="post", **shared).fit(X, y)
    theirs = theirs(gamma=2 * gamma, tree_method="exact", base_score=y.mean(), n_jobs=1, **shared)
    expected = theirs.fit(X, y).predict(X, output_margin=True)
    found = ours.decision_function(X) if logistic else ours.predict(X)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_early_stopping_ends_before_overfitting(mixed):
    (X, y), (new_X, new_y) = mixed(1500), mixed(3000, seed=1)
    settings = {"n_estimators": 300, "learning_rate": 0.3, "random_state": 0}
    full = BoostedClassifier(**settings).fit(X, y > 0)
    stopped = BoostedClassifier(early_stopping=True, **settings).fit(X, y > 0)
    assert 3 < stopped.n_estimators_ < 60
    losses = [log_loss(new_y > 0, model.predict_proba(new_X)) for model in (stopped, full)]
    assert losses[0] < 0.8 * losses[1]


@pytest.mark.parametrize("sampling", [{"subsample": 0.3}, {"max_features": 0.25}])
def test_sampling_is_seeded_and_still_learns(mixed, sampling):
    (X, y), (new_X, new_y) = mixed(3000), mixed(3000, seed=1)
    first, again, other = (
        BoostedRegressor(max_depth=4, random_state=seed, **sampling).fit(X, y) for seed in (0, 0, 1)
    )
    assert (first.predict(X) == again.predict(X)).all()
    assert (first.predict(X) != other.predict(X)).any()
    unsampled = BoostedRegressor(max_depth=4).fit(X, y).score(new_X, new_y)
    assert first.score(new_X, new_y) == pytest.approx(unsampled, abs=0.03)


def test_sampled_misses_stay_calibrated_on_any_number_of_threads():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200_000, 12))
    rates = expit(X[:, 0] + (X[:, 1] > 0) - 4.5)
    y = rng.random(len(X)) < rates
    settings = {"n_estimators": 40, "max_depth": 3, "learning_rate": 0.25, "random_state": 0}
    whole, sampled, threaded = (
        BoostedClassifier(**settings, **more).fit(X, y).predict_proba(X)[:, 1]
        for more in ({}, {"misses_per_click": 8}, {"misses_per_click": 8, "n_jobs": 3})
    )
    assert (whole != sampled).any()
    np.testing.assert_array_equal(sampled, threaded)
    for third in np.array_split(np.argsort(rates), 3):
        assert sampled[third].mean() == pytest.approx(whole[third].mean(), rel=0.05)
    assert np.abs(sampled - rates).mean() < 1.2 * np.abs(whole - rates).mean()


def test_leaves_of_a_tree_on_sampled_misses_are_newton_steps_on_all_their_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 3))
    y = rng.random(len(X)) < expit(X[:, 0] - 3)
    model = BoostedClassifier(1, max_depth=3, learning_rate=1, misses_per_click=2, random_state=0)
    steps = model.fit(X, y).decision_function(X) - np.log(y.mean() / (1 - y.mean()))
    values, leaves, sizes = np.unique(steps, return_inverse=True, return_counts=True)
    expected = np.bincount(leaves, y - y.mean()) / (sizes * y.var() + model.reg_lambda)
    assert len(values) == 8
    np.testing.assert_allclose(values, expected, atol=1e-5)


def test_numbers_too_many_to_list_give_the_same_trees(mixed, monkeypatch):
    X, y = mixed(3000)
    usual = BoostedRegressor(5).fit(X, y).predict(X)
    monkeypatch.setattr("adgrove.trees.binning._MOST_COPIED_BINS", 0)
    np.testing.assert_array_equal(BoostedRegressor(5).fit(X, y).predict(X), usual)


def test_max_bins_limits_the_cuts():
    X = np.arange(1000.0)[:, None]
    trees = BoostedRegressor(30, max_bins=4).fit(X, X[:, 0]).ensemble_
    assert np.unique(trees.test_thresholds).tolist() == [249.5, 499.5, 749.5]


@pytest.mark.parametrize("click", [True, False])
def test_very_rare_clicks_in_many_rows_take_newton_steps(click):
    """In a unit that could hold a hessian of 1 for every row, each of these would round to 0."""
    groups, is_click = np.arange(600_000) % 2, np.zeros(600_000, bool)
    is_click[[0, 2, 4, 1, 3, 5, 7, 9, 11, 13, 15, 17]] = True
    y = is_click == click
    model = BoostedClassifier(4, max_depth=1, learning_rate=0.5).fit(groups[:, None], y)
    margins = np.full(2, np.log(y.mean() / (1 - y.mean())))
    for _ in range(4):
        rates = expit(margins)
        gradients = np.bincount(groups, y) - 300_000 * rates
        margins += 0.5 * gradients / (300_000 * rates * (1 - rates) + model.reg_lambda)
    assert model.decision_function(np.array([[0], [1]])) == pytest.approx(margins, abs=0.002)

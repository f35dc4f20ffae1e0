from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from adgrove.features import Schema
from adgrove.models import MODELS, ModelSettings, Observations, fit_model
from adgrove.models.fitting import fit_and_check
from adgrove.models.smooth import _posterior


def visitors(rows, seed):
    rng = np.random.default_rng(seed)
    columns = {"x": rng.normal(size=rows), "y": rng.normal(size=rows)}
    return pl.DataFrame(columns | {"kind": rng.choice(["a", "b", "c"], rows)})


SCHEMA = Schema.fit(visitors(100, 0))
NEW = visitors(2000, 99)


def observe(truth, rows, amounts=False, seed=0):
    frame, rng = visitors(rows, seed), np.random.default_rng([seed, 1])
    rates = truth(frame)
    offers = rng.integers(rates.shape[1], size=rows)
    rewards = 1.0 * (rng.random(rows) < rates[np.arange(rows), offers])
    rewards *= rng.exponential(40, rows) if amounts else 1
    return Observations(SCHEMA.encode(frame), offers, rewards, rates.shape[1])


def predict(data, name="auto", **settings):
    return fit_model(data, ModelSettings(name, **settings)).predict(SCHEMA.encode(NEW))


def linear(frame):
    x, is_a = frame["x"].to_numpy(), (frame["kind"] == "a").to_numpy()
    return expit(np.column_stack([x - 2, is_a - x - 2.3]))


def crossed(frame):
    same = (frame["x"] * frame["y"] > 0).to_numpy()
    return np.column_stack([0.05 + 0.2 * same, 0.25 - 0.2 * same])


def no_tastes(frame):
    """The context moves every offer alike, and the last offer is best for everyone."""
    return expit(frame["x"].to_numpy()[:, None] + [-2.9, -2.85, -2.8, -2.6])


def share_of_best(predicted, truth):
    rates = truth(NEW)
    return rates[np.arange(len(rates)), predicted.argmax(axis=1)].mean() / rates.max(axis=1).mean()


@pytest.mark.parametrize("name", ["auto", "logistic", "forest", "boosted"])
@pytest.mark.parametrize("amounts", [False, True])
def test_learns_tastes_and_is_calibrated(name, amounts):
    predicted = predict(observe(linear, 20_000, amounts), name) / (40 if amounts else 1)
    assert share_of_best(predicted, linear) > 0.96
    assert predicted.mean(axis=0) == pytest.approx(linear(NEW).mean(axis=0), rel=0.1)


@pytest.mark.parametrize("name", ["auto", "forest", "boosted"])
def test_finds_an_interaction(name):
    assert share_of_best(predict(observe(crossed, 20_000), name), crossed) > 0.95


def test_auto_is_calibrated_in_every_range():
    predicted, truth = predict(observe(linear, 30_000)).ravel(), linear(NEW).ravel()
    for fifth in np.array_split(np.argsort(predicted), 5):
        assert predicted[fifth].mean() == pytest.approx(truth[fifth].mean(), rel=0.1, abs=0.005)


def test_auto_falls_back_to_the_best_offer_where_a_forest_chases_noise():
    data = observe(no_tastes, 40_000)
    assert share_of_best(predict(data), no_tastes) > 0.985
    assert share_of_best(predict(data, "forest"), no_tastes) < 0.95


def test_logistic_agrees_with_scikit_learn_at_its_penalty(monkeypatch):
    monkeypatch.setattr("adgrove.models.linear._PRIOR_SIZES", (1.0,))
    data = observe(linear, 20_000)
    columns = np.hstack([data.rows.numbers, data.rows.flag_matrix().toarray()])
    new = SCHEMA.encode(NEW)
    for offer, ours in enumerate(predict(data, "logistic").T):
        own = data.offers == offer
        theirs = LogisticRegression().fit(columns[own], data.rewards[own])
        expected = theirs.predict_proba(np.hstack([new.numbers, new.flag_matrix().toarray()]))
        assert np.abs(ours - expected[:, 1]).mean() < 0.001


def test_the_smooth_posterior_is_that_of_one_large_regression():
    rng = np.random.default_rng(0)
    offers, entries = 5, 3
    designs = rng.normal(size=(offers, 8, entries))
    grams, moments = designs.transpose(0, 2, 1) @ designs, rng.normal(size=(offers, entries))
    z = np.linalg.qr(rng.normal(size=(offers, 2)))[0]
    own, along = np.array([0.5, 1.0, 2.0]), np.array([[3.0, 0.1, 2.0], [0.2, 4.0, 1.0]])
    prior = np.kron(np.eye(offers), np.diag(own))
    for direction, variances in zip(z.T, along, strict=True):
        prior += np.kron(np.outer(direction, direction), np.diag(variances - own))
    precision = np.linalg.inv(prior).reshape(offers, entries, offers, entries)
    precision[range(offers), :, range(offers), :] += grams
    covariance = np.linalg.inv(precision.reshape(prior.shape))
    blocks = covariance.reshape(precision.shape)
    found = _posterior(grams, moments, z, own, along)
    np.testing.assert_allclose(found.weights.ravel(), covariance @ moments.ravel())
    np.testing.assert_allclose(found.covariances, np.einsum("aiaj->aij", blocks))
    np.testing.assert_allclose(found.along_variances, np.einsum("ad,aibi,bd->di", z, blocks, z))


def test_uncertainty_is_larger_with_fewer_rows():
    data = observe(linear, 8000)
    data = data.take((data.offers == 0) | (np.arange(8000) < 200))
    _, spread = fit_model(data, ModelSettings()).estimate(SCHEMA.encode(NEW))
    assert spread[:, 1].mean() > 2.5 * spread[:, 0].mean()


def test_a_context_that_says_nothing_leaves_only_the_doubt_about_the_rates():
    data = observe(lambda frame: np.tile([0.1, 0.11, 0.12, 0.13], (len(frame), 1)), 40_000)
    model = fit_model(data, ModelSettings())
    assert model.estimate(SCHEMA.encode(NEW))[1].mean() < 1.5 * model.rates.spread.mean()


def test_rates_use_propensities_to_undo_targeting():
    rng = np.random.default_rng(0)
    keen = rng.random(40_000) < 0.5
    chance_of_first = np.where(keen, 0.9, 0.1)
    offers = (rng.random(40_000) > chance_of_first).astype(int)
    rewards = 1.0 * (rng.random(40_000) < np.where(keen, 0.3, 0.1) + 0.05 * offers)
    propensities = np.where(offers, 1 - chance_of_first, chance_of_first)
    data = Observations(SCHEMA.encode(visitors(40_000, 0)), offers, rewards, 2, propensities)
    assert predict(data, "rates")[0] == pytest.approx([0.2, 0.25], abs=0.015)


@pytest.mark.parametrize("name", MODELS)
def test_threads_do_not_change_the_model(name):
    data = observe(linear, 5000)
    np.testing.assert_array_equal(predict(data, name, threads=1), predict(data, name, threads=3))


def test_importance_names_the_variables_that_matter():
    model = fit_model(observe(linear, 20_000), ModelSettings())
    assert SCHEMA.names[model.importance.argmax()] == "x"
    assert model.importance.sum() == pytest.approx(1)


def test_one_freak_amount_does_not_decide_every_choice():
    data = observe(crossed, 3000)
    rewards = 20 * data.rewards
    rewards[0] = 1e6
    assert share_of_best(predict(replace(data, rewards=rewards)), crossed) > 0.9


@pytest.mark.parametrize("name", ["logistic", "auto"])
def test_a_large_fit_is_as_near_the_truth_with_its_shortcuts_as_without(name, monkeypatch):
    def rare(frame):
        return expit(np.column_stack([frame["x"] - 4.0, -frame["x"] - 4.5]))

    data = observe(rare, 60_000)
    quick, held_out = fit_and_check(data, ModelSettings(name))
    for limit in ("linear._LARGE_FIT", "smooth._ROWS_FOR_MEAN_LEVERAGE"):
        monkeypatch.setattr(f"adgrove.models.{limit}", len(data))
    errors = [
        np.abs(own - rare(NEW)).mean()
        for own in (quick.predict(SCHEMA.encode(NEW)), predict(data, name))
    ]
    assert errors[0] < 1.05 * errors[1]
    assert np.nanmean(held_out) == pytest.approx(data.rewards.mean(), rel=0.1)

"""The pair model, on simulated catalogs whose true rates are known."""

from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest
from scipy import sparse
from scipy.special import expit

from adgrove.features import Schema
from adgrove.models import MODELS, ModelSettings, Observations, fit_model
from adgrove.models.model import Slates
from adgrove.models.pairs.descent import SparseColumns, ridge_pass

ROWS = 40_000


def encoded(**columns):
    frame = pl.DataFrame(columns)
    return Schema.fit(frame).encode(frame)


@cache
def shop(offers=1000, targeted=False):
    """Return clicks and the true rates, visitors x offers. The last tenth are never shown."""
    rng = np.random.default_rng(0)
    kind, price = rng.integers(4, size=offers), rng.normal(size=offers)
    level = -2.7 + rng.normal(0, 0.6, offers) + 0.3 * kind - 0.3 * price**2
    liked, wealth = rng.integers(4, size=ROWS), rng.normal(size=ROWS)

    def truth(rows, shown):
        return expit(
            level[shown] + (liked[rows] == kind[shown]) + 0.4 * wealth[rows] * price[shown]
        )

    every, tries = np.arange(ROWS), rng.integers(offers - offers // 10, size=(ROWS, 5))
    fit = (liked[:, None] == kind[tries]) + 0.4 * wealth[:, None] * price[tries] + 0.3 * kind[tries]
    shown = tries[every, fit.argmax(axis=1) * targeted]
    clicks = 1.0 * (rng.random(ROWS) < truth(every, shown))
    visitors = encoded(liked=liked.astype(str), wealth=np.exp(wealth))
    attributes = encoded(kind=kind.astype(str), price=np.exp(price))
    data = Observations(visitors, shown, clicks, offers, attributes=attributes)
    return data, truth(every[:500, None], np.arange(offers))


def estimate(data, name="auto"):
    return fit_model(data, ModelSettings(name)).estimate(data.rows.take(slice(500)))


def test_repeated_passes_reach_the_ridge_solution():
    rng = np.random.default_rng(0)
    matrix = (rng.random((50, 6)) < 0.4) * rng.normal(size=(50, 6)).astype("f4")
    center, variances, weights = rng.normal(size=6) / 3, rng.uniform(0.1, 2, 6), rng.random(50)
    targets, (effects, curves) = rng.normal(size=50), np.zeros((2, 6))
    columns, errors = SparseColumns.of(sparse.csr_array(matrix)), weights * targets
    for _ in range(100):
        errors -= weights * ridge_pass(columns, center, errors, weights, variances, effects, curves)
    design = matrix - center
    gram = design.T * weights @ design
    expected = np.linalg.solve(gram + np.diag(1 / variances), design.T @ (weights * targets))
    np.testing.assert_allclose(effects, expected, atol=1e-6)
    np.testing.assert_allclose(curves, gram.diagonal(), rtol=1e-5)


def test_a_catalog_gets_no_part_of_the_blend_and_few_offers_do():
    model = fit_model(shop()[0], ModelSettings())
    assert model.is_for_catalog
    assert [model.boosted, model.logistic, model.forest, model.smooth] == [None] * 4
    assert model.importance.min() > 0.2
    assert not fit_model(shop(10)[0].take(slice(2000)), ModelSettings()).is_for_catalog


@pytest.mark.parametrize("targeted", [False, True])
def test_is_calibrated_in_every_range(targeted):
    data, truth = shop(targeted=targeted)
    mean = estimate(data)[0].ravel()
    for fifth in np.array_split(np.argsort(mean), 5):
        assert mean[fifth].mean() == pytest.approx(truth.ravel()[fifth].mean(), rel=0.1, abs=0.006)


@pytest.mark.parametrize("offers", [slice(900), slice(900, None)], ids=["tried", "untried"])
def test_the_spread_is_the_size_of_the_errors(offers):
    data, truth = shop()
    mean, spread = estimate(data)
    errors = ((truth - mean) / spread)[:, offers]
    assert errors.std() == pytest.approx(1, abs=0.2)
    assert abs(errors.mean()) < 0.2


@pytest.mark.parametrize("reward", ["clicks", "orders", "profits"])
def test_finds_who_likes_what_for_any_kind_of_reward(reward):
    data, truth = shop()
    if reward != "clicks":
        orders = data.rewards * np.random.default_rng(1).exponential(40, ROWS)
        data = replace(data, rewards=orders - 5 * (reward == "profits"))
    mean = estimate(data)[0]
    rates = mean if reward == "clicks" else (mean + 5 * (reward == "profits")) / 40
    assert rates.mean() == pytest.approx(truth.mean(), rel=0.05)
    # Within one offer's column, only who the visitor is can vary.
    assert np.corrcoef(*((own - own.mean(axis=0)).ravel() for own in (rates, truth)))[0, 1] > 0.8


def test_offers_with_no_attributes_learn_tastes_of_their_own():
    data, truth = shop(100)
    mean = estimate(replace(data, attributes=None))[0]
    assert truth[range(500), mean.argmax(axis=1)].mean() > 1.1 * truth.mean(axis=0).max()


@pytest.mark.parametrize(("offers", "name"), [(1000, "auto"), (4, "auto"), (4, "forest")])
def test_candidates_values_move_the_estimates(offers, name):
    """The log favors relevant candidates, and more so for some offers than for others."""
    rng = np.random.default_rng(0)
    shown, x = rng.integers(offers, size=20_000), rng.normal(size=20_000)
    relevance = rng.normal(size=20_000) + shown % 2
    truth = expit(-2.5 + 0.5 * x + 0.8 * relevance)
    values = encoded(relevance=np.exp(relevance))
    data = Observations(
        encoded(x=x), shown, 1.0 * (rng.random(20_000) < truth), offers, values=values
    )
    others = (shown + 1) % offers
    mean = fit_model(data, ModelSettings(name)).predict_shown(data.rows, others, values)
    for fifth in np.array_split(np.argsort(relevance), 5):
        assert mean[fifth].mean() == pytest.approx(truth[fifth].mean(), rel=0.12, abs=0.005)


@pytest.mark.parametrize("reward", ["clicks", "orders", "steady amounts"])
@pytest.mark.parametrize(("offers", "name"), [(200, "auto"), *((2, name) for name in MODELS)])
def test_a_partial_row_is_part_of_a_showing_and_no_miss(offers, name, reward):
    rng = np.random.default_rng(0)
    shown, is_keen = rng.integers(offers, size=30_000), rng.random(30_000) < 0.5
    exposures = np.where(shown % 2 == is_keen, 1.0, rng.uniform(0.1, 0.5, 30_000))
    truth = np.where(is_keen | (name == "rates"), 0.5, 0.2)
    rewards = 1.0 * (rng.random(30_000) < exposures * truth)
    if reward != "clicks":
        rewards = rng.uniform(0.5, 1.5, 30_000) * (
            rewards if reward == "orders" else exposures * truth
        )
    data = Observations(encoded(keen=is_keen), shown, rewards, offers, exposures=exposures)
    mean = fit_model(data, ModelSettings(name, trees=None if name == "auto" else 40)).predict_shown(
        data.rows, shown
    )
    for group in range(4):
        own = 2 * is_keen + shown % 2 == group
        assert mean[own].mean() == pytest.approx(truth[own].mean(), rel=0.12)


@pytest.mark.parametrize(("offers", "name"), [(1000, "auto"), *((10, name) for name in MODELS)])
def test_candidates_get_the_estimates_that_they_have_among_all_offers(offers, name):
    data, rng = shop(offers)[0].take(slice(4000)), np.random.default_rng(0)
    model, rows = fit_model(data, ModelSettings(name)), data.rows.take(slice(100))
    sizes = rng.integers(5, size=100)
    slates = Slates(np.append(0, sizes.cumsum()), rng.integers(offers, size=sizes.sum()))
    found = model.estimate_slates((rows.numbers, rows.starts, rows.flags), slates)
    expected = np.array(model.estimate(rows))[:, np.repeat(range(100), sizes), slates.outputs]
    np.testing.assert_allclose(found, expected, rtol=1e-6)

"""Simulated visitors with every kind of column, and models that the real libraries fit on them."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost

OFFERS = ["bags", "hats", "red shoes"]


def make_visits(seed, rows=1500):
    rng = np.random.default_rng(seed)

    def gappy(values):
        return pd.Series(values).mask(rng.random(rows) < 0.15)

    visits = pd.DataFrame(
        {
            "page views": gappy(rng.integers(-3, 12, rows) / 10),
            "offer": pd.Categorical(rng.choice(OFFERS, rows), OFFERS),
            "joined": 1_700_000_000 + rng.integers(0, 40, rows),  # All one float32.
            "city": pd.Categorical(gappy(rng.choice([f"c{n}" for n in range(90)], rows))),
            "store": pd.Categorical(rng.choice([5, 70, 300, 4000], rows)),
            "is_new": rng.random(rows) < 0.4,
            "spent": rng.exponential(size=rows) * (rng.random(rows) < 0.6),
        }
    )
    offer = visits["offer"].cat.codes
    margins = rng.normal(size=(3, 91))[offer, visits["city"].cat.codes] - 1
    margins += rng.normal(size=(3, 4))[offer, visits["store"].cat.codes] + visits["joined"] % 7 / 4
    margins += visits["page views"].fillna(2) * (offer - 1) + visits["is_new"] - visits["spent"]
    return visits, (rng.logistic(size=rows) < margins).to_numpy(int)


def make_estimator(library, kind="Classifier", **settings):
    settings = {"n_estimators": 15, "n_jobs": 1, "random_state": 0} | settings
    if library == "xgboost":
        return getattr(xgboost, f"XGB{kind}")(enable_categorical=True, **settings)
    small = {"verbose": -1, "min_data_per_group": 5, "min_child_samples": 5}
    return getattr(lightgbm, f"LGBM{kind}")(**small | settings)


def save(model, path):
    getattr(model, "booster_", model).save_model(path)
    return path


def each_offer(predict, visits, offers=OFFERS):
    """What the library itself predicts, as rows x offers."""
    shown = [pd.Series(offer, visits.index, visits["offer"].dtype) for offer in offers]
    return np.column_stack([predict(visits.assign(offer=own)) for own in shown])


def assert_agrees(policy, contexts, expected):
    """Through the file, and by every way of scoring."""
    policy = type(policy).from_bytes(policy.to_bytes())
    records = contexts.to_dict("records")
    lacking = [{key: value for key, value in own.items() if value == value} for own in records]
    close = {"rtol": 0, "atol": 1e-6 * max(1, np.abs(expected).max())}
    np.testing.assert_allclose(policy.predict(contexts), expected, **close)
    shelf, places = policy.shelf(), np.arange(len(policy.offers))[::-1]
    shelf.put_all(places, map(str, policy.offers), [None] * len(places))
    estimates = shelf.estimate(lacking, [places] * len(lacking))
    np.testing.assert_allclose([mean for mean, _ in estimates], expected, **close)
    np.testing.assert_allclose([policy.estimate_one(own)[0] for own in records], expected, **close)


@pytest.fixture(params=["xgboost", "lightgbm"])
def library(request):
    return request.param


@pytest.fixture(scope="session")
def fitted():
    visits, clicks = make_visits(0)
    return {
        library: make_estimator(library, n_estimators=4).fit(visits, clicks)
        for library in ("xgboost", "lightgbm")
    }

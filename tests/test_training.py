"""Training on simulated logs: with costs, with copied rows, and on totals."""

import json

import numpy as np
import polars as pl
import pytest

import adgrove
from adgrove.evaluation.guards.checks import check_log
from adgrove.tables import LogColumns, read_log

KEEN, COOL = {"kind": "keen"}, {"kind": "cool"}


def mailing(rows=12_000):
    """A mail adds 30 points for keen visitors and 8 for the others. The tests make it cost 15."""
    rng = np.random.default_rng(0)
    is_keen, is_mailed = rng.random((2, rows)) < 0.5
    columns = {
        "kind": np.where(is_keen, "keen", "cool"),
        "offer": np.where(is_mailed, "mail", "none"),
        "reward": rng.random(rows) < 0.1 + is_mailed * np.where(is_keen, 0.3, 0.08),
    }
    return pl.DataFrame(columns)


def test_a_model_trained_with_costs_chooses_for_profit(run, tmp_path):
    log, model = tmp_path / "log.csv", tmp_path / "model"
    mailing().write_csv(log)
    assert run("train", log, "--cost", "mail=1.5", "--value", 10, "--output", model).status == 0
    policy = adgrove.Policy.load(model)
    for eligible in (None, ["mail", "none"], [["mail", "none"]] * 2):
        assert policy.probabilities([KEEN, COOL], eligible).diagonal().min() > 0.9
    assert [policy.choose_one(COOL).offer for _ in range(50)].count("none") > 40
    assert policy.predict([COOL])[0] == pytest.approx([0.18, 0.1], abs=0.025)
    pl.DataFrame([KEEN, COOL]).write_csv(log)
    assert json.loads(run("predict", model, log, "--json").out)["best_offer"] == ["mail", "none"]


def test_costs_outlast_learning_and_new_offers():
    log = mailing()
    assert adgrove.train(log).probabilities([COOL])[0, 0] > 0.9
    policy = adgrove.Policy(["mail", "none"], cost={"mail": 1.5}, value=10, seed=0)
    policy.learn(log.select("kind"), log["offer"], log["reward"])
    for number in range(5):
        policy.add_offer(number)
    assert policy.probabilities([COOL], ["mail", "none"])[0, 1] > 0.9


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cost": {"mial": 1}}, "Did you mean 'mail'"),
        ({"cost": {"mail": float("nan")}}, "must be a number"),
        ({"cost": 3}, "must map offers"),
        ({"value": 0}, "above 0"),
    ],
)
def test_bad_costs_are_refused(settings, message):
    with pytest.raises(adgrove.AdgroveError, match=message):
        adgrove.train(mailing(100), **settings)


def noise(rows=1_000):
    rng = np.random.default_rng(1)
    columns = {f"x{at}": rng.normal(size=rows) for at in range(5)}
    return pl.DataFrame(
        columns | {"offer": rng.integers(2, size=rows), "reward": rng.random(rows) < 0.3}
    )


@pytest.mark.parametrize("with_ids", [False, True])
def test_copied_rows_are_not_learned_by_heart(with_ids):
    once = noise().with_columns(user_id=pl.format("u{}", pl.int_range(pl.len())))
    once = once if with_ids else once.drop("user_id")
    policy = adgrove.train(pl.concat([once] * 6), seed=0)
    assert policy.model.rates.rows.sum() == len(once)
    assert policy.predict(once).std() < 0.05


def test_visits_with_rewards_of_their_own_are_all_fitted():
    visits = pl.concat([noise().with_row_index("user")] * 3)
    visits = visits.with_columns(reward=np.random.default_rng(2).random(len(visits)) < 0.3)
    assert check_log(read_log(visits, LogColumns(visitor="user"))).to_fit.rows is None


@pytest.mark.parametrize("model", ["auto", "logistic", "boosted", "forest"])
@pytest.mark.parametrize("rate", [0.05, 0.0002])
def test_totals_teach_the_rate_of_a_showing(model, rate):
    rng, rows = np.random.default_rng(3), 120
    is_keen, offers = np.arange(rows) % 2 == 0, np.arange(rows) // 2 % 2
    shown = (rng.lognormal(size=rows) * 200 / rate).astype(int)
    clicks = rng.binomial(shown, rate * np.where(is_keen == offers, 1.5, 1))
    table = {
        "kind": np.where(is_keen, "keen", "cool"),
        "offer": offers,
        "n": shown,
        "reward": clicks,
    }
    policy = adgrove.train(pl.DataFrame(table), impressions="n", model=model, seed=0)
    policy = adgrove.Policy.from_bytes(policy.to_bytes())
    assert policy.model.are_clicks
    expected = rate * np.array([[1, 1.5], [1.5, 1]])
    assert policy.predict([KEEN, COOL]) == pytest.approx(expected, rel=0.06)
    assert policy.model.rates.rows.sum() == shown.sum()

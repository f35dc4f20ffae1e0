"""Simulated searches, whose candidates come with a relevance."""

import json

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import adgrove
from adgrove.cli.app import app
from adgrove.evaluation.estimates.choosing import Fitted, Requests, in_parts
from adgrove.evaluation.guards.checks import check_for_comparison
from adgrove.evaluation.replaying import replay_log
from adgrove.evaluation.study import evaluate_log
from adgrove.explore import Explorer, draw
from adgrove.models import ModelSettings
from adgrove.tables import LogColumns, read_log

ROLES = {"propensity": "p", "eligible": "eligible"}


def searches(offers, rows=3_000, size=5, usefulness=1.0, tilt=0.0, seed=0):
    """Return a log, and each row's candidates with their true rates."""
    rng = np.random.default_rng(seed)
    listed = (rng.integers(offers, size=(rows, 1)) + np.arange(size) * (offers // size)) % offers
    relevance = rng.random((rows, size)).round(3)
    rates = 0.25 + 0.45 * usefulness * (relevance - 0.5)
    chances = np.exp(tilt * relevance) / np.exp(tilt * relevance).sum(axis=1, keepdims=True)
    shown = np.arange(rows), draw(chances, rng)
    eligible = [
        [{"offer": f"p{offer}", "relevance": value} for offer, value in zip(*own, strict=True)]
        for own in zip(listed.tolist(), relevance.tolist(), strict=True)
    ]
    log = {
        "device": rng.choice(["phone", "desk"], rows),
        "offer": [f"p{offer}" for offer in listed[shown]],
        "reward": (rng.random(rows) < rates[shown]).astype(int),
        "p": chances[shown],
        "eligible": list(map(json.dumps, eligible)),
    }
    return pl.DataFrame(log), listed, rates


@pytest.mark.parametrize("offers", [5, 200_000])
def test_the_verdict_finds_the_gain_from_relevance_and_covers_it(offers):
    table, listed, rates = searches(offers, rows=1_500 if offers > 5 else 3_000, tilt=1.0)
    log, earned = read_log(table, LogColumns(**ROLES)), {"auto": 0.0, "best_offer": 0.0}
    places = {name: at for at, name in enumerate(log.offer_names)}
    columns = np.array([[places[f"p{offer}"] for offer in own] for own in listed])

    def watch(rows, choices):
        for name in earned:
            earned[name] += np.sum(
                np.take_along_axis(choices[name], columns[rows], 1) * rates[rows]
            )

    result = evaluate_log(log, threads=1, watch=watch)
    lift, truth = (
        result.policies["auto"].lift_over_best_offer,
        earned["auto"] / earned["best_offer"],
    )
    assert result.verdict == "personalize"
    assert lift.low < truth - 1 < lift.high
    assert earned["auto"] > 0.9 * rates.max(axis=1).sum()
    assert result.policies["random"].reward.low < 0.25 < result.policies["random"].reward.high
    assert not result.drivers  # The device is not one.
    assert set(result.offers) == set(table["offer"])


def test_a_useless_relevance_shows_no_gain():
    result = adgrove.evaluate(searches(200_000, usefulness=0)[0], threads=1, **ROLES)
    assert result.verdict != "personalize"


def test_a_log_that_was_ranked_by_relevance_needs_its_propensities():
    for offers, cause in ((200_000, "Pass --propensity"), (5, "relies most on .*'relevance'")):
        log = searches(offers, tilt=4.0)[0].drop("p")
        with pytest.raises(adgrove.AdgroveError, match=cause):
            adgrove.evaluate(log, eligible="eligible", threads=1)


def test_replay_learns_from_relevance_across_a_catalog():
    log = read_log(searches(200_000)[0], LogColumns(**ROLES))
    policies = replay_log(log, runs=1, threads=1).policies
    assert policies["auto"].lift_over_random.low > 0.1
    assert policies["epsilon"].lift_over_random.low < 0


@pytest.mark.parametrize("offers", [5, 200_000])
def test_evaluations_choose_as_a_trained_policy_does(offers):
    table = searches(offers, rows=1_500)[0]
    policy = adgrove.Policy.from_bytes(adgrove.train(table, seed=0, threads=1, **ROLES).to_bytes())
    checked = check_for_comparison(read_log(table, LogColumns(**ROLES)), (), 0, 1)
    fitted = Fitted.on(checked.observations(np.arange(len(table))), ModelSettings())
    requests, first = Requests.of(checked, np.arange(50)), table.head(50)
    ours = requests.chances(
        Explorer(), *fitted.estimate(requests), fitted.owed_even_share(requests)
    )
    theirs = policy.probabilities(first.select("device"), list(map(json.loads, first["eligible"])))
    assert requests.by_offer(ours) == pytest.approx(theirs, abs=1e-3)


def test_one_long_list_pads_no_others():
    lists = [list(range(3_000))] + [[row, row + 1_000] for row in range(500)]
    rows = [{"offer": own[0], "reward": 0, "p": 1 / len(own), "eligible": own} for own in lists]
    checked = check_for_comparison(read_log(rows, LogColumns(**ROLES)), (), 0, 1)
    parts = in_parts(checked.traffic, np.arange(len(rows)))
    assert sum(Requests.of(checked, part).offers.size for part in parts) == sum(map(len, lists))


def test_a_candidate_twice_is_refused_and_a_value_of_the_wrong_kind_is_missing():
    table = searches(5, rows=300)[0]
    odd = pl.col("eligible").str.replace(r'"relevance": 0\.1\d*', '"relevance": "high"')
    policy = adgrove.train(table.with_columns(odd), threads=1, **ROLES)
    assert policy.shelf().learned.value_schema.encode([{}]).number_count == 1
    twice = pl.col("eligible").str.replace('"p1"', '"p2"')
    with pytest.raises(adgrove.AdgroveError, match=r"row 1.*is listed twice"):
        adgrove.train(table.with_columns(twice), **ROLES)


def test_predict_picks_each_rows_best_candidate_by_its_values(tmp_path):
    table, listed, rates = searches(200_000, rows=2_500)
    adgrove.train(table, threads=1, **ROLES).save(model := tmp_path / "model")
    table.write_csv(path := tmp_path / "log.csv")
    command = ["predict", str(model), str(path), "--json", "--eligible", "eligible"]
    found = json.loads(CliRunner().invoke(app, command).stdout)
    is_picked = listed == np.array([int(name[1:]) for name in found["best_offer"]])[:, None]
    assert rates[is_picked].mean() > 0.95 * rates.max(axis=1).mean()
    assert np.mean(found["score"]) == pytest.approx(rates[is_picked].mean(), abs=0.05)

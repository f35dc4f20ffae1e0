import json
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from adgrove import AdgroveError, Policy, import_model
from adgrove.engine.learning.learned import Learned

from .conftest import OFFERS, each_offer, make_estimator, make_visits, save

VISITS, CLICKS = make_visits(0)


def test_auto_keeps_the_ranking_shares_near_ties_and_tries_every_offer(library, fitted):
    policy = import_model(fitted[library], seed=1)
    predicted, chances = policy.predict(VISITS), policy.probabilities(VISITS)
    ranked = np.take_along_axis(chances, predicted.argsort(axis=1), axis=1)
    assert (np.diff(ranked, axis=1) >= -1e-12).all()
    assert chances.min() >= 0.002 / 3 * 0.999
    second, best = np.sort(predicted, axis=1).T[1:]
    assert ranked[second > 0.99 * best, 1].min() > 0.2
    assert ranked[second < 0.8 * best, 2].min() > 0.98
    assert (chances * predicted).sum() > 0.99 * best.sum()
    again = import_model(fitted[library], seed=1)
    assert (policy.choose(VISITS).offer == again.choose(VISITS).offer).all()


def test_an_offer_added_later_is_typical_and_gets_an_even_share(library, fitted):
    policy = import_model(fitted[library])
    policy.add_offer("belts")
    predicted = policy.predict(VISITS)
    assert predicted[:, 3].mean() == pytest.approx(predicted[:, :3].mean(), abs=0.03)
    np.testing.assert_allclose(policy.probabilities(VISITS)[:, 3], 1 / 4)


def test_learning_is_refused_and_changes_nothing(fitted):
    policy = Policy.from_bytes(import_model(fitted["lightgbm"]).to_bytes())
    before = policy.to_bytes()
    with pytest.raises(AdgroveError, match="was imported"):
        policy.learn([{"spent": 1}], ["hats"], [1])
    assert policy.to_bytes() == before


def test_importance_is_the_gain_of_the_contexts_features(fitted):
    booster = fitted["lightgbm"].booster_
    gains = dict(zip(booster.feature_name(), booster.feature_importance("gain"), strict=True))
    del gains["offer"]
    expected = {name: gain / sum(gains.values()) for name, gain in gains.items() if gain}
    assert import_model(booster).importance == pytest.approx(expected, rel=1e-4)


def test_drift_counts_unseen_values_but_not_those_that_the_model_reads_as_missing():
    visits = VISITS[["offer", "city", "spent", "is_new"]]
    policy, drift = (
        import_model(make_estimator("xgboost", missing=0).fit(visits, CLICKS)),
        Counter(),
    )
    policy.estimate_one({"city": "Atlantis", "spent": 0, "is_new": "soon"}, drift)
    policy.estimate_one({"CITY": " C4", "spent": "1.5"}, drift)
    assert drift == {("city", "unseen"): 1, ("is_new", "unseen"): 1, ("is_new", "missing"): 1}


@pytest.mark.parametrize("part", ["columns", "column_starts", "entry_starts", "flags"])
def test_a_file_whose_sets_lead_astray_is_refused(fitted, part):
    policy = import_model(fitted["lightgbm"])
    sets = policy.model.sets
    model = replace(policy.model, sets=sets._replace(**{part: getattr(sets, part) + 1000}))
    file = policy.with_learned(Learned(policy.schema, model, tuple(OFFERS))).to_bytes()
    with pytest.raises(AdgroveError, match="is damaged"):
        Policy.from_bytes(file)


def test_format_2_still_opens_whole():
    """The file holds every kind of imported variable, and sets. Never write it again."""
    folder = Path(__file__).parents[1] / "engine" / "formats"
    known = json.loads((folder / "model-2.json").read_text())
    predicted = Policy.load(folder / "model-2.zip").predict(known["contexts"])
    np.testing.assert_allclose(predicted, known["predictions"], rtol=0, atol=1e-6)


def test_the_command_writes_a_file_that_predicts(library, fitted, run, tmp_path):
    file = save(fitted[library], tmp_path / "clicks.json")
    result = run("import", file, "--output", tmp_path / "model", "--json").json()
    assert (result["offers"], "city" in result["importance"]) == (OFFERS, True)
    VISITS.head(80).to_csv(tmp_path / "visits.csv", index=False)
    scores = run("predict", tmp_path / "model", tmp_path / "visits.csv", "--json").json()["scores"]
    expected = each_offer(lambda own: fitted[library].predict_proba(own)[:, 1], VISITS.head(80))
    np.testing.assert_allclose(scores, expected, rtol=0, atol=1e-6)


def test_the_command_takes_names_and_attributes(run, tmp_path):
    offers = VISITS["offer"].cat.codes
    table = np.c_[offers, np.array([9.5, 20, 3])[offers], VISITS["store"].cat.codes]
    model = make_estimator("lightgbm", colsample_bytree=0.6).fit(table, CLICKS)
    pl.DataFrame({"ad": ["c", "a, b", "d"], "Price": [20.0, 9.5, 3.0]}).write_csv(
        tmp_path / "ads.csv"
    )
    result = run(
        *("import", save(model, tmp_path / "m.txt"), "--output", tmp_path / "model"),
        *("--offer", "ad", "--features", "ad, price, store", "--attributes", tmp_path / "ads.csv"),
        *("--categories", 'ad="a, b",c,d', "--categories", "store=n,e,s,w"),
    )
    assert "3 offers and 1 variables" in result.out
    policy = Policy.load(tmp_path / "model")
    expected = model.booster_.predict([[0, 9.5, 2], [1, 20, 2], [2, 3, 2]])
    assert policy.offers == ["a, b", "c", "d"]
    np.testing.assert_allclose(policy.predict([{"store": "s"}])[0], expected, rtol=0, atol=1e-6)


def test_the_command_names_offers_after_their_files(run, tmp_path):
    visits = VISITS.drop(columns="offer")
    files = [
        save(make_estimator(library).fit(visits, CLICKS), tmp_path / name)
        for library, name in (("xgboost", "hats.ubj"), ("lightgbm", "bags.txt"))
    ]
    command = ("import", *files, "--json", "--output")
    assert run(*command, tmp_path / "a").json()["offers"] == ["hats", "bags"]
    assert run(*command, tmp_path / "a", "--offers", "x,y").json()["offers"] == ["x", "y"]
    refused = run(*command, tmp_path / "b", "--offers", "x,x")
    assert (refused.status, "2 files need as many different offers" in refused.err) == (2, True)
    assert (run(*command, files[0]).status, (tmp_path / "b").exists()) == (2, False)

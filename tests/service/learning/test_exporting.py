import json

import numpy as np
import polars as pl
import pytest

from adgrove.service.learning import exporting
from adgrove.tables import read_log, read_table


def exported(site, path):
    site.wait(8 * 86_400)
    exporting.export(site.store, "p", path, site.clock())
    return path


def test_rows_name_their_decision_group_advertiser_and_charge(site, tmp_path):
    site.advertise("acme", "100")
    site.place({"ad": {"advertiser": "acme", "bid": "0.30"}, "own": {}}, control=0.5)
    answers = site.post_all("decisions", [{"placement": "p", "slots": 2}] * 20)
    site.click(token := next(o["token"] for o in answers[0]["offers"] if o["offer"] == "ad"))
    site.ok("POST", "rewards", {"token": token, "amount": "12.5"})
    rows = pl.read_parquet(exported(site, tmp_path / "log.parquet"))
    assert rows.select("id", "group", "offer", "advertiser").rows() == [
        (answer["id"], answer["group"], own["offer"], "acme" if own["offer"] == "ad" else None)
        for answer in answers
        for own in answer["offers"]
    ]
    assert set(rows["group"]) == {"personalized", "control"}
    earned = rows.filter(pl.col("charge") + pl.col("amount") > 0)
    assert earned.select("id", "charge", "amount").rows() == [(answers[0]["id"], 0.3, 12.5)]


@pytest.mark.parametrize("name", ["log.csv", "log.parquet", "log.jsonl"])
def test_candidates_keep_their_values_and_the_details_are_no_context(site, tmp_path, name):
    site.place("abc", explore="random")
    asked = [[{"offer": "a", "relevance": 0.8}, "b"], ["b", "c"], None] * 8
    context = {"group": "staff", "amount": 3}
    site.post_all(
        "decisions", [{"placement": "p", "eligible": e, "context": context} for e in asked]
    )
    path = exported(site, tmp_path / name)
    if name == "log.csv":
        cells = pl.read_csv(path)["eligible"]
        assert [json.loads(cell) for cell in cells] == [own or list("abc") for own in asked]
    log = read_log(path)
    assert log.eligible.table().astype(int).tolist() == [[1, 1, 0], [0, 1, 1], [1, 1, 1]] * 8
    assert log.contexts.row(0, named=True) == {"slot": 1, **context}
    assert read_table(path, only=log.contexts.columns).frame.equals(log.contexts)


def test_the_propensity_is_that_of_both_groups_together(site, tmp_path):
    site.place("ab", control=0.2)
    rng = np.random.default_rng(0)
    site.visit([{}] * 600, lambda _, offer, slot: 0.5 if offer == "a" else 0.02, rng)
    site.train()
    own = site.decide(explain=True, context={})
    while own["group"] == "control":
        own = site.decide(explain=True, context={})
    site.post_all("decisions", [{"placement": "p"}] * 200)
    rows = pl.read_parquet(exported(site, tmp_path / "log.parquet")).tail(200)
    expected = [0.8 * own["explain"][offer]["probability"] + 0.1 for offer in rows["offer"]]
    assert rows["propensity"].to_list() == pytest.approx(expected)
    assert rows.filter(group="control", offer="b").height


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
def test_8000_decisions_at_the_defaults_give_the_right_verdict(site, run, tmp_path):
    site.place("abcd")
    rng = np.random.default_rng(0)
    for count in (500, 7500):
        requests = [{"context": {"likes": own}} for own in rng.choice(list("abcd"), count).tolist()]
        site.visit(
            requests, lambda r, offer, _: 0.3 if r["context"]["likes"] == offer else 0.05, rng
        )
        if count == 500:
            site.train()
    result = run("evaluate", exported(site, tmp_path / "log.csv"), "--json").json()
    assert (result["rows"], result["verdict"]) == (8000, "personalize")
    assert [driver["variable"] for driver in result["drivers"]] == ["likes"]
    for policy, truth in (("auto", 0.3), ("best_offer", 0.1125), ("random", 0.1125)):
        reward = result["policies"][policy]["reward"]
        assert reward["low"] < truth < reward["high"]

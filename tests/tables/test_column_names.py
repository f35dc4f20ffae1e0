"""Names that Polars reads as patterns are names like any other, in every format and command."""

from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

import adgrove
from adgrove.tables import read_table

NAMES = {"liked": "^/product/.*$", "n": "*", "when": "^($", "offer": "^offer$", "click": "^c.*$"}


@pytest.fixture(scope="module")
def plain():
    rng = np.random.default_rng(0)
    liked, offers = rng.choice(["a", "b"], (2, 600))
    times = [f"2025-01-{1 + row % 28:02}T10:00:00" for row in range(600)]
    clicks = rng.random(600) < np.where(liked == offers, 0.6, 0.1)
    columns = liked, rng.normal(size=600).round(3), times, offers, clicks.astype(int)
    return pl.DataFrame(dict(zip(NAMES, columns, strict=True)))


@pytest.mark.parametrize("form", ["csv", "parquet", "ndjson", "folder"])
def test_train_predict_and_evaluate(plain, form, run, tmp_path):
    odd, log = plain.rename(NAMES), tmp_path / f"log.{form}"
    if form == "folder":
        log.mkdir()
        odd.head(300).write_parquet(log / "1.parquet")
        odd.tail(300).write_csv(log / "2.csv")
    else:
        getattr(odd, f"write_{form}")(log)
    roles = "--offer", NAMES["offer"], "--reward", NAMES["click"]
    model, scores = tmp_path / "model", tmp_path / "scores.csv"
    assert run("train", log, *roles, "--model", "logistic", "--output", model).status == 0
    policy = adgrove.Policy.load(model)
    assert next(iter(policy.importance)) == NAMES["liked"]
    assert policy.choose_one({NAMES["liked"]: "b", "*": 0.1}).offer == "b"
    assert run("predict", model, log, "--output", scores).status == 0
    assert pl.read_csv(scores)["best_offer"].to_list() == plain["liked"].to_list()
    if form == "csv":
        assert run("evaluate", log, *roles, "--ignore", "*", "--json").json()["rows"] == 600


@pytest.mark.parametrize("source", [lambda frame: frame, pl.DataFrame.to_dicts, "pandas"])
def test_a_policy_learns_as_with_plain_names(plain, source):
    def predictions(frame):
        rows = pd.DataFrame(frame.to_dicts()) if source == "pandas" else source(frame)
        policy = adgrove.Policy(["a", "b"], "logistic", window=700)
        for _ in range(2):
            policy.learn(rows, plain["offer"], plain["click"])
        return policy.predict(rows)

    contexts = plain.drop("offer", "click")
    odd = contexts.rename(NAMES, strict=False)
    assert predictions(odd) == pytest.approx(predictions(contexts), abs=1e-4)


def test_nested_keys_may_add_up_to_a_pattern():
    records = [{"^a": {"b$": value}, "^c$": {"d": 1}} for value in ("1", "2")]
    for source in (records, pl.DataFrame(records)):
        assert read_table(source).numbers("^a.b$").to_list() == [1, 2]


@pytest.mark.parametrize("spell", [str, datetime.fromisoformat])
def test_times_at_the_ends_of_the_calendar(spell):
    ends = ["0001-01-01T00:00:00+01:00", "9999-12-31T23:30:00-01:00", "2025-06-02T08:00:00+00:00"]
    contexts = [{"at": spell(text)} for text in ends] * 10
    policy = adgrove.Policy(["a"], "rates")
    policy.learn(contexts, ["a"] * 30, [0, 1] * 15)
    hours_and_weekdays = [[23, 7], [0, 6], [8, 1]]
    for source in (contexts[:3], read_table(contexts[:3])):
        assert policy.schema.encode(source).numbers.tolist() == hours_and_weekdays
    assert policy.schema.encode([{"at": "0000-12-31T23:00:00Z"}]).numbers.tolist() == [[23, 7]]

import json

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import adgrove
from adgrove.cli.app import app

OFFERS = np.array(["a", "b", "c"])
RATES = 0.1 + 0.2 * np.eye(3)  # Segments x offers.


def log_with(rule, rows=4_000, rates=RATES, seed=0):
    """`rule` names the offer that the site shows to each segment."""
    rng = np.random.default_rng(seed)
    segments, offers = rng.integers(3, size=(2, rows))
    columns = {
        "segment": np.array(["x", "y", "z"])[segments],
        "offer": OFFERS[offers],
        "reward": (rng.random(rows) < rates[segments, offers]).astype(int),
        "rule": np.array(list(rule))[segments],
    }
    return pl.DataFrame(columns)


def test_the_lift_over_a_partly_right_rule_is_covered_and_leads(tmp_path):
    log_with("abb").write_csv(path := tmp_path / "log.csv")
    command = ["evaluate", str(path), "--baseline", "rule", "--threads", "1"]
    page = tmp_path / "report.html"
    result = json.loads(CliRunner().invoke(app, [*command, "--json", "--report", page]).stdout)
    rule, lift = result["policies"]["baseline"], result["policies"]["auto"]["lift_over_baseline"]
    assert rule["reward"]["low"] < 0.7 / 3 < rule["reward"]["high"]
    assert 0 < lift["low"] < 0.9 / 0.7 - 1 < lift["high"]
    assert result["verdict"] == "personalize"
    assert result["summary"].startswith(
        f"Personalizing beats your own rule (the baseline): {lift['value']:+.1%}"
    )
    for text in (page.read_text(), CliRunner().invoke(app, command).stdout):
        assert f"{lift['value']:+.1%} [" in text
        assert "for your own rule" in " ".join(text.split())


def test_a_rule_that_cannot_be_beaten_is_kept():
    result = adgrove.evaluate(log_with("abc"), baseline="rule", threads=1)
    assert result.policies["auto"].lift_over_best_offer.low > 0
    assert result.verdict == "baseline"
    assert result.summary.startswith("Keep your own rule")


def test_one_offer_can_beat_the_rule():
    log = log_with("aab", rates=np.tile([0.1, 0.1, 0.3], (3, 1)))
    result = adgrove.evaluate(log, baseline="rule", threads=1)
    lift = result.policies["best_offer"].lift_over_baseline
    assert (result.verdict, result.best_offer) == ("best_offer", "c")
    assert lift.low < 2 < lift.high
    assert result.summary.startswith("The best single offer beats your own rule")


def test_rows_of_totals_have_a_baseline_too():
    totals = log_with("abb", 30_000).group_by("segment", "offer", "rule", maintain_order=True)
    rows = totals.agg(pl.col("reward").sum(), shown=pl.len())
    result = adgrove.evaluate(rows, impressions="shown", baseline="rule", threads=1)
    assert result.policies["baseline"].reward.value == pytest.approx(0.7 / 3, abs=0.015)


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        (["a", "b", "d"], "'d' is never shown"),
        (["a", "b", ""], "baseline is missing.*--skip-empty"),
    ],
)
def test_a_baseline_that_the_log_cannot_judge_is_refused(rule, cause):
    with pytest.raises(adgrove.AdgroveError, match=cause):
        adgrove.evaluate(log_with(rule, 100), baseline="rule")


def test_a_baseline_must_be_eligible():
    log = log_with("abc", 100).with_columns(may=pl.col("offer") + "|a")
    with pytest.raises(adgrove.AdgroveError, match="not among the row's eligible offers"):
        adgrove.evaluate(log, baseline="rule", eligible="may")

import io
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import adgrove
from adgrove.simulation.campaign import Campaign, write_log

COLUMNS = ("--offer", "offer", "--reward", "click")
CAMPAIGN = Campaign(offers=3, variables=12, click_rate=0.15)


@pytest.fixture
def log(tmp_path):
    write_log(CAMPAIGN.log(6000), tmp_path / "log.csv")
    return tmp_path / "log.csv"


@pytest.fixture
def model(run, log, tmp_path):
    assert run("train", log, *COLUMNS, "--output", tmp_path / "model").status == 0
    return tmp_path / "model"


def test_a_trained_model_chooses_well_for_new_visitors(run, model, tmp_path):
    visitors = CAMPAIGN.visitors(2000, np.random.default_rng(5))
    visitors.select(visitors.columns[::-1]).write_csv(tmp_path / "new.csv", separator=";")
    result = run("predict", model, tmp_path / "new.csv", "--json").json()
    np.testing.assert_allclose(result["scores"], adgrove.Policy.load(model).predict(visitors))
    truth, picked = (
        CAMPAIGN.rates(visitors),
        list(map(result["offers"].index, result["best_offer"])),
    )
    assert truth[range(2000), picked].mean() > 1.05 * truth.mean(axis=0).max()
    run("predict", model, tmp_path / "new.csv", "--output", tmp_path / "scores.parquet")
    piped = pl.read_csv(io.StringIO(run("predict", model, tmp_path / "new.csv").out))
    assert piped.equals(pl.read_parquet(tmp_path / "scores.parquet"))
    assert piped.columns == ["best_offer", *(f"score.{name}" for name in CAMPAIGN.offer_names)]


def test_the_command_and_the_library_write_the_same_file(run, log, tmp_path):
    settings = ("--model", "forest", "--trees", 7, "--seed", 1, "--json")
    result = run("train", log, *COLUMNS, *settings, "--output", tmp_path / "model").json()
    assert (result["rows"], result["trees"]) == (6000, 7)
    policy = adgrove.train(log, reward="click", model="forest", trees=7, seed=1)
    assert policy.to_bytes() == (tmp_path / "model").read_bytes()


def test_offer_attributes_are_read_from_a_file(run, log, tmp_path):
    table = tmp_path / "offers.csv"
    arguments = ("train", log, *COLUMNS, "--attributes", table, "--output", tmp_path / "model")
    table.write_text("Offer,price\noffer_1,5\noffer_2,9\noffer_3,20\nretired,1\n")
    assert run(*arguments).status == 0
    assert len(set(adgrove.Policy.load(tmp_path / "model").model.rates.prior[:3])) == 3
    table.write_text("offer,price\noffer_1,5\noffer_1,9\n")
    assert "line 3, column 'offer': 'offer_1' is described twice" in run(*arguments).err


def test_train_stops_at_a_leak(run, tmp_path):
    log = CAMPAIGN.log(6000).with_columns(spend=pl.col("click") * pl.col("age"))
    write_log(log, tmp_path / "log.csv")
    result = run("train", tmp_path / "log.csv", *COLUMNS, "--output", tmp_path / "model")
    assert (result.status, "spend" in result.err) == (2, True)
    assert not (tmp_path / "model").exists()


def test_bad_input_gets_one_error_and_no_output(run, log, model, tmp_path):
    pl.read_csv(log).rename({"device": "devise"}).write_csv(tmp_path / "typo.csv")
    (tmp_path / "empty.csv").touch()
    before, output = log.read_bytes(), ("--output", tmp_path / "out.csv")
    for arguments, message in [
        (("train", log, "--offer", "offer", "--reward", "clik", *output), "Did you mean 'click'"),
        (("train", tmp_path / "empty.csv", *COLUMNS, *output), "empty"),
        (("train", log, *COLUMNS, "--model", "tree", *output), "no model called 'tree'"),
        (("train", log, *COLUMNS, "--output", log), "it is also an input"),
        (("train", log, *COLUMNS, "--output", tmp_path / "no" / "model"), "there is no folder"),
        (("predict", model, tmp_path / "typo.csv", *output), "Did you mean 'devise'"),
        (("predict", log, log, *output), "not an adgrove model file"),
        (("predict", tmp_path / "absent", log, *output), "No such file"),
    ]:
        result = run(*arguments)
        assert (result.status, result.out) == (2, "")
        assert message in result.err
    assert not (tmp_path / "out.csv").exists()
    assert log.read_bytes() == before


def test_help_imports_nothing_heavy():
    heavy = "{'numpy', 'polars', 'numba'} & set(sys.modules)"
    program = f"import sys, adgrove.cli.app; print({heavy})"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_piped_predictions_are_utf8_whatever_the_systems_encoding(run, monkeypatch, tmp_path):
    adgrove.Policy(["сапоги", "café"]).save(tmp_path / "model")
    (tmp_path / "new.csv").write_text("age\n30\n")
    pipe = io.TextIOWrapper(io.BytesIO(), "cp1252")  # As on Windows.
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        assert run("predict", tmp_path / "model", tmp_path / "new.csv").status == 0
    pipe.flush()
    assert pipe.buffer.getvalue().startswith("best_offer,score.сапоги,score.café\n".encode())

import tempfile

import numpy as np
import polars as pl
import pytest

import adgrove
from adgrove import AdgroveError, Policy


def test_a_small_folder_gives_the_model_of_its_rows(log, logs, fresh):
    policy = adgrove.train(logs, seed=0)
    assert np.array_equal(policy.predict(fresh), adgrove.train(log, seed=0).predict(fresh))
    policy.learn(fresh[:5], fresh["offer"][:5], fresh["reward"][:5])


@pytest.mark.usefixtures("small_memory")
class TestPastMemory:
    @pytest.mark.parametrize("model", ["forest", "boosted"])
    def test_trees_are_those_of_the_rows_in_memory(self, log, logs, fresh, model):
        streamed, whole = (adgrove.train(own, model=model, seed=0) for own in (logs, log))
        assert streamed.schema == whole.schema and streamed.model.rates.rows.sum() == log.height
        assert np.array_equal(streamed.predict(fresh), whole.predict(fresh))

    @pytest.mark.parametrize("model", ["logistic", "auto"])
    def test_other_models_lose_next_to_nothing_to_bins(self, log, logs, auc, model):
        streamed, whole = (auc(adgrove.train(own, model=model, seed=0)) for own in (logs, log))
        assert streamed == pytest.approx(whole, abs=0.002) and streamed > 0.7

    def test_evaluation_agrees_with_the_one_in_memory(self, log, logs, run):
        streamed, whole = run("evaluate", logs, "--json").json(), adgrove.evaluate(log).to_dict()
        assert streamed["verdict"] == "personalize" and streamed["rows"] == log.height
        for name, policy in whole["policies"].items():
            assert streamed["policies"][name]["reward"] == pytest.approx(
                policy["reward"], abs=0.004
            )
        assert {driver["variable"] for driver in streamed["drivers"]} == {"age", "country"}

    @pytest.mark.parametrize("shape", ["copies", "gaps", "events", "totals"])
    def test_other_shapes_give_the_rates_of_the_rows(self, log, tmp_path, shape):
        gaps = log.with_columns(reward=None)
        clicks = log.filter(reward=1)
        totals = log.group_by("offer", "country", "seen").agg(pl.sum("reward"), n=pl.len())
        rows, options = {
            "copies": (pl.concat([log] * 3), {}),
            "gaps": (pl.concat([log, gaps], how="vertical_relaxed"), {"skip_empty": True}),
            "events": (
                pl.concat([clicks, log.with_columns(pl.col("reward") * 0)]),
                {"id": "session"},
            ),
            "totals": (totals, {"impressions": "n"}),
        }[shape]
        rows.write_parquet(tmp_path / "log.parquet")
        rates = adgrove.train(tmp_path, model="logistic", **options).model.rates
        expected = log.group_by("offer").agg(pl.mean("reward")).sort("offer")["reward"]
        assert rates.rows.sum() == log.height
        assert rates.mean[:3] == pytest.approx(expected.to_numpy(), abs=0.005)

    def test_the_guards_see_every_row(self, log, tmp_path):
        late = pl.int_range(pl.len()) > 6_000
        log.with_columns(paid=late & (pl.col("reward") == 1)).write_parquet(
            tmp_path / "log.parquet"
        )
        with pytest.raises(AdgroveError, match="Column 'paid' picks out"):
            adgrove.train(tmp_path)

    @pytest.mark.parametrize("name", ["scores.csv", "scores.parquet", "scores.jsonl"])
    def test_predictions_are_exact_and_in_order(self, log, logs, run, tmp_path, monkeypatch, name):
        monkeypatch.setattr("adgrove.engine.ranking._CELLS_AT_ONCE", 6_000)
        adgrove.train(log, model="logistic").save(model := tmp_path / "model")
        assert run("predict", model, logs / "*", "--output", tmp_path / name).status == 0
        scores = adgrove.tables.read_table(tmp_path / name).frame.drop("best_offer").to_numpy()
        np.testing.assert_allclose(scores, Policy.load(model).predict(log), rtol=1e-12)

    def test_learning_on_would_lose_the_rows_and_is_refused(self, logs, fresh):
        with pytest.raises(AdgroveError, match="large log"):
            adgrove.train(logs, model="rates").learn(fresh[:1], ["hats"], [1])

    def test_no_temporary_file_has_a_name_and_no_room_is_one_error(
        self, logs, tmp_path, monkeypatch
    ):
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
        log = adgrove.tables.read_log(logs, lazily=True)
        assert log.contexts.height == 9_000 and not list(tmp_path.iterdir())
        tmp_path.rmdir()
        with pytest.raises(AdgroveError, match="Set TMPDIR"):
            adgrove.train(logs)


def test_an_output_among_the_inputs_is_refused(logs, run):
    result = run("train", logs, "--output", logs / "2.csv")
    assert result.status == 2 and "also an input" in result.err

"""What a version's report says of variables and segments, against known truth."""

import numpy as np
import pytest

from adgrove.engine.policy import Policy
from adgrove.service.learning import holding_out
from adgrove.service.learning.retraining import retrain
from adgrove.store import versions

on_sqlite = pytest.mark.parametrize("location", ["sqlite"], indirect=True)


def visitors(count, rng):
    return [
        {"context": {"device": device, "country": country, "noise": noise}}
        for device, country, noise in zip(
            rng.choice(["phone", "desktop"], count).tolist(),
            rng.choice(["FR", "DE", "US"], count).tolist(),
            rng.random(count).tolist(),
            strict=True,
        )
    ]


def by_device(request, offer, _):
    return 0.4 if offer == {"phone": "a", "desktop": "b"}[request["context"]["device"]] else 0.05


@on_sqlite
@pytest.mark.parametrize("model", ["auto", "forest"])
@pytest.mark.parametrize("rates", [(0.2, 0.2, 0.2), (0.5, 0.1, 0.1)])
def test_noise_has_no_variables_and_no_segments(site, model, rates):
    rng = np.random.default_rng(0)
    site.place("abc", model=model)
    site.visit(visitors(1500, rng), lambda _, offer, __: rates["abc".index(offer)], rng)
    report = site.train()["versions"][0]["report"]
    assert (report["importance"], report["segments"]) == ({}, [])


@on_sqlite
def test_a_few_new_rows_do_not_hide_what_is_real(site):
    rng = np.random.default_rng(0)
    site.place("abc")
    for count in (1500, 60):
        site.visit(visitors(count, rng), by_device, rng)
        report = site.train()["versions"][0]["report"]
        assert report["importance"] == {"device": 1.0}
        assert {own["offer"] for own in report["segments"]} == {"a", "b"}
        for own in report["segments"]:
            assert own["observed"] == pytest.approx(0.4, abs=0.2)
            assert own["others_observed"] == pytest.approx(0.05, abs=0.07)
    assert (report["held_out_rows"], report["studied_rows"]) == (20, 780)
    site.visit(visitors(60, rng), by_device, rng)
    site.wait(3600)
    retrain(site.store, "p", site.clock(), is_requested=False)
    newest = site.ok("GET", "placements/p/models")["versions"][0]
    assert (newest["version"], newest["report"]["segments"]) == (3, report["segments"])


@on_sqlite
def test_a_segment_names_only_an_offer_that_it_can_get(site):
    rng = np.random.default_rng(0)
    site.place({"a": {}, "b": {}, "app": {"when": {"device": "phone"}}})
    rates = {"a": 0.05, "b": 0.4, "app": 0.8}
    site.visit(visitors(2000, rng), lambda _, offer, __: rates[offer], rng)
    for own in site.train()["versions"][0]["report"]["segments"]:
        is_phone = "device = phone" in own["rule"] or "device != desktop" in own["rule"]
        assert own["offer"] != "app" or is_phone or "device" not in own["rule"]


def test_training_twice_compares_on_rows_that_neither_model_learned(site, monkeypatch):
    rng, held, for_check = np.random.default_rng(0), [], holding_out.for_check

    def watched(rows, live):
        is_held = for_check(rows, live)
        held.append(set(rows.filter(is_held)["time_us"]))
        return is_held

    monkeypatch.setattr(holding_out, "for_check", watched)
    site.place("abc")
    site.visit(visitors(600, rng), by_device, rng)
    reports = [site.train()["versions"][0]["report"] for _ in range(3)]
    assert list(map(len, held)) == [120, 20, 20]
    assert held[0] > held[1] == held[2]
    assert reports[2]["previous_error"] == pytest.approx(reports[1]["error"])


def test_an_upload_stays_in_the_list_after_many_trainings(site):
    site.place("ab")
    site.call("PUT", "/v1/placements/p/model", file := Policy(["a", "b"]).to_bytes())
    with site.store.write("books") as db:
        for _ in range(105):
            versions.make_live(
                db, "p", versions.add(db, "p", "trained", versions.Report(), file, 0), False
            )
    listed = site.ok("GET", "placements/p/models")["versions"]
    assert [own["version"] for own in listed] == [*range(106, 6, -1), 1]
    assert site.ok("POST", "placements/p/rollback", {"version": 1})["live"] == 1

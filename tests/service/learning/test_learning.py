import json

import numpy as np
import polars as pl
import pytest

import adgrove
from adgrove.service.learning import exporting
from adgrove.service.learning.contexts import context_table
from adgrove.service.learning.retraining import retrain
from adgrove.service.learning.schedule import is_due
from adgrove.store import versions
from adgrove.store.catalog import items
from adgrove.store.log.records import to_us
from adgrove.store.maintenance import tidying
from adgrove.store.rollups import tally
from adgrove.tables import read_log


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def by_country(count, rng):
    return [{"context": {"country": rng.choice(["FR", "DE"]).item()}} for _ in range(count)]


def taste(request, offer, slot):
    return 0.5 if (request["context"]["country"] == "FR") == (offer == "a") else 0.05


def uploadable(rng, offers=("a", "b"), chance=taste, scale=1):
    policy, requests = adgrove.Policy(offers, seed=0), by_country(1500, rng)
    shown = rng.choice(offers, len(requests)).tolist()
    rewards = [
        scale * (rng.random() < chance(r, o, 0)) for r, o in zip(requests, shown, strict=True)
    ]
    policy.learn([request["context"] for request in requests], shown, rewards)
    return policy


def upload(site, policy):
    return site.call("PUT", "/v1/placements/p/model", policy.to_bytes())


def export(site, path):
    site.wait(3600)
    exporting.export(site.store, "p", path, site.clock())
    return path


def test_keywords_with_opposite_best_ads_are_learned_and_a_new_ad_is_explored(site, rng):
    for name in "abc":
        site.advertise(name, "100000")
    bids = {"bids": {"boots": "1", "hats": "1"}}
    site.place({name: {"advertiser": name, **bids} for name in "ab"}, control=0)
    requests = [{"query": rng.choice(["Boots", "hats"]).item()} for _ in range(2000)]
    site.visit(
        requests, lambda r, o, _: 0.3 if (r["query"] == "Boots") == (o == "a") else 0.03, rng
    )
    report = site.train()["versions"][0]["report"]
    assert site.explained("probability", query="boots")["a"] > 0.9
    assert site.explained("probability", query="HATS")["b"] > 0.9
    assert report["auc"] > 0.65
    assert report["importance"] == {"query": 1.0}
    assert sorted(segment["offer"] for segment in report["segments"]) == ["a", "b"]
    assert sum(own["rows"] for own in report["calibration"]) == report["held_out_rows"] == 400
    site.ok("PUT", "placements/p/offers/c", {"advertiser": "c", **bids})
    assert site.explained("probability", query="hats")["c"] > 0.25


def is_training_due(site):
    tally.fold(site.store)
    with site.store.read() as db:
        return is_due(db, items.placement(db, "p"), site.clock())


def test_training_starts_at_once_and_pauses_longer_as_the_log_grows(site, rng):
    site.place("ab", model="rates")
    pauses = []
    for count in (60, 5000):
        site.visit(by_country(count, rng), taste, rng)
        site.wait(5)
        assert is_training_due(site)
        retrain(site.store, "p", started := site.clock(), is_requested=False)
        site.visit(by_country(100, rng), taste, rng)
        while not is_training_due(site):
            site.wait(1)
        pauses.append(site.clock() - started)
    assert pauses == [3, 11]
    assert site.ok("GET", "placements/p/models")["live"] == 2
    site.place("ab", model="rates", retrain_interval_s=60)
    assert not is_training_due(site)


def test_late_outcomes_alone_bring_on_the_first_model(site):
    site.place("ab", goal="amount")
    answers = site.post_all("decisions", [{"placement": "p"}] * 100)
    for status, orders in (("nothing to train on", 0), ("first model", 10)):
        site.wait(7200)
        assert is_training_due(site) == (not orders)
        tokens = [own["offers"][0]["token"] for own in answers[:orders]]
        site.post_all("rewards", [{"token": token, "amount": 5} for token in tokens])
        assert is_training_due(site)
        retrain(site.store, "p", site.clock(), is_requested=False)
        assert status in site.ok("GET", "placements/p/models")["training"]


def test_candidates_values_are_learned(site, rng):
    def listed(a, b):
        return {"eligible": [{"offer": "a", "relevance": a}, {"offer": 7, "relevance": b}]}

    site.place(["a", "7"])
    requests = [listed(*rng.random(2).round(2).tolist()) for _ in range(1500)]
    site.visit(requests, lambda r, offer, _: r["eligible"][offer == "7"]["relevance"] / 2, rng)
    assert site.train()["versions"][0]["report"]["auc"] > 0.65
    for a, b in ((0.9, 0.1), (0.1, 0.9)):
        rates = site.explained("rate", **listed(a, b))
        assert rates == pytest.approx({"a": a / 2, "7": b / 2}, abs=0.08)


def test_a_quiet_site_learns_from_its_archived_days(site, rng):
    site.place("ab")
    due = []
    for _ in range(3):
        site.visit(by_country(20, rng), taste, rng)
        site.wait(86_400)
        list(tidying.tidy(site.store, site.clock()))
        with site.store.read() as db:
            assert db.one("SELECT count(*) FROM decisions") == (0,)
            due.append(is_due(db, items.placement(db, "p"), site.clock()))
    assert due == [False, False, True]
    assert site.train()["versions"][0]["report"]["rows"] == 60
    site.wait(3600)
    with site.store.read() as db:
        assert not is_due(db, items.placement(db, "p"), site.clock())


def test_decisions_that_showed_nothing_add_no_version(site, rng):
    site.place("ab", model="rates")
    site.visit(by_country(100, rng), taste, rng)
    site.train()
    for requests, count in (([{"eligible": []}] * 100, 1), (by_country(100, rng), 2)):
        site.visit(requests, taste, rng)
        site.wait(3600)
        retrain(site.store, "p", site.clock(), is_requested=False)
        assert len(site.ok("GET", "placements/p/models")["versions"]) == count


def test_a_stray_list_leaves_numbers_as_numbers():
    records = [{"age": n + 0.5, "seen": [n], "kind": "a"} for n in range(50)]
    records.append({"age": [1, 2], "seen": 3, "kind": ["a", "b"]})
    table, notes = context_table(pl.Series(map(json.dumps, records)))
    assert table["age"].to_list() == [*(n + 0.5 for n in range(50)), None]
    assert (table["seen"][1].to_list(), table["kind"][-1].to_list()) == (["1"], ["a", "b"])
    assert notes == ["Context 'age' holds numbers, so 1 other values are missing."]


def test_later_slots_are_corrected_for_position(site, rng):
    site.place("ab", position_weights=[1, 0.25], explore="random")
    requests = [{"slots": 2}] * 4000
    for _ in range(2):
        site.visit(requests, lambda r, o, slot: {"a": 0.2, "b": 0.1}[o] * 0.25**slot, rng)
        site.train()
    assert site.explained("rate") == pytest.approx({"a": 0.2, "b": 0.1}, abs=0.02)


def test_amounts_are_maximized_and_exported(site, rng, tmp_path):
    site.place(["cheap", "dear"], goal="amount")
    answers = site.post_all("decisions", [{"placement": "p"}] * 1500)
    sales = {"cheap": (0.5, "2.50"), "dear": (0.1, 90)}
    offers = [answer["offers"][0] for answer in answers]
    sold = [offer for offer in offers if rng.random() < sales[offer["offer"]][0]]
    site.post_all("rewards", [{"token": o["token"], "amount": sales[o["offer"]][1]} for o in sold])
    site.train()
    assert site.explained("probability")["dear"] > 0.9
    log = read_log(export(site, tmp_path / "log.csv"))
    assert log.rewards.sum() == sum(float(sales[offer["offer"]][1]) for offer in sold)


def test_unconfirmed_offers_are_left_out_where_confirmation_is_asked_for(site, tmp_path):
    site.place("a", confirm_shown=True)
    tokens = [site.token(context={"n": n}) for n in range(3)]
    for status in ("recorded", "duplicate"):
        assert site.ok("POST", "impressions", {"token": tokens[0]}) == {"status": status}
    site.click(tokens[2])
    log = pl.read_parquet(export(site, tmp_path / "log.parquet"))
    assert log.select("context.n", "reward").rows() == [(0, 0), (2, 1)]


def test_http_and_the_library_give_the_same_probabilities(site, rng):
    site.place("ab", control=0)
    requests = by_country(1000, rng)
    for request in requests:
        request["context"]["visits"] = int(rng.integers(9))
    site.visit(requests, taste, rng)
    site.train()
    policy = adgrove.Policy.from_bytes(site.call("GET", "/v1/placements/p/model").content)
    for request in requests[:20]:
        served = list(site.explained("probability", **request).values())
        assert served == pytest.approx(policy.probabilities([request["context"]])[0], abs=1e-6)


def test_an_upload_serves_unknown_offers_and_stays_until_it_is_beaten(site, rng):
    site.place("ab", control=0.5)
    assert upload(site, uploadable(rng, ("a", "b", "gone"))).json()["live"] == 1
    assert site.explained("probability", context={"country": "FR"})["a"] > 0.9
    site.visit(by_country(60, rng), taste, rng)
    models = site.train()
    assert (models["live"], len(models["versions"])) == (1, 2)
    assert "no better than the uploaded" in models["training"]
    site.ok("PUT", "placements/p/offers/new", {})
    assert site.explained("probability", context={"country": "FR"})["new"] > 0.3
    site.visit(by_country(2000, rng), lambda *visit: 0.55 - taste(*visit), rng)
    assert site.train()["live"] == 3


def test_a_worse_model_does_not_go_live(site, rng):
    site.place("ab", explore="random")
    site.visit(by_country(1500, rng), taste, rng)
    assert site.train()["live"] == 1
    site.place("ab", explore="random", model="rates")
    site.visit(by_country(1500, rng), taste, rng)
    models = site.train()
    assert (models["live"], models["versions"][0]["report"]["accepted"]) == (1, False)


def test_a_rollback_holds_until_it_is_unpinned(site, rng):
    site.place("ab", explore="adaptive-softmax")
    assert site.call("POST", "/v1/placements/p/rollback").status == 409
    for _ in range(2):
        site.visit(by_country(500, rng), taste, rng)
        site.train()
    assert site.ok("POST", "placements/p/rollback")["live"] == 1
    assert site.ok("GET", f"decisions/{site.decide()['id']}")["model_version"] == 1
    site.visit(by_country(500, rng), taste, rng)
    assert site.train()["live"] == 1
    site.ok("POST", "placements/p/unpin")
    assert site.train()["live"] == 4
    assert site.call("POST", "/v1/placements/p/rollback", {"version": 9}).status == 404


def test_old_model_files_are_dropped_but_not_uploads_or_the_live_one(site):
    site.place("a")
    with site.store.write("books") as db:
        for source in ["uploaded", *["trained"] * (versions.KEPT_FILES + 2)]:
            if versions.add(db, "p", source, versions.Report(), b"file", 0) == 2:
                versions.make_live(db, "p", 2, pinned=True)
        assert [own.version for own in versions.newest(db, "p") if not own.kept] == [3]


def test_files_do_not_pile_up_and_only_retention_deletes_a_report(site):
    def kept(table, retention_days):
        list(tidying.tidy(site.store, site.clock(), retention_days))
        with site.store.read() as db:
            return [own for (own,) in db.rows(f"SELECT version FROM {table} ORDER BY version")]

    site.place("a")
    with site.store.write("books") as db:
        for number, source in enumerate(["uploaded"] * 30 + ["trained"] * 150, 1):
            made_us = to_us(site.clock() - 86_400 * (10 if number < 70 else 3))
            if versions.add(db, "p", source, versions.Report(), b"file", made_us) == 2:
                versions.make_live(db, "p", 2, pinned=True)
    assert kept("model_files", None) == [2, *range(11, 31), *range(161, 181)]
    assert kept("models", None) == list(range(1, 181))
    assert kept("models", 7) == [2, *range(11, 31), *range(70, 181)]
    assert kept("models", 1) == [2, *range(11, 31), *range(81, 181)]


def test_damaged_and_unfitting_uploads_change_nothing(site, rng):
    site.place("ab")
    file = uploadable(rng).to_bytes()
    for damaged in (b"", b"offer,click\n", file[:-40], file[:200] + b"\0" * 50 + file[250:]):
        answer = site.call("PUT", "/v1/placements/p/model", damaged)
        assert (answer.status, "damaged" in answer.message) == (400, True)
    amounts = uploadable(rng, scale=20)
    assert "predicts amounts" in upload(site, amounts).message
    assert site.ok("GET", "placements/p/models")["versions"] == []
    site.place("ab", goal="amount")
    assert upload(site, amounts).status == 200
    assert adgrove.Policy.from_bytes(site.call("GET", "/v1/placements/p/model").content).offers


def test_drift_counts_only_the_model_s_variables(site, rng):
    site.place("ab")
    upload(site, uploadable(rng))
    for context in ({}, {"country": "PE", "new": 1}, {"country": 5}, {"country": "FR"}):
        site.decide(context=context)
    drift = site.ok("GET", "placements/p/models")["drift"]
    assert drift == {"decisions": 4, "variables": {"country": {"missing": 1, "unseen": 2}}}


def test_offer_attributes_reach_the_model(site, rng):
    kinds = {f"{kind}{n}": {"attributes": {"kind": kind}} for kind in "xy" for n in range(4)}
    site.place(kinds)
    site.visit(by_country(2000, rng), lambda r, offer, _: 0.4 if offer[0] == "x" else 0.05, rng)
    site.place({f"{kind}-new": {"attributes": {"kind": kind}} for kind in "xy"})
    site.train()
    rates = site.explained("rate", context={"country": "FR"})
    assert rates["x-new"] > rates["y-new"] + 0.1


def test_contexts_may_vary_between_callers(site, rng, tmp_path):
    site.place("ab")

    def context(n):
        age = int(rng.integers(18, 80))
        odd = [age, str(age), float(age), None][n % 4] if n % 50 else ["old", 1e300, 10**30][n % 3]
        own = {("Age", "age")[n % 2]: odd, f"invented-{n}": n, "tags": ["x", "y"] if n % 3 else "x"}
        own |= {"user": {"plan": "pro"} if n % 5 else "guest", "flag": [True, 0, "yes"][n % 3]}
        return {
            "context": own | {"offer": n % 2, "": 1, "deep": [{"a": [1]}], "none": None},
            "old": age > 50,
        }

    requests = [context(n) for n in range(1500)]
    is_old = {id(request): request.pop("old") for request in requests}
    site.visit(requests, lambda r, offer, _: 0.5 if is_old[id(r)] == (offer == "a") else 0.05, rng)
    assert next(iter(site.train()["versions"][0]["report"]["importance"])).lower() == "age"
    assert site.explained("probability", context={"AGE": "75"})["a"] > 0.8
    site.post_all("decisions", [{"placement": "p", **request} for request in requests[:200]])
    for name in ("log.csv", "log.parquet", "log.jsonl"):
        log = read_log(export(site, tmp_path / name))
        assert len(log.rewards) == 1701
        assert log.contexts.width < 220


def test_columns_are_joined_across_chunks(monkeypatch):
    monkeypatch.setattr("adgrove.service.learning.contexts._BYTES_AT_ONCE", 1)
    texts = ['{"n":1,"t":"a","zip":"01234"}', '{"n":2.5,"t":["b"],"m":1}', '{"m":"x"}', "{}"]
    table, _ = context_table(pl.Series(texts))
    assert table.to_dict(as_series=False) == {
        "m": [None, "1", "x", None],
        "n": [1.0, 2.5, None, None],
        "t": [["a"], ["b"], None, None],
        "zip": ["01234", None, None, None],
    }


def test_evaluate_on_a_budgeted_export_agrees_with_the_truth(site, rng, run, where, tmp_path):
    rates = {"a": 0.3, "b": 0.15, "c": 0.05}
    for name, budget in zip(rates, ("250", "100000", "100000"), strict=True):
        site.advertise(name, budget)
    site.place({name: {"advertiser": name, "bid": "1"} for name in rates}, floor=0.3)
    uniform = []
    for _ in range(6):
        for _ in range(10):
            answers = site.visit(by_country(100, rng), lambda r, offer, _: rates[offer], rng)
            uniform += [answer["id"] for answer in answers[::10]]
            site.wait(100)
        site.train()
    assert site.ok("GET", "advertisers/a")["billed_today"] == "250.00"
    eligible = [site.ok("GET", f"decisions/{name}")["offers"][0]["eligible"] for name in uniform]
    scored = eligible[len(eligible) // 5 :]  # The first fifth is only learned from.
    truth = np.mean([np.mean([rates[offer] for offer in own]) for own in scored])
    assert {len(own) for own in eligible} == {2, 3}
    output = tmp_path / "log.csv"
    assert (
        run("export", *where, "--placement", "p", "--output", output, "--json").json()["rows"]
        == 6000
    )
    estimate = run("evaluate", output, "--json").json()["policies"]["random"]["reward"]
    assert estimate["low"] < truth < estimate["high"] < estimate["low"] + 0.06


def test_a_model_from_train_on_an_export_serves_first_slot_rates(site, rng, run, tmp_path):
    site.place("ab", explore="random")
    requests = [own | {"slots": 2} for own in by_country(2000, rng)]
    site.visit(requests, lambda request, offer, slot: taste(request, offer, slot) / 5**slot, rng)
    model = tmp_path / "model.adgrove"
    assert run("train", export(site, tmp_path / "log.csv"), "--output", model).status == 0
    assert site.call("PUT", "/v1/placements/p/model", model.read_bytes()).status == 200
    answer = site.decide(context={"country": "FR"}, explain=True)
    assert answer["explain"]["a"]["rate"] == pytest.approx(0.5, abs=0.07)
    assert site.ok("GET", f"decisions/{answer['id']}")["context"] == {"country": "FR"}

"""Business rules, through the service."""

import asyncio
from collections import Counter

import numpy as np
import polars as pl
import pytest

import adgrove
from adgrove.service.deciding.confirmed_shares import SHOWN
from adgrove.service.deciding.decider import UNKNOWN
from adgrove.service.learning import exporting
from adgrove.store.counters import counter
from adgrove.store.maintenance import tidying
from adgrove.store.visitors import histories, overtaking

from .test_campaigns import run

DAY_S = 86_400
THRICE = {"cap": {"count": 3, "per_s": DAY_S}}


def together(site, count, **fields):
    return site.post_all("decisions", [{"placement": "p", **fields}] * count)


def offers_of(answers):
    return Counter(ad["offer"] for answer in answers for ad in answer["offers"])


def rows(site):
    return list(map(site.count, histories._TABLES))


def test_a_condition_filters_and_explains(site):
    site.place({"fr": {"when": {"country": "FR", "age": {"$gte": 18}}}})
    assert site.shown(context={"Country": "fr", "age": 18}) == ["fr"]
    assert site.shown(context={"country": "FR"}) == []
    assert site.explained("reason", context={"country": "DE", "age": 30}) == {
        "fr": "condition_not_met"
    }


def test_a_cap_holds_in_any_stretch_of_its_length(site):
    site.place({"a": THRICE})
    shown = []
    for _ in range(10):
        shown.append(len(site.shown(visitor="ann")))
        site.wait(DAY_S / 5 + 1)
    assert shown == [1, 1, 1, 0, 0] * 2
    site.decide(visitor="bob"), site.decide(visitor="bob"), site.decide(visitor="bob")
    assert site.explained("reason", visitor="bob") == {"a": "cap_reached"}
    assert site.explained("reason") == {"a": "no_visitor_id"}


def test_a_cap_is_exact_for_requests_that_overlap_and_on_another_worker(new_site):
    site = new_site()
    site.place({"a": THRICE, "b": THRICE, "c": {}})
    answers = together(site, 300, visitor="ann")  # Several groups, and several commits.
    assert offers_of(answers) == {"a": 3, "b": 3, "c": 294}
    assert answers[-1]["offers"][0]["probability"] == 1
    assert new_site(1).shown(visitor="ann", slots=3) == ["c"]
    assert not site.worker.decider._visitors._held


def at_once_on(sites, count, **fields):
    """Each worker reads the visitor's history before any has committed."""

    async def send():
        body = {"placement": "p", **fields}
        sent = (site.send("POST", "/v1/decisions", body) for site in sites * count)
        return [answer.json() for answer in await asyncio.gather(*sent)]

    return sites[0].run(send())


def test_a_cap_is_exact_for_requests_on_several_workers_at_once(new_site):
    sites = [new_site(seed) for seed in range(3)]
    sites[0].place({"a": THRICE})
    for site in sites:
        site.wait(0)
    for visitor in range(10):
        assert offers_of(at_once_on(sites, 4, visitor=visitor))["a"] == 3
    stats = sites[0].ok("GET", "placements/p/stats")
    assert (stats["decisions"], stats["shown"], rows(sites[0])[0]) == (120, 30, 30)
    with sites[0].store.read() as db:
        assert db.one("SELECT count(*) FROM decisions") == (120,)


def test_a_decision_that_is_drawn_again_holds_no_budget_and_counts_nowhere(new_site):
    sites = [new_site(seed) for seed in range(3)]
    sites[0].place({})
    sites[0].advertise("x", "1000")
    run(sites[0], "c", {"a": {"bid": "10", **THRICE}}, charge="thousand")
    for site in sites:
        site.wait(0)
    for visitor in range(5):
        assert offers_of(at_once_on(sites, 4, visitor=visitor, eligible=["a", "gone"]))["a"] == 3
    held = Counter()
    for site in sites:
        site.run(site.worker.update_rollups())
        held.update(site.worker.accounts.holds(site.clock()))
    assert list(held.values()) == pytest.approx([15 * 10_000] * 3, rel=0.01)
    with sites[0].store.read() as db:
        assert (counter(db, SHOWN, "p"), counter(db, UNKNOWN, "p")) == (15, 60)


def test_first_requests_on_several_workers_at_once_share_one_sticky_decision(new_site):
    sites = [new_site(seed) for seed in range(3)]
    sites[0].place("abcd", sticky_s=60)
    for site in sites:
        site.wait(0)
    for visitor in range(10):
        (name,) = {answer["id"] for answer in at_once_on(sites, 4, visitor=visitor)}
        assert sites[0].ok("GET", f"decisions/{name}")["offers"]
    assert sites[0].ok("GET", "placements/p/stats")["decisions"] == 10


@pytest.mark.parametrize("location", ["postgres"], indirect=True)
def test_a_frozen_worker_s_hold_on_a_history_delays_only_that_visitor(site, caplog):
    site.place({"a": THRICE})
    with site.store.write() as frozen:
        whose = ("p", site.worker.signer.visitor("ann"))
        assert not overtaking.overtaken(frozen, {whose: overtaking.Premise((), 0, frozenset())})
        assert (site.shown(visitor="bob"), caplog.text) == (["a"], "")
        assert site.shown(visitor="ann") == ["a"] and "keep a visitor's history busy" in caplog.text
    assert [site.shown(visitor="ann") for _ in range(3)] == [["a"], ["a"], []]


def test_a_click_or_a_reward_stops_an_offer_for_that_visitor(new_site):
    site, other = new_site(), new_site(1)
    site.place({"c": {"stop_after": "click"}, "p": {"stop_after": "purchase"}, "free": {}})
    ann, bob = (site.decide(visitor=name, slots=3)["offers"] for name in ("ann", "bob"))
    site.post_all("clicks", [{"token": ad["token"]} for ad in ann])
    site.post_all("rewards", [{"token": ad["token"], "amount": "5"} for ad in bob])
    site.wait(400 * DAY_S)
    list(tidying.tidy(site.store, site.clock(), retention_days=30))
    everything = dict.fromkeys(("c", "p", "free"), "shown")
    assert other.explained("reason", visitor="ann", slots=3) == everything | {
        "c": "stopped_after_click"
    }
    assert other.explained("reason", visitor="bob", slots=3) == everything | {
        "p": "stopped_after_purchase"
    }
    assert other.explained("reason", visitor="cy", slots=3) == everything
    assert (site.shown(slots=3), rows(site)) == (["free"], [0, 2, 0])


def test_a_purchase_stops_what_was_bought_or_else_what_was_seen(site):
    site.place({name: {"stop_after": "purchase"} for name in ("hat", "boots", "coupon")})
    for name in ("ann", "bob"):
        site.decide(visitor=name, eligible=["coupon"])
    site.ok("POST", "purchases", {"visitor": "ann", "id": "1", "amount": "5"})
    site.ok("POST", "purchases", {"visitor": "bob", "id": "2", "amount": "5", "offers": ["hat"]})
    assert sorted(site.shown(visitor="ann", slots=3)) == ["boots", "hat"]
    assert sorted(site.shown(visitor="bob", slots=3)) == ["boots", "coupon"]


def test_caps_survive_a_kill(serve):
    def shown(server):
        body = {"placement": "p", "visitor": "ann"}
        return len(server.ok("POST", "decisions", body)["offers"])

    server = serve()
    server.ok("PUT", "placements/p", {})
    server.ok("PUT", "placements/p/offers/a", THRICE)
    assert [shown(server), shown(server)] == [1, 1]
    server.kill()
    server = serve()
    assert [shown(server), shown(server)] == [1, 0]


def test_history_is_kept_only_while_a_rule_needs_it(site, monkeypatch):
    def tidied():
        list(tidying.tidy(site.store, site.clock()))
        return rows(site)

    monkeypatch.setattr(histories, "_ROWS_AT_ONCE", 3)
    weekly = {"cap": {"count": 9, "per_s": 7 * DAY_S}, "stop_after": "click"}
    site.place({"day": THRICE, "week": weekly, "gone": weekly, "free": {}}, sticky_s=DAY_S)
    rng = np.random.default_rng(0)
    site.visit([{"visitor": n, "slots": 4} for n in range(10)], lambda *_: 1, rng)
    assert tidied() == [30, 20, 10]
    site.ok("DELETE", "visitors/3")
    assert rows(site) == [27, 18, 9]
    assert len(site.shown(visitor=3, slots=4)) == 4
    site.ok("DELETE", "placements/p/offers/gone")
    site.wait(2 * DAY_S)
    assert tidied() == [10, 9, 0]
    site.ok("PATCH", "placements/p/offers/week", {"cap": None, "stop_after": "purchase"})
    assert tidied() == [0, 0, 0]


def test_a_placement_with_no_rules_reads_no_history(site, monkeypatch):
    monkeypatch.delattr(histories, "read")
    site.place({"a": {"when": {"n": 1}, "min_share": 0.1}})
    assert (site.shown(visitor="ann", context={"n": 1}), rows(site)) == (["a"], [0, 0, 0])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"when": {"age": {"$regex": "4"}}}, "no operator '$regex'"),
        ({"when": ["age"]}, "when"),
        ({"cap": {"count": 0, "per_s": 60}}, "cap.count"),
        ({"cap": {"count": 3}}, "per_s"),
        ({"stop_after": "view"}, "stop_after"),
        ({"min_share": 0.31}, "add up to 1.01"),
    ],
)
def test_a_wrong_rule_is_refused_and_changes_nothing(site, settings, cause):
    site.place({"a": {"min_share": 0.7, "paused": True}, "b": {"min_share": 0.3}})
    before = site.ok("GET", "placements/p/offers/b")
    refused = site.call("PUT", "/v1/placements/p/offers/b", settings)
    assert (refused.status, cause in refused.message) == (400, True), refused.message
    assert site.ok("PUT", "placements/p/offers/b", before) == before
    site.ok("DELETE", "placements/p/offers/a")
    site.ok("PUT", "placements/p/offers/c", {"min_share": 0.7})


def test_a_minimum_share_reaches_an_outbid_ad_and_a_house_offer(site):
    site.advertise("x", "1000"), site.advertise("y", "1000")
    low = {"advertiser": "y", "bid": "0.01", "min_share": 0.2}
    site.place({"high": {"advertiser": "x", "bid": "9"}, "low": low, "house": {"min_share": 0.1}})
    answers = together(site, 1_000)
    chances = {(ad["offer"], round(ad["probability"], 9)) for a in answers for ad in a["offers"]}
    assert chances == {("high", 0.7), ("low", 0.2), ("house", 0.1)}
    assert offers_of(answers) == pytest.approx({"high": 700, "low": 200, "house": 100}, abs=45)


def test_under_every_rule_the_log_has_true_probabilities(site, tmp_path):
    truth = {"best": 0.5, "capped": 0.3, "french": 0.2, "owed": 0.1, "once": 0.3}
    rules = {"best": {}, "capped": {"cap": {"count": 1, "per_s": DAY_S}}}
    rules |= {"french": {"when": {"country": "FR"}}, "owed": {"min_share": 0.3}}
    rules |= {"once": {"stop_after": "click"}}
    site.place(rules, control=0.3, explore="epsilon", epsilon=0.5, sticky_s=60)
    rng, drawn = np.random.default_rng(0), 0
    for _ in range(4):
        requests = [
            {"placement": "p", "visitor": n, "context": {"country": ["FR", "DE"][n % 2]}}
            for n in range(1_000)
        ]
        answers = site.post_all("decisions", requests + requests[:200])
        ads = {ad["token"]: ad["offer"] for own in answers for ad in own["offers"]}
        clicked = [{"token": token} for token, ad in ads.items() if rng.random() < truth[ad]]
        site.post_all("clicks", clicked)
        site.follow(3_600)
        drawn += len(ads)
    assert (
        exporting.export(site.store, "p", tmp_path / "log.parquet", site.clock()) == drawn < 4_200
    )
    log = pl.read_parquet(tmp_path / "log.parquet")
    assert log.filter(offer="owed")["propensity"].min() == pytest.approx(0.3)
    assert log.filter(offer="capped")["visitor"].is_unique().all()
    found = adgrove.evaluate(tmp_path / "log.parquet").offers
    for offer, rate in truth.items():
        # If propensities are true, an offer's rows stand for all those where it was eligible.
        weights = 1 / log.filter(offer=offer)["propensity"].to_numpy()
        eligible = log["eligible"].list.contains(offer).sum()
        assert abs(weights.sum() - eligible) < 4 * np.sqrt(weights @ (weights - 1)), offer
        assert found[offer].rate == pytest.approx(rate, abs=0.07)


def test_a_decision_from_before_the_first_cap_is_stored_though_its_visitor_is_overtaken(site):
    site.place("a")
    site.decide()
    hashed = site.worker.signer.visitor("v")
    with site.store.write() as db:
        db.insert("showings", [("p", hashed, "a", 1, 1)])
    # As the visitor's next request would leave it, if a cap came between the two.
    premise = overtaking.Premise(("showings",), 0, frozenset())
    site.worker.writer.history.premises["p", hashed] = premise
    answer = site.decide(visitor="v")
    assert premise.is_overtaken
    assert site.ok("GET", f"decisions/{answer['id']}")["offers"][0]["offer"] == "a"

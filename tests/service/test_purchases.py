import threading
from contextlib import closing
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

from adgrove.service.learning import exporting
from adgrove.store.log import decision_log
from adgrove.store.maintenance import tidying, transfer
from adgrove.store.opening import Location

from .dashboard.test_pages import Reader

DAY_S = 86_400


def show(site, *offers, visitor="v", placement="p", **fields):
    """Show exactly these offers. Return their tokens by name."""
    site.wait(10)
    answer = site.decide(
        placement=placement, visitor=visitor, eligible=offers, slots=len(offers), **fields
    )
    return {own["offer"]: own["token"] for own in answer["offers"]}


def buy(site, name, amount, visitor="v", **fields):
    site.wait(10)
    return site.call(
        "POST", "/v1/purchases", {"visitor": visitor, "id": name, "amount": amount, **fields}
    )


def credited(site, *purchase, **fields):
    answer = buy(site, *purchase, **fields)
    assert answer.status == 200, answer.content
    return [(own["offer"], own["by"], own["amount"]) for own in answer.json()["credited"]]


def sales(site):
    offers = site.ok("GET", "placements/p/stats")["offers"]
    return {
        name: (own["purchases"], own["sales"]) for name, own in offers.items() if own["purchases"]
    }


def lift_totals(site, rival="control"):
    """Return the amount that the lift over a rival has counted, in each of its groups."""
    stats = site.ok("GET", "placements/p/stats")
    lift = stats["sales_lift"] or stats["lift"]
    ours = "personalized" if rival == "control" else "personalized_beside_baseline"
    return [round(lift[g]["decisions"] * (lift[g]["per_decision"] or 0), 6) for g in (ours, rival)]


def tidy(site, retention_days=None):
    site.ok("GET", "placements/p/stats")
    list(tidying.tidy(site.store, site.clock(), retention_days))


def test_the_last_click_is_credited_or_else_the_last_offer_shown(site):
    site.place("abcd")
    first, second = show(site, "a"), show(site, "b")
    show(site, "c")
    show(site, "d", visitor="other")
    assert credited(site, 1, 10) == [("c", "view", "10.00")]
    for token in (second["b"], first["a"]):
        site.wait(10)
        site.click(token)
    assert credited(site, 2, "20.5") == [("a", "click", "20.50")]
    assert credited(site, 3, 1.1, offers=["b", "c"]) == [("b", "click", "1.10")]
    assert credited(site, 4, 4, offers=["c", "d"]) == [("c", "view", "4.00")]
    assert credited(site, 5, 5, offers=["d"]) == credited(site, 6, 6, visitor="stranger") == []
    assert sales(site) == {"a": (1, "20.50"), "b": (1, "1.10"), "c": (2, "14.00")}


def test_each_placement_credits_one_slot_and_the_answer_names_it(site):
    site.place("ab")
    site.ok("PUT", "placements/q", {})
    site.ok("PUT", "placements/q/offers/x", {})
    tokens = show(site, "a", "b", visitor=17) | show(site, "x", visitor=17, placement="q")
    top, second, _ = tokens
    assert credited(site, "o1", 1, visitor="17") == [(top, "view", "1.00"), ("x", "view", "1.00")]
    own = buy(site, "o2", 2, visitor=17, offers=[second]).json()["credited"]
    name = tokens[second].split(".")[0]
    assert own == [
        {
            "placement": "p",
            "offer": second,
            "decision": name,
            "slot": 2,
            "by": "view",
            "amount": "2.00",
        }
    ]
    logged = site.ok("GET", f"decisions/{name}")["offers"]
    assert [offer["amount"] for offer in logged] == ["1.00", "2.00"]


def test_a_paid_offer_gets_sales_from_clicks_only(site):
    site.advertise("acme", "10")
    site.place({"own": {}, "ad": {"advertiser": "acme", "bid": "1"}})
    show(site, "own")
    token = show(site, "ad")["ad"]
    assert credited(site, 1, 10) == [("own", "view", "10.00")]
    site.ok("PUT", "placements/p/offers/ad", {})  # It was paid when it was shown.
    assert credited(site, 2, 10, offers=["ad"]) == []
    site.click(token)
    assert credited(site, 3, 10) == [("ad", "click", "10.00")]
    (day,) = site.ok("GET", "advertisers/acme/statement")["days"]
    assert (day["clicks"], day["billed"]) == (1, "1.00")


def test_an_offer_that_awaits_confirming_was_not_seen(site):
    site.place("ab", confirm_shown=True)
    site.ok("POST", "impressions", {"token": show(site, "a")["a"]})
    show(site, "b")
    assert credited(site, 1, 10) == [("a", "view", "10.00")]


def test_the_window_and_the_time_bound_what_is_credited_even_in_the_archive(site):
    site.place("ab")
    before_s = site.clock()
    site.click(show(site, "a")["a"])
    site.wait(3 * DAY_S)
    between = datetime.fromtimestamp(site.clock(), UTC).isoformat()
    site.click(show(site, "b")["b"])
    same_second = site.clock()
    site.wait(6 * DAY_S)
    tidy(site)
    with site.store.read() as db:
        assert db.one("SELECT count(*) FROM decisions") == (0,)
    assert (
        credited(site, 1, 1) == credited(site, 2, 1, time=same_second) == [("b", "click", "1.00")]
    )
    assert credited(site, 3, 1, offers=["a"]) == credited(site, 4, 1, time=before_s) == []
    assert credited(site, 5, 1, time=between) == [("a", "click", "1.00")]
    site.wait(2 * DAY_S)
    assert credited(site, 6, 1) == []
    assert site.ok("GET", "placements/p/stats")["expired_rewards"] == 1


def amounts(site, tmp_path):
    """Return the total as the offers, the lift and the export each have it."""
    site.wait(8 * DAY_S)
    exporting.export(site.store, "p", tmp_path / "log.parquet", site.clock())
    offers = site.ok("GET", "placements/p/stats")["offers"].values()
    exported = pl.read_parquet(tmp_path / "log.parquet")["amount"].sum()
    return sum(own["amount"] for own in offers), sum(lift_totals(site)), exported


@pytest.mark.parametrize("step", [1, -1], ids=["rewards first", "purchases first"])
def test_an_order_that_is_also_sent_as_a_reward_counts_once(site, tmp_path, step):
    site.place("ab", goal="amount")
    sent = []
    for visitor, rewards, purchase in [
        ("by id", [{"amount": 21, "id": "o1"}], {"id": "o1", "amount": 21}),
        ("by amount", [{"amount": 22}], {"id": "o2", "amount": 22}),
        ("in parts", [{"amount": n, "id": "o3"} for n in (10, 12)], {"id": "o3", "amount": 25}),
        ("no credit", [{"amount": 27}], {"id": "o4", "amount": 27, "offers": ["socks"]}),
        ("two alike", [{"amount": 13}] * 2, {"id": "o5", "amount": 13}),
        ("two ids", [{"amount": 14, "id": "other"}], {"id": "o6", "amount": 14}),
    ]:
        tokens = show(site, "a", "b", visitor=visitor).values()
        own = [("rewards", {"token": t, **body}) for t, body in zip(tokens, rewards, strict=False)]
        sent += [*own, ("purchases", {"visitor": visitor, **purchase})][::step]
    for route, body in sent * 2:  # With a retry of each.
        site.wait(10)
        site.ok("POST", route, body)
    assert amounts(site, tmp_path) == (149,) * 3
    buy(site, "refund", -10, visitor="by amount", corrects="o2")
    assert amounts(site, tmp_path) == (139,) * 3


def test_past_the_reward_window_only_an_id_makes_a_reward_the_same_order(site, tmp_path):
    site.place("ab", goal="amount")
    for visitor, fields in [("by id", {"id": "o1"}), ("by amount", {})]:
        token = show(site, "a", "b", visitor=visitor)["a"]
        site.ok("POST", "rewards", {"token": token, "amount": 20, **fields})
    site.wait(8 * DAY_S)
    buy(site, "o1", 20, visitor="by id"), buy(site, "o2", 20, visitor="by amount")
    assert amounts(site, tmp_path) == (40, 60, 40)


def test_an_id_counts_once(site, new_site):
    site.place("ab")
    show(site, "a")
    body = {"visitor": "v", "id": "o", "amount": "10"}
    answers = site.post_all("purchases", [body] * 5)
    show(site, "b")
    answers.append(new_site(1).ok("POST", "purchases", body | {"amount": 10.0}))
    assert sorted(own["status"] for own in answers) == ["duplicate"] * 5 + ["recorded"]
    assert all(own["credited"] == answers[0]["credited"] for own in answers)
    assert sales(site) == {"a": (1, "10.00")}


@pytest.mark.parametrize(
    ("change", "status", "cause"),
    [
        ({"id": "o", "amount": 11}, 409, "'o' was already reported with the amount 10.00"),
        ({"id": "o", "visitor": "w"}, 409, "another visitor"),
        ({"amount": -11, "corrects": "o"}, 409, "more than the 10.00 left of purchase 'o'"),
        ({"corrects": "o", "visitor": "w"}, 409, "another visitor's"),
        ({"corrects": "nope"}, 404, "no purchase 'nope'"),
        ({"id": ""}, 400, "id"),
        ({"id": "a\0"}, 400, "id"),
        ({"visitor": ""}, 400, "visitor is empty"),
        ({"amount": "1,50"}, 400, "amount must be a number"),
        ({"amount": "--1"}, 400, "amount must be"),
        ({"amount": "NaN"}, 400, "amount must be a number"),
        ({"amount": -2e9}, 400, "at most 1,000,000,000"),
        ({"time": "2025-06-02 08:00"}, 400, "with its zone"),
        ({"time": "yesterday"}, 400, "with its zone"),
        ({"time": 1_748_851_200_000}, 400, "not milliseconds"),
        ({"offers": ["a"] * 1001}, 400, "1000"),
        ({"offers": [" "]}, 400, "name is missing"),
    ],
)
def test_bad_input_is_refused_with_its_cause(site, change, status, cause):
    site.place("a")
    show(site, "a")
    buy(site, "o", 10)
    answer = site.call("POST", "/v1/purchases", {"visitor": "v", "id": "n", "amount": 10} | change)
    assert (answer.status, cause in answer.message) == (status, True), answer.message
    assert buy(site, "n", 0).json()["status"] == "recorded"
    assert sales(site) == {"a": (2, "10.00")}


def test_a_refund_subtracts_where_its_purchase_was_credited(site):
    site.place("abcd")
    for offer, amount in zip("abc", (100, 30, 50), strict=True):
        show(site, offer)
        buy(site, offer, amount, offers=[offer])
    site.wait(40 * DAY_S)
    site.click(show(site, "d")["d"])
    assert credited(site, 1, -30) == [("b", "view", "-30.00")]  # The same amount.
    assert credited(site, 2, "-60") == [("a", "view", "-60.00")]  # The only one that covers it.
    assert credited(site, 3, -5) == [("c", "view", "-5.00")]  # The newest.
    assert credited(site, 4, -5, offers=["a"]) == [("a", "view", "-5.00")]
    assert credited(site, 5, 7, corrects="b") == [("b", "view", "7.00")]
    assert credited(site, 6, -1, corrects="a") == credited(site, 6, -1) == [("a", "view", "-1.00")]
    assert sales(site) == {"a": (1, "34.00"), "b": (1, "7.00"), "c": (1, "45.00")}
    answer = buy(site, 7, -100).json()
    assert [own["amount"] for own in answer["credited"]] == ["-45.00", "-7.00", "-34.00"]
    assert "covers 14.00 of the refund" in answer["note"]
    assert credited(site, 8, 9) == [("d", "click", "9.00")]
    assert sales(site) == {**dict.fromkeys("abc", (1, "0.00")), "d": (1, "9.00")}


def test_a_refund_may_arrive_before_its_purchase(site):
    site.place("a")
    show(site, "a")
    bought_s = site.clock() + 5
    assert credited(site, "refund", -4) == []
    buy(site, "order", 10, time=bought_s)
    assert sales(site) == {"a": (1, "6.00")}


@pytest.mark.parametrize("goal", ["clicks", "amount"])
def test_the_lift_counts_every_purchase_of_a_group_once(site, goal):
    site.place("ab", goal=goal, control=0.3, holdout=0.3)
    people, truth = range(40), {"control": [0, 0], "baseline": [0, 0]}
    for rival, more in (("baseline", {"baseline": "a"}), ("control", {})):
        answers = site.post_all(
            "decisions", [{"placement": "p", "visitor": n, **more} for n in people]
        )
        for answer in answers:
            if answer["group"] in (rival, "personalized"):
                truth[rival][answer["group"] == rival] += 4 + 2 + 1 - 3
    site.post_all(
        "decisions", [{"placement": "p", "visitor": n, "eligible": ["a"]} for n in people]
    )
    assert site.ok("GET", "placements/p/stats")["sales_lift"] is None
    for name, amount, offers in (("x", 4, None), ("y", 2, ["not offered"])):
        bodies = [
            {"visitor": n, "id": f"{name}{n}", "amount": amount, "offers": offers} for n in people
        ]
        site.post_all("purchases", bodies)
    site.wait(20 * DAY_S)
    for name, amount in (("late", 1), ("refund", -3)):
        site.post_all(
            "purchases", [{"visitor": n, "id": f"{name}{n}", "amount": amount} for n in people]
        )
    assert {rival: lift_totals(site, rival) for rival in truth} == truth
    assert min(map(min, truth.values())) > 0
    assert sales(site) == {"a": (40, "40.00")}
    page = site.call("GET", "/v1/placements/p/comparisons?measure=amount").json()
    assert page["comparisons"][0]["baseline"]["per_decision"] == 4
    assert "Amount, over the baseline" in Reader(site).sign_in().send("GET", "/placements/p").text


def test_purchases_are_learned_and_exported(site, tmp_path):
    site.place(["cheap", "dear"], goal="amount")
    rng = np.random.default_rng(0)
    answers = site.post_all("decisions", [{"placement": "p", "visitor": n} for n in range(600)])
    shown = [answer["offers"][0]["offer"] for answer in answers]
    buyers = [n for n in range(600) if rng.random() < 0.3]
    site.wait(2 * DAY_S)
    site.post_all("purchases", [{"visitor": n, "id": n, "amount": 50} for n in buyers])
    returns = [n for n in buyers if shown[n] == "cheap"]
    site.post_all("purchases", [{"visitor": n, "id": f"r{n}", "amount": -45} for n in returns])
    site.train()
    assert site.decide(explain=True)["explain"]["dear"]["rate"] == pytest.approx(15, rel=0.3)
    assert site.decide(explain=True)["explain"]["cheap"]["rate"] < 4
    site.wait(8 * DAY_S)
    exporting.export(site.store, "p", tmp_path / "log.parquet", site.clock())
    rewards = dict(pl.read_parquet(tmp_path / "log.parquet").select("id", "reward").rows())
    kept = [5 if n in returns else 50 * (n in buyers) for n in range(600)]
    assert [rewards[answer["id"]] for answer in answers] == kept


def test_erasure_leaves_nothing_of_the_visitor_and_a_retry_still_counts_once(site):
    site.place("ab")
    show(site, "a", "b")
    buy(site, "order-17", 10, offers=["a"])
    site.ok("DELETE", "visitors/v")
    with site.store.read() as db:
        stored = {table: repr(list(db.scan(table, 1000))) for table in db.tables()}
        assert db.rows("SELECT visitor, offers, attribution FROM purchases") == [
            (None, "[]", "[[],[],[]]")
        ]
    assert [name for name, rows in stored.items() if "order-17" in rows] == ["purchases"]
    assert not any(repr(site.worker.signer.visitor("v")) in rows for rows in stored.values())
    show(site, "a")
    assert buy(site, "order-17", 10).json() == {"status": "duplicate", "credited": []}
    assert sales(site) == {"a": (1, "10.00")}


def test_retention_deletes_purchases_and_keeps_their_totals(site):
    site.place("a")
    for name in ("old", "new"):
        site.wait(20 * DAY_S)
        show(site, "a")
        buy(site, name, 10)
    tidy(site, retention_days=10)
    with site.store.read() as db:
        assert db.rows("SELECT id FROM purchases") == [("new",)]
    assert sales(site) == {"a": (2, "20.00")}


@pytest.mark.parametrize("target", ["sqlite", "postgres"])
def test_a_restored_store_knows_its_purchases(site, new_site, tmp_path, target, request):
    site.place("a")
    show(site, "a")
    buy(site, "o", 10)
    transfer.back_up(site.store, tmp_path / "backup.db")
    location = Location(tmp_path / "restored")
    if target == "postgres":  # Which is a move.
        database = request.getfixturevalue("database")
        location = Location(tmp_path / "restored", database.create())
        request.addfinalizer(lambda: database.drop(location.url))
    transfer.restore(tmp_path / "backup.db", location)
    with closing(location.open()) as store:
        restored = new_site(1, store)
        assert buy(restored, "o", 10).json()["status"] == "duplicate"
        assert credited(restored, "r", -3) == [("a", "view", "-3.00")]
        assert sales(restored) == {"a": (1, "7.00")}


def test_a_purchase_stops_an_offer(site):
    site.place({"a": {"stop_after": "purchase"}, "b": {"stop_after": "purchase"}})
    assert len(show(site, "a", "b")) == 2
    buy(site, "o", 10, offers=["a"])
    assert list(show(site, "a", "b")) == ["b"]


def test_a_refund_of_an_erased_purchase_is_taken_with_a_note(site):
    site.place("a")
    show(site, "a")
    buy(site, "order", "10")
    site.ok("DELETE", "visitors/v")
    answer = buy(site, "refund", "-4", corrects="order").json()
    assert (answer["status"], answer["credited"]) == ("recorded", [])
    assert "not subtracted" in answer["note"]


def test_a_reward_reads_the_archive_before_it_takes_the_lock(site, monkeypatch):
    def load_part(*arguments):
        threads.append(threading.current_thread().name)
        return real(*arguments)

    site.place("a", goal="amount")
    token = site.token()
    site.wait(3 * DAY_S)
    list(tidying.tidy(site.store, site.clock()))
    threads, real = [], decision_log.load_part
    monkeypatch.setattr(decision_log, "load_part", load_part)
    assert site.ok("POST", "rewards", {"token": token, "amount": 7})["status"] == "recorded"
    assert site.ok("GET", "placements/p/stats")["offers"]["a"]["amount"] == 7
    assert threads
    assert "writer" not in threads

"""`sticky_s`: a visitor's offer is repeated, as the same decision."""

import asyncio

from adgrove.store.backend import StoreUnavailable
from adgrove.store.maintenance import tidying
from adgrove.store.visitors import histories

DAY_S = 86_400
AD = {"advertiser": "x", "bid": "0.30"}


def test_a_repeat_is_the_same_decision_on_any_worker_until_the_time_is_up(new_site):
    site, other = new_site(), new_site(1)
    site.place("abcdefgh", sticky_s=600)
    first, *others = site.post_all("decisions", [{"placement": "p", "visitor": "ann"}] * 100)
    site.wait(599)
    assert [*others, other.decide(visitor="ann")] == [first] * 100
    explained = site.decide(visitor="ann", explain=True)["explain"]
    assert sorted(own["reason"] for own in explained.values()) == ["shown", *["sticky"] * 7]
    assert site.ok("GET", "placements/p/stats")["decisions"] == 1
    site.wait(2)
    fresh = [site.decide(visitor="ann"), site.decide(visitor="bob"), site.decide(), site.decide()]
    assert len({own["id"] for own in (first, *fresh)}) == 5
    assert other.decide(visitor="ann") == fresh[0]


def test_a_repeat_holds_nothing_and_is_billed_once(site):
    site.advertise("x", "100")
    site.place({"ad": AD}, sticky_s=600, repeat_window_s=0)
    token, held = site.token(visitor="ann"), site.worker.accounts.table["held"].sum()
    again = site.token(visitor="ann")
    assert site.worker.accounts.table["held"].sum() == held > 0
    assert [site.click(token), site.click(again)] == [("billed", "0.30"), ("duplicate", "0")]


def test_a_click_on_a_late_repeat_counts(site):
    site.place("ab", sticky_s=5 * DAY_S)
    token = site.token(visitor="ann")
    site.wait(3 * DAY_S)
    list(tidying.tidy(site.store, site.clock()))
    assert site.click(token)[0] == "expired"
    assert site.token(visitor="ann") == token
    assert site.click(token)[0] == "free"


def test_an_offer_is_repeated_only_while_it_may_be_shown_as_it_was(site):
    def is_repeated(**fields):
        ids.append(site.decide(visitor="ann", **fields)["id"])
        return ids[-1] == ids[-2]

    site.advertise("x", "100")
    site.place({"ad": AD | {"when": {"n": {"$ne": 1}}}, "house": {}}, sticky_s=5 * DAY_S)
    ids = [site.decide(visitor="ann")["id"]]
    site.ok("PATCH", "placements/p/offers/ad", {"bid": "0.40"})
    assert is_repeated(context={"n": 2})
    site.ok("PATCH", "placements/p/offers/ad", {"bid": "0.20"})  # Below the price in the token.
    assert [is_repeated(), is_repeated()] == [False, True]
    site.wait(DAY_S)  # Another day's budget pays.
    assert [is_repeated(), is_repeated(context={"n": 1}), is_repeated()] == [False, False, True]
    assert [is_repeated(eligible=["ad"]), is_repeated(slots=3)] == [False, False]
    assert is_repeated(slots=3)


def test_repeats_count_toward_a_cap(site):
    site.place({"a": {"cap": {"count": 3, "per_s": DAY_S}}}, sticky_s=600)
    assert [site.shown(visitor="ann") for _ in range(4)] == [["a"], ["a"], ["a"], []]


def test_the_lift_counts_every_request_in_every_group(site):
    """The site's rule changes its mind, so the baseline group gets more decisions."""
    site.place("ab", sticky_s=600, holdout=0.5, control=0)
    ids = {"baseline": set(), "personalized": set()}
    for baseline in ("a", "a", "legacy", "legacy"):
        bodies = [{"placement": "p", "visitor": n, "baseline": baseline} for n in range(40)]
        for answer in site.post_all("decisions", bodies):
            ids[answer["group"]].add(answer["id"])
            assert answer["group"] != "baseline" or answer["offers"][0]["offer"] == baseline
    lift = site.ok("GET", "placements/p/stats")["lift"]
    for group, each in (("baseline", 2), ("personalized", 1)):
        assert len(ids[group]) == each * lift[group]["visitors"] > 0
        assert lift[group]["decisions"] == 4 * lift[group]["visitors"]


def test_a_decision_that_was_not_stored_is_not_repeated(site, monkeypatch):
    """The repeat arrives while the first commit is on its way, and goes into the second."""
    site.place("ab", sticky_s=600)
    site.decide()
    body, save = {"placement": "p", "visitor": "ann"}, histories.News.save

    async def overlapping():
        loop, later = asyncio.get_running_loop(), []

        async def send_repeat():
            later.append(asyncio.create_task(site.send("POST", "/v1/decisions", body)))
            while not site.worker.writer.history.closes_us:
                await asyncio.sleep(0.001)

        def fail(news, db):
            monkeypatch.setattr(histories.News, "save", save)
            asyncio.run_coroutine_threadsafe(send_repeat(), loop).result(10)
            raise StoreUnavailable("The disk is full.")

        monkeypatch.setattr(histories.News, "save", fail)
        return await site.send("POST", "/v1/decisions", body), await later[0]

    failed, later = site.run(overlapping())
    assert (failed.status, later.status) == (503, 200)
    token = later.json()["offers"][0]["token"]
    assert (site.token(visitor="ann"), site.click(token)[0]) == (token, "free")


def test_the_reward_window_runs_from_the_last_repeat(site):
    def outcomes(name):
        list(tidying.tidy(site.store, site.clock()))
        bought = site.ok("POST", "purchases", {"visitor": "ann", "id": name, "amount": 5})
        reward = site.ok("POST", "rewards", {"token": token, "id": name, "amount": 5})
        return [own["by"] for own in bought["credited"]], reward["status"]

    site.place("ab", goal="amount", sticky_s=30 * DAY_S)
    token = site.token(visitor="ann")
    site.wait(10 * DAY_S)
    assert outcomes("before") == ([], "expired")
    assert site.token(visitor="ann") == token
    site.click(token)
    site.wait(6 * DAY_S)
    assert outcomes("within") == (["click"], "recorded")
    site.wait(2 * DAY_S)
    assert outcomes("after") == ([], "expired")

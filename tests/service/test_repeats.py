import asyncio
from collections import Counter
from contextlib import closing

import pytest

from adgrove.service.learning.dataset import newest_rows
from adgrove.store.catalog import items
from adgrove.store.maintenance import tidying

from .browsers import CHROME

BILLED, REPEAT = ("billed", "0.50"), ("repeat", "0")
AD = {"advertiser": "x", "bid": "0.50", "url": "https://shop.example/"}


@pytest.fixture(autouse=True)
def ad(site):
    site.advertise("x", "20")
    site.place({"o": AD}, control=0)


def follow(site, cookie="", **fields):
    """Click a new ad's link, from behind one proxy. Return the browser's cookie."""
    headers = CHROME | {"cookie": cookie, "x-forwarded-for": "203.0.113.7"}
    answer = site.call("GET", f"/v1/go/{site.token(**fields)}", key=None, headers=headers)
    assert answer.status == 302
    return answer.headers.get("set-cookie", cookie).partition(";")[0]


def test_a_visitor_who_reloads_and_clicks_is_billed_and_counted_once(site):
    assert [site.click(site.token(visitor="u")) for _ in range(39)] == [BILLED] + [REPEAT] * 38
    stats = site.ok("GET", "placements/p/stats")
    assert (site.billed_today("x"), stats["clicks"], stats["invalid"]) == ("0.50", 1, 38)
    site.wait(3600)
    with site.store.read() as db:
        assert newest_rows(db, items.placement(db, "p"), site.clock(), 100)["reward"].sum() == 1


def test_the_lift_counts_no_repeat(site):
    site.place({"second": AD}, control=0.5)  # A decision with one possible offer is in no lift.
    clicks = Counter(site.click(site.token(visitor="u")) for _ in range(20))
    assert clicks[REPEAT] >= 18
    site.ok("GET", "placements/p/stats")
    with site.store.read() as db:
        assert set(db.rows("SELECT decisions, clicks FROM visitors")) == {(20, clicks[BILLED])}


def test_the_window_runs_from_the_billed_click_and_a_repeat_stays_unbilled(site):
    assert site.click(site.token(visitor="u")) == BILLED
    site.wait(1799)
    assert site.click(repeated := site.token(visitor="u")) == REPEAT
    site.wait(1)
    assert site.click(repeated) == ("duplicate", "0")
    assert [site.click(site.token(visitor="u")) for _ in "12"] == [BILLED, REPEAT]


def test_other_visitors_other_offers_and_house_offers_are_no_repeats(site):
    site.place({"second": AD, "house": {}}, control=0)
    for visitor, offer in [("u", "o"), ("v", "o"), ("u", "second"), (None, "o"), (None, "o")]:
        assert site.click(site.token(visitor=visitor, eligible=[offer])) == BILLED
    for _ in range(2):
        assert site.click(site.token(visitor="u", eligible=["house"])) == ("free", "0")


def test_the_window_is_adjustable(site):
    site.place({}, control=0, repeat_window_s=60)
    assert [site.click(site.token(visitor="u")) for _ in "12"] == [BILLED, REPEAT]
    site.wait(60)
    assert site.click(site.token(visitor="u")) == BILLED
    site.place({}, control=0, repeat_window_s=0)
    assert [site.click(site.token(visitor="u")) for _ in "12"] == [BILLED, BILLED]


def test_clicks_at_once_on_several_nodes_and_after_a_restart_bill_one(site, new_site, location):
    with closing(location.open()) as other:
        sites = [site, new_site(1, other)]
        tokens = [site.token(visitor=number % 3) for number in range(30)]

        async def together():
            calls = (
                sites[number % 2].send("POST", "/v1/clicks", {"token": token})
                for number, token in enumerate(tokens)
            )
            return await asyncio.gather(*calls)

        statuses = Counter(answer.json()["status"] for answer in site.run(together()))
    assert statuses == {"billed": 3, "repeat": 27}
    restarted = new_site(2)
    assert (restarted.click(restarted.token(visitor=0)), site.billed_today("x")) == (REPEAT, "1.50")


def test_with_no_id_a_browser_is_one_visitor_and_a_crowd_is_many(site):
    cookie = ""
    for _ in range(10):
        cookie = follow(site, cookie)
    assert site.billed_today("x") == "0.50"
    assert len({follow(site) for _ in range(10)}) == 10
    assert site.billed_today("x") == "5.50"


def test_a_known_visitor_gets_no_cookie_and_any_cookie_is_harmless(site):
    assert (follow(site, visitor="u"), follow(site, visitor="u"), site.billed_today("x")) == (
        "",
        "",
        "0.50",
    )
    for cookie in ("adgrove_click=u", 'adgrove_click="\\012é;', "adgrove_click=" + "x" * 9000):
        follow(site, cookie)
    assert site.billed_today("x") == "2.00"


def test_last_clicks_are_erased_with_the_visitor_and_pruned(site):
    for visitor in "uv":
        site.click(site.token(visitor=visitor))
    site.ok("DELETE", "visitors/u")
    list(tidying.tidy(site.store, site.clock() + 86_400))
    assert site.count("last_clicks") == 1
    list(tidying.tidy(site.store, site.clock() + 2 * 86_400))
    assert site.count("last_clicks") == 0

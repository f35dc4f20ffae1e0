"""What is deleted leaves nothing that grows, in the store or in a worker."""

import pytest

from adgrove.budgets.numbering import RETIRED_S
from adgrove.store import versions
from adgrove.store.maintenance import tidying
from adgrove.store.rollups import stored_levels

from ..deciding.test_campaigns import run, standing

DAY_S = 86_400
CAPPED = {"cap": {"count": 9, "per_s": 60}, "url": "https://shop.example"}


@pytest.fixture
def shop(site):
    site.place({"stays": CAPPED}, control=0)
    site.advertise("x", "1000")
    return site


def pass_days(site, days, retention_days=2):
    for _ in range(days):
        list(tidying.tidy(site.store, site.clock(), retention_days))
        site.wait(DAY_S)


def column(site, sql):
    with site.store.read() as db:
        return sorted(own for (own,) in db.rows(f"SELECT {sql}"))


@pytest.mark.parametrize("retention_days", [None, 2])
def test_retention_purges_deleted_offers_once_their_decisions_are_gone(shop, retention_days):
    shop.ok("PUT", "placements/p/offers/goes", CAPPED)
    run(shop, "ends", {"hat": {"bid": "1", **CAPPED}})
    run(shop, "lasts", {"cap": {"bid": "1", **CAPPED}})
    link = f"/v1/go/{shop.token(visitor='v', eligible=['goes'])}"
    shop.ok("DELETE", "placements/p/offers/goes")
    shop.ok("DELETE", "campaigns/ends")
    pass_days(shop, 3, retention_days)
    assert column(shop, "offer FROM rule_terms") == ["cap", "stays"]
    assert shop.call("GET", link).status == 302
    pass_days(shop, 2, retention_days)
    assert shop.call("GET", link).status == (404 if retention_days else 302)
    if retention_days:
        assert column(shop, "id FROM offers") == ["stays"]
        assert column(shop, "id FROM campaign_offers") == ["cap"]
        assert column(shop, "campaign FROM campaign_placements") == ["lasts"]
    assert shop.shown(visitor="v", slots=3) == ["cap", "stays"]


def test_a_worker_that_slept_through_a_purge_drops_the_offer(shop, new_site):
    shop.ok("PUT", "placements/p/offers/goes", {})
    sleeper = new_site(1)
    assert len(sleeper.shown(visitor="v", slots=2)) == 2
    shop.ok("DELETE", "placements/p/offers/goes")
    pass_days(shop, 5)
    assert column(shop, "id FROM offers") == ["stays"]
    sleeper.wait(0)
    assert sleeper.shown(visitor="v", slots=2) == ["stays"]


def test_the_levels_of_deleted_offers_and_the_drift_of_forgotten_models_go(shop):
    run(shop, "c", {"hat": "1"})
    levels = dict.fromkeys(["stays", "hat", "gone"], (0.0,) * 4) | {"recent": (1.0,) * 4}
    with shop.store.write("books") as db:
        stored_levels.write(db, "p", 0, levels, anew=True)
        db.insert("drift", [("p", model, "", "decisions", 1) for model in (0, 1, 2)])
        for _ in range(101):
            versions.add(db, "p", "trained", versions.Report(), b"file", 0)
    pass_days(shop, 1, None)
    assert column(shop, "offer FROM levels") == ["hat", "recent", "stays"]
    assert column(shop, "model FROM drift") == [0, 1, 2]
    pass_days(shop, 1, 7)
    assert column(shop, "model FROM drift") == [0, 2]


def test_levels_forget_the_decisions_that_retention_deleted(shop):
    for _ in range(4):
        for _ in range(10):
            shop.click(shop.token(visitor=str(shop.clock())))
            shop.wait(60)
        shop.follow()
        pass_days(shop, 1, 1)
    shop.decide(visitor="last")
    shop.follow(60)
    with shop.store.read() as db:
        level = db.one("SELECT observed, exposure FROM levels WHERE offer = 'stays'")
    assert level == pytest.approx((20, 21), abs=0.5)


def test_deleted_campaigns_and_sellers_give_their_rows_to_new_ones_with_no_bill(shop, new_site):
    for number in range(12):
        shop.advertise(seller := f"seller{number}", "1")
        run(shop, f"c{number}", {"hat": "1"}, seller, total_budget="1")
        assert shop.click(shop.token(eligible=["hat"])) == ("billed", "1.00")
        shop.ok("DELETE", f"advertisers/{seller}")
        shop.wait(RETIRED_S)
    assert len(shop.worker.accounts.days) == 1 + 3  # The last three have yet to be given up.
    assert len(shop.worker.accounts.table) == 16
    assert len(new_site(1).worker.accounts.days) == 1
    shop.advertise("seller0", "1")
    run(shop, "c0", {"hat": "1"}, "seller0", total_budget="1")
    assert standing(shop).reason == "total_budget_spent"


def test_a_worker_polls_only_the_bills_that_can_stop_an_ad(shop):
    run(shop, "running", {}, total_budget="5")
    run(shop, "unlimited", {})
    run(shop, "paused", {}, total_budget="5", paused=True)
    run(shop, "ended", {}, total_budget="5", ends="2025-06-02")
    shop.advertise("west", "1", timezone="Pacific/Honolulu")
    shop.wait(DAY_S)
    assert shop.worker.accounts.watched(shop.clock()) == ("2025-06-02", ["x/running/total"])
    shop.wait(DAY_S / 2)
    assert shop.worker.accounts.watched(shop.clock())[0] == "2025-06-03"


def test_decisions_go_on_once_every_seller_s_row_is_given_up(shop):
    shop.wait(0)
    shop.ok("DELETE", "advertisers/x")
    shop.wait(0)
    shop.wait(RETIRED_S)
    shop.advertise("brief", "1")  # The worker learns only of its deletion.
    shop.ok("DELETE", "advertisers/brief")
    shop.wait(0)
    assert not shop.worker.accounts.days
    shop.clock.now_s += DAY_S
    assert shop.shown(visitor="ann") == ["stays"]

"""Campaigns through the service: three budgets, both charges, and an offer in several."""

from collections import Counter
from decimal import Decimal

import numpy as np
import pytest

from adgrove.service.messages import DecisionRequest

from ..browsers import CHROME

sqlite_only = pytest.mark.parametrize("location", ["sqlite"], indirect=True)


@pytest.fixture
def shop(site):
    site.place({}, control=0)
    site.advertise("x", "1000")
    site.advertise("y", "1000")
    return site


def run(site, name, offers, advertiser="x", **settings):
    """Offers are bids, or dicts of their fields."""
    site.ok("PUT", f"campaigns/{name}", {"advertiser": advertiser, "placements": ["p"], **settings})
    for offer, own in offers.items():
        fields = own if type(own) is dict else {"bid": own}
        site.ok("PUT", f"campaigns/{name}/offers/{offer}", fields)


def standing(site, offer="hat", **request):
    return site.run(site.worker.trial(DecisionRequest("p", **request)))[offer]


def confirm(site, token):
    return tuple(site.ok("POST", "impressions", {"token": token}).values())


def bill(site, name, field="billed_total"):
    return Decimal(site.ok("GET", f"campaigns/{name}")[field])


def tokens_of(site, count, **request):
    """Show them apart in time, so that no hold is in the way."""
    made = []
    for _ in range(count):
        made.append(site.token(**request))
        site.wait(300)
    return made


def test_a_charge_is_the_least_of_the_price_and_of_three_budgets(shop):
    shop.advertise("x", "1.00")
    run(shop, "a", {"hat": "0.30"}, daily_budget="0.70", total_budget="1.10")
    run(shop, "b", {"cap": "0.20"})
    hats, caps = tokens_of(shop, 3, eligible=["hat"]), tokens_of(shop, 2, eligible=["cap"])
    assert [shop.click(token)[1] for token in hats] == ["0.30", "0.30", "0.10"]
    assert standing(shop).reason == "campaign_budget_spent"
    assert [shop.click(token)[1] for token in caps] == ["0.20", "0.10"]
    assert standing(shop, "cap").reason == "budget_spent"
    shop.wait(86_400)
    hats = tokens_of(shop, 3, eligible=["hat"])
    assert list(map(shop.click, hats)) == [
        ("billed", "0.30"),
        ("billed", "0.10"),
        ("over_budget", "0"),
    ]
    shop.wait(86_400)
    assert standing(shop).reason == "total_budget_spent"
    assert (bill(shop, "a"), bill(shop, "a", "waived_total")) == (Decimal("1.1"), Decimal("0.7"))
    days = shop.ok("GET", "advertisers/x/statement")["days"]
    assert [day["billed"] for day in days] == ["1.00", "0.40"]
    shop.ok("PATCH", "campaigns/a", {"total_budget": "2"})
    assert standing(shop).reason != "total_budget_spent"


def test_a_thousand_is_billed_for_each_confirmed_impression_once(shop, new_site):
    run(shop, "a", {"hat": "2.50"}, charge="thousand", total_budget="0.006")
    answer = shop.decide()
    (ad,) = answer["offers"]
    assert (ad["price"], ad["charge"]) == ("0.0025", "thousand")
    assert (shop.click(ad["token"]), bill(shop, "a")) == (("free", "0"), 0)
    twice = shop.post_all("impressions", [{"token": ad["token"]}] * 2)
    assert twice == [{"status": "recorded", "charged": "0.0025"}, {"status": "duplicate"}]
    assert confirm(new_site(1), ad["token"]) == ("duplicate",)
    tokens = [shop.token(), shop.token()]
    assert standing(shop).reason == "campaign_budget_held"
    assert [confirm(shop, token)[1] for token in tokens] == ["0.0025", "0.001"]
    (logged,) = shop.ok("GET", f"decisions/{answer['id']}")["offers"]
    assert (logged["campaign"], logged["charge"], logged["charged"]) == ("a", "thousand", "0.0025")
    credit = shop.ok("POST", "credits", {"id": 1, "reason": "Robot", "token": ad["token"]})[
        "credit"
    ]
    assert (credit["campaign"], credit["amount"], bill(shop, "a")) == (
        "a",
        "0.0025",
        Decimal("0.006"),
    )


def test_a_confirmation_on_another_worker_releases_the_hold(shop, new_site):
    run(shop, "a", {"hat": "100"}, charge="thousand", total_budget="1")
    other, shown = new_site(1), 0
    while offers := shop.decide()["offers"]:
        shown += confirm(other, offers[0]["token"]) == ("recorded", "0.10")
        other.wait(0), shop.wait(0)
    assert (shown, bill(shop, "a", "waived_total")) == (10, 0)


def test_an_offer_takes_part_once_with_its_best_bid_that_can_pay(shop):
    shop.ok("PUT", "placements/p/offers/hat", {"url": "https://shop.example/house"})
    shop.ok("PATCH", "placements/p", {"pricing": "second", "reserve": "0.05"})
    for name, owner, bid in (("low", "x", "0.20"), ("high", "y", "0.50"), ("mid", "x", "0.30")):
        offer = {"bid": bid, "url": f"https://shop.example/{name}", "payload": name}
        run(shop, name, {"hat": offer}, owner, total_budget="0.52")
    answer = shop.decide(slots=3, explain=True, eligible=[{"offer": "hat", "fit": 1}])
    (ad,) = answer["offers"]
    assert (ad["payload"], ad["probability"], ad["price"]) == ("high", 1, "0.05")
    assert answer["explain"]["hat"]["bid"] == "0.50"
    (logged,) = shop.ok("GET", f"decisions/{answer['id']}")["offers"]
    assert logged["eligible"] == [{"offer": "hat", "fit": 1}]
    shop.click(ad["token"])
    seen = []
    for ending in ("campaigns/mid", "campaigns/low/offers/hat", "placements/p/offers/hat"):
        (next_best,) = shop.decide(slots=3, baseline="hat")["offers"]
        seen.append(next_best["payload"])
        shop.ok("DELETE", ending)
    assert (seen, shop.shown()) == (["mid", "low", None], [])
    link = shop.call("GET", f"/v1/go/{ad['token']}", key=None, headers=CHROME)
    assert link.headers["location"] == "https://shop.example/high"


@sqlite_only
def test_an_offer_is_learned_once_for_all_of_its_campaigns(shop):
    run(shop, "a", {"hat": "0.10", "cap": "0.10"})
    run(shop, "b", {"hat": "0.05", "cap": "0.05"})
    rng, rates = np.random.default_rng(0), {"hat": 0.4, "cap": 0.0}
    for offer in rates:
        shop.visit([{"eligible": [offer]}] * 150, lambda _, name, slot: rates[name], rng)
    shop.follow(600)
    learned = standing(shop).rate
    shop.ok("POST", "campaigns/a/pause")
    assert (standing(shop).bid, standing(shop).rate) == ("0.05", learned)
    assert learned > 0.3 > 0.1 > standing(shop, "cap").rate


def test_a_campaign_s_terms_have_named_reasons(shop, new_site):
    shop.ok("PUT", "placements/q", {})
    shop.advertise("x", "1000", timezone="Asia/Tokyo")
    run(shop, "a", {"hat": {"bids": {"+hat": "0.30"}}}, negative=["free"])
    for change, query, reason in [
        ({}, "red hat", "shown"),
        ({}, "FREE hat", "campaign_negative_keyword"),
        ({"negative": None}, "free hat", "shown"),
        ({"paused": True}, "hat", "campaign_paused"),
        ({"paused": False, "starts": "2025-06-03"}, "hat", "campaign_not_started"),
        ({"starts": None, "ends": "2025-06-02T16:59:00"}, "hat", "campaign_ended"),
        ({"ends": "2025-06-02"}, "hat", "shown"),
    ]:
        shop.ok("PATCH", "campaigns/a", change)
        assert standing(shop, query=query).reason == reason, change
    shop.ok("PATCH", "campaigns/a", {"placements": ["q"]})
    for site in (shop, new_site(1)):
        assert [site.shown(query="hat", placement=name) for name in "pq"] == [[], ["hat"]]


def test_a_campaign_s_offer_obeys_its_rules(shop):
    run(shop, "a", {"hat": {"bid": "0.30", "cap": {"count": 2, "per_s": 60}}})
    run(shop, "b", {"hat": {"bid": "0.20", "stop_after": "click"}})
    ads = [shop.decide(visitor="v")["offers"][0] for _ in range(3)]
    assert [ad["price"] for ad in ads] == ["0.30", "0.30", "0.20"]
    shop.click(ads[2]["token"])
    assert (shop.shown(visitor="v"), shop.shown(visitor="w")) == ([], ["hat"])


@sqlite_only
@pytest.mark.parametrize(
    ("bid", "confirmed", "winner"), [("10", 1.0, "hat"), ("40", 1.0, "sign"), ("40", 0.1, "hat")]
)
def test_both_charges_compete_on_expected_revenue(shop, bid, confirmed, winner):
    """A showing of `hat` earns 0.02 on average."""
    run(shop, "a", {"hat": "0.20"})
    run(shop, "b", {"sign": bid}, "y", charge="thousand")
    rng = np.random.default_rng(0)
    for _ in range(12):
        answers = shop.visit([{}] * 150, lambda *_: 0.1, rng)
        ads = [answer["offers"][0] for answer in answers]
        seen = [{"token": ad["token"]} for ad in ads if rng.random() < confirmed]
        shop.post_all("impressions", seen)
        shop.follow(30)
        shop.run(shop.worker.catalog.learn_confirmed_shares())
    assert Counter(ad["offer"] for ad in ads)[winner] > 0.85 * len(ads)


@sqlite_only
def test_offers_that_a_page_never_showed_are_no_misses_and_cost_a_thousand_nothing(shop):
    """A quarter are seen. Then `hat` earns 0.02 on average, and `sign` 0.04."""
    run(shop, "a", {"hat": "0.20"})
    run(shop, "b", {"sign": "40"}, "y", charge="thousand")
    rng = np.random.default_rng(0)
    for _ in range(8):
        answers = shop.post_all("decisions", [{"placement": "p", "confirm_shown": True}] * 400)
        seen = [{"token": answer["offers"][0]["token"]} for answer in answers[::4]]
        shop.post_all("impressions", seen)
        shop.post_all("clicks", [own for own in seen if rng.random() < 0.1])
        shop.follow(30)
        shop.run(shop.worker.catalog.learn_confirmed_shares())
    sign = shop.decide(explain=True)["explain"]["sign"]
    assert sign["rate"] == pytest.approx(0.1, abs=0.03)
    assert sign["score"] == pytest.approx(0.04, rel=0.01)


@sqlite_only
@pytest.mark.parametrize(("charge", "bid"), [("click", "0.25"), ("thousand", "50")])
def test_a_busy_campaign_spreads_its_total_over_its_dates(shop, charge, bid):
    """It could spend three times its budget, and has a rival. Clicks come late."""
    shop.advertise("x", "1000", pacing="even")
    shop.ok("PUT", "placements/p/offers/rival", {"advertiser": "y", "bid": "0.10"})
    run(shop, "a", {"hat": bid}, charge=charge, total_budget="40", ends="2025-06-04T08:00:00Z")
    rng, spent = np.random.default_rng(0), []
    for step in range(96):
        ads = [own["offers"][0] for own in shop.post_all("decisions", [{"placement": "p"}] * 25)]
        for route, chance, delay_s in (("impressions", 0.9, 1), ("clicks", 0.2, 59)):
            shop.clock.now_s += delay_s
            shop.post_all(route, [{"token": ad["token"]} for ad in ads if rng.random() < chance])
        shop.follow(1740)
        if step % 24 == 23:
            spent.append(float(bill(shop, "a")) / 40)
    assert spent[:3] == pytest.approx([0.28, 0.56, 0.83], abs=0.07)
    assert 0.97 <= spent[3] <= 1
    assert bill(shop, "a", "waived_total") <= Decimal("0.05") * 40
    assert standing(shop).reason == "campaign_ended"

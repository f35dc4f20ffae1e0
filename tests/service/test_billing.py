import heapq
from collections import Counter
from datetime import datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from adgrove.store.backend import StoreUnavailable


def ad(site, budget="1.00", bid="0.30", timezone="UTC", **settings):
    site.advertise("x", budget, timezone=timezone)
    site.place({"o": {"advertiser": "x", "bid": bid}}, **settings)


def today(site):
    bill = site.ok("GET", "advertisers/x")
    return bill["billed_today"], bill["waived_today"], bill["served_today"]


def bills(site, name="x"):
    days = site.ok("GET", f"advertisers/{name}/statement")["days"]
    return {day["date"]: day["billed"] for day in days if day["clicks"]}


def test_ads_shown_before_any_click_are_billed_up_to_the_budget(site):
    ad(site)
    tokens = [site.token() for _ in range(5)]
    assert [site.click(token)[1] for token in tokens[:4]] == ["0.30", "0.30", "0.30", "0.10"]
    assert today(site) == ("1.00", "0.20", "1.20")
    assert site.click(tokens[4]) == ("over_budget", "0")


def test_ads_clicked_one_at_a_time_stop_short(site):
    ad(site)
    for _ in range(3):
        site.click(site.token())
    assert (site.shown(), today(site)) == ([], ("0.90", "0.00", "0.90"))


@pytest.mark.parametrize("budget", [None, "daily_budget", "total_budget"])
def test_a_worker_that_learns_of_a_budget_late_reads_its_bill_first(site, new_site, budget):
    other = new_site()
    if budget:
        site.advertise("x", "100")
        other.wait(0)
        site.place({})
        site.ok("PUT", "campaigns/c", {"advertiser": "x", "placements": ["p"], budget: "1.00"})
        site.ok("PUT", "campaigns/c/offers/o", {"bid": "0.30"})
    else:
        ad(site)
    for _ in range(3):
        assert site.click(site.token()) == ("billed", "0.30")
    assert other.shown() == []


def test_a_click_after_midnight_is_billed_to_its_ad_s_day_and_budget(site, clock):
    clock.set("2025-06-02T23:59:00+02:00")
    ad(site, timezone="Europe/Paris")
    site.wait(86_400)
    tokens = [site.token() for _ in range(4)]
    site.wait(90)
    site.advertise("x", "50", timezone="Europe/Paris")
    site.wait(30)
    assert [site.click(token)[1] for token in tokens] == ["0.30", "0.30", "0.30", "0.10"]
    assert (bills(site), today(site)[0]) == ({"2025-06-03": "1.00"}, "0.00")


def test_lowering_a_budget_stops_charges_and_rewrites_none(site):
    ad(site)
    tokens = [site.token() for _ in range(4)]
    site.click(tokens[0]), site.click(tokens[1])
    site.advertise("x", "0.50")
    assert (site.shown(), site.click(tokens[2]), today(site)[0]) == (
        [],
        ("over_budget", "0"),
        "0.60",
    )
    site.advertise("x", "0.70")
    assert site.click(tokens[3]) == ("billed", "0.10")


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "Pacific/Pago_Pago"])
def test_neither_a_new_time_zone_nor_a_deletion_opens_a_second_budget(site, new_site, clock, zone):
    clock.set("2025-06-02T10:30:00Z")
    ad(site, budget="0.30")
    site.click(site.token())
    site.ok("DELETE", "advertisers/x")
    ad(site, budget="0.30", timezone=zone)
    for _ in range(13):
        site.wait(3600)
        assert site.shown() == new_site().shown() == []
    site.wait(12 * 3600)
    assert site.click(site.token()) == ("billed", "0.30")


def test_holds_survive_a_kill_and_reach_other_workers(site, new_site):
    ad(site)
    other = new_site()
    shown = sum(len(site.shown()) for _ in range(100))
    assert shown == 67  # Each holds 5% of 0.30.
    assert new_site().shown() == []  # The first worker had not shared its last holds.
    site.wait(0), other.wait(0)
    assert other.shown() == []
    other.wait(1000)
    assert other.shown() == ["o"]


def test_the_database_itself_refuses_a_bill_past_the_budget(site):
    ad(site)
    with pytest.raises(StoreUnavailable, match=r"(?i)check"), site.store.write("books") as db:
        db.run("UPDATE ledger SET billed_micros = 1000001")


def test_late_clicks_on_a_small_busy_budget_are_billed_with_little_given_away(site):
    ad(site, budget="30.00")
    rng, coming = np.random.default_rng(0), []
    for second in range(0, 1500, 2):
        requests = [{"placement": "p"}] * (100 if second < 120 else 10)
        for answer in site.post_all("decisions", requests):
            if answer["offers"] and rng.random() < 0.05:
                heapq.heappush(coming, (second + rng.exponential(40), answer["offers"][0]["token"]))
        while coming and coming[0][0] < second:
            site.click(heapq.heappop(coming)[1])
        site.wait(2)
    billed, waived, served = map(float, today(site))
    assert billed >= 0.97 * 30
    assert waived <= 0.05 * served


class Auditor:
    """Works out each click's answer from the rules alone, with none of the service's code."""

    def __init__(self, zones, budget):
        self.zones, self.budget, self.lowered = zones, budget, {}
        self.billed, self.clicked, self.statuses = Counter(), set(), Counter()

    def date(self, name, time_s):
        return datetime.fromtimestamp(time_s, ZoneInfo(self.zones[name])).date().isoformat()

    def expect(self, token, name, date, price, is_late):
        if token in self.clicked:
            return "duplicate", 0
        if is_late:
            return "expired", 0
        self.clicked.add(token)
        since, lower = self.lowered.get(name, ("9999", None))
        budget = lower if date >= since else self.budget
        charged = max(min(price, budget - self.billed[name, date]), 0)
        self.billed[name, date] += charged
        return "billed" if charged else "over_budget", charged


@pytest.mark.parametrize("start", ["2025-03-29T12:00:00Z", "2025-10-25T12:00:00Z"])
def test_a_simulation_agrees_with_a_separate_auditor(new_site, clock, start):
    """Paris has a day of 23 hours in March, and one of 25 in October."""
    clock.set(start)
    rng, sites, coming = np.random.default_rng(1), [new_site(1), new_site(2)], []
    audit = Auditor({"paris": "Europe/Paris", "lima": "America/Lima"}, Decimal(6))
    for name, zone in audit.zones.items():
        sites[0].advertise(name, "6", timezone=zone)
    bids = {"paris": "0.35", "lima": "0.05"}
    offers = {name: {"advertiser": name, "bid": bid} for name, bid in bids.items()}
    sites[0].place(offers, click_window_s=7200)
    latest_s, crossed = 0, 0
    for step in range(300):
        clock.now_s += -5400 if step == 68 else 600  # Back over midnight in Paris.
        latest_s = max(latest_s, clock())
        if step == 152:  # Around noon in Paris.
            sites[1].advertise("lima", "2", timezone=audit.zones["lima"])
            audit.lowered["lima"] = (audit.date("lima", clock()), Decimal(2))
        for site in sites:
            site.wait(0)
        for offer in sites[step % 2].decide(slots=2)["offers"]:
            name, token = offer["offer"], offer["token"]
            shown = (token, name, audit.date(name, latest_s), Decimal(offer["price"]), clock())
            for _ in range(rng.integers(3)):
                heapq.heappush(coming, (clock() + rng.exponential(3000), shown))
        while coming and coming[0][0] <= clock():
            *click, shown_s = heapq.heappop(coming)[1]
            status, charged = sites[rng.integers(2)].click(click[0])
            assert (status, Decimal(charged)) == audit.expect(*click, clock() - shown_s >= 7200)
            audit.statuses[status] += 1
            crossed += click[2] != audit.date(click[1], clock())
    assert len(audit.statuses) == 4
    assert crossed
    for name in audit.zones:
        expected = {date: total for (own, date), total in audit.billed.items() if own == name}
        assert {date: Decimal(total) for date, total in bills(sites[0], name).items()} == expected


def test_each_advertiser_is_listed_with_the_bill_of_its_own_day(site):
    ad(site)
    site.advertise("idle", "7")
    site.wait(86_400)
    site.advertise("west", "5", timezone="Pacific/Honolulu")
    site.click(site.token())
    listed = site.ok("GET", "advertisers")["advertisers"]
    assert [(own["id"], own["date"], own["billed_today"]) for own in listed] == [
        ("idle", "2025-06-03", "0.00"),
        ("west", "2025-06-02", "0.00"),
        ("x", "2025-06-03", "0.30"),
    ]
    assert b'adgrove_budget_today{advertiser="idle"} 7.0' in site.call("GET", "/metrics").content

"""Pages against traffic whose truth is known."""

import csv
import io
import re

import numpy as np
import pytest

from adgrove.reports import axes
from adgrove.service.learning.retraining import retrain
from adgrove.store import versions

from .test_pages import Reader, words


@pytest.fixture
def reader(site):
    return Reader(site).sign_in()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_empty_decisions_lower_the_fill_rate_and_not_the_click_rate(site, reader, rng):
    site.place("ab")
    site.visit([{}] * 100, lambda *_: 0.2, rng)
    site.visit([{"eligible": []}] * 300, lambda *_: 0, rng)
    stats, page = site.ok("GET", "placements/p/stats"), reader.words("/placements/p")
    assert (stats["decisions"], stats["filled"], stats["shown"]) == (400, 100, 100)
    rate = f"{stats['clicks'] / 100:.2%}"
    assert f"Fill rate 25.0% 100 showed an offer Click rate {rate} of 100 offers shown" in page
    assert re.findall(r"Click rate\S* ([\d.]+%)", page) == [rate]


def test_three_slots_have_a_click_rate_of_at_most_one(site, reader, rng):
    site.place("abc")
    site.visit([{"slots": 3}] * 50, lambda _, offer, __: offer != "c", rng)
    page = reader.words("/placements/p")
    assert "Click rate 66.67% of 150 offers shown" in page
    assert max(map(float, re.findall(r"(?<![+\d])(\d+\.\d\d)%", page))) == 100


def test_a_paused_paid_offer_leaves_a_proven_lift_alone(site, reader, rng):
    site.place("ab", control=0.5)
    requests = [{"context": {"likes": "ab"[n % 2]}} for n in range(600)]

    def trained_headline():
        site.train()
        return re.search(
            r"Personalizing is \d+% above the .*? in clicks",
            reader.sign_in().words("/placements/p"),
        )[0]

    for _ in range(2):
        site.visit(requests, lambda own, offer, _: 0.8 * (own["context"]["likes"] == offer), rng)
        site.train()
    before, lift = trained_headline(), site.ok("GET", "placements/p/stats")["lift"]
    site.advertise("acme", "5.00")
    site.ok("PUT", "placements/p/offers/ad", {"advertiser": "acme", "bid": "1", "paused": True})
    assert trained_headline() == before
    after = site.ok("GET", "placements/p/stats")["lift"]
    assert (after["measure"], after["headline"]) == ("clicks", "best_offer")
    assert after["lift_over_best_offer"] == pytest.approx(lift["lift_over_best_offer"])


def test_the_holdout_purchases_and_losses_are_shown(site, reader, rng):
    site.place("ab", holdout=0.5)
    requests = [{"visitor": n, "baseline": "b", "eligible": ["a", "b", "x"]} for n in range(400)]
    answers = site.visit(requests, lambda _, offer, __: 0.9 if offer == "a" else 0.1, rng)
    site.ok("POST", "purchases", {"visitor": 0, "id": "order", "amount": "1234.50"})
    site.wait(3600)
    for answer in [own for own in answers if own["group"] == "baseline"][:20]:
        site.click(answer["offers"][0]["token"])
    stats, page = site.ok("GET", "placements/p/stats"), reader.words("/placements/p")
    baseline = stats["lift"]["baseline"]
    assert (
        f"Baseline {baseline['visitors']} {baseline['decisions']} {baseline['per_decision']:.4f}"
        in page
    )
    assert "A holdout of 50.0% gets the baseline" in page
    assert (
        "Clicks, over the baseline {value:+.1%}".format(**stats["lift"]["lift_over_baseline"])
        in page
    )
    assert "Sales 1,234.50 Purchases credited: 1" in page
    assert "this placement lacks: 400." in page
    assert f"after the click window: {stats['expired_clicks']}." in page


def test_a_deleted_offer_keeps_its_row_while_it_has_traffic(site, reader):
    site.place(["a", "gone", "unused"])
    site.post_all(
        "decisions", [{"placement": "p", "eligible": [own]} for own in ("a", *["gone"] * 3)]
    )
    for offer in ("gone", "unused"):
        site.ok("DELETE", f"placements/p/offers/{offer}")
    table = reader.words("/placements/p").partition("New offer")[2]
    assert "gone not in the catalog 3 75.0%" in table
    assert "unused" not in table


def test_the_busiest_offers_lead_a_long_list(site, reader, monkeypatch):
    monkeypatch.setattr("adgrove.store.rollups.summaries._BUSIEST", 2)
    site.place([f"o{number:02}" for number in range(30)])
    for offer, count in (("o20", 9), ("o10", 5), ("o01", 1)):
        site.post_all("decisions", [{"placement": "p", "eligible": [offer]}] * count)
    table = reader.words("/placements/p").partition("New offer")[2]
    listed = re.findall(r"(o\d\d) (\d+) ", table)
    assert listed[:4] == [("o20", "9"), ("o10", "5"), ("o00", "0"), ("o01", "1")]
    assert "30 in all" in table


def test_an_offer_in_several_campaigns_is_listed_once(site, reader):
    site.advertise("acme", "5.00")
    site.place(["house"])
    for campaign, is_paused in (("a", True), ("b", False)):
        body = {"advertiser": "acme", "placements": ["p"], "paused": is_paused}
        site.ok("PUT", f"campaigns/{campaign}", body)
        site.ok("PUT", f"campaigns/{campaign}/offers/boots", {"bid": "0.30"})
    page = reader.words("/placements/p")
    assert page.count("boots") == 1 and "not showing" not in page


def test_offers_that_cannot_be_shown_say_why(site, reader):
    site.advertise("acme", "5.00")
    bids = {"zero": "0", "low": "0.005", "dear": "6", "fine": "0.30"}
    offers = {name: {"advertiser": "acme", "bid": bid} for name, bid in bids.items()}
    offers["mixed"] = {"advertiser": "acme", "bids": {"x": "0.01", "y": "1", "z": "6"}}
    site.place(offers, reserve="0.10")
    for path, beside in (("/placements/p", "acme"), ("/advertisers/acme", "p")):
        page = reader.words(path)
        assert f"zero not showing Its bid is 0 {beside} 0.000" in page
        assert f"low not showing Its bid is below the reserve {beside} 0.005" in page
        assert f"dear not showing Today's budget cannot pay for a click {beside} 6.000" in page
        assert f"fine {beside} 0.300" in page and f"mixed {beside} 3 keywords" in page


def test_a_past_day_keeps_its_own_settings(site, reader):
    site.advertise("acme", "10.00", "asap", timezone="Asia/Tokyo")
    site.place({"ad": {"advertiser": "acme", "bid": "2.70"}})
    site.click(site.token())
    site.advertise("acme", "1.00", "asap", timezone="Asia/Tokyo")
    site.wait(2 * 86_400)

    def first_day():
        page = reader.sign_in().words("/advertisers/acme?date=2025-06-02")
        return page.partition("Offers")[0]

    before = first_day()
    assert "Billed 2.70 before the budget was lowered Budget 1.00 spent as soon as" in before
    assert "Asia/Tokyo" in before and "Even pace" not in before
    for zone in ("America/Chicago", "Europe/Paris"):
        site.advertise("acme", "50.00", "even", timezone=zone)
        site.wait(2 * 86_400)
    assert first_day() == before
    assert "Europe/Paris" in (today := reader.words("/advertisers/acme")) and "Even pace" in today


def test_train_now_is_announced_until_it_ends(site, reader):
    site.place("ab")
    address = reader.post("/placements/p/train").headers["location"]
    waiting = reader.send("GET", address)
    assert "Training is under way" in words(waiting) and "refresh" in waiting.headers
    with site.store.write("books") as db:  # As the leader does.
        running = versions.training(db, "p")._replace(requested=versions.RUNNING)
        versions.note_training(db, "p", running)
    assert site.ok("GET", "placements/p/models")["is_training"]
    retrain(site.store, "p", site.clock())
    ended = reader.send("GET", address)
    assert "too few decisions" in words(ended) and "under way" not in words(ended)
    assert "refresh" not in ended.headers


def test_showing_the_numbers_stops_the_refreshing(site, reader):
    site.place("ab")
    site.decide()
    site.run(site.worker.update_rollups())
    live = reader.send("GET", "/placements/p?live=1").text
    page = reader.send("GET", re.search('href="([^"#]*)[^"]*">Show the numbers', live)[1]).text
    assert "http-equiv" in live and "http-equiv" not in page
    assert page.count('class="numbers" open') == 1


def test_an_axis_of_lifts_stops_at_losing_everything():
    axis = axes.numbers("Lift", [-0.4, 18], "rate", least=-1)
    assert (axis.low, next(iter(axis.ticks.values()))) == (-1, "0%")


def test_an_early_interval_runs_off_the_axis_and_keeps_its_numbers(site, reader):
    site.place("ab", control=0.5)
    answers = site.post_all("decisions", [{"placement": "p"}] * 300)
    for group, count in (("personalized", 9), ("control", 3)):
        tokens = [own["offers"][0]["token"] for own in answers if own["group"] == group]
        site.post_all("clicks", [{"token": token} for token in tokens[:count]])
    lift = site.ok("GET", "placements/p/stats")["lift"]["lift_over_control"]
    chart = re.search(
        r'(?s)<figure class="ranked">.*?</figure>', reader.send("GET", "/placements/p").text
    )[0]
    top = int(re.findall(r">([\d,]+)%</text>", chart)[-1].replace(",", "")) / 100
    assert lift["value"] < top < 3 * lift["value"] < lift["high"]
    assert 'x2="100%" y1="50%"' in chart and f"{lift['high']:+.1%}" in chart


@pytest.fixture
def sellers(site):
    """Each has a click on May 31 and on June 1."""
    site.clock.set("2025-05-31T08:00:00Z")
    for name in ("acme", "zenith"):
        site.advertise(name, "10.00")
    site.place({f"{name}-ad": {"advertiser": name, "bid": "0.304"} for name in ("acme", "zenith")})
    for _ in range(2):
        for name in ("acme", "zenith"):
            site.click(site.token(eligible=[f"{name}-ad"]))
        site.wait(86_400)
    site.ok(
        "POST", "credits", {"id": "c", "reason": "Sorry", "advertiser": "acme", "amount": "0.1"}
    )


def test_reports_follow_the_dates_and_groups(site, sellers, reader):
    assert "acme p 2 2 100.00% 0.61 0.00" in reader.words("/reports")
    path = "?from=2025-06-01&to=2025-06-01&by=offer&by=day&advertiser=zenith&campaign="
    page = reader.words(f"/reports{path}")
    assert "Return zenith-ad 2025-06-01 1 1 100.00% 0.30 0.00 0.00 0 0.00 0.00 Total 1" in page
    (row,) = csv.DictReader(io.StringIO(reader.send("GET", f"/reports.csv{path}").text))
    assert (row["offer"], row["day"], row["billed"]) == ("zenith-ad", "2025-06-01", "0.304")
    refused = reader.send("GET", "/reports?from=2025-06-02&to=2025-06-01")
    assert refused.status_code == 400 and "must not be after" in words(refused)


def test_a_seller_reads_its_own_statement_offers_and_report(site, sellers):
    key = site.ok("POST", "keys", {"name": "k", "role": "advertiser", "advertiser": "acme"})["key"]
    seller = Reader(site)
    seller.send("POST", "/sign-in", data={"key": key})
    assert "Statement for 2025-06" in (june := seller.words("/advertisers/acme"))
    assert "Total 1 0.00 0.30 0.10 0.20" in june and "c Sorry 2025-06-02 0.10" in june
    assert "Total 1 0.00 0.30 0.00 0.30" in seller.words("/advertisers/acme?month=2025-05")
    seen, waiting = set(), ["/advertisers/acme", "/reports?by=advertiser,offer"]
    while waiting:
        page = seller.send("GET", waiting.pop(), follow_redirects=True).raise_for_status()
        assert "zenith" not in page.text
        links = {
            own.replace("&amp;", "&") for own in re.findall('<a [^>]*href="(/[^"]*)"', page.text)
        }
        waiting += links - seen
        seen |= links
    assert "acme-ad 2 2" in seller.words("/reports?by=offer")

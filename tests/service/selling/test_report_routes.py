"""Reports, against a tally that the test keeps from the service's answers."""

import csv
import io
from collections import Counter, defaultdict
from datetime import UTC, datetime
from decimal import Decimal
from itertools import combinations
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from adgrove.store.reporting import grouping

ZONES = {"east": "Asia/Tokyo", "=west": "America/Los_Angeles"}
OWNERS = {"boots": ("east", "spring"), "hats": ("=west", None), "house": (None, None)}
KEYWORDS = {"red boots": '"red boots"', "boots for rain": "+rain +boots", "socks": None}
FIGURES = ("shown", "clicks", "billed", "credited", "purchases", "sales")


def figures(row):
    return +Counter({name: Decimal(row[name]) for name in FIGURES})


@pytest.fixture
def facts(site, clock):
    """Each is the names of all six groups, and what happened to them."""
    clock.set("2025-05-30T03:00:00Z")
    for name, zone in ZONES.items():
        site.advertise(name, "1.25", timezone=zone)
    site.ok("PUT", "placements/q", {})
    site.place({"hats": {"advertiser": "=west", "bid": "0.333333"}, "house": {}})
    site.ok("PUT", "campaigns/spring", {"advertiser": "east", "placements": ["p", "q"]})
    bids = {'"red boots"': "0.41", "+rain +boots": "0.27"}
    site.ok("PUT", "campaigns/spring/offers/boots", {"bid": "0.105", "bids": bids})
    site.wait(0)
    rng, found = np.random.default_rng(0), []
    for visitor in map(str, range(70)):
        offer, query = str(rng.choice([*OWNERS])), str(rng.choice([*KEYWORDS]))
        placement = str(rng.choice(["p", "q"])) if offer == "boots" else "p"
        answer = site.decide(placement=placement, eligible=[offer], query=query, visitor=visitor)
        zone = ZoneInfo(ZONES[OWNERS[offer][0]]) if offer != "house" else UTC
        day = datetime.fromtimestamp(clock(), zone).date().isoformat()
        names = (*OWNERS[offer], placement, offer, KEYWORDS[query] if offer == "boots" else None)
        site.wait(1500)  # So some clicks come after their day's end.
        for shown in answer["offers"]:
            found.append(((*names, day), counts := Counter(shown=1)))
            if rng.random() < 0.7:
                counts.update(clicks=1, billed=Decimal(site.click(shown["token"])[1]))
                site.wait(1)
                site.ok("POST", "purchases", {"visitor": visitor, "id": visitor, "amount": "9.99"})
                counts.update(purchases=1, sales=Decimal("9.99"))
            if counts["billed"] and rng.random() < 0.3:
                claim = {"id": visitor, "reason": "Invalid", "token": shown["token"]}
                day = site.ok("POST", "credits", claim)["credit"]["date"]
                found.append(((*names, day), Counter(credited=counts["billed"])))
        site.wait(3000)
    return found


def test_every_grouping_and_span_matches_the_facts(site, facts):
    assert len({names[-1] for names, _ in facts}) >= 4
    groupings = [by for size in range(7) for by in combinations(grouping.GROUPS, size)]
    spans = [("2025-01-01", "2025-12-31"), ("2025-05-31", "2025-06-30"), ("2025-06-01",) * 2]
    spans += [("2025-05-03", "2025-05-30"), ("2025-05-02", "2025-06-01")]  # A month less some days.
    for by in groupings:
        for first, last in spans:
            wanted = defaultdict(Counter)
            for names, counts in facts:
                if first <= names[-1] <= last:
                    wanted[tuple(names[grouping.GROUPS.index(own)] for own in by)] += counts
            report = site.ok("GET", f"report?by={','.join(by)}&from={first}&to={last}")
            assert {tuple(map(row.get, by)): figures(row) for row in report["rows"]} == wanted
            assert figures(report["total"]) == sum(wanted.values(), Counter())


@pytest.mark.parametrize("by", [["day"], ["offer", "day"], ["advertiser", "keyword"]])
def test_pages_hold_the_whole_report_with_the_most_billed_first(site, facts, by):
    site.ok("GET", "report")  # It folds the journal.
    scope = grouping.Scope(None, None, {})
    with site.store.read() as db:
        wanted = list(grouping.report(db, by, scope))
        if by != ["day"]:
            wanted.sort(key=lambda row: (-row.figures.billed_micros, -row.figures.shown))
        starts = range(0, len(wanted), 3)
        pages = [grouping.page(db, by, scope, skipped, 3) for skipped in starts]
        assert pages == [(wanted[skipped:][:3], len(wanted)) for skipped in starts]
        assert len(pages) > 1 and grouping.page(db, by, scope, 3_000, 3) == pages[-1]
        assert grouping.page(db, by, scope._replace(only={"offer": "none"}), 3, 3) == ([], 0)


def test_reports_and_statements_agree_and_sellers_get_their_own(site, facts):
    for name in ZONES:
        key = site.ok("POST", "keys", {"name": name, "role": "advertiser", "advertiser": name})
        own = site.call("GET", "/v1/report?by=advertiser,day", key=key["key"]).json()
        assert own == site.ok("GET", f"report?by=advertiser,day&advertiser={name}")
        statement, shared = site.ok("GET", f"advertisers/{name}/statement"), ("billed", "credited")
        assert {
            row["day"]: [row[own] for own in (*shared, "waived", "clicks")]
            for row in own["rows"]
            if row["clicks"]
        } == {
            day["date"]: [day[own] for own in (*shared, "waived", "clicks")]
            for day in statement["days"]
            if day["clicks"]
        }
        total = own["total"]
        assert [total[own] for own in shared] == [statement["total"][own] for own in shared]
        assert total["return_on_spend"] == round(float(total["sales"]) / float(total["billed"]), 4)
    rivals = site.call("GET", "/v1/report?by=offer&campaign=spring", key=key["key"])
    assert rivals.json()["rows"] == []
    assert site.call("GET", "/v1/report?advertiser=east", key=key["key"]).status == 404


def test_a_purchase_counts_once_for_its_advertiser_and_names_stay_text(site):
    site.advertise("=x", "10")
    for placement in "pq":
        site.ok("PUT", f"placements/{placement}", {})
        offer = {"advertiser": "=x", "bids": {"+a +b": "0.50"}}
        site.ok("PUT", f"placements/{placement}/offers/@ad", offer)
    tokens = [site.token(placement=placement, visitor="v", query="b a") for placement in "pq"]
    for token in reversed(tokens):
        site.click(token)
        site.wait(5)
    site.ok("POST", "purchases", {"visitor": "v", "id": "order", "amount": "20"})
    site.ok("POST", "purchases", {"visitor": "v", "id": "refund", "amount": "-5"})
    text = site.call("GET", "/v1/report?by=placement,advertiser,offer,keyword&format=csv").content
    header, *rows = csv.reader(io.StringIO(text.decode()))
    assert header[3:7] == ["keyword", "shown", "confirmed", "clicks"]
    same = ["'=x", "'@ad", "'+a +b", "1", "0", "1", "0.50", "0.00", "0.00"]
    assert rows == [["p", *same, "1", "15.00", "30"], ["q", *same, "0", "0.00", "0"]]


def test_bad_queries_name_their_cause(site, monkeypatch):
    assert site.ok("GET", "report?by=day")["rows"] == []
    site.place(["a", "b"])
    site.decide(slots=2)
    monkeypatch.setattr(grouping, "MOST_ROWS", 1)
    for query, cause in {
        "by=week": "not 'week'",
        "by=offer": "at most 1 rows",
        "format=pdf": "format",
        "offer=%00": "cannot be printed",
        "from=2025-06-04&to=2025-06-03": "after",
    }.items():
        answer = site.call("GET", f"/v1/report?{query}")
        assert (answer.status, cause in answer.message) == (400, True), answer

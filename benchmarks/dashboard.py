"""Time the dashboard's pages over a large store, and decisions while pages load.

Usage: [DECISIONS=N] [OFFERS=N] python benchmarks/dashboard.py [pages] [decisions]

The store is simulated and written by bulk SQL: by default 10 million decisions over 60 days, on one
placement with 100,000 paid offers. In each step of the rollups, as many offers have traffic as its
decisions allow. It takes about 5 GB in the temporary folder, and is deleted afterwards. Training
and archiving are held off, so that the decisions stay in their table.
"""

import os
import statistics
import tempfile
import threading
import time
from contextlib import ExitStack, closing
from functools import cache
from itertools import cycle
from pathlib import Path

import httpx
import msgspec
import numpy as np
from sections import print_table, run_sections

from adgrove import Policy
from adgrove.budgets.payers import Budget
from adgrove.engine.shown import Slot
from adgrove.service.config import Config
from adgrove.service.learning import quality
from adgrove.service.process.supervisor import running
from adgrove.simulation.campaign import Campaign
from adgrove.store import versions
from adgrove.store.billing import ledger
from adgrove.store.catalog import campaigns, changes, items
from adgrove.store.catalog.settings import (
    AdvertiserSettings,
    CampaignOfferSettings,
    CampaignSettings,
    OfferSettings,
    PlacementSettings,
)
from adgrove.store.log import lineups
from adgrove.store.log.lineups import Lineup
from adgrove.store.log.records import DAY_S, US
from adgrove.store.opening import Location
from adgrove.store.reporting.sums import Detail
from adgrove.store.rollups import lift_sums, traffic
from adgrove.store.rollups.lift_sums import Cells, Side

DECISIONS = int(os.environ.get("DECISIONS", 10_000_000))
OFFERS = int(os.environ.get("OFFERS", 100_000))
ADVERTISERS, DAYS, VERSIONS, MODELED_OFFERS = 50, 60, 30, 500
KEPT_STEPS = {10: 720, 3600: 35 * 24, DAY_S: DAYS}
CONTEXT = '{"device":"phone","age":31}'
LOADS, SECONDS = 3, 3
COUNTING = "WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i + 1 < ?)"
AT_THE_END = ExitStack()
PAGES = {
    "Placements": "/",
    "Results, 10 minutes": "/placements/shop?last=10 minutes",
    "Results, 48 hours": "/placements/shop?last=48 hours",
    "Results, 60 days": "/placements/shop?last=60 days",
    "Results, a search": "/placements/shop?find=77",
    "Results, the last page": "/placements/shop?page=999999",
    "Models": "/placements/shop/models",
    "Playground, a trial": f"/placements/shop/playground?context={CONTEXT}",
    "Offer form": "/placements/shop/offers/offer_1",
    "Campaigns": "/campaigns",
    "One campaign, a search": "/campaigns/all?find=77",
    "One campaign, the last page": "/campaigns/all?page=999999",
    "Deleting an advertiser": "/advertisers/advertiser_0/delete",
    "Advertisers": "/advertisers",
    "One advertiser": "/advertisers/advertiser_0",
    "Report": "/reports",
    "Report by day": "/reports?by=day",
    "Report of one advertiser's offers": "/reports?by=offer&advertiser=advertiser_0",
    "Report of all offers": "/reports?by=offer",
    "Statement as CSV": "/advertisers/advertiser_0/statement.csv",
    "`stats`": "/v1/placements/shop/stats",
    "`/metrics`": "/metrics",
}


def fill(store, decisions):
    now_s, campaign = int(time.time()), Campaign(min(OFFERS, MODELED_OFFERS), 12)
    offers = [f"offer_{number + 1}" for number in range(OFFERS)]
    with store.write("books") as db:
        add_catalog(db, offers, now_s)
        add_models(db, campaign, now_s)
        add_traffic(db, decisions, now_s)
        add_reports(db)
        add_lift(db, decisions)
    slots = msgspec.json.encode([Slot("offer_1", 0.002, 0, None, None, 0, 0.03, 1.0, b"\x80")])
    lineup, gap_us = Lineup(offers), DAYS * DAY_S * US // decisions
    with store.write() as db:
        lineups.add(db, [lineup.next_page(now_s * US, 0)])
    for first in range(0, decisions, 50_000):
        start_us = (now_s - DAYS * DAY_S) * US + first * gap_us
        with store.write() as db:
            db.run(
                f"{COUNTING} INSERT INTO decisions SELECT ? + i * ?, 1, 'shop', ?, NULL, "
                "i % 20 = 0, 1, 1, 0, ?, ?, ?, 2, NULL FROM n",
                *(
                    min(50_000, decisions - first),
                    start_us,
                    gap_us,
                    start_us,
                    lineup.id,
                    slots.decode(),
                    CONTEXT,
                ),
            )


def add_catalog(db, offers, now_s):
    changes.put_placement(db, "shop", PlacementSettings())
    names = [f"advertiser_{number}" for number in range(ADVERTISERS)]
    for name in names:
        changes.put_advertiser(db, name, AdvertiserSettings("5000.00"), now_s - DAYS * DAY_S)
        for days_ago in range(DAYS):
            day = items.advertiser(db, name).day(now_s - days_ago * DAY_S)
            minutes = range(int(day.start_s), int(min(day.end_s, now_s)), 60)
            stored = ledger.bills(db, [budget := Budget(name, day.date)])
            ledger.add(db, {budget: stored[budget].plus(3 * US * len(minutes), 0, 1, 0)})
            if days_ago < 2:
                db.insert("spend", [(name, day.date, at, 10, 3 * US, 0) for at in minutes])
    owned = [OfferSettings(advertiser=name, bid="0.30") for name in names]
    changes.write_offers(db, "shop", dict(zip(offers, cycle(owned))))
    campaigns.put(db, "all", CampaignSettings(names[0], ()), now_s)
    campaigns.write_offers(db, "all", dict.fromkeys(offers, CampaignOfferSettings(bid="0.30")))


def add_models(db, campaign, now_s):
    log, policy = campaign.log(10_000), Policy(campaign.offer_names, seed=0, threads=1)
    policy.learn(log.drop("offer", "click"), log["offer"], log["click"])
    predicted = policy.predict(log.drop("offer", "click")).mean(axis=1)
    report = quality.measured(predicted, log["click"].to_numpy(), "clicks")
    report.rows, report.importance, file = len(log), policy.importance, policy.to_bytes()
    for _ in range(VERSIONS):
        version = versions.add(db, "shop", "trained", report, file, now_s * US)
    versions.make_live(db, "shop", version, pinned=False)


def add_traffic(db, decisions, now_s):
    for span_s, steps in KEPT_STEPS.items():
        for group, share in ((0, 0.95), (1, 0.05)):
            in_step = share * decisions * span_s / (DAYS * DAY_S)
            offers = max(min(int(in_step), OFFERS), 1)
            each = in_step / offers
            db.run(
                f"{COUNTING} INSERT INTO traffic SELECT 'shop', ?, ? + i * ?, id, ?, "
                "max(CAST(? + abs(random() % 100) / 100.0 AS INT), 1), 0, "
                "CAST(? + abs(random() % 100) / 100.0 AS INT), 0, 0, 12000, 0, 0, 0, 0, 0 "
                "FROM n CROSS JOIN (SELECT id FROM offers ORDER BY id LIMIT ?)",
                *(steps, span_s, (now_s // span_s - steps + 1) * span_s, span_s, group),
                *(each, each * (0.04 - 0.01 * group), offers),
            )
    db.run(
        "INSERT INTO traffic SELECT 'shop', span_s, start_s, '', group_code, sum(shown), 0, "
        "sum(clicks), 0, 0, sum(billed_micros), 0, 0, 0, sum(shown), sum(shown) FROM traffic "
        "GROUP BY span_s, start_s, group_code"
    )
    sums = ", ".join(f"sum({name})" for name in traffic.TRAFFIC)
    db.run(
        f"INSERT INTO traffic SELECT 'shop', ?, 0, offer, group_code, {sums} FROM traffic "
        "WHERE span_s = ? GROUP BY offer, group_code",
        *(traffic.ALL_TIME_S, DAY_S),
    )


def add_reports(db):
    for period in ("%Y-%m-%d", "%Y-%m"):
        for detail, offer in ((Detail.CAMPAIGN, "''"), (Detail.FLAT, "id")):
            db.run(
                "INSERT INTO report_sums SELECT ?, strftime(?, start_s, 'unixepoch'), advertiser, "
                f"CAST({offer} AS BLOB), '', 'shop', {offer}, '', sum(shown), 0, sum(clicks), "
                "sum(billed_micros), 0, 0, 0 FROM traffic JOIN offers USING (placement) "
                "WHERE span_s = ? AND id = offer GROUP BY 2, 3, 4",
                *(detail.value, period, DAY_S),
            )


def add_lift(db, decisions):
    for control, share, rate in ((0, 0.95, 0.04), (1, 0.05, 0.03)):
        counts = np.round(decisions * share * np.array([1 - rate, rate]))
        earned = {"clicks": 1.0, "billed": 0.3}
        cells = {
            name: Cells.of(np.ones(2), np.array([0, own]), counts) for name, own in earned.items()
        }
        lift_sums.add(db, Side("shop", 1, 1, control), cells)


def timed(call):
    started = time.perf_counter()
    response = call().raise_for_status()
    return 1000 * (time.perf_counter() - started), response


def load(http, path):
    return timed(lambda: http.get(path))


@cache
def client():
    """Fill a store and serve it, once for all sections."""
    location = Location(Path(AT_THE_END.enter_context(tempfile.TemporaryDirectory())))
    store = AT_THE_END.enter_context(closing(location.open(create=True)))
    fill(store, DECISIONS)
    store.leads()
    service = AT_THE_END.enter_context(running(Config(location, port=0)))
    headers = {"authorization": f"Bearer {service.keys.admin}"}
    http = httpx.Client(base_url=service.url, headers=headers, timeout=120, trust_env=False)
    return AT_THE_END.enter_context(http)


def pages(_):
    def row(name, path):
        first, response = load(client(), path)
        median = statistics.median(load(client(), path)[0] for _ in range(LOADS))
        return name, f"{first:.0f}", f"{median:.0f}", f"{len(response.content) / 1000:.0f}"

    print_table(
        ["Page", "First load, ms", "Median, ms", "Size, kB"], map(row, PAGES, PAGES.values())
    )


def decisions(_):
    http, rows = client(), []
    for name, paths in (("Nothing", []), ("Every page in turn, without a pause", PAGES.values())):
        until_s, times = time.monotonic() + SECONDS, []

        def browse(paths=paths, until_s=until_s):
            while paths and time.monotonic() < until_s:
                for path in paths:
                    load(http, path)

        (browser := threading.Thread(target=browse)).start()
        while time.monotonic() < until_s:
            times.append(timed(lambda: http.post("/v1/decisions", json={"placement": "shop"}))[0])
        browser.join()
        figures = (f"{ms:.1f}" for ms in np.percentile(times, [50, 99, 100]))
        rows.append((name, f"{len(times):,}", *figures))
    print_table(["Meanwhile", "Decisions", "Median, ms", "p99, ms", "Slowest, ms"], rows)


if __name__ == "__main__":
    with AT_THE_END:
        run_sections(__doc__, pages, decisions)

"""Memory, disk and CPU over months in which offers, campaigns and visitors come and go.

Usage: [DAYS=N] python benchmarks/long_run.py

The traffic and the clock are simulated. One process runs a worker and every background job on
SQLite, with default settings but for the retention. Each day's searches come in two bursts, after
each of which the jobs run. The live load never changes, so whatever grows does so with time.
It needs an SQLite with `dbstat`, as Debian's has.
"""

import asyncio
import gc
import os
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import closing
from importlib import import_module
from pathlib import Path

import numpy as np
import psutil
from sections import print_table, run_sections

from adgrove.engine.market import warm_up
from adgrove.service.http.api.purchase_routes import PurchaseRequest, purchase
from adgrove.service.learning.following import Follower
from adgrove.service.learning.retraining import retrain
from adgrove.service.learning.schedule import is_due
from adgrove.service.messages import DecisionRequest
from adgrove.service.worker import Worker
from adgrove.store import versions
from adgrove.store.catalog import campaigns, changes, items
from adgrove.store.catalog.settings import (
    AdvertiserSettings,
    CampaignOfferSettings,
    CampaignSettings,
    CapSettings,
    OfferSettings,
    PlacementSettings,
)
from adgrove.store.log.records import DAY_S
from adgrove.store.maintenance import tidying
from adgrove.store.opening import Location
from adgrove.store.rollups import tally

DAYS, PERIODS, RETENTION_DAYS = int(os.environ.get("DAYS", 120)), 6, 7
BURSTS, SEARCHES_IN_BURST, CANDIDATES = 2, 300, 20
# Each day's new items. All are deleted after `LIFE_DAYS`, and visitors stay for as long.
NEW_CAMPAIGNS, OFFERS_IN_CAMPAIGN, NEW_HOUSE_OFFERS, NEW_VISITORS, LIFE_DAYS = 10, 8, 20, 200, 10
SELLERS, KINDS, COUNTRIES = 20, 12, ("fr", "de", "es")
CAP = CapSettings(count=3, per_s=DAY_S)
# Retention leaves these, or their rows by day. docs/operations.md says how fast each grows.
KEPT_FOR_GOOD = ("ledger", "clicks", "campaigns", "report_sums", "traffic")


def offers_of(day):
    """Return a day's new offers, by campaign. The house's have none."""
    sizes = {f"c{day}-{n}": OFFERS_IN_CAMPAIGN for n in range(NEW_CAMPAIGNS)}
    return {
        campaign: [f"{campaign or day}-offer{n}" for n in range(size)]
        for campaign, size in {**sizes, "": NEW_HOUSE_OFFERS}.items()
    }


def turn_over(db, day, now_s):
    for number, (campaign, offers) in enumerate(offers_of(day).items()):
        charge = "thousand" if number % 3 == 0 else "click"
        if campaign:
            seller = f"s{(day + number) % SELLERS}"
            terms = CampaignSettings(seller, ("p",), "50", "500", charge=charge)
            campaigns.put(db, campaign, terms, now_s)
        for n, name in enumerate(offers):
            kind = f"kind{(number + n) % KINDS}"
            shared = {"attributes": {"kind": kind}, "payload": {"title": name * 5}}
            rules = [{"cap": CAP}, {"stop_after": "click"}, {"when": {"country": {"$ne": "fr"}}}]
            shared |= rules[n] if n < len(rules) else {}
            if campaign:
                bid = "60" if charge == "thousand" else "0.40"
                bids = {f"+{kind}": bid, name: bid}
                own = CampaignOfferSettings(bid=bid, bids=bids, **shared)
                campaigns.put_offer(db, campaign, name, own)
            else:
                changes.put_offer(db, "p", name, OfferSettings(value="0.40", **shared))
    for campaign, offers in offers_of(day - LIFE_DAYS).items() if day >= LIFE_DAYS else ():
        if campaign:
            campaigns.delete(db, campaign)
        for name in () if campaign else offers:
            changes.delete_offer(db, "p", name)


class Site:
    def __init__(self, store):
        self.store, self.now_s, self.rng = store, 1_750_032_000.0, np.random.default_rng(0)
        self.worker, self.follower = Worker(store, lambda: self.now_s, seed=1), Follower(store)
        self.cpu_s = defaultdict(float)
        with store.write("books") as db:
            changes.put_placement(db, "p", PlacementSettings())
            for seller in range(SELLERS):
                changes.put_advertiser(db, f"s{seller}", AdvertiserSettings("200"), self.now_s)

    async def day(self, day):
        await self.worker.change(turn_over, day, self.now_s)
        days = range(max(day - LIFE_DAYS + 1, 0), day + 1)
        live = [name for own in days for offers in offers_of(own).values() for name in offers]
        for _ in range(BURSTS):
            await self.timed("Background", self.worker.catalog.sync())
            await self.timed("Background", self.worker.exchange())
            asked = [self.search(live, days) for _ in range(SEARCHES_IN_BURST)]
            answers = await self.timed("Deciding", asyncio.gather(*map(self.worker.decide, asked)))
            self.now_s += 30
            await self.timed("Outcomes", asyncio.gather(*map(self.react, asked, answers)))
            self.now_s += DAY_S / BURSTS - 30
            await self.timed("Background", self.background())
            await self.timed("Training", self.train())

    def search(self, live, days):
        visitor = self.rng.integers(days.start * NEW_VISITORS, days.stop * NEW_VISITORS)
        return DecisionRequest(
            "p",
            {"country": COUNTRIES[visitor % len(COUNTRIES)], "age": int(18 + visitor % 50)},
            query=f"kind{self.rng.integers(KINDS)}",
            eligible=[live[n] for n in self.rng.choice(len(live), CANDIDATES, replace=False)],
            visitor=int(visitor),
        )

    async def react(self, request, answer):
        luck = self.rng.random()
        for offer in answer.offers:
            await self.worker.outcomes.impression(offer.token)
            if luck < (rate := 0.02 * (1 + int(offer.offer[-1]))):
                await self.worker.outcomes.click(offer.token)
            if luck < rate / 5:
                await purchase(self.worker, PurchaseRequest(request.visitor, answer.id, "25.00"))

    async def background(self):
        await self.worker.exchange()
        await self.worker.catalog.learn_confirmed_shares()
        self.worker.accounts.replan(self.now_s)
        tally.fold(self.store)
        self.follower.follow(self.now_s)
        list(tidying.tidy(self.store, self.now_s, RETENTION_DAYS))

    async def train(self):
        with self.store.read() as db:
            trains = is_due(db, items.placement(db, "p"), self.now_s)
        if trains:
            retrain(self.store, "p", self.now_s, is_requested=False)

    async def timed(self, name, work):
        started_s, result = time.process_time(), await work
        self.cpu_s[name] += time.process_time() - started_s
        return result

    def measured(self, decisions):
        """Return each figure by name, and start the CPU times again."""
        gc.collect()
        with self.store.read() as db:
            sql = "SELECT tbl_name, sum(pgsize) FROM dbstat JOIN sqlite_master USING (name)"
            sizes = dict(db.rows(f"{sql} GROUP BY tbl_name"))
            rows = {name: db.one(f"SELECT count(*) FROM {name}")[0] for name in db.tables()}
            model = versions.file_of(db, "p", items.placement(db, "p").model)
        kept, path = sum(sizes[name] for name in KEPT_FOR_GOOD), self.store.path
        cpu_s, self.cpu_s = self.cpu_s, defaultdict(float)
        return {
            "Resident memory, MiB": f"{psutil.Process().memory_info().rss / 2**20:.0f}",
            "Python's allocations, thousands": f"{sys.getallocatedblocks() / 1000:.0f}",
            "Model file, kB": f"{len(model) / 1000:.0f}",
            "Store's file, MB": f"{path.stat().st_size / 1e6:.1f}",
            "Tables kept for good, MB": f"{kept / 1e6:.1f}",
            "All other tables, MB": f"{(sum(sizes.values()) - kept) / 1e6:.1f}",
            "Write-ahead log, MB": f"{Path(f'{path}-wal').stat().st_size / 1e6:.1f}",
            **{f"{name}, µs a decision": f"{cpu_s[name] / decisions * 1e6:.0f}" for name in cpu_s},
            **{f"`{name}`": f"{rows[name]:,} ({sizes[name] / 1e6:.1f} MB)" for name in rows},
        }


async def run(folder):
    with closing(Location(folder / "data").open(True)) as store:
        site, periods, days = Site(store), {}, DAYS // PERIODS
        await site.worker.load()
        for day in range(DAYS):
            await site.day(day)
            if (DAYS - day - 1) % days == 0:
                periods[f"Day {day + 1}"] = site.measured(days * BURSTS * SEARCHES_IN_BURST)
        await site.worker.close()
    return periods


def months(_):
    warm_up()
    import_module("sklearn.tree")  # Training loads it when it first finds segments, on any day.
    with tempfile.TemporaryDirectory() as folder:
        periods = asyncio.run(run(Path(folder)))
    rows = [(name, *(own[name] for own in periods.values())) for name in periods[f"Day {DAYS}"]]
    print_table(["", *periods], (row for row in rows if not row[0].startswith("`")))
    used = (row for row in rows if row[0].startswith("`") and not row[-1].startswith("0 "))
    print_table(["Rows", *periods], used)


if __name__ == "__main__":
    run_sections(__doc__, months)

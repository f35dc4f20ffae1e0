"""Measure business rules: what they cost a decision, and how far simultaneous requests pass a cap.

Usage: python benchmarks/rules.py [speed] [postgres] [targeted] [overshoot]

The load and the cores are those of service.py. Visitors are simulated.
"""

import asyncio
import random
import statistics
import time
from collections import Counter
from contextlib import ExitStack, closing
from functools import partial

import httpx
import psutil
from sections import print_table, run_sections
from service_harness import KEY, LOAD_HEADER, decisions, median, service, serving, started
from service_stores import new_database

from adgrove.budgets.accounts import Accounts
from adgrove.engine.decision import Request
from adgrove.engine.market import Market
from adgrove.engine.offer_book import Listing, OfferBook
from adgrove.engine.offer_rules.conditions import parse
from adgrove.engine.policy import Policy
from adgrove.service.tokens import Signer
from adgrove.store.log.records import DAY_S, to_us
from adgrove.store.opening import Location
from adgrove.store.shared_secrets import secret

ROUNDS, VISITORS, BURSTS = 5, 1_000_000, 200
CAP = {"count": 3, "per_s": DAY_S}


def with_rules(n):
    """Each offer has its own condition, which about 3 contexts in 4 meet."""
    kinds = [f"v{value}" for value in range(9) if value != n % 9]
    when = {"kind1": {"$in": kinds}, f"number{n % 8}": {"$gt": -1 - n / 100}}
    return {"bid": f"{0.3 + n % 10 / 100:.2f}", "when": when, "cap": CAP}


def add_histories(location):
    """Give each visitor one showing today."""
    with closing(location.open()) as store:
        signer, now_us = Signer(secret(store, "signing")), to_us(store.now())
        rows = [("p", signer.visitor(f"v{n}"), f"ad{n % 10}", now_us, 0) for n in range(VISITORS)]
        rows.sort()
        for start in range(0, VISITORS, 50_000):
            with store.write() as db:
                db.insert("showings", rows[start : start + 50_000])


def compare(plain_db=None, ruled_db=None):
    draws, runs = random.Random(0), {"No rules": [], "A condition and a cap on every offer": []}
    with service(db=plain_db) as plain, service(bids=with_rules, db=ruled_db) as ruled:
        add_histories(Location(ruled.folder / "data", ruled_db))
        for _ in range(ROUNDS):
            bodies = decisions(90_000, visitor=lambda _: f"v{draws.randrange(VISITORS)}")
            for own, server in zip(runs.values(), (plain, ruled), strict=True):
                own.append(server.load(bodies))
        ruled.call("PUT", "placements/p/offers/house", {})  # What `service` asks for at the end.
    loads = list(map(median, runs.values()))
    print_table(
        [*LOAD_HEADER, "Of the plain rate"],
        [
            (name, *load.cells(), f"{load.rate / loads[0].rate:.0%}")
            for name, load in zip(runs, loads, strict=True)
        ],
    )


def speed(_):
    compare()


def postgres(_):
    with new_database() as database:
        compare(database.create(), database.create())


def targeted(_):
    """The time to find a request's candidates. Each context meets about 10 conditions."""
    shapes = {
        "A country and a zip code": lambda n: {"country": "FR", "zip": n // 10},
        "A range of prices": lambda n: {"price": {"$gte": n // 10, "$lt": n // 10 + 1}},
        "Only `$ne` and `$gt`": lambda n: {"plan": {"$ne": "free"}, "score": {"$gt": n}},
    }

    def microseconds(when_of, count):
        offers = [Listing(f"o{n}", when=parse(when_of(n))) for n in range(count)]
        market = Market(OfferBook(offers, Accounts()), Policy(["any"]))
        values = [n * 7 % (count // 10) for n in range(2_000)]
        requests = [Request({"country": "fr", "zip": n, "price": n, "score": 10}) for n in values]
        assert len(market.candidates(requests[:1], 0.0).places) == 10
        started_s = time.process_time()
        for request in requests:
            market.candidates([request], 0.0)
        return f"{1e6 * (time.process_time() - started_s) / len(requests):.0f}"

    counts = (1_000, 10_000, 100_000)
    print_table(
        ["CPU for a request, µs", *(f"{count:,} offers" for count in counts)],
        [(name, *(microseconds(own, count) for count in counts)) for name, own in shapes.items()],
    )


async def showings(urls, at_once):
    """Send each visitor's 12 requests over 12 connections. Count the visitors by their showings."""
    headers, counts = {"authorization": f"Bearer {KEY}"}, Counter()
    links = [httpx.AsyncClient(base_url=url, headers=headers, trust_env=False) for url in urls * 12]
    for n in range(BURSTS):
        body = {"placement": "p", "visitor": f"{at_once}-{n}"}
        posts = (link.post("/v1/decisions", json=body) for link in links[:12])
        answers = await asyncio.gather(*posts) if at_once else [await post for post in posts]
        counts[sum(len(own.raise_for_status().json()["offers"]) for own in answers)] += 1
    for link in links:
        await link.aclose()
    return counts


def overshoot(_):
    def row(name, *commands):
        with ExitStack() as stack:
            servers = [stack.enter_context(started(command)) for command in commands]
            for process in (own for server in servers for own in server.processes()):
                process.cpu_affinity(psutil.Process().cpu_affinity())  # So that they can race.
            servers[0].call("PUT", "placements/p", {})
            servers[0].call("PUT", "placements/p/offers/a", {"cap": CAP})
            urls = [server.url for server in servers]
            in_turn, at_once = (asyncio.run(showings(urls, how)) for how in (False, True))
        mean = statistics.mean(at_once.elements())
        return name, max(in_turn), f"{mean:.2f}", max(at_once)

    with new_database() as database:
        rows = [
            row("1 worker", serving),
            row("3 workers", lambda *where: [*serving(*where), "--workers", "3"]),
            row("3 nodes", *[partial(serving, db=database.create())] * 3),
        ]
    header = ["Showings under a cap of 3", "In turn, most", "12 at once, mean", "Most"]
    print_table(header, rows)


if __name__ == "__main__":
    run_sections(__doc__, speed, postgres, targeted, overshoot)

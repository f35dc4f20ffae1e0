"""Time one node on PostgreSQL beside the embedded store, and measure what a decision costs.

Usage: python benchmarks/service_stores.py [stores] [clicks] [impressions] [costs] [rollups] [nodes]

The load and the cores are those of service.py. It starts a PostgreSQL server of its own in the
temporary folder, with the default settings, so each commit is synced to disk on both stores.
"""

import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from sections import print_table, run_sections
from service_harness import (
    LOAD_CORE,
    LOAD_HEADER,
    SERVER_CORE,
    click_load,
    decisions,
    median,
    service,
    serving,
    started,
)

from adgrove.service import tokens
from adgrove.service.process.background import FOLD_PAUSE_S
from adgrove.store.log import decision_log
from adgrove.store.log.records import DAY_S, DecisionRow, to_us
from adgrove.store.maintenance import tidying
from adgrove.store.opening import Location
from adgrove.store.rollups import journal, tally
from adgrove.store.shared_secrets import secret

sys.path.append(str(Path(__file__).parents[1] / "tests" / "service"))
from database import Database, find_programs

ROUNDS, BUDGETS = 4, 20


def new_database():
    return closing(Database(find_programs() or sys.exit("It needs PostgreSQL.")))


@contextmanager
def both():
    """Yield the database, and a service on each store."""
    with new_database() as database:
        pin(database, LOAD_CORE)
        url = database.create()
        with service() as embedded, service(db=url) as shared:
            embedded.location = Location(embedded.folder / "data")
            shared.location = Location(shared.folder, url)
            yield database, {"Embedded": embedded, "PostgreSQL": shared}


def pin(database, core):
    for process in database.processes():
        with suppress(psutil.NoSuchProcess):
            process.cpu_affinity([int(core)])


def counted(server):
    return server.call("GET", "placements/p/stats")["decisions"]


def print_against_first(title, loads):
    rate = next(iter(loads.values())).rate
    header = [title, *LOAD_HEADER[1:], "Against embedded"]
    print_table(header, [(n, *own.cells(), f"{own.rate / rate:.0%}") for n, own in loads.items()])


def warm_up(servers):
    """A new placement trains often, and its first pass loads Polars."""
    for server in servers.values():
        server.load(decisions(), 6)


def stores(_):
    bodies = decisions()
    with both() as (database, servers):
        warm_up(servers)
        runs = {
            "Embedded": (servers["Embedded"], LOAD_CORE),
            "PostgreSQL on wrk's core": (servers["PostgreSQL"], LOAD_CORE),
            "PostgreSQL on the node's core": (servers["PostgreSQL"], SERVER_CORE),
        }
        loads = {name: [] for name in runs}
        for _ in range(ROUNDS):
            for name, (server, core) in runs.items():
                pin(database, core)
                before = counted(server)
                loads[name].append(server.load(bodies, 2))
                assert counted(server) - before >= loads[name][-1].requests
    print_against_first("Decisions", {name: median(own) for name, own in loads.items()})


def clicks(_):
    with both() as (_, servers):
        loads = {name: click_load(own, 1, 2_500) for name, own in servers.items()}
        print_against_first("Billed clicks", loads)
        rows = [(name, *clicks_under_load(server)) for name, server in servers.items()]
    print_table(["While decisions fill the node", "A click's p50, ms", "p99, ms"], rows)


def clicks_under_load(server):
    bodies, times_ms = decisions(), []
    answers = [server.call("POST", "decisions", body | {"slots": 10}) for body in bodies[:200]]
    with ThreadPoolExecutor(1) as pool:
        loading = pool.submit(server.load, bodies, 3)
        time.sleep(0.5)
        for offer in (offer for answer in answers for offer in answer["offers"]):
            started_s = time.perf_counter()
            server.call("POST", "clicks", {"token": offer["token"]})
            if loading.done():
                break
            times_ms.append(1000 * (time.perf_counter() - started_s))
    return (f"{ms:.1f}" for ms in np.percentile(times_ms, [50, 99]))


def impressions(_):
    """Confirm each ad once: those charged by the click, and then those charged by the thousand."""
    with both() as (_, servers):
        warm_up(servers)
        for name, server in servers.items():
            loads = {"Decisions": server.load(decisions(), 1), "Impressions": confirming(server)}
            for n in range(10):
                terms = {"advertiser": f"a{n}", "placements": ["p"], "charge": "thousand"}
                server.call("PUT", f"campaigns/c{n}", terms | {"total_budget": "9000000"})
                server.call("PUT", f"campaigns/c{n}/offers/ad{n}", {"bid": "3.00"})
                server.call("DELETE", f"placements/p/offers/ad{n}")
            loads["Decisions by the thousand"] = server.load(decisions(), 1)
            loads["Billed impressions"] = confirming(server)
            print_table([name, *LOAD_HEADER[1:]], [(n, *own.cells()) for n, own in loads.items()])


def confirming(server):
    return click_load(server, 1, 5_000, "impressions")


def cpu_s(processes):
    return sum(sum(process.cpu_times()[:4]) for process in processes)


def stored_bytes(store):
    with store.read() as db:
        if store.has_one_writer:
            pages = db.one("PRAGMA page_count")[0] - db.one("PRAGMA freelist_count")[0]
            return pages * db.one("PRAGMA page_size")[0]
        return db.one("SELECT pg_database_size(current_database())")[0]


def archived_bytes(store):
    """Return the bytes of Parquet for a decision, and the microseconds that archiving it takes."""
    started_s = time.perf_counter()
    for _ in tidying.tidy(store, time.time() + 2 * DAY_S):
        pass
    with store.read() as db:
        size, count = db.one("SELECT sum(length(parquet)), sum(decisions) FROM archive")
    return size / count, 1e6 * (time.perf_counter() - started_s) / int(count)


def costs(_):
    """No request repeats, which would flatter the archive. Every one has a visitor id."""
    bodies, rows = decisions(100_000, visitor=lambda n: f"visitor-{n % 30_000}"), []
    with both() as (database, servers):
        for name, server in servers.items():
            with closing(server.location.open()) as store:

                def used(server=server, store=store):
                    count = counted(server)
                    of_database = [] if store.has_one_writer else database.processes()
                    processors = cpu_s(server.processes()), cpu_s(of_database)
                    return count, *(1e6 * own for own in processors), stored_bytes(store)

                before = used()
                load = server.load(bodies, 4)
                count, *spent = (new - old for old, new in zip(before, used(), strict=True))
                assert count <= len(bodies), "Some requests were repeats."
                figures = [load.rate, *(own / count for own in spent), *archived_bytes(store)]
                rows.append((name, *(f"{own:,.0f}" for own in figures)))
    header = ["", "Requests a second", "Node's CPU, µs", "Database's CPU, µs", "Bytes"]
    print_table([*header, "Bytes once archived", "Archiving, µs"], rows)


def rollups(_):
    """One process folds the journal of all nodes, so this bounds a whole deployment."""
    count, rng, rows = 96_000, random.Random(0), []
    with new_database() as database:
        for name, size in (("No visitor ids", 0), ("Each a new visitor", 16)):
            with closing(Location(Path(), database.create()).open(create=True)) as store:
                with store.write() as db:
                    for _ in range(count // 16):
                        visitors = [rng.randbytes(size) for _ in range(16)]
                        now_us = to_us(time.time())
                        served = [
                            journal.Served("p", now_us, 1, 0, own or None, [f"ad{n % 10}"])
                            for n, own in enumerate(visitors)
                        ]
                        journal.append(db, journal.Entry(served))
                started_s = time.perf_counter()
                tally.fold(store, FOLD_PAUSE_S)
                rows.append((name, f"{count / (time.perf_counter() - started_s):,.0f}"))
    print_table(["", "Decisions folded a second"], rows)


def shown_tokens(store, placement):
    signer = tokens.Signer(secret(store, "signing"))
    with store.read() as db:
        rows = db.rows(f"{decision_log.DECISIONS} WHERE placement = ? AND slots <> '[]'", placement)
    for own in map(DecisionRow._make, rows):
        name = tokens.decision_id(own.time_us, tokens.id_ending(own.worker, placement))
        yield signer.token(name, 0, tokens.packed("ad"))


def flood(servers, name):
    """Send all nodes decisions at once, until a new budget for 100 clicks is all held."""
    call, body = servers[0].call, {"placement": name}
    call("PUT", f"advertisers/{name}", {"daily_budget": "30", "pacing": "asap"})
    call("PUT", f"placements/{name}", {})
    call("PUT", f"placements/{name}/offers/ad", {"advertiser": name, "bid": "0.30"})
    rates = []
    while sum(rates) < 4_000:
        with ThreadPoolExecutor(len(servers)) as pool:
            rates.append(sum(pool.map(lambda own: own.load([body], 1).rate, servers)))
    return np.mean(rates)


def nodes(_):
    """Clicks come after all the floods, at random and at 5%, which is the rate the nodes assume."""
    with ExitStack() as stack:
        url, rng, rows = stack.enter_context(new_database()).create(), random.Random(0), []
        servers = [stack.enter_context(started(partial(serving, db=url))) for _ in range(3)]
        store, call = stack.enter_context(closing(Location(Path(), url).open())), servers[0].call
        for name, rate in {f"b{n}": flood(servers, f"b{n}") for n in range(BUDGETS)}.items():
            for token in (shown := list(shown_tokens(store, name))):
                if rng.random() < 0.05:
                    call("POST", "clicks", {"token": token})
            bill = call("GET", f"advertisers/{name}")
            share = float(bill["waived_today"]) / float(bill["served_today"])
            rows.append((rate, len(shown), float(bill["billed_today"]), share))
    header = ["Requests a second", "Ads shown, of 2,000", "Billed, of 30.00", "Given away"]
    forms = ("{:,.0f}", "{:,.0f}", "{:.2f}", "{:.1%}")
    print_table(
        [f"Of {BUDGETS} budgets", *header],
        [
            (name, *map(str.format, forms, summary(rows, axis=0)))
            for name, summary in (("Least", np.min), ("Mean", np.mean), ("Most", np.max))
        ],
    )


if __name__ == "__main__":
    run_sections(__doc__, stores, clicks, impressions, costs, rollups, nodes)

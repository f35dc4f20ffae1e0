"""Time `adgrove serve` on 50 candidates with values, out of a small catalog and a large one.

Usage: python benchmarks/service_catalog.py [candidates] [million]

It needs what `service.py` does. Products and visitors are simulated.
"""

import json
import statistics
import time
from contextlib import closing
from pathlib import Path

import msgspec
import numpy as np
from sections import print_table, run_sections
from service_harness import LOAD_HEADER, contexts, median, serving, started

import adgrove
from adgrove.store import versions
from adgrove.store.catalog import changes, items
from adgrove.store.catalog.settings import AdvertiserSettings, OfferSettings, PlacementSettings
from adgrove.store.counters import count_up
from adgrove.store.opening import Location

CANDIDATES, SELLERS, CATEGORIES = 50, 2_000, 30
ROUNDS, SECONDS, TRAINING_ROWS = 3, 2, 10_000


def name_of(n):
    return f"p{n:07}"


def attributes_of(n):
    return {"category": f"c{n % CATEGORIES}", "rating": n % 41 / 10 + 1}


def candidate(n, rng):
    return {"offer": name_of(n), "relevance": round(rng.random(), 3), "km": int(rng.integers(99))}


def searches(offers, count=4_000):
    rng = np.random.default_rng(1)
    lists = (rng.choice(offers, CANDIDATES, replace=False).tolist() for _ in range(count))
    return [
        {"placement": "p", "context": context, "eligible": [candidate(n, rng) for n in own]}
        for context, own in zip(contexts(count, 1), lists, strict=True)
    ]


def events(offers):
    """Return a randomly served log, in which relevance and the category's fit both count."""
    rng, log = np.random.default_rng(0), []
    for context in contexts(TRAINING_ROWS, 0):
        shown = candidate(n := int(rng.integers(offers)), rng)
        chance = 0.1 * shown["relevance"] + 0.05 * (context[f"number{n % CATEGORIES % 8}"] > 0.5)
        log.append((context, shown, int(rng.random() < chance), 1 / CANDIDATES))
    return log


def stock(location, offers):
    """Fill a store with paid offers and a trained default model, with no call for each offer."""
    log = events(offers)
    tried = {shown["offer"]: attributes_of(int(shown["offer"][1:])) for _, shown, _, _ in log}
    policy = adgrove.Policy(tried, attributes=tried, seed=0)
    policy.learn(*zip(*log, strict=True))
    with closing(location.open(True)) as store, store.write("books") as db:
        changes.put_placement(db, "p", PlacementSettings())
        for n in range(min(offers, SELLERS)):
            changes.put_advertiser(db, f"s{n:04}", AdvertiserSettings("9000000"), time.time())
        revision, rows = count_up(db, items.REVISION), []
        for n in range(offers):
            seller, bid = f"s{n % SELLERS:04}", f"{0.3 + n % 50 / 100:.2f}"
            link = f"https://shop.example/{name_of(n)}"
            settings = OfferSettings(
                advertiser=seller, bid=bid, url=link, attributes=attributes_of(n)
            )
            text = msgspec.json.encode(settings).decode()
            rows.append(("p", name_of(n), revision, 0, seller, text))
        db.insert("offers", rows)
        version = versions.add(db, "p", "uploaded", versions.Report(), policy.to_bytes(), 0)
        versions.make_live(db, "p", version, pinned=True)


def shop(offers):
    def command(port, folder):
        stock(Location(folder / "data"), offers)
        return serving(port, folder)

    return started(command)


def rival(offers, kind):
    def command(port, folder):
        catalog = {name_of(n): attributes_of(n) for n in range(offers)}
        (folder / "events").write_text(json.dumps([catalog, events(offers)]))
        program = Path(__file__).with_name("service_catalog_peer.py")
        return [str(program), port, str(folder / "events"), kind]

    return started(command)


def change_ms(server):
    """Time one offer's change, up to the end of the first decision that shows it."""
    times = []
    for n in range(20):
        started_s = time.perf_counter()
        server.call("PATCH", f"placements/p/offers/{name_of(n)}", {"bid": "0.91"})
        answer = server.call("POST", "decisions", {"placement": "p", "eligible": [name_of(n)]})
        times.append(1000 * (time.perf_counter() - started_s))
        assert answer["offers"][0]["price"] == "0.91"
    return statistics.median(times)


def logged_bytes(server):
    with closing(Location(server.folder / "data").open(False)) as store, store.read() as db:
        rows, pages = db.rows("SELECT * FROM decisions"), db.rows("SELECT * FROM lineups")
        sizes = [sum(len(str(cell)) for cell in row) for row in rows]
        return (sum(sizes) + sum(len(str(row)) for row in pages)) / len(sizes)


def candidates(_):
    large = 200_000
    few, many = searches(CANDIDATES), searches(large)
    with (
        shop(CANDIDATES) as small,
        shop(large) as big,
        rival(large, "tuned") as tuned,
        rival(large, "plain") as plain,
    ):
        runs = {"50 offers": (small, few), f"{large:,} offers": (big, many)}
        runs |= {"The peer, tuned": (tuned, many), "The peer, plain": (plain, many)}
        found = {name: [] for name in runs}
        for _ in range(1 + ROUNDS):  # The first round warms up.
            for name, (server, bodies) in runs.items():
                found[name].append(server.load(bodies, SECONDS))
        more = [(f"{logged_bytes(own):,.0f}", f"{change_ms(own):.1f}") for own in (small, big)]
        peaks = [f"{server.peak_mib():,.0f}" for server, _ in runs.values()]
    loads, rows = [median(own[1:]) for own in found.values()], []
    for name, load, peak, rest in zip(runs, loads, peaks, more + [("", "")] * 2, strict=True):
        leads = (f"{load.rate / peer.rate:.2f}x" for peer in loads[2:])
        rows.append((name, *load.cells(), *leads, peak, *rest))
    header = [*LOAD_HEADER, "Against the tuned peer", "Against the plain peer"]
    print_table([*header, "Largest process, MiB", "Bytes logged", "One change, ms"], rows)


def million(_):
    with shop(1_000_000) as server:
        bodies = searches(1_000_000)
        cold, *later = (server.load(bodies, SECONDS) for _ in range(1 + ROUNDS))
        more = (f"{server.start_s:.0f}", f"{server.peak_mib():,.0f}", f"{change_ms(server):.1f}")
    header = [*LOAD_HEADER, "Start, s", "Largest process, MiB", "One change, ms"]
    first = ("1,000,000 offers, at first", *cold.cells(), *more)
    print_table(header, [first, ("Then", *median(later).cells(), "", "", "")])


if __name__ == "__main__":
    run_sections(__doc__, candidates, million)

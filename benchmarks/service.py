"""Time `adgrove serve` on loopback: beside FastAPI with Vowpal Wabbit, under load, and by route.

Usage: python benchmarks/service.py [peer] [loads] [keywords] [million] [routes]

It needs Linux, two cores and wrk. All of a server's processes share one core, and wrk has another.
Visitors are simulated. The store goes in the temporary folder, which must be on a real disk.
"""

import json
import random
import statistics
import time
import uuid
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import numpy as np
from sections import print_table, run_sections
from service_harness import (
    LOAD_HEADER,
    TRAINING_ROWS,
    click_load,
    contexts,
    decisions,
    events,
    median,
    service,
    serving,
    started,
)

import adgrove
from adgrove.store import versions
from adgrove.store.catalog import changes
from adgrove.store.catalog.settings import AdvertiserSettings, OfferSettings, PlacementSettings
from adgrove.store.opening import Location

ROUNDS = 5
STEADY_S = 16  # The background's round of the shards.
SIZES = [(10, 20), (1_000, 200), (10_000, 2_000)]  # Offers, and fields in a context.


def rival(kind):
    def command(port, folder):
        (folder / "events").write_text(json.dumps(events(10)[: TRAINING_ROWS // 4]))
        program = Path(__file__).with_name("service_peer.py")
        return [str(program), port, str(folder / "events"), kind]

    return started(command)


def peer(_):
    bodies, draws = decisions(), random.Random(0)
    with service() as ours, rival("tuned") as tuned, rival("plain") as plain:
        found = defaultdict(list)
        for _ in range(3):
            visiting = decisions(330_000, visitor=lambda _: f"visitor-{draws.randrange(10**6)}")
            runs = {"adgrove": (ours, bodies), "adgrove, with visitor ids": (ours, visiting)}
            runs |= {"The peer, tuned": (tuned, bodies), "The peer, plain": (plain, bodies)}
            for name, (server, own) in runs.items():
                found[name].append(server.load(own, STEADY_S))
        stored = ours.call("GET", "placements/p/stats")["decisions"]
        assert stored >= sum(load.requests for own in list(found.values())[:2] for load in own)
    medians = {name: median(own) for name, own in found.items()}
    rates = [load.rate for load in medians.values()][2:]
    print_table(
        [*LOAD_HEADER, "Against the tuned peer", "Against the plain peer"],
        [
            (name, *load.cells(), *(f"{load.rate / rate:.2f}x" for rate in rates))
            for name, load in medians.items()
        ],
    )


def loads(_):
    print_table(LOAD_HEADER, ((name, *load.cells()) for name, load in heavier_loads()))


def heavier_loads():
    def bids(n):
        return {"bids": {f"word {(n * 1000 + k) % 20_000}": "0.30" for k in range(10_000)}}

    with service(1000) as server:
        yield "1,000 paid offers", server.load(decisions())
    with service(bids=bids) as server:
        bodies = decisions(query=lambda n: f"Word {1000 + n * 7 % 18_000}")
        yield "100,000 keyword bids", server.load(bodies)
    with service() as server:
        yield "Billed clicks", click_load(server)
    with service(click_window_s=1) as server:
        yield from around_retraining(server)


def around_retraining(server):
    server.call("POST", "placements/p/rollback", {"version": 1})
    for body in decisions(2_000):
        offer = server.call("POST", "decisions", body)["offers"][0]
        if body["context"]["number0"] > 0.5:
            server.call("POST", "clicks", {"token": offer["token"]})
    yield "Before retraining", server.load(decisions())
    server.call("POST", "placements/p/train")
    time.sleep(1.5)
    during = server.load(decisions())
    assert len(server.call("GET", "placements/p/models")["versions"]) == 1, "It ended early."
    yield "During retraining", during


def keywords(_):
    """A million keywords of 2 to 4 words. Each query has a keyword's words, and 0 to 2 more."""
    rng, popularity = np.random.default_rng(0), 1 / np.arange(10, 50_010)
    drawn = rng.choice(len(popularity), (1_050_000, 6), p=popularity / popularity.sum())

    def words(number, more=0):
        return [f"w{word}" for word in drawn[number, : 2 + number // 3 % 3 + more].tolist()]

    def written(number):
        text = " ".join(words(number))
        return (text, f'"{text}"', f"+{text.replace(' ', ' +')}")[number % 3]

    def offer(n, offers):
        texts = list(map(written, range(n, len(drawn), offers)))
        negative = [f"w{word}" for word in rng.integers(1_000, 50_000, 20)]
        texts += ["word 1"] * (n == 0)  # What `service` asks for at the end.
        bids = dict.fromkeys(texts, f"{0.3 + n % 10 / 100:.2f}")
        counts.append(len(bids))
        return {"bids": bids, "negative": negative}

    bodies = decisions(20_000, query=lambda n: " ".join(words(n * 50, n // 3 % 3)).title())
    rows = []
    with service() as plain:
        for offers, flat in [(10, {"bid": "0.25"}), (1_000, {})]:
            counts = []
            with service(offers, lambda n, k=offers, more=flat: offer(n, k) | more) as server:
                server.call("POST", "decisions", bodies[0])  # It waits for the catalog.
                more_mb = server.memory_mb() - plain.memory_mb()
                runs = [(plain.load(decisions(), 2), server.load(bodies, 2)) for _ in range(3)]
            without, own = map(median, zip(*runs, strict=True))
            name = f"{sum(counts):,} keywords of {offers:,} offers{', with flat bids' * bool(flat)}"
            rows.append((name, *own.cells(), f"{own.rate / without.rate:.0%}", f"{more_mb:.0f}"))
    print_table([*LOAD_HEADER, "Of the plain rate", "More memory, MB"], rows)


def million(_):
    with service() as server:
        bodies, count, memory_mb = decisions(), 0, []
        while count < 1_000_000:
            count += server.load(bodies, 10).requests
            memory_mb.append(server.memory_mb())
        server.process.kill()
        server.process.wait()
        started_s = time.perf_counter()
        server.start()
        server.call("POST", "decisions", bodies[0])
        restart_s = time.perf_counter() - started_s
        size = sum(file.stat().st_size for file in (server.folder / "data").iterdir())
    rows = [
        ("Memory of all processes, every 10 s, MB", ", ".join(f"{mb:.0f}" for mb in memory_mb)),
        ("From `kill -9` to the next decision, s", f"{restart_s:.1f}"),
        ("Bytes stored for a decision", f"{size / count:.0f}"),
    ]
    print_table([f"Over {count:,} decisions", ""], rows)


def stocked(names, fields):
    """Start on a store that is already full, so that no route has been called yet."""
    policy = adgrove.Policy(names, "forest", seed=0)
    visitors, offers, clicks, _ = zip(*events(len(names), 2_000, fields), strict=True)
    policy.learn(visitors, [names[int(offer.removeprefix("ad"))] for offer in offers], clicks)
    file = policy.to_bytes()

    def command(port, folder):
        with closing(Location(folder / "data").open(True)) as store, store.write("books") as db:
            changes.put_placement(db, "p", PlacementSettings())
            for name in names:
                changes.put_advertiser(db, name, AdvertiserSettings("9000"), time.time())
                offer = OfferSettings(advertiser=name, bid="0.30", url="https://shop.example")
                changes.put_offer(db, "p", name, offer)
            version = versions.add(db, "p", "uploaded", versions.Report(), file, 0)
            versions.make_live(db, "p", version, pinned=False)
        return serving(port, folder)

    return started(command)


def call_every_route(http, names, context):
    """Return the milliseconds of the slowest call of each kind."""
    slowest_ms = defaultdict(float)

    def call(kind, method, path, body=None, status=200):
        content = body if isinstance(body, bytes | None) else json.dumps(body)
        started_s = time.perf_counter()
        response = http.request(method, path if path[0] == "/" else f"/v1/{path}", content=content)
        slowest_ms[kind] = max(slowest_ms[kind], 1000 * (time.perf_counter() - started_s))
        assert response.status_code == status, response.text
        return response

    def decide(kind, status=200, **fields):
        body = {"placement": "p", "context": context, "visitor": "v", **fields}
        return call(kind, "POST", "decisions", body, status).json()

    decide("A decision")
    answer = decide("A decision with 10 slots, naming every offer", slots=10, eligible=names)
    decide("A decision with `explain`", explain=True)
    first, second = (offer["token"] for offer in answer["offers"][:2])
    for route, more in (("clicks", {}), ("impressions", {}), ("rewards", {"amount": "1"})):
        call("An outcome", "POST", route, {"token": first, **more})
    call("An outcome", "GET", f"go/{second}", status=302)
    decide("A decision with an unknown candidate", eligible=[names[0][::-1]])
    decide("Refusing what is past a limit", 400, context=dict.fromkeys(range(50_000)))
    decide("Refusing what is past a limit", 413, query="x" * 2_000_000)
    call("Reading a decision", "GET", f"decisions/{answer['id']}")
    call("Erasing a visitor", "DELETE", "visitors/v")
    advertiser, offer = f"advertisers/{names[0]}", f"placements/p/offers/{names[0]}"
    for path in (advertiser, f"{advertiser}/statement", "placements/p", offer):
        call("Reading one item", "GET", path)
    for path in ("advertisers", "placements", "placements/p/offers"):
        call("Listing all", "GET", path)
    for path in ("placements/p/stats", "placements/p/models"):
        call("`stats` and `models`", "GET", path)
    call("`/metrics`", "GET", "/metrics")
    for path in ("/healthz", "/openapi.json", "/docs"):
        call("`/healthz` and the docs", "GET", path)
    file = call("Downloading the model", "GET", "placements/p/model").content
    call("Uploading it", "PUT", "placements/p/model", file)
    call("A change", "POST", "placements/p/rollback")
    call("A change", "POST", "placements/p/unpin")
    for path, body in [
        ("advertisers/new", {"daily_budget": "1"}),
        ("placements/new", {}),
        ("placements/p/offers/new", {}),
    ]:
        call("A change", "PUT", path, body)
        call("A change", "POST", f"{path}/pause")
        call("A change", "POST", f"{path}/resume")
        call("A change", "DELETE", path)
    decide("The next decision, which waits for them")
    return slowest_ms


def routes(_):
    columns = []
    for offers, fields in SIZES:
        names = [str(uuid.uuid5(uuid.NAMESPACE_URL, str(n))) for n in range(offers)]
        with stocked(names, fields) as server:
            visitors = contexts(1 + ROUNDS, 1, fields)
            first, *later = (call_every_route(server.http, names, own) for own in visitors)
        warm = {kind: statistics.median(own[kind] for own in later) for kind in first}
        columns.append([f"{first[kind]:.0f} / {warm[kind]:.0f}" for kind in first])
    sizes = (f"{offers:,} offers, {fields:,} fields" for offers, fields in SIZES)
    print_table(["First call / median, ms", *sizes], zip(first, *columns, strict=True))


if __name__ == "__main__":
    run_sections(__doc__, peer, loads, keywords, million, routes)

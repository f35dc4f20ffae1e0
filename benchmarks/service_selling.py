"""Time a catalog's upload while decisions go on, and a month's reports.

Usage: python benchmarks/service_selling.py [upload] [report]

It needs what `service.py` does. Sellers, products and traffic are simulated.
"""

import asyncio
import json
import os
import time
from contextlib import closing
from datetime import date, timedelta
from functools import partial

import numpy as np
from sections import best_time, print_table, run_sections
from service_harness import KEY, decisions, service, serving, started

from adgrove.store.catalog import changes
from adgrove.store.catalog.settings import AdvertiserSettings
from adgrove.store.opening import Location
from adgrove.store.reporting import sums

ROWS, SELLERS, PRODUCTS = 100_000, 200, 5_000
RATE, CONNECTIONS = 500, 100  # Of decisions, each second.
MONTH_DECISIONS, KEYWORDS, PLACEMENTS = 10_000_000, 10, 2


def sheet(products, bid):
    lines = ["advertiser,daily budget,campaign,placement,offer,keyword,match type,bid"]
    for n in range(ROWS):
        product, match = n % products, ("exact", "phrase", "broad")[n % 3]
        seller = product % SELLERS
        lines.append(f"s{seller},50,c{seller},search,p{product},kind{n % 997} w{n},{match},{bid}")
    return "\n".join(lines).encode()


async def beside_decisions(server, work):
    """Decisions come at a steady rate, and a wait counts from when its request was due."""
    host, port = server.url.removeprefix("http://").split(":")
    head = f"POST /v1/decisions HTTP/1.1\r\nHost: {host}\r\nAuthorization: Bearer {KEY}\r\n"
    bodies = map(json.dumps, decisions(1000))
    requests = [f"{head}Content-Length: {len(own)}\r\n\r\n{own}".encode() for own in bodies]
    links = [await asyncio.open_connection(host, port) for _ in range(CONNECTIONS)]
    start_s, waits_s = time.perf_counter(), []
    job = asyncio.create_task(asyncio.to_thread(best_time, work, 1))

    async def visit(number, reader, writer):
        while not job.done():
            due_s = start_s + number / RATE
            await asyncio.sleep(due_s - time.perf_counter())
            writer.write(requests[number % len(requests)])
            answer = (await reader.readuntil(b"\r\n\r\n")).lower()
            assert answer.startswith(b"http/1.1 200"), answer
            await reader.readexactly(int(answer.split(b"content-length:")[1].split()[0]))
            waits_s.append(time.perf_counter() - due_s)
            number += CONNECTIONS
        writer.close()

    await asyncio.gather(*(visit(number, *link) for number, link in enumerate(links)))
    waits_ms = np.percentile(waits_s, [50, 99, 100]) * 1000
    return f"{job.result():.1f}", *(f"{own:.0f}" for own in waits_ms)


def upload(_):
    rows = []
    for products in (PRODUCTS, ROWS):
        with service() as server:
            for process in server.processes():  # An upload's own process takes the other core.
                for thread in process.threads():
                    os.sched_setaffinity(thread.id, os.sched_getaffinity(0))
            server.call("PUT", "placements/search", {})
            send = partial(server.call, "POST", "catalog")
            runs = {
                "no upload": partial(time.sleep, 3),
                "all new": partial(send, content=sheet(products, "0.30")),
                "every bid changed": partial(send, content=sheet(products, "0.35")),
            }
            for name, work in runs.items():
                cells = asyncio.run(beside_decisions(server, work))
                rows.append((f"{products:,} products, {name}", *cells))
            request = {"placement": "search", "query": "kind0 w0"}
            assert server.call("POST", "decisions", request)["offers"][0]["price"] == "0.35"
    print_table([f"{ROWS:,} rows", "Seconds", "Decisions' p50, ms", "p99, ms", "Longest, ms"], rows)


def stock_month(location, first):
    """Add each day's counts to the rollup as folding would. A line's share is 1 over its rank."""
    rng, lines = np.random.default_rng(0), PRODUCTS * KEYWORDS * PLACEMENTS
    shares = 1 / rng.permutation(np.arange(1, lines + 1))
    days = rng.multinomial(MONTH_DECISIONS, np.tile(shares, 30) / shares.sum() / 30)
    with closing(location.open(True)) as store, store.write("books") as db:
        for seller in range(SELLERS):
            changes.put_advertiser(db, f"s{seller}", AdvertiserSettings("50"), time.time())
        for day, shown in enumerate(days.reshape(30, lines)):
            found, clicked = sums.PendingSums(), rng.binomial(shown, 0.03).tolist()
            for n in np.flatnonzero(shown).tolist():
                product, seller, when = n % PRODUCTS, n % SELLERS, str(first + timedelta(day))
                names = (f"s{seller}", when, f"c{seller}", f"word {n // PRODUCTS % KEYWORDS}")
                line = sums.Line(f"place{n // PRODUCTS // KEYWORDS}", f"p{product}", *names)
                found.add(line, sums.LineCounts(int(shown[n]), 0, clicked[n], clicked[n] * 312_345))
            sums.save(db, found.rows())


def timed_reports(first, queries):
    def command(port, folder):
        stock_month(Location(folder / "data"), first)
        return serving(port, folder)

    with started(command) as server:
        assert server.call("GET", "report")["total"]["shown"] == MONTH_DECISIONS
        for query in queries:
            query += f"&from={first}&to={first + timedelta(29)}"
            seconds = best_time(partial(server.http.get, f"/v1/report?{query}"))
            count = len(server.call("GET", f"report?{query}")["rows"])
            yield f"`{query}`", f"{count:,}", f"{seconds:.2f}"


def report(_):
    """A calendar month, and then the last 30 days from the date on which they read most rows."""
    groupings = ("advertiser", "campaign,placement,day", "offer", "keyword", "offer,keyword")
    queries = [f"by={by}" for by in groupings]
    by_day = ["by=offer,day", "by=offer,keyword,day&advertiser=s1"]
    rows = [*timed_reports(date(2030, 6, 1), queries + by_day)]
    rows += timed_reports(date(2030, 6, 14), queries[::2])
    print_table([f"{MONTH_DECISIONS:,} decisions", "Rows", "Seconds"], rows)


if __name__ == "__main__":
    run_sections(__doc__, upload, report)

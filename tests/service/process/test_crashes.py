"""Real processes on loopback, killed under load."""

import asyncio
import json
import random
import resource
import sys
from collections import defaultdict
from decimal import Decimal
from functools import partial
from itertools import count

import psutil
import pytest

from ..database import is_alive
from ..zones import zone_at_noon
from .auditor import BUDGETS, CAMPAIGNS, DIRECT_BID, ORDER, audit

LAZY_WRITER = """
from adgrove.service.group_commit import Writer

add = Writer.add
Writer.add = lambda self, *decision: self._loop.call_later(0.5, add, self, *decision)
"""
LAZY_DATABASE = """
from adgrove.store.backends.postgres import session

session._DURABLE = "SET synchronous_commit = off"
"""


class Load:
    """Visitors who see and click everything, buy, and get a part refunded. Some charges are
    credited. Each is reported twice at once, and retried until it is answered."""

    def __init__(self, *servers, may_be_refused=False):
        self.servers, self.may_be_refused, self.is_over = list(servers), may_be_refused, False
        self.decisions, self.clicks = [], {}
        self.impressions, self.credits, self.campaigns = {}, {}, {}
        self.purchases, self._visitors = defaultdict(list), count()
        self.rng, self._goal = random.Random(0), None

    @property
    def server(self):
        return self.servers[0]

    async def post(self, link, route, body):
        content, keys = json.dumps(body), self.server.keys
        key = keys.admin if route == "credits" else keys.api
        head = f"POST /v1/{route} HTTP/1.1\r\nauthorization: Bearer {key}"
        while True:
            try:
                port = self.rng.choice(self.servers).port
                link[:] = link or await asyncio.open_connection("127.0.0.1", port)
                link[1].write(f"{head}\r\ncontent-length: {len(content)}\r\n\r\n{content}".encode())
                lines = (await link[0].readuntil(b"\r\n\r\n")).decode()
                if self.may_be_refused and lines.startswith("HTTP/1.1 503"):
                    raise ConnectionError
                # The audit judges a refused credit, whose charge may have been lost.
                assert lines.startswith("HTTP/1.1 200") or route == "credits", lines
                length = int(lines.partition("content-length: ")[2].split()[0])
                return json.loads(await link[0].readexactly(length))
            except (OSError, asyncio.IncompleteReadError):
                if link:
                    link.pop().close()
                    link.clear()
                await asyncio.sleep(0.1)  # Faster retries take the CPU that a restart needs.

    async def visit(self):
        links = ([], [])
        while not self.is_over:
            request = {"placement": "p", "slots": 2, "visitor": (visitor := next(self._visitors))}
            answer = await self.post(links[0], "decisions", request)
            self.decisions.append(answer["id"])
            if len(self.decisions) == self._goal:
                self._reached.set_result(None)
            for offer in answer["offers"]:
                await self.report(links, offer, gives_credit=visitor % 20 == 1)
            for name, amount in ORDER.items() if answer["offers"] and visitor % 3 == 0 else ():
                body = {"visitor": visitor, "id": f"{name} {visitor}", "amount": amount}
                self.purchases[body["id"]] += await self.twice(links, "purchases", body)
        for link in filter(None, links):
            link[1].close()

    async def report(self, links, offer, gives_credit):
        body = {"token": (token := offer["token"])}
        self.campaigns[token] = offer.get("campaign")
        billed = self.clicks[token] = await self.twice(links, "clicks", body)
        if "charge" in offer:
            billed = self.impressions[token] = await self.twice(links, "impressions", body)
        if gives_credit and any(Decimal(own.get("charged", 0)) for own in billed):
            credit = body | {"id": token, "reason": "Invalid"}
            self.credits[token] = await self.twice(links, "credits", credit)

    async def twice(self, links, route, body):
        return await asyncio.gather(*(self.post(link, route, body) for link in links))

    async def until(self, condition):
        while not (result := condition()):
            assert not self.visitors.done(), self.visitors.result()
            await asyncio.sleep(0.01)
        return result

    async def in_full_flow(self):
        """Return just after an answer. Kill at once, before the requests under way can end."""
        self._goal = len(self.decisions) + self.rng.randrange(50, 150)
        self._reached = asyncio.Future()
        await asyncio.wait([self._reached, self.visitors], return_when=asyncio.FIRST_COMPLETED)
        assert not self.visitors.done(), self.visitors.result()

    async def run(self, kills, kill):
        self.visitors = asyncio.gather(*(self.visit() for _ in range(12)))
        for number in range(kills):
            await kill(number)
        self.is_over = True
        await self.visitors


def stocked(server):
    server.ok("PUT", "placements/p", {})
    day = {"pacing": "asap", "timezone": zone_at_noon()}
    for name, budget in BUDGETS.items():
        server.ok("PUT", f"advertisers/{name}", {"daily_budget": budget, **day})
        if name != "wide":
            server.ok("PUT", f"placements/p/offers/{name}", {"advertiser": name, "bid": DIRECT_BID})
    for name, (bid, terms) in CAMPAIGNS.items():
        server.ok("PUT", f"campaigns/{name}", terms | {"placements": ["p"]})
        server.ok("PUT", f"campaigns/{name}/offers/{terms['advertiser']}", {"bid": bid})
    return server


def under_fire(start, kills):
    load = Load(stocked(start()))

    async def kill(number):
        workers = await load.until(lambda: len(found := load.server.workers()) == 2 and found)
        await load.in_full_flow()
        if number % 5 == 4:
            load.server.kill()
            load.servers = [await asyncio.to_thread(start)]
        else:
            victims = workers if number % 2 else [load.rng.choice(workers)]
            for victim in victims:
                victim.kill()
            await asyncio.to_thread(psutil.wait_procs, victims)

    asyncio.run(asyncio.wait_for(load.run(kills, kill), 300))
    return load


def under_fire_on_two_nodes(start, database, targets, once_stocked=lambda: None):
    load = Load(stocked(start()), start(), may_be_refused=True)
    once_stocked()

    async def kill(number):
        await load.in_full_flow()
        if targets[number] == "database":
            await asyncio.to_thread(database.kill)
            await asyncio.to_thread(database.start)
        else:
            load.servers.reverse()
            load.servers.pop().kill()
            load.servers.append(await asyncio.to_thread(start))

    asyncio.run(asyncio.wait_for(load.run(len(targets), kill), 300))
    return load


def test_twenty_kills_lose_nothing_and_bill_nothing_twice(serve, store):
    load = under_fire(lambda: serve("--workers", 2), kills=20)
    assert audit(load, store) == {}
    days = load.server.ok("GET", "advertisers/small/statement")["days"]
    assert max(Decimal(day["billed"]) for day in days) > Decimal("2.93")


@pytest.mark.parametrize("location", ["postgres"], indirect=True)
def test_two_nodes_lose_nothing_when_they_and_the_database_are_killed(
    serve_node, database, store, eventually
):
    load = under_fire_on_two_nodes(serve_node, database, ["node", *["database"] * 4] * 4)
    eventually(lambda: load.server.http.get("/healthz").is_success)
    assert audit(load, store) == {}
    days = load.server.ok("GET", "advertisers/small/statement")["days"]
    assert max(Decimal(day["billed"]) for day in days) > Decimal("2.93")


@pytest.mark.parametrize("location", ["postgres"], indirect=True)
def test_the_audit_catches_commits_that_the_database_has_not_written(
    serve_node, database, store, preloading, eventually
):
    option, code = preloading(LAZY_DATABASE)
    # In the main process too, since any commit that waits writes all those before it.
    start = partial(serve_node, program=(option, LAZY_DATABASE + code))
    load = under_fire_on_two_nodes(start, database, ["database"] * 2, database.hold_back_commits)
    eventually(lambda: load.server.http.get("/healthz").is_success)
    assert audit(load, store)["lost decision"] > 0


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
def test_the_audit_catches_a_service_that_answers_before_it_commits(serve, store, preloading):
    load = under_fire(partial(serve, "--workers", 2, program=preloading(LAZY_WRITER)), kills=4)
    assert audit(load, store)["lost decision"] > 0


@pytest.mark.skipif(sys.platform != "linux", reason="It sets another process's limits.")
@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
def test_failed_writes_are_refused_until_the_fault_ends(serve, store, eventually):
    """A limit on file size stands in for a full disk."""
    server = stocked(serve())
    (offer,) = server.ok("POST", "decisions", {"placement": "p", "eligible": ["large"]})["offers"]
    token = offer["token"]
    (worker,) = server.workers()
    usual = worker.rlimit(resource.RLIMIT_FSIZE)
    worker.rlimit(resource.RLIMIT_FSIZE, (4096, usual[1]))
    for method, path, body in [
        ("POST", "/v1/decisions", {"placement": "p"}),
        ("POST", "/v1/clicks", {"token": token}),
        ("PUT", "/v1/placements/other", {}),
        ("GET", "/healthz", None),
    ]:
        answer = server.http.request(method, path, json=body)
        assert (answer.status_code, answer.json()["error"]["code"]) == (503, "unavailable")
    worker.rlimit(resource.RLIMIT_FSIZE, usual)
    eventually(lambda: server.http.get("/healthz").is_success)
    assert server.ok("POST", "clicks", {"token": token})["status"] == "billed"
    server.ok("POST", "decisions", {"placement": "p"})
    assert server.ok("GET", "placements/p/stats")["decisions"] == 2
    assert len(server.ok("GET", "placements")["placements"]) == 1


def test_workers_end_with_a_killed_supervisor(serve, eventually):
    server = serve()
    children = server.children()
    server.process.kill()
    eventually(lambda: not any(map(is_alive, children)), 10)

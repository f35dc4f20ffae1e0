"""Several nodes that share nothing but PostgreSQL, and nodes whose database is away."""

import asyncio
import heapq
import json
import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from types import SimpleNamespace

import httpx
import numpy as np
import psutil
import pytest

from adgrove.service.config import Keys
from adgrove.service.http.lane import Lane
from adgrove.store.backends.postgres import session

from ..database import PASSWORD
from ..zones import zone_at_noon

pytestmark = pytest.mark.parametrize("location", ["postgres"], indirect=True)

LEADS = "This node now trains"


@pytest.fixture
def nodes(new_site, location):
    """Three workers in this process, each with its own connections."""
    with ExitStack() as stack:
        yield [new_site(seed, stack.enter_context(closing(location.open()))) for seed in range(3)]


def advertise(node, budget, zone="UTC", **settings):
    node.ok("PUT", "advertisers/x", {"daily_budget": budget, "pacing": "asap", "timezone": zone})
    node.ok("PUT", "placements/p", settings)
    node.ok("PUT", "placements/p/offers/a", {"advertiser": "x", "bid": "0.30"})


def decide(node):
    return node.ok("POST", "decisions", {"placement": "p"})


def test_nodes_that_start_together_share_keys_tokens_and_sessions(serve_node, location, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: serve_node(keys=Keys("", "")), range(2))
    (text,) = {file.read_text() for file in tmp_path.glob("node-*/keys.env")}
    key = re.search(r"ADMIN_KEY=(\w+)", text)[1]
    for node in (first, second):
        node.http.headers["authorization"] = f"Bearer {key}"
    advertise(first, "1")
    click = {"token": decide(second)["offers"][0]["token"]}
    statuses = [node.ok("POST", "clicks", click)["status"] for node in (first, second)]
    assert statuses == ["billed", "duplicate"]
    assert 'adgrove_decisions_total{placement="p"} 1.0' in first.http.get("/metrics").text
    with httpx.Client(trust_env=False) as browser:
        browser.post(f"{first.url}/sign-in", data={"key": key})
        assert browser.get(f"{second.url}/").status_code == 200
    assert [file.name for file in tmp_path.glob("node-*/*")] == ["keys.env"] * 2
    assert not any(PASSWORD in " ".join(child.cmdline()) for child in first.children())


@pytest.mark.parametrize("per_second", [50, 5000])
def test_three_nodes_give_little_of_a_small_busy_budget_away(nodes, clock, per_second):
    """The budget pays for 100 clicks. Each node hears of the others' holds every 0.2 s."""
    advertise(nodes[0], "30")
    rng, coming, shown, start_s = np.random.default_rng(0), [], 0, clock()
    busy_steps = 5 * 3000 // per_second
    for step in range(busy_steps + 100):
        is_busy = step < busy_steps
        for node in nodes:
            count = rng.poisson(per_second / 15) if is_busy else 2
            groups = [[{"placement": "p"}] * min(count - at, 32) for at in range(0, count, 32)]
            for answer in (own for group in groups for own in node.post_all("decisions", group)):
                shown += len(answer["offers"])
                if answer["offers"] and shown % 20 == 0:  # So that luck gives nothing away.
                    click = (clock() + rng.exponential(40), answer["offers"][0]["token"])
                    heapq.heappush(coming, click)
        for node in nodes:
            node.run(node.worker.exchange())
        clock.now_s += 0.2 if is_busy else 8
        while coming and coming[0][0] < clock():
            nodes[rng.integers(3)].click(heapq.heappop(coming)[1])
    assert clock() - start_s > 800 and not coming
    bill = nodes[0].ok("GET", "advertisers/x")
    assert float(bill["billed_today"]) >= 0.97 * 30
    assert float(bill["waived_today"]) <= 0.10 * float(bill["served_today"])


@pytest.mark.parametrize("takes_the_lane", [False, True])
def test_a_crowd_at_all_three_nodes_at_once_overshoots_a_budget_little(nodes, takes_the_lane):
    """The budget is expected to pay for 2,000 ads, and 3,000 visitors come in the same instant."""
    advertise(nodes[0], "30")
    body = b'{"placement": "p"}'

    async def ask(site, lane):
        if not takes_the_lane:
            return (await site.send("POST", "/v1/decisions", body)).content
        answered = asyncio.Future()
        settle = {"answer": answered.set_result, "refuse": answered.cancel}
        lane.enter(b"/v1/decisions", SimpleNamespace(body=body, **settle))
        return await answered

    async def crowd():
        for site in nodes:
            await site.worker.catalog.sync()
        lanes = {site: Lane(site.worker) for site in nodes}
        return await asyncio.gather(*(ask(site, lanes[site]) for site in nodes * 1000))

    shown = sum(len(json.loads(answer)["offers"]) for answer in nodes[0].run(crowd()))
    assert 2000 <= shown <= 2000 * 1.03


def test_nodes_hear_of_a_budget_s_last_clicks_without_polling(nodes, eventually):
    advertise(nodes[0], "1.00")
    assert nodes[1].shown() == ["a"]
    for _ in range(3):
        nodes[0].click(nodes[0].token())
    eventually(nodes[1].worker._budgets.is_behind, 10)
    eventually(lambda: nodes[1].shown() == [], 10)
    assert nodes[1].decide(explain=True)["explain"]["a"]["reason"] == "budget_spent"


def test_a_node_that_freezes_with_the_books_stops_no_decision_and_loses_them(
    site, location, monkeypatch
):
    advertise(site, "1")
    monkeypatch.setitem(session._SETTINGS, "idle_in_transaction_session_timeout", "1s")
    with closing(location.open()) as frozen, suppress(ValueError), frozen.write("books") as db:
        db.run("DELETE FROM ledger")
        started_s = time.monotonic()
        clicking = site.run(_started(site.worker.outcomes.click(site.token())))
        site.token()
        assert not clicking.done() or time.monotonic() - started_s > 0.9
        assert site.run(clicking).status == "billed"
    assert site.ok("GET", "advertisers/x")["billed_today"] == "0.30"


async def _started(work):
    return asyncio.create_task(work)


def test_another_node_trains_when_the_leader_dies(serve_node, eventually):
    leader = serve_node()
    eventually(lambda: LEADS in leader.log.read_text())
    other = serve_node()
    advertise(other, "100", click_window_s=0.1, retrain_interval_s=0.1)

    def trains_a_version_after(version):
        for _ in range(60):
            decide(other)
        return eventually(lambda: decide(other) and live() > version) and live()

    def live():
        return other.ok("GET", "placements/p/models")["live"]

    def has_trainer(node):
        return any(child.nice() > node.workers()[0].nice() for child in node.children())

    trains_a_version_after(0)
    assert (has_trainer(leader), has_trainer(other)) == (True, False)
    leader.kill()
    trains_a_version_after(live())
    assert has_trainer(other) and LEADS in other.log.read_text()


def test_background_work_that_the_database_refuses_is_logged_once(serve, store, eventually):
    node = serve()
    with store.write() as db:
        db.command("REVOKE DELETE ON journal FROM shop")
    advertise(node, "1")
    decide(node)
    eventually(lambda: "permission denied for table journal" in node.log.read_text())
    time.sleep(1.2)
    assert node.log.read_text().count("Background work failed") == 1


def test_a_node_answers_503_quickly_while_the_database_is_away(serve, database, eventually):
    node = serve()
    advertise(node, "100", zone_at_noon())

    def is_refused(method, path, body=None):
        answer = node.http.request(method, path, json=body)
        assert PASSWORD not in answer.text
        return answer.status_code == 503

    def kill_the_worker_too():
        database.kill()
        (worker,) = node.workers()
        os.kill(worker.pid, signal.SIGKILL)
        psutil.wait_procs([worker])
        assert is_refused("GET", "/healthz")

    for leave, come_back in [
        (database.stop, database.start),
        (database.freeze, database.thaw),
        (kill_the_worker_too, database.start),
    ]:
        click = {"token": decide(node)["offers"][0]["token"]}
        leave()
        try:
            started_s = time.monotonic()
            assert is_refused("POST", "/v1/clicks", click)
            eventually(lambda: is_refused("GET", "/healthz"))
            assert time.monotonic() - started_s < 6  # A frozen server gets 2 s to answer.
            started_s = time.monotonic()
            assert is_refused("POST", "/v1/decisions", {"placement": "p"})
            assert is_refused("POST", "/v1/clicks", click)
            assert is_refused("PUT", "/v1/placements/q", {})
            assert is_refused("GET", "/metrics")
            assert is_refused("GET", "/")
            assert time.monotonic() - started_s < 2
        finally:
            come_back()
        eventually(lambda: _is_healthy(node))
        assert node.ok("POST", "clicks", click)["status"] == "billed"
    assert node.ok("GET", "advertisers/x")["billed_today"] == "0.90"
    log = node.log.read_text()
    assert "are stored again" in log and "Traceback" not in log and PASSWORD not in log


def _is_healthy(node):
    with suppress(httpx.TransportError):
        return node.http.get("/healthz").is_success

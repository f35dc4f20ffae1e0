"""The real program on loopback."""

import json
import os
import re
import signal
import socket
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal
from http.client import HTTPConnection

import httpx
import numpy as np
import pandas as pd
import pytest

from adgrove import Policy
from adgrove.client import Client, Refused, Unavailable
from adgrove.errors import AdgroveError
from adgrove.service.config import Keys

from ..zones import zone_at_noon

OFFERS_HTTP_2 = "connection: Upgrade, HTTP2-Settings\r\nupgrade: h2c\r\nhttp2-settings: AA\r\n"


def shop(server, **settings):
    server.ok("PUT", "advertisers/x", {"daily_budget": "1000", "pacing": "asap"})
    server.ok("PUT", "placements/p", settings)
    ad = {"advertiser": "x", "bid": "0.30", "url": "https://shop.example/a", "payload": {"n": 1}}
    server.ok("PUT", "placements/p/offers/a", ad)
    server.ok("PUT", "placements/p/offers/b", {})
    return server


def test_first_start_makes_private_keys_and_never_prints_them(serve, location, run, where):
    server = serve(keys=Keys("", ""))
    file = location.data / "keys.env"
    keys = dict(re.findall(r"ADGROVE_(\w+)_KEY=(\w+)", file.read_text()))
    for own in [location.data, *location.data.iterdir()]:
        assert not own.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)
    assert server.url.startswith("http://127.0.0.1:")
    assert "Address already in use" in run("serve", *where, "--port", server.port).err
    server.process.terminate()
    assert server.process.wait() == 0
    assert not any(key in server.log.read_text() for key in keys.values())
    again = serve(keys=Keys("", ""))
    for key, status in ((keys["ADMIN"], 200), (keys["API"], 403), ("", 401)):
        headers = {"authorization": f"Bearer {key}".strip()}
        assert again.http.get("/metrics", headers=headers).status_code == status


def test_the_client_and_a_graceful_stop(serve, site, store):
    shop(site)  # Before the start, since a change takes a moment to reach every worker.
    server = serve("--workers", 2)
    client = Client(server.url, server.keys.api, timeout_s=30)
    first, second = client.decide("p", {"n": 1}, slots=2, visitor=7).offers
    assert (first.offer, first.price, first.payload) == ("a", Decimal("0.30"), {"n": 1})
    assert client.click(first.token).charged == Decimal("0.30")
    assert server.http.get(client.link(first.token)).headers["location"] == "https://shop.example/a"
    assert (
        client.reward(second.token, Decimal("9.99")) == client.confirm(second.token) == "recorded"
    )
    bought = client.purchase("nobody", 7, Decimal("9.99"), time=pd.Timestamp.now("UTC"))
    assert (bought.status, bought.credited) == ("recorded", [])
    noon = "2030-01-02T12:00:00"
    sent = {"a": pd.Timestamp(noon), "b": np.datetime64(noon, "ns"), "c": pd.NA, "d": pd.NaT}
    logged = server.ok("GET", f"decisions/{client.decide('p', sent | {'e': np.int8(3)}).id}")
    assert logged["context"] == {"a": noon, "b": noon, "c": None, "d": None, "e": 3}
    with pytest.raises(Refused, match="no placement 'q'"):
        client.decide("q", fallback="b")

    def decide_until_stopped(stops):
        answered = 0
        with suppress(Unavailable):
            while client.decide("p"):
                answered += 1
                if stops and answered == 30:
                    server.process.terminate()
        return answered

    with ThreadPoolExecutor(4) as pool:
        answered = sum(pool.map(decide_until_stopped, [True, False, False, False]))
    assert server.process.wait() == 0
    with store.read() as db:
        assert db.one("SELECT count(*) FROM decisions")[0] == 2 + answered
    (fallback,) = client.decide("p", fallback="b").offers
    assert (fallback.offer, client.click(fallback.token).status) == ("b", "ignored")
    client.close()


BUSY_IN_POLARS = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background ignores it.
import polars as pl
from adgrove.cli.app import main
from adgrove.service.learning.following import Follower

def follow(self, now_s):
    print("Busy", file=sys.stderr, flush=True)
    pl.LazyFrame().select(pl.int_range(1000)).join(
        pl.LazyFrame().select(other=pl.int_range(10**7)), how="cross"
    ).select((pl.col("literal") * pl.col("other")).hash().max()).collect(engine="streaming")

Follower.follow = follow
main()
"""


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
def test_ctrl_c_during_background_work_is_a_clean_stop(serve, eventually):
    server = serve(program=("-c", BUSY_IN_POLARS))
    eventually(lambda: "Busy" in server.log.read_text())
    server.ok("GET", "placements")  # By its answer, the query has begun.
    os.killpg(server.process.pid, signal.SIGINT)
    assert server.process.wait() == 0
    assert "Traceback" not in server.log.read_text()


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
def test_ctrl_c_while_the_workers_modules_load_is_a_clean_stop(where, preloading):
    program = preloading("import os, signal; os.killpg(0, signal.SIGINT)")
    result = subprocess.run(
        [sys.executable, *program, "serve", *where, "--port", "0"],
        capture_output=True,
        text=True,
        timeout=120,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert (result.returncode, "Traceback" in result.stderr) == (0, False), result.stderr


def test_the_client_retries_outcomes_after_a_timeout_but_not_decisions():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with Client(url, "key", timeout_s=0.05) as client:
            assert client.decide("p", fallback="b").id is None
            with pytest.raises(Unavailable, match="Timeout"):
                client.click("token")
            with pytest.raises(AdgroveError, match="JSON"):
                client.decide("p", {"x": object()})
        silent.setblocking(False)
        for _ in range(1 + 3):
            silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()


def test_pipelined_split_and_chunked_requests_are_answered_in_order(serve):
    server = shop(serve())
    head = f"POST /v1/decisions HTTP/1.1\r\nauthorization: Bearer {server.keys.api}\r\n"

    def plain(body, more=""):
        return f"{head}{more}content-length: {len(body)}\r\n\r\n{body}"

    body = json.dumps({"placement": "p"})
    requests = [
        (plain(body), 200),
        (plain('{"placement": "nope"}'), 404),
        ("GET /healthz HTTP/1.1\r\n\r\n", 200),
        (plain("{"), 400),
        (plain(body).replace(server.keys.api, "wrong"), 401),
        (f"{head}transfer-encoding: chunked\r\n\r\n{len(body):x}\r\n{body}\r\n0\r\n\r\n", 200),
        (plain(body), 200),
        (plain(body, OFFERS_HTTP_2), 200),
        (plain(body), 200),
        (plain(body).replace(f"Bearer {server.keys.api}", ""), 401),
        (plain(body, "connection: close\r\n"), 200),
    ]
    for is_pipelined in (True, False):
        with socket.create_connection(("127.0.0.1", server.port), 30) as link:
            received = b""
            for count, (text, _) in enumerate(requests, 1):
                cut = len(text) if count % 2 == 0 else len(text) - 5
                link.sendall(text[:cut].encode()), link.sendall(text[cut:].encode())
                while not is_pipelined and received.count(b"HTTP/1.1") < count:
                    received += link.recv(65536)
            received += link.makefile("rb").read()
        assert list(map(int, re.findall(rb"HTTP/1.1 (\d+)", received))) == [s for _, s in requests]
    endless = (b" " * 65536 for _ in range(20))
    with suppress(httpx.WriteError):
        assert server.http.post("/v1/decisions", content=endless).status_code == 413


def test_ordinary_kinds_of_http(serve):
    server = shop(serve())

    def exchange(*parts):
        """Send each part after the one before it is answered. Return the statuses and the body."""
        with socket.create_connection(("127.0.0.1", server.port), 30) as link:
            received = b""
            for part in parts:
                link.sendall(part.encode())
                received += link.recv(65536)
            with suppress(ConnectionResetError):
                received += link.makefile("rb").read()
        statuses = list(map(int, re.findall(rb"HTTP/1.1 (\d+)", received)))
        return statuses, json.loads(received.rpartition(b"\r\n\r\n")[2])

    def head(line, body, more=""):
        key = f"authorization: Bearer {server.keys.admin}"
        return f"{line}\r\n{key}\r\n{more}content-length: {len(body)}\r\n\r\n"

    body, closing = '{"placement": "p"}', "connection: close\r\n"
    old = exchange(head("POST /v1/decisions HTTP/1.0", body) + body)
    asks = head("POST /v1/decisions HTTP/1.1", body, f"Expect: 100-continue\r\n{closing}")
    waited = exchange(asks, body)
    assert (old[0], waited[0]) == ([200], [100, 200])
    assert old[1]["offers"][0]["offer"] == waited[1]["offers"][0]["offer"] == "a"
    body = '{"control": 0.5}'
    as_java = head("PUT /v1/placements/p HTTP/1.1", body, OFFERS_HTTP_2 + closing)
    assert exchange(as_java + body)[1]["control"] == 0.5
    assert exchange("Hello\r\n\r\n")[1]["error"]["code"] == "malformed"
    with (
        pytest.raises(ConnectionError),
        socket.create_connection(("127.0.0.1", server.port)) as link,
    ):
        for part in [b"GET /healthz HTTP/1.1\r\ncookie: ", *[b"x" * 65536] * 1000]:
            link.sendall(part)


def test_each_request_on_a_connection_is_read_and_checked_afresh(serve):
    server, body = shop(serve()), '{"placement": "p"}'
    head = f"POST /v1/decisions HTTP/1.1\r\nauthorization: Bearer {server.keys.api}\r\n"
    known = f"{head}content-length: {len(body)}\r\n\r\n{body}"
    carrier = f"{head}content-length: {len(known)}\r\n\r\n"
    steps = [
        ([known], [200]),
        ([known], [200]),
        ([known.replace('"p"', '"q"')], [404]),
        ([known.replace(server.keys.api, server.keys.api[::-1])], [401]),
        ([known[:-4], known[-4:]], [200]),
        ([known + known], [200, 200]),
        ([carrier, known], [400]),
        ([known], [200]),
    ]
    with socket.create_connection(("127.0.0.1", server.port), 30) as link:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        received, expected = b"", []
        for parts, statuses in steps:
            for part in parts:
                link.sendall(part.encode())
                server.http.get("/healthz")  # By its answer, the worker has read the part.
            expected += statuses
            while received.count(b"HTTP/1.1") < len(expected):
                received += link.recv(65536)
    assert list(map(int, re.findall(rb"HTTP/1.1 (\d+)", received))) == expected


def test_requests_decided_together_get_their_own_probabilities(serve):
    server, rng = serve(), np.random.default_rng(0)
    contexts = [{"n": n % 7, "query": f"q{n % 3}"} for n in range(2100)]
    offers = rng.choice(["c", "a", "b"], len(contexts))
    clicks = ["abc"[own["n"] % 3] == offer for own, offer in zip(contexts, offers, strict=True)]
    policy = Policy(["c", "a", "b"], "logistic", "softmax", threads=1)
    policy.learn(contexts, offers, clicks)
    for placement in "pqr":
        server.ok("PUT", f"placements/{placement}", {"control": 0, "explore": "softmax"})
        for offer in "abc":
            server.ok("PUT", f"placements/{placement}/offers/{offer}", {})
    server.http.put("/v1/placements/p/model", content=policy.to_bytes()).raise_for_status()
    # The worker catches up for any decision. One in `p` or `q` would soon move their levels.
    server.ok("POST", "decisions", {"placement": "r"})
    bodies = [
        {"placement": "ppq"[n % 3], "context": {"n": own["n"]}, "query": own["query"].upper()}
        for n, own in enumerate(contexts[:21])
    ]
    links = [HTTPConnection("127.0.0.1", server.port, timeout=30) for _ in range(len(bodies) + 1)]
    (worker,) = server.workers()
    for link in links:
        link.request("GET", "/healthz")
        link.getresponse().read()
    worker.suspend()  # So that they all arrive together.
    for link, body in zip(links, [*bodies, {"slots": 0}], strict=True):
        headers = {"authorization": f"Bearer {server.keys.api}"}
        link.request("POST", "/v1/decisions", json.dumps(body), headers)
    worker.resume()
    *answers, refusal = [json.load(link.getresponse()) for link in links]
    for link in links:
        link.close()
    assert refusal["error"]["code"] == "invalid"
    for body, context, answer in zip(bodies, contexts, answers, strict=False):
        (shown,) = answer["offers"]
        chances = policy.probabilities([context])[0] if body["placement"] == "p" else [1 / 3] * 3
        assert shown["probability"] == pytest.approx(chances["cab".index(shown["offer"])], 1e-4)
        assert server.ok("GET", f"decisions/{answer['id']}")["context"] == context


def test_two_workers_stop_at_the_last_whole_bid(serve):
    server = serve("--workers", 2)
    server.ok("PUT", "advertisers/x", {"daily_budget": "1.00", "timezone": zone_at_noon()})
    server.ok("PUT", "placements/p", {})
    server.ok("PUT", "placements/p/offers/a", {"advertiser": "x", "bid": "0.30"})
    charges = []
    for _ in range(40):  # Either worker may take a new connection.
        with Client(server.url, server.keys.api, timeout_s=30) as client:
            charges += [client.click(shown.token).charged for shown in client.decide("p").offers]
    assert charges == [Decimal("0.30")] * 3


STUCK_ON_REQUEST = """
import sys, time
from adgrove.service.learning import retraining

def retrain(store, placement, now_s, is_requested, real=retraining.retrain):
    if is_requested:
        print("Stuck", file=sys.stderr, flush=True)
        time.sleep(600)
    real(store, placement, now_s, is_requested)

retraining.retrain = retrain
"""


def test_training_runs_in_the_background_and_a_killed_trainer_changes_nothing(
    serve, preloading, eventually
):
    server = serve(program=preloading(STUCK_ON_REQUEST))
    shop(server, click_window_s=0.5, retrain_interval_s=0.5)

    def models():
        return server.ok("GET", "placements/p/models")

    def traffic():
        for n in range(60):
            answer = server.ok("POST", "decisions", {"placement": "p", "context": {"n": n % 2}})
            if n % 2:
                server.ok("POST", "clicks", {"token": answer["offers"][0]["token"]})
        return server.ok("GET", f"decisions/{answer['id']}")["model_version"]

    traffic()
    eventually(lambda: models()["live"])  # With no traffic, to which the trainer would give way.
    eventually(traffic)
    server.ok("PUT", "placements/p", {"retrain_interval_s": 9999})
    (trainer,) = [child for child in server.children() if child.nice() > server.workers()[0].nice()]
    server.ok("POST", "placements/p/train")
    eventually(lambda: "Stuck" in server.log.read_text())
    live = models()["live"]
    trainer.kill()
    eventually(lambda: "failed" in models()["training"])
    assert traffic() >= 1
    assert models()["live"] >= live


def test_schemathesis_finds_no_server_error(serve, tmp_path):
    server = shop(serve())
    (tmp_path / "schemathesis.toml").write_text(
        '[parameters]\nplacement = "p"\noffer = "a"\nadvertiser = "x"\n'
    )
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
    command += ["-H", f"Authorization: Bearer {server.keys.admin}", "--max-redirects", "0"]
    command += ["--checks", "not_a_server_error,response_schema_conformance", "--seed", "0"]
    command += ["--phases", "coverage,fuzzing", "--max-examples", "10"]
    command += ["--exclude-method", "DELETE"]  # So that the other routes have something to work on.
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr
    assert int(re.search(r"(\d+) generated", result.stdout)[1]) > 300

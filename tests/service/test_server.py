"""The real program on loopback."""

import json
import re
import socket
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal

import httpx
import pytest

from adgrove.client import Client, Refused, Unavailable
from adgrove.errors import AdgroveError
from adgrove.service.config import Keys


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


def test_the_client_and_a_graceful_stop(serve, store):
    server = shop(serve("--workers", 2))
    client = Client(server.url, server.keys.api, timeout_s=30)
    first, second = client.decide("p", {"n": 1}, slots=2, visitor=7).offers
    assert (first.offer, first.price, first.payload) == ("a", Decimal("0.30"), {"n": 1})
    assert client.click(first.token).charged == Decimal("0.30")
    assert server.http.get(client.link(first.token)).headers["location"] == "https://shop.example/a"
    assert (
        client.reward(second.token, Decimal("9.99")) == client.confirm(second.token) == "recorded"
    )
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
        assert db.one("SELECT count(*) FROM decisions")[0] == 1 + answered
    (fallback,) = client.decide("p", fallback="b").offers
    assert (fallback.offer, client.click(fallback.token).status) == ("b", "ignored")
    client.close()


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
        (plain(body), 200),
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


def test_training_runs_in_the_background_and_a_killed_trainer_changes_nothing(serve, eventually):
    server = shop(serve(), click_window_s=0.5, retrain_interval_s=0.5)

    def models():
        return server.ok("GET", "placements/p/models")

    def traffic():
        for n in range(60):
            answer = server.ok("POST", "decisions", {"placement": "p", "context": {"n": n % 2}})
            if n % 2:
                server.ok("POST", "clicks", {"token": answer["offers"][0]["token"]})
        return server.ok("GET", f"decisions/{answer['id']}")["model_version"]

    eventually(traffic)
    server.ok("PUT", "placements/p", {"retrain_interval_s": 9999})
    (trainer,) = [child for child in server.children() if child.nice() > server.workers()[0].nice()]
    trainer.suspend()
    server.ok("POST", "placements/p/train")
    with suppress(AssertionError):
        eventually(lambda: False, 1.2)  # Until the job has been handed over.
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

"""What the service's benchmarks share: simulated visitors, a server on one core, and wrk."""

import json
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np
import psutil

import adgrove

KEY = "benchmark"
SECONDS, CONNECTIONS = 4, 32
LOAD_HEADER = ["", "Requests a second", "p50, ms", "p99, ms", "Server CPU for each, µs"]
TRAINING_ROWS = 20_000
SERVER_CORE, LOAD_CORE = map(str, sorted(os.sched_getaffinity(0))[:2])
LUA = """
local requests, at = {}, 0
init = function()
  for body in io.lines("%s") do
    requests[#requests + 1] = wrk.format("POST", nil, nil, body)
  end
end
request = function()
  at = at %% #requests + 1
  return requests[at]
end
"""


class Load(NamedTuple):
    rate: float
    p50_ms: float
    p99_ms: float
    requests: int
    cpu_us: float

    def cells(self):
        return f"{self.rate:,.0f}", f"{self.p50_ms:.1f}", f"{self.p99_ms:.1f}", f"{self.cpu_us:.0f}"


def contexts(count, seed, fields=20):
    """Of each 20 fields, 8 are numbers, 8 are categories and 4 are switches."""
    rng = np.random.default_rng(seed)
    columns = {f"number{n}": rng.normal(size=count).round(3) for n in range(fields * 2 // 5)}
    columns |= {
        f"kind{n}": np.char.add("v", rng.integers(3 + n % 8 * 6, size=count).astype(str))
        for n in range(fields * 2 // 5)
    }
    columns |= {f"switch{n}": rng.random(count) < 0.3 for n in range(fields // 5)}
    rows = zip(*(values.tolist() for values in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def events(offers, rows=TRAINING_ROWS, fields=20):
    """Return a randomly served log in which each offer suits other visitors."""
    rng, log = np.random.default_rng(0), []
    for context in contexts(rows, 0, fields):
        n = int(rng.integers(offers))
        suits = context[f"number{n % 8}"] > 0.5 and context[f"kind{n % 2}"] != "v0"
        chance = 0.02 + 0.15 * suits + 0.03 * context[f"switch{n % 4}"]
        log.append((context, f"ad{n}", int(rng.random() < chance), 1 / offers))
    return log


def decisions(count=5_000, **fields):
    """Return request bodies. A field's value is a function of the request's number."""
    return [
        {"placement": "p", "context": context} | {name: of(n) for name, of in fields.items()}
        for n, context in enumerate(contexts(count, 1))
    ]


class Server:
    def __init__(self, folder, command):
        with socket.create_server(("127.0.0.1", 0)) as spare:
            port = spare.getsockname()[1]
        self.folder, self.url = folder, f"http://127.0.0.1:{port}"
        self.command = ["taskset", "-c", SERVER_CORE, sys.executable, *command(str(port))]
        headers = {"authorization": f"Bearer {KEY}"}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=300, trust_env=False)

    def start(self):
        keys = {"ADGROVE_API_KEY": f"{KEY}-api", "ADGROVE_ADMIN_KEY": KEY, "ADGROVE_DB": ""}
        started_s = time.perf_counter()
        self.process = subprocess.Popen(
            self.command, env=os.environ | keys, stderr=subprocess.DEVNULL
        )
        while self.process.poll() is None:
            with suppress(httpx.TransportError):
                self.http.get("/healthz")
                self.start_s = time.perf_counter() - started_s
                return
            time.sleep(0.05)
        raise SystemExit(f"The server did not start: {self.command}")

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def call(self, method, path, body=None, **options):
        response = self.http.request(method, f"/v1/{path}", json=body, **options)
        return response.raise_for_status().json()

    def processes(self):
        parent = psutil.Process(self.process.pid)
        return [parent, *parent.children(True)]

    def memory_mb(self):
        return sum(own.memory_full_info().pss for own in self.processes()) / 1e6

    def peak_mib(self):
        """Return the most memory that any one process has had resident."""
        texts = (Path(f"/proc/{own.pid}/status").read_text() for own in self.processes())
        return max(int(re.search(r"VmHWM:\s+(\d+)", text)[1]) for text in texts) / 1024

    def cpu_s(self):
        times = [own.cpu_times() for own in self.processes()]
        return sum(own.user + own.system for own in times)

    def load(self, bodies, seconds=SECONDS, route="decisions"):
        """The rate and the CPU include the background work that the requests leave behind."""
        (self.folder / "bodies").write_text("\n".join(map(json.dumps, bodies)))
        (self.folder / "load.lua").write_text(LUA % (self.folder / "bodies"))
        command = ["taskset", "-c", LOAD_CORE, "wrk", "-t1", f"-c{CONNECTIONS}", f"-d{seconds}s"]
        command += ["-H", f"Authorization: Bearer {KEY}", "-H", "Content-Type: application/json"]
        command += ["--latency", "-s", str(self.folder / "load.lua"), f"{self.url}/v1/{route}"]
        before_s = self.cpu_s()
        text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        ended_s = time.perf_counter()
        self.http.get("/v1/placements/p/comparisons")  # adgrove first folds all that is left.
        folding_s, cpu_s = time.perf_counter() - ended_s, self.cpu_s() - before_s
        if "Non-2xx" in text or "Socket errors" in text:
            raise SystemExit(f"Some requests failed:\n{text}")
        found = (
            re.search(rf"{share}%\s+([\d.]+)([a-z]+)", text) for share in (r"\n\s+50", r"\n\s+99")
        )
        p50, p99 = (float(own[1]) * {"us": 1e-3, "ms": 1, "s": 1e3}[own[2]] for own in found)
        rate = float(re.search(r"Requests/sec:\s+(\S+)", text)[1])
        requests = int(re.search(r"(\d+) requests", text)[1])
        rate = requests / (requests / rate + folding_s)
        return Load(rate, p50, p99, requests, 1e6 * cpu_s / requests)


@contextmanager
def started(command):
    with tempfile.TemporaryDirectory() as name:
        server = Server(Path(name), lambda port: command(port, Path(name)))
        server.start()
        try:
            yield server
        finally:
            server.stop()


def serving(port, folder, db=None):
    store = ["--data", str(folder / "data"), *(["--db", db] if db else [])]
    return ["-m", "adgrove", "serve", *store, "--port", port]


@contextmanager
def service(offers=10, bids=lambda n: {"bid": f"{0.3 + n % 10 / 100:.2f}"}, db=None, **settings):
    """Serve paid offers with a trained default model, and budgets that last."""
    policy = adgrove.Policy([f"ad{n}" for n in range(offers)], seed=0)
    policy.learn(*zip(*events(offers), strict=True))
    with started(partial(serving, db=db)) as server:
        server.call("PUT", "placements/p", settings)
        for n in range(offers):
            server.call("PUT", f"advertisers/a{n}", {"daily_budget": "9000000"})
            server.call("PUT", f"placements/p/offers/ad{n}", {"advertiser": f"a{n}", **bids(n)})
        server.call("PUT", "placements/p/model", content=policy.to_bytes())
        yield server
        request = {"placement": "p", "query": "word 1"}
        assert server.call("POST", "decisions", request)["offers"], "The budgets ran out."


def median(loads):
    return Load(*map(statistics.median, zip(*loads, strict=True)))


def click_load(server, seconds=2, decided=4_000, route="clicks"):
    tokens = [
        {"token": offer["token"]}
        for body in decisions(decided, slots=lambda _: 10)
        for offer in server.call("POST", "decisions", body)["offers"]
    ]
    load = server.load(tokens, seconds, route)
    assert load.requests < len(tokens), "Some tokens were sent twice."
    return load

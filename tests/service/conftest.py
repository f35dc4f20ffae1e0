"""Every test takes its store from `location`, and so runs on SQLite and on PostgreSQL.

`site` is a worker in this process, called through ASGI, on a clock that the test moves.
`serve` starts the real program on a free loopback port.
"""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, closing, suppress
from datetime import datetime
from itertools import count
from typing import NamedTuple

import httpx
import psutil
import pytest

from adgrove.service.config import Keys
from adgrove.service.http.asgi import App
from adgrove.service.learning.following import Follower
from adgrove.service.learning.retraining import retrain
from adgrove.service.worker import Worker
from adgrove.store import key_hashes
from adgrove.store.opening import Location
from adgrove.store.rollups import tally

from . import nginx
from .database import Database, find_programs

KEYS = Keys("api-key-for-tests", "admin-key-for-tests")


@pytest.fixture(autouse=True)
def no_real_database(monkeypatch):
    monkeypatch.delenv("ADGROVE_DB", raising=False)


@pytest.fixture(scope="session")
def database():
    if (programs := find_programs()) is None:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("There is no PostgreSQL server. On Debian: apt-get install postgresql")
    # Killing processes loses nothing that they wrote, synced or not. But it does lose commits,
    # unless the service overrides `synchronous_commit`.
    careless = {"fsync": "off", "synchronous_commit": "off", "wal_writer_delay": "10s"}
    with closing(Database(programs, **careless)) as started:
        yield started


@pytest.fixture
def postgres(database, tmp_path):
    """An empty database."""
    yield Location(tmp_path / "node", url := database.create())
    database.drop(url)


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, tmp_path):
    is_shared = request.param == "postgres"
    return request.getfixturevalue("postgres") if is_shared else Location(tmp_path / "data")


@pytest.fixture
def store(location):
    with closing(location.open(create=True)) as opened:
        yield opened


@pytest.fixture
def where(location):
    """The command-line options that name the store."""
    return ["--data", str(location.data), *(["--db", location.url] if location.url else [])]


class Clock:
    def __init__(self):
        self.set("2025-06-02T08:00:00Z")

    def __call__(self):
        return self.now_s

    def set(self, text):
        self.now_s = datetime.fromisoformat(text).timestamp()


class Answer(NamedTuple):
    status: int
    headers: dict
    content: bytes

    def json(self):
        return json.loads(self.content)

    @property
    def message(self):
        return self.json()["error"]["message"]


class Site:
    def __init__(self, store, clock, loop, seed=0):
        self.store, self.clock, self.run = store, clock, loop.run_until_complete
        with store.write("books") as db:
            for name, key in zip(key_hashes.BUILT_IN, (KEYS.api, KEYS.admin), strict=True):
                if not key_hashes.is_known(db, key):
                    key_hashes.replace_built_in(db, name, key, 0)
        self.worker = self.run(self._new_worker(seed))
        self.app = App(self.worker, KEYS)
        self._follower = Follower(store)

    async def _new_worker(self, seed):
        worker = Worker(self.store, self.clock, 1000 + seed)  # Apart from the tests' own draws.
        await worker.load()
        return worker

    async def send(self, method, path, body=None, key=KEYS.admin, headers=()):
        content = (
            body if isinstance(body, bytes) else json.dumps(body).encode() * (body is not None)
        )
        given = dict(headers) | ({"authorization": f"Bearer {key}"} if key else {})
        path, query = re.fullmatch(r"(?s)(.*?)(?:\?(\w.*))?", path).groups("")  # Ids may hold "?".
        scope = {"type": "http", "method": method, "path": path, "query_string": query.encode()}
        scope["headers"] = [(name.encode(), value.encode()) for name, value in given.items()]
        sent = []

        async def receive():
            return {"type": "http.request", "body": content}

        async def send(message):
            sent.append(message)

        await self.app(scope, receive, send)
        received = {name.decode(): value.decode() for name, value in sent[0]["headers"]}
        return Answer(sent[0]["status"], received, sent[1]["body"])

    def call(self, *request, **options):
        return self.run(self.send(*request, **options))

    def ok(self, method, path, body=None):
        answer = self.call(method, f"/v1/{path}", body)
        assert answer.status < 300, answer.content
        return answer.json()

    def post_all(self, path, bodies):
        """Send them all at once."""

        async def together():
            return await asyncio.gather(*(self.send("POST", f"/v1/{path}", b) for b in bodies))

        answers = self.run(together())
        assert {answer.status for answer in answers} <= {200}
        return [answer.json() for answer in answers]

    def place(self, offers, **settings):
        """Make the placement `p`. Offers are names, or a dict of their settings."""
        self.ok("PUT", "placements/p", settings)
        for name in offers:
            self.ok(
                "PUT", f"placements/p/offers/{name}", offers[name] if type(offers) is dict else {}
            )

    def advertise(self, name, budget, pacing="asap", **settings):
        body = {"daily_budget": budget, "pacing": pacing, **settings}
        return self.ok("PUT", f"advertisers/{name}", body)

    def decide(self, **fields):
        return self.ok("POST", "decisions", {"placement": "p", **fields})

    def shown(self, **fields):
        return [offer["offer"] for offer in self.decide(**fields)["offers"]]

    def token(self, **fields):
        return self.decide(**fields)["offers"][0]["token"]

    def click(self, token):
        return tuple(self.ok("POST", "clicks", {"token": token}).values())

    def explained(self, field, **fields):
        """Return one field of each offer's standing in a new decision."""
        standings = self.decide(explain=True, **fields)["explain"]
        return {offer: own[field] for offer, own in standings.items()}

    def billed_today(self, advertiser):
        return self.ok("GET", f"advertisers/{advertiser}")["billed_today"]

    def count(self, table):
        with self.store.read() as db:
            return db.one(f"SELECT count(*) FROM {table}")[0]

    def visit(self, requests, chance, rng):
        """Decide for each request, and click with `chance(request, offer, slot)`."""
        answers = self.post_all("decisions", [{"placement": "p", **own} for own in requests])
        clicks = [
            {"token": offer["token"]}
            for request, answer in zip(requests, answers, strict=True)
            for slot, offer in enumerate(answer["offers"])
            if rng.random() < chance(request, offer["offer"], slot)
        ]
        self.post_all("clicks", clicks)
        return answers

    def wait(self, seconds):
        """Move the clock, and do what a worker does in the background."""
        self.run(self.worker.exchange())
        self.clock.now_s += seconds
        self.run(self.worker.catalog.sync())
        self.run(self.worker.exchange())

    def follow(self, seconds=1):
        """Move the clock, and bring the offers' levels up to date as the leader does."""
        self.wait(seconds)
        tally.fold(self.store)
        self._follower.follow(self.clock())
        self.wait(0)

    def train(self):
        self.wait(3600)
        tally.fold(self.store)
        retrain(self.store, "p", self.clock())
        self.wait(0)
        return self.ok("GET", "placements/p/models")


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def new_site(store, clock):
    sites, loop = [], asyncio.new_event_loop()
    with store.write() as db:  # So that visitors fall in the same groups on every run.
        db.insert("secrets", [("signing", "fixed")])

    def start(seed=0, store=store):
        sites.append(Site(store, clock, loop, seed))
        return sites[-1]

    yield start
    for site in sites:
        site.worker.stop_writing()
    loop.run_until_complete(loop.shutdown_default_executor())
    loop.close()


@pytest.fixture
def site(new_site):
    return new_site()


class Server:
    keys = KEYS

    def __init__(self, command, log, environment):
        self.log = log
        with log.open("w") as file:
            self.process = subprocess.Popen(
                command, stderr=file, env=os.environ | environment, start_new_session=True
            )
        while not (found := re.search(r"Serving on (\S+)\n", log.read_text())):
            assert self.process.poll() is None, log.read_text()
            time.sleep(0.02)
        self.url = found[1]
        self.port = int(self.url.rpartition(":")[2])
        headers = {"authorization": f"Bearer {KEYS.admin}"}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=120, trust_env=False)

    def ok(self, method, path, body=None):
        return self.http.request(method, f"/v1/{path}", json=body).raise_for_status().json()

    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def workers(self):
        """Their parent is the fork server, which also has the socket while it starts one."""
        found = []
        for child in self.children():
            with suppress(psutil.Error):
                links = child.net_connections() if child.ppid() != self.process.pid else []
                if any(link.status == psutil.CONN_LISTEN for link in links):
                    found.append(child)
        return found

    def kill(self):
        self.http.close()
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


@pytest.fixture
def serve(where, tmp_path):
    servers, numbers = [], count()

    def start(*options, program=("-m", "adgrove"), keys=KEYS):
        """A later `--data` takes the place of the first, as for a node on another machine."""
        command = [sys.executable, *program, "serve", *where, "--port", "0", *map(str, options)]
        environment = {"ADGROVE_API_KEY": keys.api, "ADGROVE_ADMIN_KEY": keys.admin}
        server = Server(command, tmp_path / f"server-{next(numbers)}.log", environment)
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.kill()


PRELOADING = """
from adgrove.service.process.children import CONTEXT
CONTEXT.set_forkserver_preload(["adgrove.service.process.worker_process", "preloaded"])
from adgrove.cli.app import main
main()
"""


@pytest.fixture
def preloading(tmp_path, monkeypatch):
    """Make a `program` for `serve` whose fork server runs some code before it starts any child."""

    def program(code):
        (tmp_path / "preloaded.py").write_text(code)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
        return "-c", PRELOADING

    return program


@pytest.fixture
def serve_node(serve, tmp_path):
    """Start a node that shares no folder with any other."""
    numbers = count()
    return lambda **how: serve("--data", tmp_path / f"node-{next(numbers)}", **how)


@pytest.fixture
def proxy(tmp_path, eventually):
    with ExitStack() as stack:
        yield lambda *servers: stack.enter_context(nginx.in_front_of(servers, tmp_path, eventually))

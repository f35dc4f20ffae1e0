"""A process that stops while it holds the embedded store's write lock."""

import fcntl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from adgrove.store.backends import sqlite

pytestmark = pytest.mark.parametrize("location", ["sqlite"], indirect=True)

IMPATIENT = """from adgrove.service.process import supervisor; supervisor._FROZEN_S = 2
from adgrove.cli.app import main; main()"""


def test_decisions_and_health_say_503_until_the_lock_is_free(site, location, monkeypatch):
    monkeypatch.setattr(sqlite, "URGENT_S", 0.2)
    site.place("a")
    with (location.data / "adgrove.db-write").open() as frozen:
        fcntl.flock(frozen, fcntl.LOCK_EX)
        assert site.call("POST", "/v1/decisions", {"placement": "p"}).status == 503
        threads = threading.active_count()
        monkeypatch.setattr(sqlite, "URGENT_S", 9999)  # Later ones do not wait at all.
        for _ in range(20):
            assert site.call("POST", "/v1/decisions", {"placement": "p"}).status == 503
        assert site.call("GET", "/healthz").status == 503
        assert threading.active_count() <= threads + 1
    site.place("a")  # It waits for the lock.
    site.wait(0)
    assert (site.shown(), site.call("GET", "/healthz").status) == (["a"], 200)


def test_writers_take_turns_and_sync_fully(store, location):
    def count(own):
        for _ in range(100):
            with own._writing.held(60):
                before = total[0]
                time.sleep(0.0002)
                total[0] = before + 1

    total = [0]
    with closing(location.open()) as other, ThreadPoolExecutor(4) as threads:
        list(threads.map(count, [store, store, other, other]))
    assert total == [400]
    with store.write() as db:
        assert db.one("PRAGMA fullfsync") == (1,)


def test_a_frozen_worker_is_replaced(serve, eventually):
    server = serve(program=("-c", IMPATIENT))
    (worker,) = server.workers()
    worker.suspend()
    assert server.http.get("/healthz").status_code == 200
    eventually(lambda: not worker.is_running())
    assert "A worker froze" in server.log.read_text()

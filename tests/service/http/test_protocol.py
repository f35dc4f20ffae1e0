"""Connections that stall, half-close or send too much, against the real program."""

import json
import re
import socket
import time
from contextlib import ExitStack, suppress
from email.utils import parsedate_to_datetime

import pytest

pytestmark = pytest.mark.parametrize("location", ["sqlite"], indirect=True)

HEALTH = b"GET /healthz HTTP/1.1\r\n\r\n"
FEW_FILES = """import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (300, 300))
from adgrove.cli.app import main; main()"""


def stocked(server):
    server.ok("PUT", "placements/p", {})
    server.ok("PUT", "placements/p/offers/a", {})
    return server


def decision(server, more="", placement="p"):
    body = json.dumps({"placement": placement})
    head = f"POST /v1/decisions HTTP/1.1\r\nauthorization: Bearer {server.keys.api}\r\n{more}"
    return f"{head}content-length: {len(body)}\r\n\r\n{body}".encode()


def connect(server):
    return socket.create_connection(("127.0.0.1", server.port), 20)


def all_answers(server, requests):
    """Send, close the sending half, and read until the service closes the other."""
    with connect(server) as link:
        link.sendall(requests)
        link.shutdown(socket.SHUT_WR)
        return link.makefile("rb").read()


def statuses(answers):
    return list(map(int, re.findall(rb"HTTP/1.1 (\d+)", answers)))


def test_every_logged_decision_is_answered_before_its_connection_closes(serve, store):
    server = stocked(serve())
    plain, unusual = decision(server), decision(server, "connection: close\r\n")
    cases = [
        (plain, [200]),
        (unusual, [200]),
        (plain * 3, [200] * 3),
        (plain + plain[:-3], [200]),
        (plain + plain[:30], [200]),
        (plain + b"Hello\r\n\r\n", [200, 400]),
        (plain[:-3], []),
        (b"", []),
    ]
    for requests, wanted in cases:
        assert statuses(all_answers(server, requests)) == wanted, requests
    with store.read() as db:
        assert db.one("SELECT count(*) FROM decisions")[0] == sum(w.count(200) for _, w in cases)


def test_the_limit_on_headers_holds_however_they_arrive(serve):
    server = stocked(serve())
    for size, status in ((60_000, 200), (66_000, 431), (200_000, 431)):
        one, many = f"cookie: {'x' * size}\r\n", f"a: {'x' * 95}\r\n" * (size // 100)
        long_url = f"GET /healthz?{'x' * size} HTTP/1.1\r\n\r\n".encode()
        for request in (decision(server, one), decision(server, many)):
            assert statuses(all_answers(server, request)) == [status]
        assert (statuses(all_answers(server, long_url)) == [431]) == (status == 431)
    assert statuses(all_answers(server, decision(server) * 700)) == [200] * 700


def test_every_answer_has_the_date(serve):
    server = stocked(serve())
    for request in (decision(server), decision(server, placement="q"), HEALTH, b"Hello\r\n\r\n"):
        (date,) = re.findall(r"\r\ndate: (.*)\r\n", all_answers(server, request).decode())
        assert parsedate_to_datetime(date).timestamp() == pytest.approx(time.time(), abs=30)


def test_silent_connections_make_room_for_new_ones(serve):
    server = stocked(serve(program=("-c", FEW_FILES)))
    with ExitStack() as stack:
        for number in range(600):
            link = stack.enter_context(connect(server))
            with suppress(ConnectionError):
                link.sendall([b"", b"GET /he", decision(server)[:-3], HEALTH][number % 4])
        assert statuses(all_answers(server, decision(server))) == [200]
        assert server.http.get("/metrics").status_code == 200  # It has files left for the store.


def test_silent_connections_are_closed_and_busy_ones_are_not(serve):
    server = stocked(serve("--keep-alive-s", 1))
    with ExitStack() as stack:
        busy, *silent = [stack.enter_context(connect(server)) for _ in range(6)]
        beginnings = [b"", b"GET /he", decision(server)[:-3], decision(server), HEALTH]
        for link, sent in zip(silent, beginnings, strict=True):
            link.sendall(sent)
        for _ in range(12):
            busy.sendall(decision(server))
            assert statuses(busy.recv(65536)) == [200]
            time.sleep(0.2)
        answers = [statuses(link.makefile("rb").read()) for link in silent]
    assert answers == [[], [], [], [200], [200]]

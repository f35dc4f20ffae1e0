"""Uvicorn's HTTP protocol, extended to hand plain requests straight to the `Lane`.

A plain request is an HTTP/1.1 POST to one of the lane's paths with a server's key and a small body
of stated length, on a connection that stays open and owes no other answer. It skips ASGI, which
would cost a task and several dictionaries. Uvicorn serves every other request.
"""

import asyncio
from functools import lru_cache
from typing import Any

import httptools
from starlette.responses import Response
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from adgrove.service.access.keyring import Keyring, bearer
from adgrove.service.http.connection import HttpConnection
from adgrove.service.http.endpoints import problem
from adgrove.service.http.lane import PATHS, Lane
from adgrove.service.worker import Worker
from adgrove.store.key_hashes import hash_of

MAX_HEAD_BYTES = 64 << 10  # The head is a request's first line and its headers.
_SMALL_BODY_BYTES = 64 << 10
_OK = b"HTTP/1.1 200 OK\r\n%scontent-type: application/json\r\ncontent-length: %d\r\n\r\n%s"


def _lines(*headers: tuple[bytes, bytes]) -> bytes:
    return b"".join(b"%s: %s\r\n" % header for header in headers)


_date_line = lru_cache(1)(_lines)  # Uvicorn changes it once a second.


class _Exchange:
    """One request in the lane. It has what uvicorn reads and sets on its own request cycles."""

    response_complete = response_started = disconnected = False
    keep_alive = True
    message_event = asyncio.Event()  # Uvicorn sets it, and nothing here waits for it.
    body = b""

    def __init__(self, protocol: "_Protocol") -> None:
        self.protocol = protocol

    def answer(self, body: bytes) -> None:
        self._send(_OK % (self.protocol.common_headers(self.keep_alive), len(body), body))

    def refuse(self, response: Response) -> None:
        self._send(self.protocol.encoded(response, self.keep_alive))

    def _send(self, message: bytes) -> None:
        self.response_complete, transport = True, self.protocol.transport
        if not transport.is_closing():
            transport.write(message)
            if self.keep_alive:
                self.protocol.on_quick_response()
            else:
                transport.close()


class _Protocol(HttpConnection):
    lane: Lane
    keyring: Keyring

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._exchange: _Exchange | None = None
        self._authorization, self._key_hash = b"", ""  # The last request's.
        self._head_bytes = 0  # Of this request, as far as the parser has handed them over.
        self._held_bytes = 0  # Fed since a request began or had some body, as in an endless header.

    def read_requests(self, data: bytes) -> None:
        self._held_bytes += len(data)
        is_valid = True
        while data and is_valid:
            try:
                self.parser.feed_data(data)
                data = b""
            except httptools.HttpParserUpgrade as upgrade:
                if self.parser.get_method() == b"CONNECT":
                    return self._refuse(405, "method_not_allowed", "There is no route for CONNECT.")
                data = self._without_upgrade() + data[upgrade.args[0] :]
            except httptools.HttpParserError:
                is_valid = False
        if self._head_bytes > MAX_HEAD_BYTES or self._held_bytes > MAX_HEAD_BYTES:
            self._refuse(431, "too_large", f"Headers may take at most {MAX_HEAD_BYTES:,} bytes.")
        elif not is_valid:
            self._refuse(400, "malformed", "The request is not valid HTTP.")
        return None

    def on_message_begin(self) -> None:
        self.url, self.headers, self._exchange = b"", [], None
        self.is_in_request, self._head_bytes, self._held_bytes = True, 0, 0

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.append((name.lower(), value))
        self._head_bytes += len(name) + len(value) + 4  # With ": " and the line's end.

    def on_headers_complete(self) -> None:
        self._head_bytes += len(self.url)
        if self._head_bytes > MAX_HEAD_BYTES:
            raise OverflowError  # It stops the parser, and `read_requests` then answers.
        if self.parser.should_upgrade():
            return
        if self.url in PATHS and self._is_plain():
            self.cycle = self._exchange = _Exchange(self)
        else:
            url, headers = self.url, self.headers
            super().on_message_begin()
            self.url = url
            for header in headers:
                super().on_header(*header)
            super().on_headers_complete()
        self.is_in_body, self._held_bytes = True, 0

    def on_body(self, body: bytes) -> None:
        self._held_bytes = 0
        if self._exchange:
            self._exchange.body += body
        else:
            super().on_body(body)

    def on_message_complete(self) -> None:
        self.is_in_request = self.is_in_body = False
        if self._exchange:
            self.lane.enter(self.url, self._exchange)
        elif not self.parser.should_upgrade():
            super().on_message_complete()

    def common_headers(self, keep_alive: bool) -> bytes:
        date = _date_line(*self.server_state.default_headers)
        return date if keep_alive else date + b"connection: close\r\n"

    def encoded(self, response: Response, keep_alive: bool) -> bytes:
        start = STATUS_LINE[response.status_code] + self.common_headers(keep_alive)
        return start + _lines(*response.raw_headers) + b"\r\n" + response.body

    def _is_plain(self) -> bool:
        headers, parser = dict(self.headers), self.parser
        if (authorization := headers.get(b"authorization", b"")) != self._authorization:
            self._authorization, self._key_hash = authorization, hash_of(bearer(authorization))
        key = self.keyring.by_hash.get(self._key_hash)
        return (
            parser.get_method() == b"POST"
            and parser.should_keep_alive()
            and parser.get_http_version() == "1.1"
            and b"expect" not in headers
            and (self.cycle is None or self.cycle.response_complete)
            and not self.flow.write_paused
            and 0 < int(headers.get(b"content-length", 0)) <= _SMALL_BODY_BYTES
            and key is not None
            and key.role in ("decide", "admin")
        )

    def _without_upgrade(self) -> bytes:
        """Start a new parser, and return the head, less its `Upgrade`, for it to read again.

        The parser drops the body of a request that offers another protocol, as Java's client and
        `curl --http2` do.
        """
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        self.parser = httptools.HttpRequestParser(self)
        kept = _lines(*(pair for pair in self.headers if pair[0] != b"upgrade"))
        return b"%s %s HTTP/%s\r\n%s\r\n" % (method, self.url, version, kept)

    def _refuse(self, status: int, code: str, message: str) -> None:
        self.hang_up(self.encoded(problem(status, code, message), keep_alive=False))


def protocol_for(worker: Worker, most_connections: int) -> type[HttpToolsProtocol]:
    shared = {"lane": Lane(worker), "keyring": worker.keyring, "most_connections": most_connections}
    return type("Protocol", (_Protocol,), shared)

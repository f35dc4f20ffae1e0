"""Uvicorn's HTTP protocol, with a turning into the fast lane for plain decisions.

Uvicorn's parser reads requests, and uvicorn serves each one that is at all unusual. A caller's
heads mostly repeat byte for byte, so one that the parser has found plain is not parsed again.
"""

import asyncio
from hmac import compare_digest
from typing import Any

import httptools
from starlette.responses import Response
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from adgrove.service.config import Keys
from adgrove.service.http.endpoints import access_of, problem
from adgrove.service.http.lane import Lane
from adgrove.service.worker import Worker

MAX_HEAD_BYTES = 64 << 10
_SMALL_BODY_BYTES = 64 << 10
_SMALL_HEAD_BYTES, _MOST_HEADS = 1024, 4096
_OK = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n%s\r\n%s"
_CLOSE = b"connection: close\r\n"


class _Exchange:
    """One request in the lane. It has what uvicorn reads and sets on its own request cycles."""

    response_complete = response_started = disconnected = False
    keep_alive = True
    message_event = asyncio.Event()  # Uvicorn sets it, and nothing here waits for it.

    def __init__(self, protocol: "_Protocol", body: bytes = b"") -> None:
        self.protocol, self.body = protocol, body

    def answer(self, body: bytes) -> None:
        self._send(_OK % (len(body), b"" if self.keep_alive else _CLOSE, body))

    def refuse(self, response: Response) -> None:
        headers = b"".join(b"%s: %s\r\n" % header for header in response.raw_headers)
        ending = b"\r\n" if self.keep_alive else _CLOSE + b"\r\n"
        self._send(STATUS_LINE[response.status_code] + headers + ending + response.body)

    def _send(self, message: bytes) -> None:
        self.response_complete, transport = True, self.protocol.transport
        if not transport.is_closing():
            transport.write(message)
            if self.keep_alive:
                self.protocol.finish()
            else:
                transport.close()


class _Protocol(HttpToolsProtocol):
    lane: Lane
    keys: Keys
    plain_heads: dict[bytes, int]  # The length of each one's body. All connections share it.
    cycle: Any

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._exchange: _Exchange | None = None
        self._idle_timer: asyncio.TimerHandle | None = None
        self._admitted = b""  # The last valid authorization on this connection.
        self._head_bytes: int | None = None  # None outside a request's head.
        self._is_between_requests = True

    def data_received(self, data: bytes) -> None:
        if self.timeout_keep_alive_task:
            self._unset_keepalive_if_required()
        if not self._is_between_requests:
            return self._parse(data)
        head, _, body = data.partition(b"\r\n\r\n")
        if self.plain_heads.get(head) == len(body) and self._is_free():
            self.cycle = _Exchange(self, body)
            return self.lane.enter(self.cycle)
        self._exchange = None
        self._parse(data)
        if self._is_between_requests and self._exchange and self._exchange.body == body:
            self._remember(head, len(body))
        return None

    def _remember(self, head: bytes, body_bytes: int) -> None:
        if len(self.plain_heads) >= _MOST_HEADS:
            self.plain_heads.clear()
        if len(head) <= _SMALL_HEAD_BYTES:
            self.plain_heads[head] = body_bytes

    def _parse(self, data: bytes) -> None:
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        while data:
            try:
                self.parser.feed_data(data)
                data = b""
            except httptools.HttpParserUpgrade as upgrade:
                data = self._without_upgrade() + data[upgrade.args[0] :]
            except httptools.HttpParserError:
                return self._hang_up(400, "malformed", "The request is not valid HTTP.")
        if self._head_bytes and self._head_bytes > MAX_HEAD_BYTES:
            self._hang_up(431, "too_large", f"Headers may take at most {MAX_HEAD_BYTES:,} bytes.")
        return None

    def on_message_begin(self) -> None:
        self.url, self.headers, self._exchange, self._head_bytes = b"", [], None, 0
        self._is_between_requests = False

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.append((name.lower(), value))

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        if self.parser.should_upgrade():
            return
        if self.url == b"/v1/decisions" and self._is_plain():
            self.cycle = self._exchange = _Exchange(self)
            return
        url, headers = self.url, self.headers
        super().on_message_begin()
        self.url = url
        for header in headers:
            super().on_header(*header)
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if self._exchange:
            self._exchange.body += body
        else:
            super().on_body(body)

    def on_message_complete(self) -> None:
        # After a request that closes the connection, the parser drops whatever follows.
        self._is_between_requests = self.parser.should_keep_alive()
        if self._exchange:
            self.lane.enter(self._exchange)
        elif not self.parser.should_upgrade():
            super().on_message_complete()

    def finish(self) -> None:
        """Go on to the next request. One timer, seldom reset, closes an idle connection."""
        if self.pipeline or self.flow.read_paused:
            self.on_response_complete()
        elif self._idle_timer is None:
            self._close_if_idle(None)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._idle_timer:
            self._idle_timer.cancel()

    def _close_if_idle(self, earlier: Any) -> None:
        if self.cycle is earlier and earlier.response_complete:
            self.transport.close()
        else:
            self._idle_timer = self.loop.call_later(
                self.timeout_keep_alive, self._close_if_idle, self.cycle
            )

    def _is_plain(self) -> bool:
        headers, parser = dict(self.headers), self.parser
        return (
            parser.get_method() == b"POST"
            and parser.should_keep_alive()
            and parser.get_http_version() == "1.1"
            and b"expect" not in headers
            and self._is_free()
            and 0 < int(headers.get(b"content-length", 0)) <= _SMALL_BODY_BYTES
            and self._admits(headers.get(b"authorization", b""))
        )

    def _is_free(self) -> bool:
        return (self.cycle is None or self.cycle.response_complete) and not self.flow.write_paused

    def _admits(self, authorization: bytes) -> bool:
        if not compare_digest(authorization, self._admitted):
            if access_of(self.keys, authorization) == "anyone":
                return False
            self._admitted = authorization
        return bool(authorization)

    def _without_upgrade(self) -> bytes:
        """Start a new parser, and return the head for it to read again.

        The parser drops the body of a request that offers another protocol, as Java's client and
        `curl --http2` do. A CONNECT, which it would stop at again, is not served anyway.
        """
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        if method == b"CONNECT":
            self._hang_up(405, "method_not_allowed", "There is no route for CONNECT.")
            return b""
        self.parser = httptools.HttpRequestParser(self)
        kept = b"".join(b"%s: %s\r\n" % pair for pair in self.headers if pair[0] != b"upgrade")
        return b"%s %s HTTP/%s\r\n%s\r\n" % (method, self.url, version, kept)

    def _hang_up(self, status: int, code: str, message: str) -> None:
        exchange = _Exchange(self)
        exchange.keep_alive = False
        exchange.refuse(problem(status, code, message))


def protocol_for(worker: Worker, keys: Keys) -> type[HttpToolsProtocol]:
    return type("Protocol", (_Protocol,), {"lane": Lane(worker), "keys": keys, "plain_heads": {}})

"""A fast lane for `POST /v1/decisions`, past ASGI.

A task for each request, and taking each through every step alone, cost more than the model does.
So the plain requests that arrive together are decided together, step by step, and wait for one
commit. Uvicorn still parses them, and takes every request that is at all unusual.
"""

import asyncio
import time
from functools import partial
from typing import Any

import msgspec
from starlette.responses import Response
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from adgrove.service.config import Keys
from adgrove.service.decider import Drawn
from adgrove.service.endpoints import access_of, count_latency, decoded, error_response
from adgrove.service.messages import DecisionAnswer, DecisionRequest
from adgrove.service.node import Node

_MOST_TOGETHER = 16  # So that one group is decided while the one before it is being synced.
_SMALL_BODY_BYTES = 64 << 10
_OK = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n%s\r\n%s"
_CLOSE = b"connection: close\r\n"

_decode = msgspec.json.Decoder(DecisionRequest).decode
_encode = msgspec.json.Encoder().encode


class _Exchange:
    """One request in the lane. It has what uvicorn reads and sets on its own request cycles."""

    response_complete = response_started = disconnected = False
    keep_alive = True
    body = b""
    message_event = asyncio.Event()  # Uvicorn sets it, and nothing here waits for it.

    def __init__(self, protocol: "_Protocol") -> None:
        self.protocol = protocol

    def answer(self, answer: DecisionAnswer) -> None:
        body = _encode(answer)
        self._send(_OK % (len(body), b"" if self.keep_alive else _CLOSE, body))

    def refuse(self, response: Response) -> None:
        headers = b"".join(b"%s: %s\r\n" % header for header in response.raw_headers)
        ending = b"\r\n" if self.keep_alive else _CLOSE + b"\r\n"
        self._send(STATUS_LINE[response.status_code] + headers + ending + response.body)

    def _send(self, message: bytes) -> None:
        self.response_complete, transport = True, self.protocol.transport
        if not transport.is_closing():
            transport.write(message)
            if not self.keep_alive:
                transport.close()
            self.protocol.finish()


class _Lane:
    def __init__(self, node: Node) -> None:
        self._node, self._loop = node, asyncio.get_running_loop()
        self._arrived: list[_Exchange] = []
        self._since = 0.0
        self._detours: set[asyncio.Task[None]] = set()

    def enter(self, exchange: _Exchange) -> None:
        if not self._arrived:
            self._since = time.perf_counter()
            self._loop.call_soon(self._decide)
        self._arrived.append(exchange)

    def _decide(self) -> None:
        group, self._arrived = self._arrived[:_MOST_TOGETHER], self._arrived[_MOST_TOGETHER:]
        drawn = [(exchange, own) for exchange in group if (own := self._draw(exchange))]
        if drawn:
            log = self._node.decider.log
            answers = [(exchange, log(own)) for exchange, own in drawn]
            self._node.writer.flush().add_done_callback(partial(self._answer, answers, self._since))
        if self._arrived:
            self._loop.call_soon(self._decide)

    def _draw(self, exchange: _Exchange) -> Drawn | None:
        decider = self._node.decider
        try:
            request = decoded(_decode, exchange.body)
            if live := decider.current(request):
                return decider.draw(live, request)
            self._detours.add(task := self._loop.create_task(self._detour(exchange, request)))
            task.add_done_callback(self._detours.discard)
        except Exception as error:
            self._refuse(exchange, error)
        return None

    async def _detour(self, exchange: _Exchange, request: DecisionRequest) -> None:
        """Decide alone, after a look at the store's catalog."""
        started = time.perf_counter()
        try:
            answer = await self._node.decide(request)
        except Exception as error:
            self._refuse(exchange, error)
        else:
            exchange.answer(answer)
            count_latency(self._node, time.perf_counter() - started)

    def _answer(
        self,
        answers: list[tuple[_Exchange, DecisionAnswer]],
        since: float,
        committed: "asyncio.Future[None]",
    ) -> None:
        if isinstance(error := committed.exception(), Exception):
            for exchange, _ in answers:
                self._refuse(exchange, error)
            return
        for exchange, answer in answers:
            exchange.answer(answer)
        count_latency(self._node, time.perf_counter() - since, len(answers))

    def _refuse(self, exchange: _Exchange, error: Exception) -> None:
        response = error_response(error)
        self._node.counters["errors", str(response.status_code)] += 1
        exchange.refuse(response)


class _Protocol(HttpToolsProtocol):
    lane: _Lane
    keys: Keys
    cycle: Any
    _exchange: _Exchange | None = None
    _idle_timer: asyncio.TimerHandle | None = None

    def finish(self) -> None:
        """Go on to the next request. One timer, seldom reset, closes an idle connection."""
        if self.pipeline or self.flow.read_paused:
            self.on_response_complete()
        elif self._idle_timer is None:
            self._idle_timer = self.loop.call_later(
                self.timeout_keep_alive, self._close_if_idle, self.cycle
            )

    def _close_if_idle(self, earlier: Any) -> None:
        if self.cycle is earlier and earlier.response_complete:
            self.transport.close()
        else:
            self._idle_timer = self.loop.call_later(
                self.timeout_keep_alive, self._close_if_idle, self.cycle
            )

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._idle_timer:
            self._idle_timer.cancel()

    def on_headers_complete(self) -> None:
        if self.url == b"/v1/decisions" and self._is_plain():
            self.cycle = self._exchange = _Exchange(self)
        else:
            self._exchange = None
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if self._exchange:
            self._exchange.body += body
        else:
            super().on_body(body)

    def on_message_complete(self) -> None:
        if self._exchange:
            self.lane.enter(self._exchange)
        else:
            super().on_message_complete()

    def _is_plain(self) -> bool:
        headers, parser = dict(self.headers), self.parser
        return (
            parser.get_method() == b"POST"
            and parser.should_keep_alive()
            and parser.get_http_version() == "1.1"
            and not (self.expect_100_continue or self.flow.write_paused or b"upgrade" in headers)
            and (self.cycle is None or self.cycle.response_complete)
            and 0 < int(headers.get(b"content-length", 0)) <= _SMALL_BODY_BYTES
            and access_of(self.keys, headers.get(b"authorization", b"")) != "anyone"
        )


def protocol_for(node: Node, keys: Keys) -> type[HttpToolsProtocol]:
    return type("Protocol", (_Protocol,), {"lane": _Lane(node), "keys": keys})

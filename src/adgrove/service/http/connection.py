"""The life of one connection: when it times out, gives way to a new one, or hangs up."""

import asyncio
import heapq
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_STALL_S = 30  # The longest silence before the first request, or in the middle of any.
_MOST_DISCARDED_BYTES = 1 << 20


class HttpConnection(HttpToolsProtocol):
    """A subclass reads the requests, and keeps `is_in_request` and `is_in_body` true.

    `cycle` is uvicorn's name for the newest request and its answer. `pipeline` holds the requests
    that wait for an earlier one's answer.
    """

    most_connections: int  # Of this process.
    cycle: Any

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.is_in_request = self.is_in_body = False
        self.active_s = self.loop.time()  # When it last received or answered.
        self._final_bytes: bytes | None = None  # Once set, no more requests are read.
        self._has_sent_final = self._has_client_finished = False
        self._discarded_bytes = 0

    def read_requests(self, data: bytes) -> None:
        raise NotImplementedError

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        if len(self.connections) >= self.most_connections:
            self._make_room()
        super().connection_made(transport)
        self._close_if_silent()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._timer.cancel()
        self._unset_keepalive_if_required()

    def data_received(self, data: bytes) -> None:
        if self._final_bytes is None:
            self.active_s = self.loop.time()
            if self.timeout_keep_alive_task:
                self._unset_keepalive_if_required()
            self.read_requests(data)
        else:
            self._discarded_bytes += len(data)
            if self._discarded_bytes > _MOST_DISCARDED_BYTES:
                self.transport.close()

    def eof_received(self) -> bool:  # type: ignore[override]
        """A client that has closed its sending half may still be waiting for its answers."""
        self._has_client_finished = True
        self.hang_up(b"")
        return True

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self.active_s = self.loop.time()
        self._end_if_answered()

    def on_quick_response(self) -> None:
        """Like `on_response_complete`, but usually without the cost of setting a timer."""
        if self.pipeline or self.flow.read_paused or self._final_bytes is not None:
            self.on_response_complete()
        else:
            self.active_s = self.loop.time()

    def hang_up(self, final_bytes: bytes) -> None:
        """Answer the requests that have arrived whole, then send these bytes and close."""
        self._final_bytes = self._final_bytes or final_bytes
        self._end_if_answered()

    @property
    def _owes_answer(self) -> bool:
        is_unanswered = self.cycle is not None and not self.cycle.response_complete
        return bool(self.pipeline) or (is_unanswered and not self.is_in_body)

    @property
    def _waits_for_client(self) -> bool:
        return self.flow.write_paused or not self._owes_answer

    def _end_if_answered(self) -> None:
        if self._final_bytes is None or self._owes_answer or self.transport.is_closing():
            return
        if not self._has_sent_final:
            self._has_sent_final = True
            if self.cycle:
                self.cycle.disconnected = True
            self.transport.write(self._final_bytes)
            # Closing with input unread would reset the connection, and could lose the answer.
            self.transport.write_eof()
        if self._has_client_finished:
            self.transport.close()

    def _close_if_silent(self) -> None:
        stall_s = min(_STALL_S, self.timeout_keep_alive)
        is_between_requests = self.cycle is not None and not self.is_in_request
        allowed_s = self.timeout_keep_alive if is_between_requests else stall_s
        if self._waits_for_client and self.loop.time() - self.active_s >= allowed_s:
            self.transport.close()
        self._timer = self.loop.call_later(stall_s / 4, self._close_if_silent)

    def _make_room(self) -> None:
        """Drop the connections that have been silent longest, many at once to share the search."""
        others = cast("set[HttpConnection]", self.connections)
        silent = (other for other in others if other._waits_for_client)
        for other in heapq.nsmallest(len(others) // 16 + 1, silent, lambda own: own.active_s):
            others.discard(other)
            other.transport.abort()

"""A fast lane for `POST /v1/decisions`, past ASGI.

A task for each request, and taking each through every step alone, cost more than the model does.
So the requests that arrive together take each step in turn, which keeps its code and data in the
processor's cache, and then wait for one commit.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, Protocol, TypeAlias

import msgspec
from starlette.responses import Response

from adgrove.service.deciding.decider import Pending, estimate_together
from adgrove.service.http.endpoints import count_latency, decoded, error_response
from adgrove.service.messages import DecisionAnswer, DecisionRequest
from adgrove.service.worker import Worker

_MOST_TOGETHER = 64  # More would hardly save time, and would keep other work waiting.

_decode = msgspec.json.Decoder(DecisionRequest).decode
_encode = msgspec.json.Encoder().encode


class Exchange(Protocol):
    body: bytes

    def answer(self, body: bytes) -> None: ...

    def refuse(self, response: Response) -> None: ...


Request: TypeAlias = tuple[Exchange, Any]  # With the result of its last step.
Group: TypeAlias = list[Request]


class Lane:
    def __init__(self, worker: Worker) -> None:
        self._worker, self._loop = worker, asyncio.get_running_loop()
        self._arrived: list[Exchange] = []
        self._since = 0.0
        self._detours: set[asyncio.Task[None]] = set()

    def enter(self, exchange: Exchange) -> None:
        if not self._arrived:
            self._since = time.perf_counter()
            self._loop.call_soon(self._decide)
        self._arrived.append(exchange)

    def _decide(self) -> None:
        taken, self._arrived = self._arrived[:_MOST_TOGETHER], self._arrived[_MOST_TOGETHER:]
        decider = self._worker.decider
        group = self._take(self._begin, [(exchange, exchange) for exchange in taken])
        with suppress(Exception):  # Then `draw` estimates each alone, and only the culprit fails.
            estimate_together(pending for _, pending in group)
        group = self._take(decider.draw, self._while_budgets_are_current(group))
        for step in (decider.log, _encode):
            group = self._take(step, group)
        if group:
            self._worker.writer.flush().add_done_callback(partial(self._answer, group, self._since))
        if self._arrived:
            self._loop.call_soon(self._decide)

    def _take(self, step: Callable[[Any], Any], group: Iterable[Request]) -> Group:
        """Take each request one step on. One that fails is refused, and the rest go on."""
        going_on = []
        for exchange, state in group:
            try:
                if result := step(state):
                    going_on.append((exchange, result))
            except Exception as error:
                self._refuse(exchange, error)
        return going_on

    def _begin(self, exchange: Exchange) -> Pending | None:
        request, decider = decoded(_decode, exchange.body), self._worker.decider
        if live := decider.current(request):
            return decider.begin(live, request)
        self._detour(exchange, self._worker.decide(request))
        return None

    def _while_budgets_are_current(self, group: Group) -> Iterator[Request]:
        """Any draw may use up what this worker can hold unheard, so each is checked in its turn."""
        is_behind = self._worker.decider.budgets.is_behind
        for exchange, pending in group:
            if is_behind():
                self._detour(exchange, self._worker.finish(pending))
            else:
                yield exchange, pending

    def _detour(self, exchange: Exchange, deciding: Awaitable[DecisionAnswer]) -> None:
        """Let a request that must wait for the store go on alone."""
        self._detours.add(task := self._loop.create_task(self._answer_alone(exchange, deciding)))
        task.add_done_callback(self._detours.discard)

    async def _answer_alone(self, exchange: Exchange, deciding: Awaitable[DecisionAnswer]) -> None:
        started = time.perf_counter()
        try:
            answer = await deciding
        except Exception as error:
            self._refuse(exchange, error)
        else:
            exchange.answer(_encode(answer))
            count_latency(self._worker, time.perf_counter() - started)

    def _answer(self, group: Group, since: float, committed: "asyncio.Future[None]") -> None:
        if isinstance(error := committed.exception(), Exception):
            for exchange, _ in group:
                self._refuse(exchange, error)
            return
        for exchange, body in group:
            exchange.answer(body)
        count_latency(self._worker, time.perf_counter() - since, len(group))

    def _refuse(self, exchange: Exchange, error: Exception) -> None:
        response = error_response(error)
        self._worker.counters["errors", str(response.status_code)] += 1
        exchange.refuse(response)

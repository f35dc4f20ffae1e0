"""A fast lane for decisions and impressions, past ASGI, whose task for each request costs more
than the model does. It leads to the same code as their routes.
"""

import asyncio
import time
from functools import partial
from typing import Protocol

import msgspec
from starlette.responses import Response

from adgrove.service.http.endpoints import count_latency, decoded, error_response
from adgrove.service.messages import DecisionAnswer, DecisionRequest, OutcomeAnswer, TokenRequest
from adgrove.service.worker import Worker

_DECISIONS = b"/v1/decisions"
PATHS = (_DECISIONS, b"/v1/impressions")

_decode = msgspec.json.Decoder(DecisionRequest).decode
_decode_token = msgspec.json.Decoder(TokenRequest).decode
_encode = msgspec.json.Encoder().encode


class Exchange(Protocol):
    """One request on a connection, and the way to answer it."""

    body: bytes

    def answer(self, body: bytes) -> None: ...

    def refuse(self, response: Response) -> None: ...


class Lane:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker

    def enter(self, path: bytes, exchange: Exchange) -> None:
        reply = partial(self._reply, exchange, time.perf_counter())
        try:
            if path == _DECISIONS:
                self._worker.decider.submit(decoded(_decode, exchange.body), reply)
            else:
                self._worker.outcomes.submit_impression(
                    decoded(_decode_token, exchange.body).token, reply
                )
        except Exception as error:  # Not at once, since the parser is still inside this request.
            asyncio.get_running_loop().call_soon(reply, error)

    def _reply(
        self,
        exchange: Exchange,
        started_s: float,
        result: DecisionAnswer | OutcomeAnswer | Exception,
    ) -> None:
        if isinstance(result, Exception):
            response = error_response(result)
            self._worker.counters["errors", str(response.status_code)] += 1
            exchange.refuse(response)
        else:
            exchange.answer(_encode(result))
            if isinstance(result, DecisionAnswer):
                count_latency(self._worker, time.perf_counter() - started_s)

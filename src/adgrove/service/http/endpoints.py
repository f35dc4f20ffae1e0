"""From an ASGI call to a typed handler and back: keys, limits, decoding and errors."""

import logging
import time
from bisect import bisect_left
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar, get_type_hints
from urllib.parse import parse_qsl

import msgspec
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from adgrove.errors import AdgroveError, suggest
from adgrove.service.config import Access, Keys
from adgrove.service.worker import Worker
from adgrove.store.backend import StoreUnavailable
from adgrove.store.catalog.changes import from_form
from adgrove.store.refusals import Refusal

Query = TypeVar("Query", bound=msgspec.Struct)

MAX_BODY_BYTES = 1 << 20
STORE_FAILED = "The store cannot be reached or written. Try again."
LATENCY_BOUNDS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)
LATENCY_LABELS = (*map(str, LATENCY_BOUNDS_S), "+Inf")

_JSON = (b"content-type", b"application/json")
_encode = msgspec.json.Encoder().encode


class Unauthorized(Refusal):
    status, code = 401, "unauthorized"


class Forbidden(Refusal):
    status, code = 403, "forbidden"


class TooLarge(Refusal):
    status, code = 413, "too_large"


class Malformed(Refusal):
    code = "malformed"


class Problem(msgspec.Struct):
    code: str
    message: str


class ErrorAnswer(msgspec.Struct):
    error: Problem


@dataclass(frozen=True)
class Route:
    """The handler takes the worker, then by name the path's parts, `query`, `body` and `scope`.

    Its annotations and docstring are also the route's OpenAPI description. `query` is a struct of
    the query parameters. Without it a route refuses any, unless it needs no key: sites and browsers
    add their own to public links.
    """

    method: str
    path: str
    handler: Callable[..., Awaitable[Any]]
    access: Access = "admin"
    max_body_bytes: int = MAX_BODY_BYTES
    status: int = 200
    media_type: str = "application/json"
    body: type | None = None  # A type that is made at run time, and so cannot be an annotation.

    @property
    def hints(self) -> dict[str, Any]:
        return get_type_hints(self.handler) | ({"body": self.body} if self.body else {})


class _NoQuery(msgspec.Struct):
    pass


class _Request(NamedTuple):
    route: Route
    decode: Callable[[bytes], Any] | None
    query: type[msgspec.Struct] | None
    wants_scope: bool


class Endpoint:
    """The routes of one path, as an ASGI application."""

    def __init__(self, routes: list[Route], worker: Worker, keys: Keys) -> None:
        self._worker, self._keys = worker, keys
        self._by_method = {route.method: _request_of(route) for route in routes}
        self._is_timed = routes[0].path == "/v1/decisions"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()
        request = self._by_method.get(scope["method"]) or self._by_method["GET"]
        route, decode = request.route, request.decode
        try:
            self._admit(route, scope)
            arguments = _path_parameters(scope["path_params"]) if "path_params" in scope else {}
            if request.query:
                arguments["query"] = query_of(request.query, scope)
            elif scope["query_string"] and route.access != "anyone":
                query_of(_NoQuery, scope)
            if decode:
                arguments["body"] = decoded(decode, await _body(receive, route.max_body_bytes))
            if request.wants_scope:
                arguments["scope"] = scope
            answer = await route.handler(self._worker, **arguments)
        except Exception as error:
            answer = error_response(error)
            if route.access != "anyone":
                self._worker.counters["errors", str(answer.status_code)] += 1
        if isinstance(answer, Response):
            return await answer(scope, receive, send)
        body = _encode(answer)
        headers = [_JSON, (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": route.status, "headers": headers})
        await send({"type": "http.response.body", "body": body})
        if self._is_timed:
            count_latency(self._worker, time.perf_counter() - started)
        return None

    def _admit(self, route: Route, scope: Scope) -> None:
        headers = dict(scope["headers"])
        if route.access != "anyone":
            access = access_of(self._keys, headers.get(b"authorization", b""))
            if access == "anyone":
                raise Unauthorized("Send a valid key, as the header `Authorization: Bearer KEY`.")
            if access != route.access and access != "admin":
                raise Forbidden("This route needs the admin key.")
        if int(headers.get(b"content-length", 0)) > route.max_body_bytes:
            raise _too_large(route.max_body_bytes)


def access_of(keys: Keys, authorization: bytes) -> Access:
    scheme, _, key = authorization.partition(b" ")
    return keys.access(key.strip()) if scheme.lower() == b"bearer" else "anyone"


def count_latency(worker: Worker, spent_s: float, decisions: int = 1) -> None:
    worker.counters["latency", LATENCY_LABELS[bisect_left(LATENCY_BOUNDS_S, spent_s)]] += decisions
    worker.counters["latency_us", ""] += int(spent_s * 1e6) * decisions


def error_response(error: Exception) -> Response:
    if isinstance(error, Refusal):
        return problem(error.status, error.code, str(error))
    if isinstance(error, StoreUnavailable):  # Its message, which has a path, is for the operator.
        return problem(503, "unavailable", STORE_FAILED)
    if isinstance(error, AdgroveError):
        return problem(Refusal.status, Refusal.code, str(error))
    logging.getLogger("adgrove").error("A request failed.", exc_info=error)
    return problem(500, "internal", "The service failed. Its log has the cause.")


def problem(
    status: int, code: str, message: str, headers: Mapping[str, str] | None = None
) -> Response:
    usual = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}.get(status)
    body = _encode(ErrorAnswer(Problem(code, message)))
    return Response(body, status, headers or usual, "application/json")


def _request_of(route: Route) -> _Request:
    hints = route.hints
    kind = hints.get("body")
    decode = kind if kind in (None, bytes) else msgspec.json.Decoder(kind).decode
    return _Request(route, decode, hints.get("query"), "scope" in hints)


def query_of(kind: type[Query], scope: Scope) -> Query:
    """Read the query parameters that are fields of `kind`, and refuse any other."""
    known, given = kind.__struct_encode_fields__, {}
    for name, value in parse_qsl(scope["query_string"].decode(errors="replace"), True):
        if name not in known:
            hint = suggest(name[:200], known) if known else "This route takes none."
            raise Refusal(f"There is no query parameter {name[:200]!r}. {hint}")
        if name in given:
            raise Refusal(f"The query parameter {name!r} is given twice.", name)
        given[name] = value
    return from_form(kind, given)


def _path_parameters(given: dict[str, str]) -> dict[str, Any]:
    for name, value in given.items():
        if not value.isprintable():
            raise Refusal(f"The {name} in the path has a character that cannot be printed.")
    return dict(given)


async def _body(receive: Receive, limit: int) -> bytes:
    parts, size = [], 0
    while True:
        message = await receive()
        if message["type"] != "http.request":
            raise Malformed("The connection closed before the body was complete.")
        parts.append(message.get("body", b""))
        if (size := size + len(parts[-1])) > limit:
            raise _too_large(limit)
        if not message.get("more_body"):
            return b"".join(parts)


def decoded(decode: Callable[[bytes], Any], body: bytes) -> Any:
    try:
        return decode(body if body or decode is bytes else b"{}")
    except msgspec.ValidationError as error:
        raise Refusal(f"{str(error)[:500]}.") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        hint = (
            " JSON has no NaN or Infinity: send null." if b"NaN" in body or b"Inf" in body else ""
        )
        raise Malformed(f"The body is not valid JSON. {error}.{hint}") from None
    except RecursionError:
        raise Refusal("The body is nested too deeply.") from None


def _too_large(limit: int) -> TooLarge:
    return TooLarge(f"The body may have at most {limit:,} bytes.")

"""From an ASGI call to a typed handler and back: keys, limits, decoding and errors."""

import logging
import time
from bisect import bisect_left
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, TypeVar, get_type_hints
from urllib.parse import parse_qsl

import msgspec
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from adgrove.errors import AdgroveError, suggest
from adgrove.service.access.authors import acting
from adgrove.service.access.keyring import bearer
from adgrove.service.access.origins import PREFLIGHT_HEADERS, cors_headers
from adgrove.service.access.seller_keys import Sellers, admit_seller, as_told_to
from adgrove.service.dashboard import lost
from adgrove.service.worker import Worker
from adgrove.store.backend import StoreUnavailable
from adgrove.store.catalog.conversions import from_form
from adgrove.store.key_hashes import NamedKey
from adgrove.store.refusals import Forbidden, Refusal, Unauthorized

Query = TypeVar("Query", bound=msgspec.Struct)

MAX_BODY_BYTES = 1 << 20
MAX_BROWSER_BODY_BYTES = 8 << 10
STORE_FAILED = "The store cannot be reached or written. Try again."
LATENCY_BOUNDS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)
LATENCY_LABELS = (*map(str, LATENCY_BOUNDS_S), "+Inf")

_RETRY = {"retry-after": "1"}
_JSON = (b"content-type", b"application/json")
_encode = msgspec.json.Encoder().encode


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
    """The handler takes the worker, then by name the path's parts and any of `query`, `body`,
    `scope`, `key` and `seller`, which is the advertiser of an advertiser's key and else None.

    Its annotations and docstring are also the route's OpenAPI description. `query` is a struct of
    the query parameters. Without it a route refuses any, unless it needs no key: sites and browsers
    add their own to public links.

    `access` is the least role that may call it. Browser and advertiser keys are refused, unless it
    has a handler `for_browsers`, or says how `sellers` are limited to their own.
    """

    method: str
    path: str
    handler: Callable[..., Awaitable[Any]]
    access: Literal["anyone", "decide", "admin"] = "admin"
    max_body_bytes: int = MAX_BODY_BYTES
    status: int = 200
    media_type: str = "application/json"
    body: type | None = None  # A type that is made at run time, and so cannot be an annotation.
    for_browsers: Callable[..., Awaitable[Any]] | None = None
    sellers: Sellers = "closed"
    answer: type | None = None  # Of its JSON, where the handler makes the response itself.

    @property
    def hints(self) -> dict[str, Any]:
        given = {"body": self.body, "return": self.answer}
        return get_type_hints(self.handler) | {name: own for name, own in given.items() if own}


class _NoQuery(msgspec.Struct):
    pass


class _Request(NamedTuple):
    route: Route
    decode: Callable[[bytes], Any] | None
    query: type[msgspec.Struct] | None
    extras: list[str]  # Which of `scope`, `key` and `seller` the handler takes.


class Endpoint:
    """The routes of one path, as an ASGI application."""

    def __init__(self, routes: list[Route], worker: Worker) -> None:
        self._worker = worker
        self._by_method = {route.method: _request_of(route) for route in routes}
        self._for_browsers = {
            route.method: _request_of(
                replace(route, handler=route.for_browsers, max_body_bytes=MAX_BROWSER_BODY_BYTES)
            )
            for route in routes
            if route.for_browsers
        }
        self.methods = [*self._by_method, *["OPTIONS"] * bool(self._for_browsers)]
        self._is_timed = routes[0].path == "/v1/decisions"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, headers = time.perf_counter(), dict(scope["headers"])
        origin = headers.get(b"origin", b"").decode("latin-1")
        if scope["method"] == "OPTIONS":
            return await (await self._preflight(origin))(scope, receive, send)
        request = self._by_method.get(scope["method"]) or self._by_method["GET"]
        route, key, keyring = request.route, None, self._worker.keyring
        cors: dict[str, str] = {}
        try:
            if route.access == "admin":
                await keyring.freshen()
            if route.access != "anyone":
                key = await keyring.find(bearer(headers.get(b"authorization", b"")))
                # A page may read its refusals, but not use a server's key.
                is_from_page = origin and route.for_browsers and (not key or key.role == "browser")
                if is_from_page and await keyring.allows(origin):
                    cors = cors_headers(origin)
                request = self._admitted(request, key, origin, scope)
            if int(headers.get(b"content-length", 0)) > request.route.max_body_bytes:
                raise _too_large(request.route.max_body_bytes)
            answer = await self._answer(request, key, scope, receive)
        except Exception as error:
            answer = error_response(as_told_to(key, error))
            if route.access != "anyone":
                self._worker.counters["errors", str(answer.status_code)] += 1
            elif lost.wants_a_page(Headers(scope=scope)):  # As a shopper's click link does.
                answer = lost.page(scope["path"], answer.status_code)
        if isinstance(answer, Response):
            answer.headers.update(cors)
            return await answer(scope, receive, send)
        body = _encode(answer)
        sent = [_JSON, (b"content-length", b"%d" % len(body))]
        sent += [(name.encode(), value.encode()) for name, value in cors.items()]
        await send({"type": "http.response.start", "status": route.status, "headers": sent})
        await send({"type": "http.response.body", "body": body})
        if self._is_timed:
            count_latency(self._worker, time.perf_counter() - started)
        return None

    def _admitted(
        self, request: _Request, key: NamedKey | None, origin: str, scope: Scope
    ) -> _Request:
        route = request.route
        if key is None:
            raise Unauthorized("Send a valid key, as the header `Authorization: Bearer KEY`.")
        if key.role == "browser" and route.for_browsers:
            if origin not in (key.origins or ()):
                raise _foreign(origin)
            return self._for_browsers[route.method]
        if key.role == "advertiser":
            admit_seller(key, route.sellers, route.method, scope.get("path_params", {}))
        elif key.role not in (route.access, "admin"):
            raise Forbidden(f"This route needs a key with the role {route.access!r}.")
        return request

    async def _answer(
        self, request: _Request, key: NamedKey | None, scope: Scope, receive: Receive
    ) -> Any:
        route = request.route
        arguments = _path_parameters(scope["path_params"]) if "path_params" in scope else {}
        if request.query:
            arguments["query"] = query_of(request.query, scope)
        elif scope["query_string"] and route.access != "anyone":
            query_of(_NoQuery, scope)
        if request.decode:
            arguments["body"] = decoded(request.decode, await _body(receive, route.max_body_bytes))
        if request.extras:
            extras = {"scope": scope, "key": key, "seller": key and key.advertiser}
            arguments |= {name: extras[name] for name in request.extras}
        if key is None or route.access != "admin":
            return await route.handler(self._worker, **arguments)
        with acting(key, route.method, route.path, scope["path_params"]):
            return await route.handler(self._worker, **arguments)

    async def _preflight(self, origin: str) -> Response:
        """A preflight carries no key, so any browser key's origin passes it."""
        try:
            if await self._worker.keyring.allows(origin):
                return Response(None, 204, cors_headers(origin) | PREFLIGHT_HEADERS)
        except StoreUnavailable as error:
            return error_response(error)
        return error_response(_foreign(origin))


def count_latency(worker: Worker, spent_s: float) -> None:
    worker.counters["latency", LATENCY_LABELS[bisect_left(LATENCY_BOUNDS_S, spent_s)]] += 1
    worker.counters["latency_us", ""] += int(spent_s * 1e6)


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
    usual = {401: {"www-authenticate": "Bearer"}, 429: _RETRY, 503: _RETRY}.get(status)
    body = _encode(ErrorAnswer(Problem(code, message)))
    return Response(body, status, headers or usual, "application/json")


def _request_of(route: Route) -> _Request:
    hints = route.hints
    kind = hints.get("body")
    decode = kind if kind in (None, bytes) else msgspec.json.Decoder(kind).decode
    extras: list[str] = [name for name in ("scope", "key", "seller") if name in hints]
    if route.sellers == "by_handler" and "seller" not in extras:
        raise TypeError(f"The handler of {route.path} must take `seller`.")
    return _Request(route, decode, hints.get("query"), extras)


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


def _foreign(origin: str) -> Forbidden:
    return Forbidden(f"A browser key works only from its `origins`, not from {origin[:300]!r}.")


def _too_large(limit: int) -> TooLarge:
    return TooLarge(f"The body may have at most {limit:,} bytes.")

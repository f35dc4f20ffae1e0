"""The ASGI application of one worker."""

import functools
from collections import defaultdict
from typing import Any

from msgspec import Struct
from prometheus_client import CONTENT_TYPE_LATEST
from starlette import routing
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from adgrove.service.access import key_routes
from adgrove.service.config import Keys
from adgrove.service.dashboard import lost
from adgrove.service.dashboard.routes import Dashboard
from adgrove.service.http.api import (
    campaign_routes,
    catalog_routes,
    credit_routes,
    learning_routes,
    metrics,
    purchase_routes,
    serving_routes,
)
from adgrove.service.http.endpoints import Endpoint, Route, problem
from adgrove.service.reference import openapi, viewer
from adgrove.service.selling import report_routes, statement_routes, upload_routes
from adgrove.service.worker import Worker
from adgrove.store.backend import StoreUnavailable
from adgrove.store.catalog.validation import NO_SLASH


class Health(Struct):
    status: str = "ok"


async def get_health(worker: Worker) -> Health:
    """Answer 200 while decisions are served, and 503 while the store fails."""
    if worker.writer.is_failing:
        raise StoreUnavailable
    return Health()


async def get_metrics(worker: Worker) -> Response:
    """Read the Prometheus metrics of all workers."""
    await worker.update_rollups(shards=range(0))  # They tell of no single offer or visitor.
    text = await worker.read(metrics.exposition, worker.clock())
    return Response(text, media_type=CONTENT_TYPE_LATEST)


async def get_openapi(worker: Worker) -> dict[str, Any]:
    """Read this description."""
    return _description()


ROUTES = [
    *serving_routes.ROUTES,
    *purchase_routes.ROUTES,
    *catalog_routes.ROUTES,
    *campaign_routes.ROUTES,
    *credit_routes.ROUTES,
    *report_routes.ROUTES,
    *statement_routes.ROUTES,
    *upload_routes.ROUTES,
    *learning_routes.ROUTES,
    *key_routes.ROUTES,
    Route("GET", "/healthz", get_health, "anyone"),
    Route("GET", "/metrics", get_metrics, media_type="text/plain"),
    Route("GET", "/openapi.json", get_openapi, "anyone"),
    *viewer.ROUTES,
]


class App:
    """Decisions and outcomes skip the router and its middleware."""

    def __init__(self, worker: Worker, keys: Keys) -> None:
        by_path = defaultdict(list)
        for route in ROUTES:
            by_path[route.path].append(route)
        endpoints = {path: Endpoint(routes, worker) for path, routes in by_path.items()}
        self._direct = {
            route.path: endpoints[route.path] for route in ROUTES if route.access == "decide"
        }
        routed = [routing.Route(path, own, methods=own.methods) for path, own in endpoints.items()]
        self._rest = Starlette(
            routes=[*routed, *Dashboard(worker, keys).routes],
            exception_handlers={HTTPException: _no_route},
        )
        self._rest.router.redirect_slashes = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        direct = self._direct.get(scope["path"]) if scope["method"] == "POST" else None
        await (direct or self._rest)(scope, receive, send)


@functools.cache
def _description() -> dict[str, Any]:
    return openapi.describe(ROUTES)


async def _no_route(request: Request, error: Any) -> Response:
    path = request.scope["path"]
    if lost.wants_a_page(request.headers):
        return lost.page(path, error.status_code, error.headers)
    code = "not_found" if error.status_code == 404 else "method_not_allowed"
    hint = NO_SLASH if b"%2f" in request.scope.get("raw_path", b"").lower() else "See /docs."
    message = f"There is no route {request.method} {path[:200]}. {hint}"
    return problem(error.status_code, code, message, error.headers)

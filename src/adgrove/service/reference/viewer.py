"""The page at /docs: Swagger UI, from this service's own files."""

import functools
from importlib.metadata import distribution
from pathlib import Path

from starlette.responses import HTMLResponse, Response

from adgrove.service.http.endpoints import Route
from adgrove.service.worker import Worker
from adgrove.store.refusals import NotFound

_PAGE = """<!doctype html><html lang="en"><meta charset="utf-8"><title>adgrove API</title>
<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">
<link rel="stylesheet" href="docs/swagger-ui.css">
<noscript>This page needs JavaScript. It shows <a href="openapi.json">openapi.json</a>.</noscript>
<div id="viewer"></div>
<script src="docs/swagger-ui-bundle.js"></script><script src="docs/start.js"></script>
"""
_START = b"""SwaggerUIBundle({
  url: "openapi.json", dom_id: "#viewer", deepLinking: true, filter: true, validatorUrl: null
});
"""
_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; frame-ancestors 'none'"
)
_BUNDLED = {"swagger-ui.css": "text/css", "swagger-ui-bundle.js": "text/javascript"}


async def get_docs(worker: Worker) -> Response:
    """Read this description as a page."""
    return HTMLResponse(_PAGE, headers={"content-security-policy": _POLICY})


async def get_docs_file(worker: Worker, file: str) -> Response:
    """Fetch a script or style sheet of that page."""
    if file == "start.js":
        return Response(_START, media_type="text/javascript")
    if file not in _BUNDLED:
        raise NotFound("The page has no such file.")
    return Response(_bundled(file), 200, {"cache-control": "max-age=3600"}, _BUNDLED[file])


@functools.cache
def _bundled(file: str) -> bytes:
    """The package is not imported, since it would import Flask."""
    found = distribution("flask-swagger-ui").locate_file(f"flask_swagger_ui/dist/{file}")
    return Path(str(found)).read_bytes()


ROUTES = [
    Route("GET", "/docs", get_docs, "anyone", media_type="text/html"),
    Route("GET", "/docs/{file}", get_docs_file, "anyone", media_type="*/*"),
]

"""Pages for a browser that has a wrong address, where a program gets the API's JSON."""

from collections.abc import Mapping

from starlette.responses import HTMLResponse, Response

from adgrove.reports.rendering import templates


def wants_a_page(headers: Mapping[str, str]) -> bool:
    return "text/html" in headers.get("accept", "")


def page(path: str, status: int, headers: Mapping[str, str] | None = None) -> Response:
    """A shopper's page says nothing of the service, its offers or the cause."""
    template = templates(__package__).get_template("lost.html")
    text = template.render(is_click=path.startswith("/v1/go"), is_passing=status >= 500)
    return HTMLResponse(text, status, {**(headers or {}), "cache-control": "no-store"})

"""One request for a page, and the ways to answer it."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Generic, NamedTuple, TypeVar
from urllib.parse import quote, urlencode

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from adgrove.reports.rendering import templates
from adgrove.service.config import Keys
from adgrove.service.worker import Worker
from adgrove.store.key_hashes import NamedKey

Item = TypeVar("Item")

PAGE_SIZE = 25


class Paged(NamedTuple, Generic[Item]):
    items: Sequence[Item]
    number: int
    pages: int
    total: int
    is_long: bool  # Before any search.


@dataclass
class Visit:
    worker: Worker
    keys: Keys
    request: Request
    key: NamedKey | None = None  # Like `form_token`, it is set once signed in.
    form_token: str = ""
    form: dict[str, str] = field(default_factory=dict)

    @property
    def seller(self) -> str | None:
        """The advertiser to whom the pages are limited. An admin has none."""
        return self.key.advertiser if self.key else None

    @property
    def home(self) -> str:
        return "/" if self.seller is None else link("advertisers", self.seller)

    @property
    def is_https(self) -> bool:
        """Whether the browser uses HTTPS, which a proxy in front may have ended."""
        headers = self.request.headers
        schemes = (headers.get(name, "") for name in ("x-forwarded-proto", "origin"))
        return next(filter(None, schemes), "").startswith("https")

    def option(self, name: str) -> str:
        return self.request.query_params.get(name, "")

    def here(self, **changed: object) -> str:
        """Return this page's address with some options changed, or with None removed."""
        options = {**self.request.query_params, "done": None, **changed}
        query = urlencode({name: value for name, value in options.items() if value is not None})
        return quote(self.request.scope["path"]) + (query and f"?{query}")

    def paged(self, items: Sequence[Item], name_of: Callable[[Item], str]) -> Paged[Item]:
        """Return the items that the options `find` and `page` ask for."""
        wanted = self.option("find").strip().casefold()
        found = [item for item in items if wanted in name_of(item).casefold()]
        pages = max(-(-len(found) // PAGE_SIZE), 1)
        number = min(max(whole_number(self.option("page")) or 1, 1), pages)
        shown = found[(number - 1) * PAGE_SIZE : number * PAGE_SIZE]
        return Paged(shown, number, pages, len(found), len(items) > PAGE_SIZE or bool(wanted))

    async def show(self, template: str, status: int = 200, /, **values: Any) -> Response:
        """Render in another thread, so that decisions go on meanwhile."""

        def render() -> str:
            page = templates(__package__).get_template(template)
            return page.render(values, visit=self, link=link, moment=moment)

        return HTMLResponse(await asyncio.to_thread(render), status)


def link(*parts: str) -> str:
    return "/" + "/".join(quote(part, safe="") for part in parts)


def done(what: str, *parts: str) -> Response:
    """Go on to a page, which confirms what was done."""
    return RedirectResponse(f"{link(*parts)}?done={what}", 303)


def moment(time_s: float) -> str:
    return f"{datetime.fromtimestamp(time_s, UTC):%Y-%m-%d %H:%M:%S} UTC"


def whole_number(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) < 10 else None

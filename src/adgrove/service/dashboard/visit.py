"""One request for a page, and the ways to answer it."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Generic, NamedTuple, TypeVar
from urllib.parse import parse_qsl, quote, urlencode

from starlette.datastructures import URL, UploadFile
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from adgrove.reports.rendering import templates
from adgrove.service.config import Keys
from adgrove.service.worker import Worker
from adgrove.store.backend import Transaction
from adgrove.store.catalog.browsing import Query
from adgrove.store.key_hashes import NamedKey

Item = TypeVar("Item")

PAGE_SIZE = 25
_OWN_PAGE = re.compile(r"/(?!v1/|sign-)([a-z?][!-~]*)?")


class Paged(NamedTuple, Generic[Item]):
    items: Sequence[Item]
    number: int
    pages: int
    total: int
    is_long: bool  # Before any search.


@dataclass
class PageVisit:
    worker: Worker
    keys: Keys
    request: Request
    key: NamedKey | None = None  # Like `form_token`, it is set once signed in.
    form_token: str = ""
    form: dict[str, str] = field(default_factory=dict)
    file: bytes = b""  # Its name is in `form`.
    is_resumed: bool = False  # The form is from an earlier session, so it is only shown again.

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

    @property
    def has_file(self) -> bool:
        return self.request.headers.get("content-type", "").startswith("multipart/form-data")

    @property
    def back(self) -> str:
        """The list, with its search and page, that this form was reached from, if any."""
        return own_page(self.form.get("back") or self.option("back"))

    @property
    def page_number(self) -> int:
        return whole_number(self.option("page")) or 1

    async def read_form(self, most_bytes: int) -> None:
        """Checkboxes that share a name come as one text, with a line for each."""
        lines = defaultdict(list)
        if self.has_file:
            async with self.request.form(max_files=1, max_part_size=most_bytes) as parts:
                for name, part in parts.multi_items():
                    lines[name].append(part if isinstance(part, str) else _name_of(part))
                    self.file = self.file if isinstance(part, str) else await part.read()
        else:
            for name, text in parse_qsl((await self.request.body()).decode("latin-1"), True):
                lines[name].append(text)
        self.form = {name: "\n".join(own) for name, own in lines.items()}

    def option(self, name: str) -> str:
        return self.request.query_params.get(name, "")

    def here(self, **changed: object) -> str:
        """Return this page's address with some options changed, or with None removed."""
        options = {**self.request.query_params, "done": None, **changed}
        query = urlencode({name: value for name, value in options.items() if value is not None})
        return quote(self.request.scope["path"]) + (query and f"?{query}")

    def onward(self, address: str) -> str:
        """Link from a list to a form, which then returns to the same search and page."""
        return _with_back(address, self.here() if "?" in self.here() else "")

    def passing_back(self, address: str) -> str:
        return _with_back(address, self.back)

    def done(self, what: str, otherwise: str, gone: str | None = None) -> Response:
        """Go back to the list, or else on to another page, which confirms what was done.

        `gone` is the address of a page that no longer exists.
        """
        back = "" if URL(self.back).path == gone else self.back
        address = URL(back or otherwise).include_query_params(done=what)
        is_in_a_list = re.search("[?&](find|page)=", back)
        return RedirectResponse(address.replace(fragment="list" if is_in_a_list else ""), 303)

    def paged_rows(self, db: Transaction, query: Query) -> Paged[Any]:
        """Like `paged`, but the store searches, and only one page's rows are read."""
        if wanted := self.option("find").strip():
            query = query.named_like(wanted)
        rows, total = query.page(db, (self.page_number - 1) * PAGE_SIZE, PAGE_SIZE)
        return self.page_of(total)._replace(items=rows)

    def paged(self, items: Sequence[Item], name_of: Callable[[Item], str]) -> Paged[Item]:
        """Return the items that the options `find` and `page` ask for."""
        wanted = self.option("find").strip().casefold()
        found = [item for item in items if wanted in name_of(item).casefold()]
        empty = self.page_of(len(found))
        return empty._replace(items=found[(empty.number - 1) * PAGE_SIZE :][:PAGE_SIZE])

    def page_of(self, total: int) -> Paged[Any]:
        """Return the page that is asked for, or else the last, with no items yet."""
        pages = max(-(-total // PAGE_SIZE), 1)
        number = min(self.page_number, pages)
        is_long = total > PAGE_SIZE or bool(self.option("find").strip())
        return Paged((), number, pages, total, is_long)

    async def show(self, template: str, status: int = 200, /, **values: Any) -> Response:
        """Render in another thread, so that decisions go on meanwhile."""

        def render() -> str:
            page = templates(__package__).get_template(template)
            return page.render(values, visit=self, link=link, moment=moment)

        return HTMLResponse(await asyncio.to_thread(render), status)


def own_page(address: str) -> str:
    """Return an address from a request only if it is the dashboard's, and so safe to go to."""
    return address if _OWN_PAGE.fullmatch(address) else ""


def _with_back(address: str, back: str) -> str:
    return f"{address}?{urlencode({'back': back})}" if back else address


def link(*parts: str) -> str:
    return "/" + "/".join(quote(part, safe="") for part in parts)


def moment(time_s: float) -> str:
    return f"{datetime.fromtimestamp(time_s, UTC):%Y-%m-%d %H:%M:%S} UTC"


def whole_number(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) < 10 else None


def _name_of(file: UploadFile) -> str:
    """Browsers send a quote in a file's name as %22."""
    return (file.filename or "").replace("%22", '"')

"""The dashboard's addresses, and the checks that every request passes first."""

import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple, TypeAlias
from urllib.parse import parse_qsl, urlencode

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from adgrove.service.access.authors import acting
from adgrove.service.access.keyring import bearer
from adgrove.service.access.sellers import Sellers, admit_seller, as_told_to
from adgrove.service.config import Keys
from adgrove.service.dashboard import advertisers, editing, models, placements, playground
from adgrove.service.dashboard.sessions import LIFETIME_S, Kind, Sessions, same
from adgrove.service.dashboard.visit import Visit
from adgrove.service.http.endpoints import MAX_BODY_BYTES, STORE_FAILED
from adgrove.service.worker import Worker
from adgrove.store import sign_outs
from adgrove.store.backend import StoreUnavailable
from adgrove.store.key_hashes import NamedKey
from adgrove.store.refusals import Forbidden, NotFound, Refusal

Handler: TypeAlias = Callable[..., Awaitable[Response]]


class Page(NamedTuple):
    path: str
    methods: list[str]
    handler: Handler
    sellers: Sellers = "closed"  # A handler finds the seller in `Visit.seller`.


_GET, _POST, _BOTH = ["GET"], ["POST"], ["GET", "POST"]
_PLACEMENT, _ADVERTISER = "/placements/{placement}", "/advertisers/{advertiser}"
PAGES = [
    Page("/", _GET, placements.overview),
    Page("/new-placement", _BOTH, editing.edit_placement),
    Page(_PLACEMENT, _GET, placements.results),
    Page(_PLACEMENT + "/settings", _BOTH, editing.edit_placement),
    Page(_PLACEMENT + "/pause", _POST, editing.pause_placement),
    Page(_PLACEMENT + "/new-offer", _BOTH, editing.edit_offer),
    Page(_PLACEMENT + "/offers/{offer}", _BOTH, editing.edit_offer),
    Page(_PLACEMENT + "/offers/{offer}/pause", _POST, editing.pause_offer),
    Page(_PLACEMENT + "/models", _GET, models.history),
    Page(_PLACEMENT + "/rollback", _POST, models.roll_back),
    Page(_PLACEMENT + "/unpin", _POST, models.unpin),
    Page(_PLACEMENT + "/train", _POST, models.train),
    Page(_PLACEMENT + "/playground", _BOTH, playground.play),
    Page("/advertisers", _GET, advertisers.overview),
    Page("/new-advertiser", _BOTH, editing.edit_advertiser),
    Page(_ADVERTISER, _GET, advertisers.spend, "by_path"),
    Page(_ADVERTISER + "/settings", _BOTH, editing.edit_advertiser),
    Page(_ADVERTISER + "/pause", _POST, editing.pause_advertiser),
    Page(_ADVERTISER + "/statement.csv", _GET, advertisers.statement, "by_path"),
]
_HEADERS = {
    "content-security-policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "cache-control": "no-store",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}
_SIGN_IN, _SIGN_OUT = "/sign-in", "/sign-out"
_ROLES = ("admin", "advertiser")  # Those that may sign in.
_OWN_PAGE = re.compile(r"/(placements|advertisers|new-)[!-~]*")
_FOREIGN_FORM = "This form is out of date, or came from another site. Load its page again."


class Dashboard:
    def __init__(self, worker: Worker, keys: Keys) -> None:
        self._worker, self._keys = worker, keys
        self._sessions = Sessions(worker.store)
        own = [Page(_SIGN_OUT, _POST, self._sign_out), Page(_SIGN_IN, _BOTH, self._sign_in)]
        self.routes = [self._route(page) for page in [*PAGES, *own]]

    def _route(self, page: Page) -> Route:
        async def answer(request: Request) -> Response:
            visit = Visit(self._worker, self._keys, request)
            try:
                response = await self._checked(visit, page)
            except Refusal as error:
                message = str(as_told_to(visit.key, error))
                response = await visit.show("problem.html", error.status, message=message)
            except StoreUnavailable:
                response = await visit.show("problem.html", 503, message=STORE_FAILED)
            response.headers.update(_HEADERS)
            return response

        return Route(page.path, answer, methods=page.methods, max_body_size=MAX_BODY_BYTES)

    async def _checked(self, visit: Visit, page: Page) -> Response:
        request, is_post = visit.request, visit.request.method == "POST"
        await self._worker.keyring.freshen()
        if page.path != _SIGN_IN:
            await self._recognize(visit)
            if visit.key is None:
                query = "" if is_post or visit.here() == "/" else urlencode({"next": visit.here()})
                return RedirectResponse(_SIGN_IN + (query and f"?{query}"), 303)
            if visit.key.role != "admin" and page.path != _SIGN_OUT:
                if page.path in ("/", "/advertisers"):
                    return RedirectResponse(visit.home, 303)
                admit_seller(visit.key, page.sellers, request.method, request.path_params)
        if is_post:
            visit.form = dict(parse_qsl((await request.body()).decode("latin-1"), True))
            # Sign-in has no token yet, so it rests on what the browser says of the form's origin.
            is_foreign = request.headers.get("sec-fetch-site") in ("cross-site", "same-site")
            if is_foreign or not same(visit.form.get("form_token", ""), visit.form_token):
                raise Forbidden(_FOREIGN_FORM)
        if not all(name.isprintable() for name in request.path_params.values()):
            raise NotFound("The address has a character that cannot be printed.")
        if visit.key is None or page.path == _SIGN_OUT:
            return await page.handler(visit)
        with acting(visit.key, request.method, page.path, request.path_params):
            return await page.handler(visit, **request.path_params)

    async def _recognize(self, visit: Visit) -> None:
        """A script may send its key instead of a session, as it does to the API."""
        session = visit.request.cookies.get(self._sessions.cookie, "")
        key, form_token = await self._key_of(session, "session"), self._sessions.form_token(session)
        if key is None or await self._worker.read(sign_outs.has_ended, form_token):
            authorization = visit.request.headers.get("authorization", "").encode("latin-1")
            key = await self._worker.keyring.find(bearer(authorization))
            form_token = self._sessions.form_token("key")
        if key and key.role in _ROLES:
            visit.key, visit.form_token = key, form_token

    async def _key_of(self, session: str, kind: Kind) -> NamedKey | None:
        key_id = self._sessions.key_id(session, self._worker.clock(), kind)
        return await self._worker.keyring.with_id(key_id) if key_id else None

    async def _sign_in(self, visit: Visit) -> Response:
        if visit.request.method == "POST":
            key = await self._worker.keyring.find(visit.form.get("key", "").strip().encode())
            if key is None or key.role not in _ROLES:
                error = f"A {key.role} key cannot sign in." if key else "That key is not in force."
                return await visit.show("sign_in.html", 403, error=error)
        elif (key := await self._key_of(visit.option("ticket"), "ticket")) is None:
            return await visit.show("sign_in.html", error="")
        visit.key, wanted = key, visit.option("next")
        session = self._sessions.new(key.id, self._worker.clock())
        response = RedirectResponse(wanted if _OWN_PAGE.fullmatch(wanted) else visit.home, 303)
        response.set_cookie(
            self._sessions.cookie, session, LIFETIME_S, httponly=True, secure=visit.is_https
        )
        return response

    async def _sign_out(self, visit: Visit) -> Response:
        now_s = int(self._worker.clock())
        with suppress(StoreUnavailable):  # On a full disk, at least this browser forgets it.
            await self._worker.change(sign_outs.add, visit.form_token, now_s, now_s - LIFETIME_S)
        response = RedirectResponse(_SIGN_IN, 303)
        response.delete_cookie(self._sessions.cookie)
        return response

"""The dashboard's addresses, and the checks that every request passes first."""

import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeAlias
from urllib.parse import parse_qsl, urlencode

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from adgrove.service.config import Keys
from adgrove.service.dashboard import advertisers, editing, models, placements, playground
from adgrove.service.dashboard.sessions import LIFETIME_S, Sessions, same
from adgrove.service.dashboard.visit import Visit
from adgrove.service.http.endpoints import MAX_BODY_BYTES, STORE_FAILED, Forbidden, access_of
from adgrove.service.worker import Worker
from adgrove.store import sign_outs
from adgrove.store.backend import StoreUnavailable
from adgrove.store.refusals import NotFound, Refusal

Handler: TypeAlias = Callable[..., Awaitable[Response]]

_GET, _POST, _BOTH = ["GET"], ["POST"], ["GET", "POST"]
_PLACEMENT, _ADVERTISER = "/placements/{placement}", "/advertisers/{advertiser}"
_PAGES: list[tuple[str, list[str], Handler]] = [
    ("/", _GET, placements.overview),
    ("/new-placement", _BOTH, editing.edit_placement),
    (_PLACEMENT, _GET, placements.results),
    (_PLACEMENT + "/settings", _BOTH, editing.edit_placement),
    (_PLACEMENT + "/pause", _POST, editing.pause_placement),
    (_PLACEMENT + "/new-offer", _BOTH, editing.edit_offer),
    (_PLACEMENT + "/offers/{offer}", _BOTH, editing.edit_offer),
    (_PLACEMENT + "/offers/{offer}/pause", _POST, editing.pause_offer),
    (_PLACEMENT + "/models", _GET, models.history),
    (_PLACEMENT + "/rollback", _POST, models.roll_back),
    (_PLACEMENT + "/unpin", _POST, models.unpin),
    (_PLACEMENT + "/train", _POST, models.train),
    (_PLACEMENT + "/playground", _BOTH, playground.play),
    ("/advertisers", _GET, advertisers.overview),
    ("/new-advertiser", _BOTH, editing.edit_advertiser),
    (_ADVERTISER, _GET, advertisers.spend),
    (_ADVERTISER + "/settings", _BOTH, editing.edit_advertiser),
    (_ADVERTISER + "/pause", _POST, editing.pause_advertiser),
    (_ADVERTISER + "/statement.csv", _GET, advertisers.statement),
]
_HEADERS = {
    "content-security-policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "cache-control": "no-store",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}
_OWN_PAGE = re.compile(r"/(placements|advertisers|new-)[!-~]*")
_FOREIGN_FORM = "This form is out of date, or came from another site. Load its page again."


class Dashboard:
    def __init__(self, worker: Worker, keys: Keys) -> None:
        self._worker, self._keys = worker, keys
        self._sessions = Sessions(worker.store)
        pages = [*_PAGES, ("/sign-out", _POST, self._sign_out)]
        self.routes = [self._route(path, methods, page, True) for path, methods, page in pages]
        self.routes.append(self._route("/sign-in", _BOTH, self._sign_in, False))

    def _route(self, path: str, methods: list[str], handler: Handler, is_private: bool) -> Route:
        async def answer(request: Request) -> Response:
            visit = Visit(self._worker, self._keys, request)
            try:
                response = await self._checked(visit, handler, is_private)
            except Refusal as error:
                response = await visit.show("problem.html", error.status, message=str(error))
            except StoreUnavailable:
                response = await visit.show("problem.html", 503, message=STORE_FAILED)
            response.headers.update(_HEADERS)
            return response

        return Route(path, answer, methods=methods, max_body_size=MAX_BODY_BYTES)

    async def _checked(self, visit: Visit, handler: Handler, is_private: bool) -> Response:
        request, is_post = visit.request, visit.request.method == "POST"
        if is_private:
            if (session := await self._session(request)) is None:
                query = "" if is_post or visit.here() == "/" else urlencode({"next": visit.here()})
                return RedirectResponse("/sign-in" + (query and f"?{query}"), 303)
            visit.form_token = self._sessions.form_token(session)
        if is_post:
            visit.form = dict(parse_qsl((await request.body()).decode("latin-1"), True))
            # Sign-in has no token yet, so it rests on what the browser says of the form's origin.
            is_foreign = request.headers.get("sec-fetch-site") in ("cross-site", "same-site")
            if is_foreign or not same(visit.form.get("form_token", ""), visit.form_token):
                raise Forbidden(_FOREIGN_FORM)
        if not all(name.isprintable() for name in request.path_params.values()):
            raise NotFound("The address has a character that cannot be printed.")
        return await handler(visit, **request.path_params)

    async def _session(self, request: Request) -> str | None:
        """A script may send the admin key instead, as it does to the API."""
        session = request.cookies.get(self._sessions.cookie, "")
        is_valid = self._sessions.is_valid(session, self._worker.clock())
        if is_valid and not await self._worker.read(
            sign_outs.has_ended, self._sessions.form_token(session)
        ):
            return session
        authorization = request.headers.get("authorization", "").encode("latin-1")
        return "key" if access_of(self._keys, authorization) == "admin" else None

    async def _sign_in(self, visit: Visit) -> Response:
        now_s = self._worker.clock()
        if visit.request.method == "POST":
            access = self._keys.access(visit.form.get("key", "").strip().encode())
            if access != "admin":
                error = "That is the API key." if access == "api" else "That is not the admin key."
                return await visit.show("sign_in.html", 403, error=error)
        elif not self._sessions.is_valid(visit.option("ticket"), now_s, "ticket"):
            return await visit.show("sign_in.html", error="")
        wanted, session = visit.option("next"), self._sessions.new(now_s)
        response = RedirectResponse(wanted if _OWN_PAGE.fullmatch(wanted) else "/", 303)
        response.set_cookie(
            self._sessions.cookie, session, LIFETIME_S, httponly=True, secure=visit.is_https
        )
        return response

    async def _sign_out(self, visit: Visit) -> Response:
        now_s = int(self._worker.clock())
        with suppress(StoreUnavailable):  # On a full disk, at least this browser forgets it.
            await self._worker.change(sign_outs.add, visit.form_token, now_s, now_s - LIFETIME_S)
        response = RedirectResponse("/sign-in", 303)
        response.delete_cookie(self._sessions.cookie)
        return response

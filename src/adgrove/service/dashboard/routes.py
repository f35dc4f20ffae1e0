"""The dashboard's addresses, and the checks that every request passes first."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple, TypeAlias
from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from adgrove.service.access.authors import acting
from adgrove.service.access.keyring import bearer
from adgrove.service.access.seller_keys import Sellers, admit_seller, as_told_to
from adgrove.service.config import Keys
from adgrove.service.dashboard import advertisers, models, placements, playground, report_page
from adgrove.service.dashboard.editing import edit_pages, editors
from adgrove.service.dashboard.managing import (
    campaign_pages,
    catalog_pages,
    credit_pages,
    erasing,
    key_pages,
)
from adgrove.service.dashboard.sessions import LIFETIME_S, Kind, Sessions, same
from adgrove.service.dashboard.visit import PageVisit, own_page
from adgrove.service.http.endpoints import MAX_BODY_BYTES, STORE_FAILED
from adgrove.service.selling.upload_routes import MAX_FILE_BYTES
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
    sellers: Sellers = "closed"  # A handler finds the seller in `PageVisit.seller`.
    max_body_bytes: int = 2 * MAX_BODY_BYTES  # A form also sends back what it first showed.


def _editing(editor: type[editors.Editor], new: str, item: str, form: str = "") -> list[Page]:
    return [
        Page(new, _BOTH, partial(edit_pages.create, editor)),
        Page(item + form, _BOTH, partial(edit_pages.edit, editor)),
        Page(item + "/pause", _POST, partial(edit_pages.pause, editor)),
        Page(item + "/delete", _BOTH, partial(edit_pages.delete, editor)),
    ]


_GET, _POST, _BOTH = ["GET"], ["POST"], ["GET", "POST"]
_PLACEMENT, _ADVERTISER = "/placements/{placement}", "/advertisers/{advertiser}"
_CAMPAIGN, _OFFER = "/campaigns/{campaign}", "/offers/{offer}"
PAGES = [
    Page("/", _GET, placements.overview),
    Page(_PLACEMENT, _GET, placements.results),
    Page(_PLACEMENT + "/models", _GET, models.history),
    Page(_PLACEMENT + "/rollback", _POST, models.roll_back),
    Page(_PLACEMENT + "/unpin", _POST, models.unpin),
    Page(_PLACEMENT + "/train", _POST, models.train),
    Page(_PLACEMENT + "/playground", _BOTH, playground.play),
    Page("/advertisers", _GET, advertisers.overview),
    Page(_ADVERTISER, _GET, advertisers.spend, "by_path"),
    Page(_ADVERTISER + "/statement.csv", _GET, advertisers.statement, "by_path"),
    Page("/reports", _GET, report_page.show, "by_handler"),
    Page("/reports.csv", _GET, report_page.download, "by_handler"),
    Page("/campaigns", _GET, campaign_pages.overview),
    Page(_CAMPAIGN, _GET, campaign_pages.offers),
    *_editing(editors.PlacementEditor, "/new-placement", _PLACEMENT, "/settings"),
    *_editing(editors.AdvertiserEditor, "/new-advertiser", _ADVERTISER, "/settings"),
    *_editing(editors.CampaignEditor, "/new-campaign", _CAMPAIGN, "/settings"),
    *_editing(editors.OfferEditor, _PLACEMENT + "/new-offer", _PLACEMENT + _OFFER),
    *_editing(editors.CampaignOfferEditor, _CAMPAIGN + "/new-offer", _CAMPAIGN + _OFFER),
    Page("/catalog", _BOTH, catalog_pages.upload, max_body_bytes=MAX_FILE_BYTES),
    Page("/catalog.csv", _GET, catalog_pages.download, "by_handler"),
    Page("/credits", _GET, credit_pages.overview),
    Page("/new-credit", _BOTH, credit_pages.give),
    Page("/keys", _GET, key_pages.overview),
    Page("/new-key", _BOTH, key_pages.create),
    Page("/keys/{key_id}/revoke", _BOTH, key_pages.revoke),
    Page("/changes", _GET, key_pages.changes),
    Page("/visitors", _BOTH, erasing.erase),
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
_FOREIGN_FORM = "This form is out of date, or came from another site. Load its page again."
_MOST_KEPT_FIELDS = 200  # While signing in again.


class Dashboard:
    def __init__(self, worker: Worker, keys: Keys) -> None:
        self._worker, self._keys = worker, keys
        self._sessions = Sessions(worker.store)
        own = [Page(_SIGN_OUT, _POST, self._sign_out), Page(_SIGN_IN, _BOTH, self._sign_in)]
        self.routes = [self._route(page) for page in [*PAGES, *own]]

    def _route(self, page: Page) -> Route:
        async def answer(request: Request) -> Response:
            visit = PageVisit(self._worker, self._keys, request)
            try:
                response = await self._checked(visit, page)
            except Refusal as error:
                message = str(as_told_to(visit.key, error))
                response = await visit.show("problem.html", error.status, message=message)
            except StoreUnavailable:
                response = await visit.show("problem.html", 503, message=STORE_FAILED)
            for name, value in _HEADERS.items():
                response.headers.setdefault(name, value)
            return response

        return Route(page.path, answer, methods=page.methods, max_body_size=page.max_body_bytes)

    async def _checked(self, visit: PageVisit, page: Page) -> Response:
        request, is_post = visit.request, visit.request.method == "POST"
        # Sign-in has no token yet, so it rests on what the browser says of the form's origin.
        if is_post and request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            raise Forbidden(_FOREIGN_FORM)
        await self._worker.keyring.freshen()
        if page.path != _SIGN_IN:
            await self._recognize(visit)
            if visit.key is None:
                return await self._ask_to_sign_in(visit, page)
            if visit.key.role != "admin" and page.path != _SIGN_OUT:
                if page.path in ("/", "/advertisers"):
                    return RedirectResponse(visit.home, 303)
                admit_seller(visit.key, page.sellers, request.method, request.path_params)
        if is_post:
            await visit.read_form(page.max_body_bytes)
            if visit.key and not same(visit.form.get("form_token", ""), visit.form_token):
                _resume(visit, page)
        if not all(name.isprintable() for name in request.path_params.values()):
            raise NotFound("The address has a character that cannot be printed.")
        if visit.key is None or page.path == _SIGN_OUT:
            return await page.handler(visit)
        with acting(visit.key, request.method, page.path, request.path_params):
            response = await page.handler(visit, **request.path_params)
        if visit.is_resumed:
            response.status_code = Forbidden.status
        return response

    async def _ask_to_sign_in(self, visit: PageVisit, page: Page) -> Response:
        """The sign-in form carries what was typed in a form whose session has ended."""
        if visit.request.method == "POST" and page.max_body_bytes < MAX_FILE_BYTES:
            await visit.read_form(page.max_body_bytes)
        wanted = visit.here() if "GET" in page.methods else visit.back or "/"
        address = _SIGN_IN if wanted == "/" else f"{_SIGN_IN}?{urlencode({'next': wanted})}"
        if "GET" in page.methods and _kept(visit):
            return await visit.show(
                "sign_in.html", 403, error="", address=address, kept=_kept(visit)
            )
        return RedirectResponse(address, 303)

    async def _recognize(self, visit: PageVisit) -> None:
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

    async def _sign_in(self, visit: PageVisit) -> Response:
        kept = _kept(visit)
        ask = partial(visit.show, "sign_in.html", address=visit.here(), kept=kept)
        if visit.request.method == "POST":
            key = await self._worker.keyring.find(visit.form.get("key", "").strip().encode())
            if key is None or key.role not in _ROLES:
                error = f"A {key.role} key cannot sign in." if key else "That key is not in force."
                return await ask(403, error=error)
        elif (key := await self._key_of(visit.option("ticket"), "ticket")) is None:
            return await ask(error="")
        visit.key, wanted = key, own_page(visit.option("next"))
        session = self._sessions.new(key.id, self._worker.clock())
        # After a 307 the browser posts the kept form again, to its own page.
        response = RedirectResponse(wanted or visit.home, 307 if kept and wanted else 303)
        response.set_cookie(
            self._sessions.cookie, session, LIFETIME_S, httponly=True, secure=visit.is_https
        )
        return response

    async def _sign_out(self, visit: PageVisit) -> Response:
        now_s = int(self._worker.clock())
        try:
            await self._worker.change(sign_outs.add, visit.form_token, now_s, now_s - LIFETIME_S)
        except StoreUnavailable as error:
            logging.getLogger("adgrove").warning(
                f"A sign-out was not stored, so only that browser forgets its session. {error}"
            )
        response = RedirectResponse(_SIGN_IN, 303)
        response.delete_cookie(self._sessions.cookie)
        return response


def _kept(visit: PageVisit) -> dict[str, str]:
    """Return the fields of a dashboard's form that was posted with no session."""
    if not visit.form.get("form_token") or len(visit.form) > _MOST_KEPT_FIELDS:
        return {}
    return {name: text for name, text in visit.form.items() if name != "key"}


def _resume(visit: PageVisit, page: Page) -> None:
    """A form with another session's token may be forged, so it is shown again and not acted on."""
    if "GET" not in page.methods:
        raise Forbidden(_FOREIGN_FORM)
    visit.request, visit.is_resumed = Request({**visit.request.scope, "method": "GET"}), True

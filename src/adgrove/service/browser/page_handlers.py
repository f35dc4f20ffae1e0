"""Decisions and outcomes for a browser key. Its caller is anyone who has read the page.

The answers are structs of their own, so that a field added for servers never reaches a page.
"""

import secrets
from importlib.resources import files
from typing import Any, Literal

import msgspec
from msgspec import Struct, structs
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, Response
from starlette.types import Scope

from adgrove import robots
from adgrove.service.deciding.live_catalog import Content
from adgrove.service.messages import DecisionRequest, GroupName, TokenRequest
from adgrove.service.worker import Worker
from adgrove.store.backend import Transaction
from adgrove.store.catalog.settings import LONGEST_REPEAT_WINDOW_S
from adgrove.store.key_hashes import NamedKey
from adgrove.store.log import decision_log
from adgrove.store.log.records import DecisionRow, Key
from adgrove.store.refusals import Forbidden, Refusal

MAX_PAGE_SLOTS = 20
_COOKIE = "adgrove_click"
_BYTES_A_REQUEST = 1024  # A larger one counts as several, so that the rate bounds the log's growth.
_OUTCOME_COST = 1 / MAX_PAGE_SLOTS
_SCRIPT = files(__package__).joinpath("adgrove.js").read_bytes()


class PageOffer(Struct):
    offer: str
    token: str
    payload: Any
    url: str | None


class PageAnswer(Struct, omit_defaults=True):
    id: str
    offers: list[PageOffer]
    group: GroupName
    unknown: list[str] | None = None


class PageOutcome(Struct):
    status: Literal["recorded", "repeat", "duplicate", "expired", "invalid"]


async def get_script(worker: Worker) -> Response:
    """Read the script that fills a page's marked elements."""
    headers = {"cache-control": "public, max-age=3600", "access-control-allow-origin": "*"}
    return Response(_SCRIPT, headers=headers, media_type="text/javascript")


async def decide(worker: Worker, body: DecisionRequest, key: NamedKey, scope: Scope) -> PageAnswer:
    if body.explain:
        raise Forbidden("A browser key cannot use `explain`, which shows bids.")
    if body.slots > MAX_PAGE_SLOTS:
        raise Refusal(f"A browser key may ask for at most {MAX_PAGE_SLOTS} slots.", "slots")
    cost = max(len(msgspec.json.encode(body)) / _BYTES_A_REQUEST, 1)
    visitor = None if body.visitor in (None, "") else worker.signer.visitor(str(body.visitor))
    worker.rates.take(key, "decisions", _address(scope), visitor, cost)
    baseline = await _baseline(worker, body)
    answer = await worker.decide(structs.replace(body, baseline=list(baseline) or None))
    contents = worker.catalog.placements[body.placement].contents
    offers = [
        PageOffer(
            offer=baseline.get(own.offer, own.offer),
            token=own.token,
            payload=own.payload,
            url=contents.get((own.offer, own.campaign), Content()).url,
        )
        for own in answer.offers
    ]
    return PageAnswer(answer.id, offers, answer.group, answer.unknown)


async def click(worker: Worker, body: TokenRequest, key: NamedKey, scope: Scope) -> Response:
    worker.rates.take(key, "clicks", _address(scope), cost=_OUTCOME_COST)
    request = HTTPConnection(scope)
    if await _is_robot_on_paid(worker, body.token, request):
        await worker.outcomes.invalid_click(body.token)
        return JSONResponse({"status": "invalid"})
    cookie = click_cookie(request)
    result = await worker.outcomes.click(body.token, cookie)
    # Whether it was billed would tell of an advertiser's budget.
    is_counted = result.status in ("billed", "free", "over_budget")
    response = JSONResponse({"status": "recorded" if is_counted else result.status})
    if result.needs_cookie:
        set_click_cookie(response, cookie)
    return response


async def impression(
    worker: Worker, body: TokenRequest, key: NamedKey, scope: Scope
) -> PageOutcome:
    worker.rates.take(key, "impressions", _address(scope), cost=_OUTCOME_COST)
    if await _is_robot_on_paid(worker, body.token, HTTPConnection(scope)):
        return PageOutcome("invalid")
    return PageOutcome((await worker.outcomes.impression(body.token)).status)


def click_cookie(request: HTTPConnection) -> str:
    """Return what stands for the visitor in the check for repeats, where a decision has none."""
    return request.cookies.get(_COOKIE, "")[:32] or secrets.token_hex(16)


def set_click_cookie(response: Response, cookie: str) -> None:
    # With no path it goes only to the route's own folder, under whatever prefix a proxy adds.
    response.set_cookie(_COOKIE, cookie, LONGEST_REPEAT_WINDOW_S, path=None, httponly=True)


async def _baseline(worker: Worker, body: DecisionRequest) -> dict[str, str]:
    """Return the baseline's names, by those under which they are logged.

    Reports keep a row for each name for good. So those that the catalog lacks are numbered.
    """
    if body.baseline is None or body.baseline == "":
        return {}
    if not worker.catalog.is_current_for(body.placement):
        await worker.catalog.sync()
    book = worker.catalog.placement(body.placement).market.book
    named = body.baseline if isinstance(body.baseline, list) else [body.baseline]
    names = [*dict.fromkeys(map(str, named))][: body.slots]
    return {name if name in book else f"page/{slot}": name for slot, name in enumerate(names, 1)}


async def _is_robot_on_paid(worker: Worker, token: str, request: HTTPConnection) -> bool:
    key, slot, _ = worker.signer.read(token)
    is_suspect = robots.is_robot(request.headers) or robots.is_prefetch(request.headers)
    return is_suspect and await worker.look_up(_is_paid, key, slot)


def _is_paid(db: Transaction, key: Key, slot: int) -> bool:
    """Only recent decisions are looked for, since an archived one takes no more outcomes."""
    row = db.one(f"{decision_log.DECISIONS} WHERE {decision_log.KEY}", *key)
    return bool(row) and DecisionRow._make(row).shown[slot].advertiser is not None


def _address(scope: Scope) -> str:
    """Take a proxy's word for it. A forged address gains nothing past the key's own limit."""
    request = HTTPConnection(scope)
    forwarded = request.headers.get("x-forwarded-for", "").rpartition(",")[2].strip()
    return forwarded[:50] or (request.client.host if request.client else "")

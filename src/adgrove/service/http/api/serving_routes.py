"""Decisions and their outcomes."""

import msgspec
from starlette.requests import HTTPConnection
from starlette.responses import RedirectResponse, Response
from starlette.types import Scope

from adgrove import robots
from adgrove.money import format_micros
from adgrove.service import tokens
from adgrove.service.browser import page_handlers
from adgrove.service.group_commit import Overloaded
from adgrove.service.http.endpoints import Route, error_response, problem
from adgrove.service.messages import (
    GROUP_NAMES,
    ClickAnswer,
    DecisionAnswer,
    DecisionRequest,
    LoggedDecision,
    LoggedOffer,
    OutcomeAnswer,
    RewardRequest,
    TokenRequest,
)
from adgrove.service.worker import Worker
from adgrove.store.backend import StoreUnavailable, Transaction
from adgrove.store.log import decision_log, erasure, lineups
from adgrove.store.log.records import Group, iso_time

_NOT_KEPT = {"cache-control": "no-store", "x-robots-tag": "noindex"}


class Erased(msgspec.Struct):
    decisions: int


async def decide(worker: Worker, body: DecisionRequest) -> DecisionAnswer:
    """Choose offers for a visitor. The decision is stored before the answer leaves."""
    return await worker.decide(body)


async def click(worker: Worker, body: TokenRequest) -> ClickAnswer:
    """Report a click. A retry is harmless."""
    result = await worker.outcomes.click(body.token)
    charged = result.charged_micros
    return ClickAnswer(result.status, format_micros(charged) if charged else "0")


async def reward(worker: Worker, body: RewardRequest) -> OutcomeAnswer:
    """Report an amount. Rewards with different ids add up, and a retry is harmless."""
    return await worker.outcomes.reward(body)


async def impression(worker: Worker, body: TokenRequest) -> OutcomeAnswer:
    """Confirm that an offer was really shown."""
    return await worker.outcomes.impression(body.token)


async def go(worker: Worker, token: str, scope: Scope) -> Response:
    """Record a browser's click, and redirect it to the offer's stored URL."""
    url = await worker.outcomes.destination(token)
    redirect, request = RedirectResponse(url, 302, _NOT_KEPT), HTTPConnection(scope)
    if robots.is_prefetch(request.headers):
        worker.counters["clicks", "prefetch"] += 1
        return problem(503, "prefetch", "A click link is followed only on a click.", _NOT_KEPT)
    try:
        if robots.is_click(scope["method"], request.headers):
            cookie = page_handlers.click_cookie(request)
            if (await worker.outcomes.click(token, cookie)).needs_cookie:
                page_handlers.set_click_cookie(redirect, cookie)
        else:
            await worker.outcomes.invalid_click(token)
    except (StoreUnavailable, Overloaded) as error:
        refusal = error_response(error)  # The click is not recorded, but the visitor still goes on.
        refusal.headers["refresh"] = f"0; url={redirect.headers['location']}"
        return refusal
    return redirect


async def get_decision(worker: Worker, decision: str) -> LoggedDecision:
    """Read a logged decision and its outcomes."""
    return await worker.read(_logged, decision)


async def erase_visitor(worker: Worker, visitor: str) -> Erased:
    """Erase a visitor's hash and contexts from the log. Bills stay."""
    hashed = worker.signer.visitor(visitor)
    await worker.change(lambda db: None)  # For the log of changes. Erasing takes many transactions.
    return Erased(await worker.run_long(erasure.erase_visitor, worker.store, hashed))


def _logged(db: Transaction, name: str) -> LoggedDecision:
    key = tokens.key_of(name)
    if not key.placement.isprintable() or (decision := decision_log.find(db, key)) is None:
        raise tokens.no_decision(name)
    lineup = lineups.names_of(db, decision.lineup)
    outcomes = decision_log.outcomes_of(db, key.placement, key.time_us, key.time_us)
    offers = []
    for place, slot in enumerate(decision.shown):
        outcome = outcomes.get((key.time_us, key.worker, place), decision_log.Outcome())
        eligible = lineups.eligible_of(slot.eligible, decision.candidates, lineup)
        offers.append(
            LoggedOffer(
                *(slot.offer, place + 1, slot.probability, eligible),
                *(slot.rate, slot.position_weight, slot.advertiser, slot.date),
                price=format_micros(slot.price_micros),
                keyword=slot.keyword,
                campaign=slot.campaign,
                charge="thousand" if slot.per_impression else "click",
                clicked=outcome.clicked,
                charged=format_micros(outcome.charged_micros),
                confirmed=outcome.confirmed,
                amount=format_micros(outcome.amount_micros),
            )
        )
    return LoggedDecision(
        *(name, key.placement, iso_time(key.time_us), iso_time(decision.closes_us)),
        visitor=decision.visitor.hex() if decision.visitor else None,
        group=GROUP_NAMES[decision.group_code],
        control=decision.group_code == Group.CONTROL,
        model_version=decision.model,
        context=msgspec.json.decode(decision.context or "null"),
        offers=offers,
    )


ROUTES = [
    Route("POST", "/v1/decisions", decide, "decide", for_browsers=page_handlers.decide),
    Route("POST", "/v1/clicks", click, "decide", for_browsers=page_handlers.click),
    Route("POST", "/v1/rewards", reward, "decide"),
    Route("POST", "/v1/impressions", impression, "decide", for_browsers=page_handlers.impression),
    Route("GET", "/adgrove.js", page_handlers.get_script, "anyone", media_type="text/javascript"),
    Route("GET", "/v1/go/{token}", go, "anyone", status=302),
    Route("GET", "/v1/decisions/{decision}", get_decision),
    Route("DELETE", "/v1/visitors/{visitor:path}", erase_visitor),
]

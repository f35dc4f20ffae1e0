"""Trying a decision, which is neither logged nor billed."""

import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

import msgspec
from starlette.responses import RedirectResponse, Response

from adgrove.engine.reasons import WORDS
from adgrove.engine.steps.explaining import MOST_IN_A_TRIAL
from adgrove.errors import AdgroveError
from adgrove.service.dashboard.editing import notations
from adgrove.service.dashboard.editing.forms import Field, Form
from adgrove.service.dashboard.visit import PageVisit, link
from adgrove.service.messages import DecisionRequest, Standing
from adgrove.store.catalog import items
from adgrove.store.catalog.conversions import from_form
from adgrove.store.log import decision_log
from adgrove.store.log.records import Group
from adgrove.store.refusals import Refusal

_LONGEST_QUERY = 4_000  # Of an address. Proxies refuse much longer ones.
_FOLD = "Candidates, baseline and slots"
_FIELDS = [
    Field("context", "Context", notations.JSON, "What is known of the visitor, as a JSON object."),
    Field("query", "Query", help="What the visitor searched for, if anything."),
    Field(
        "eligible",
        "Candidates",
        notations.CANDIDATES,
        'One a line: a name, or {"offer": "p1", "relevance": 0.8}. Empty for every offer.',
        fold=_FOLD,
    ),
    Field(
        "baseline",
        "Baseline",
        notations.NAMES,
        "What your site's own rule would show, one offer for each slot.",
        fold=_FOLD,
    ),
    Field("slots", "Slots", notations.NUMBER, "Empty for one.", fold=_FOLD),
]


async def play(visit: PageVisit, placement: str) -> Response:
    """A trial is kept in its address where it fits, so that Back and Reload just work."""
    row = await visit.worker.read(items.placement, placement)
    is_asked = visit.request.method == "POST" or "context" in visit.request.query_params
    sent: Mapping[str, str] = visit.form or visit.request.query_params
    if not (is_asked or visit.form):
        sent = _example(await visit.worker.read(decision_log.last_context, placement))
    form = Form(DecisionRequest, _FIELDS, sent)

    async def show(outcome: dict[str, Any] | None) -> Response:
        return await form.show(visit, "playground.html", row=row, outcome=outcome)

    async def act() -> Response:
        request = from_form(DecisionRequest, form.values() | {"placement": placement})
        query = urlencode({"context": "", **form.texts})
        if visit.request.method == "POST" and len(query) <= _LONGEST_QUERY:
            address = link("placements", placement, "playground")
            return RedirectResponse(f"{address}?{query}#outcome", 303)
        return await show(await _outcome(visit, request))

    return (await form.attempt(act) if is_asked else None) or await show(None)


async def _outcome(visit: PageVisit, request: DecisionRequest) -> dict[str, Any]:
    try:
        standings = await visit.worker.trial(request)
    except AdgroveError as error:
        raise Refusal(str(error), getattr(error, "field", None) or "context") from error
    named = (str(own["offer"] if isinstance(own, dict) else own) for own in request.eligible or ())
    book = visit.worker.catalog.placement(request.placement).market.book
    held_out = await visit.worker.trial(request, Group.BASELINE) if request.baseline else None
    return {
        "shown": _shown(standings),
        "standings": sorted(standings.items(), key=_likeliest_first),
        "is_cut": len(standings) >= MOST_IN_A_TRIAL,
        "unknown": [name for name in named if name not in book],
        "held_out": None if held_out is None else _shown(held_out),
        "reasons": {reason.name.lower(): words for reason, words in WORDS.items()},
    }


def _shown(standings: dict[str, Standing]) -> list[str]:
    return [name for name, standing in standings.items() if standing.reason == "shown"]


def _likeliest_first(pair: tuple[str, Standing]) -> tuple[bool, float, float]:
    _, standing = pair
    return standing.reason != "shown", -standing.probability, -(standing.score or 0)


def _example(logged: str | None) -> dict[str, str]:
    """Start from the latest visitor, which shows the keys that the site really sends."""
    context = msgspec.json.decode(logged or "{}")
    query = context.pop("query") if isinstance(context.get("query"), str) else ""
    return {"context": json.dumps(context, ensure_ascii=False), "query": query}

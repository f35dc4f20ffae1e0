"""Trying a decision, which is neither logged nor billed."""

import json
from typing import Any

import msgspec
from starlette.responses import Response

from adgrove.engine.reasons import WORDS
from adgrove.errors import AdgroveError
from adgrove.service.dashboard import forms
from adgrove.service.dashboard.forms import Field
from adgrove.service.dashboard.visit import Visit
from adgrove.service.messages import DecisionRequest, Standing
from adgrove.store.catalog import items
from adgrove.store.catalog.changes import from_form
from adgrove.store.log import decision_log

_FIELDS = [
    Field("context", "Context", forms.JSON, "What is known of the visitor, as a JSON object."),
    Field("query", "Query", help="What the visitor searched for, if anything."),
]


async def play(visit: Visit, placement: str) -> Response:
    row = await visit.worker.read(items.placement, placement)
    standings, errors = None, dict[str, str]()
    if visit.request.method == "POST":
        texts = visit.form
        values, errors = forms.read(_FIELDS, texts, {})
        try:
            standings = None if errors else await _trial(visit, placement, values)
        except AdgroveError as error:
            errors = forms.blame(_FIELDS, error, "context")
    else:
        texts = _example(await visit.worker.read(decision_log.last_context, placement))
    return await visit.show(
        "playground.html",
        400 if errors else 200,
        row=row,
        fields=_FIELDS,
        texts=texts,
        errors=errors,
        standings=standings,
        reasons={reason.name.lower(): words for reason, words in WORDS.items()},
    )


async def _trial(
    visit: Visit, placement: str, values: dict[str, Any]
) -> list[tuple[str, Standing]]:
    request = from_form(DecisionRequest, {**values, "placement": placement})
    standings = await visit.worker.trial(request)
    return sorted(
        standings.items(),
        key=lambda pair: (pair[1].reason != "shown", -pair[1].probability, -(pair[1].score or 0)),
    )


def _example(logged: str | None) -> dict[str, str]:
    """Start from the latest visitor, which shows the keys that the site really sends."""
    context = msgspec.json.decode(logged or "{}")
    query = context.pop("query") if isinstance(context.get("query"), str) else ""
    return {"context": json.dumps(context, ensure_ascii=False), "query": query}

"""From a request's body to what the market takes: its checks, its group and its baseline."""

import random

import msgspec

from adgrove.engine.decision import Request, Values
from adgrove.engine.offer_rules.frequency import History
from adgrove.service.deciding.pending import Pending
from adgrove.service.messages import DecisionRequest
from adgrove.store.catalog.nesting import check_nesting
from adgrove.store.catalog.validation import could_be_id
from adgrove.store.log.records import Group

# A context within both of these cannot pass the limits of `check_nesting`.
_FEW_BRACKETS, _FEW_BYTES = 7, 20_000
_LIST_START, _DICT_START = b"[{"

_encode = msgspec.json.Encoder().encode


def prepare(group_draws: random.Random, pending: Pending) -> None:
    """`group_draws` gives the groups of visitors with no id."""
    body, live = pending.body, pending.live
    text = pending.context_json = _encode(body.context)
    is_flat = _LIST_START not in text and text.rfind(_DICT_START) == 0
    if len(text) > _FEW_BYTES or not (is_flat or _brackets(text) <= _FEW_BRACKETS):
        check_nesting(body.context, "context")
    if pending.values:
        pending.values_json = _checked_json(pending.values)
    if pending.eligible and not pending.look_up(live.market.book):
        pending.set_aside_unknown()
    settings = live.row.settings
    baseline = () if body.baseline is None or settings.paused else _baseline_of(body)
    if not pending.is_trial:
        pending.group = live.groups.of(pending.hashed, bool(baseline), group_draws)
    group = pending.group
    pending.request = Request(
        context=live.defaults | body.context if live.defaults else body.context,
        query=body.query,
        slots=body.slots,
        eligible=pending.eligible,
        places=pending.places,
        values=pending.values,
        history=History() if pending.is_trial else pending.visitor,  # A trial is a first visit.
        control=group is Group.CONTROL,
        control_share=settings.control,
        baseline=baseline,
        held_out=group is Group.BASELINE,
        explain=body.explain or pending.is_trial,
        is_trial=pending.is_trial,
    )


def _brackets(text: bytes) -> int:
    """Count those that open inside some JSON. Deleting them is quicker than `count`."""
    return len(text) - len(text.replace(b"{", b"").replace(b"[", b"")) - 1


def _checked_json(values: Values) -> bytes:
    text = _encode(values)
    if _brackets(text) > len(values):
        for own in values:
            check_nesting(own, "eligible")
    return text


def _baseline_of(body: DecisionRequest) -> list[str]:
    named = body.baseline if isinstance(body.baseline, list) else [body.baseline]
    return [*dict.fromkeys(filter(could_be_id, map(str, named)))][: body.slots]

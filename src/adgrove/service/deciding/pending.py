"""A request on its way through the decider."""

from collections.abc import Callable
from typing import TypeAlias

from adgrove.engine.decision import Candidates, Decision
from adgrove.service.deciding.live_catalog import LivePlacement
from adgrove.service.messages import DecisionAnswer, DecisionRequest
from adgrove.store.log.records import Group

Reply: TypeAlias = Callable[[DecisionAnswer | Exception], None]


class Pending:
    """Each step sets the next fields."""

    __slots__ = (
        *("body", "reply", "is_trial", "has_synced"),
        *("live", "group", "context_json", "candidates", "decision", "answer"),
    )
    live: LivePlacement
    group: Group
    context_json: bytes
    candidates: Candidates
    decision: Decision
    answer: DecisionAnswer

    def __init__(self, body: DecisionRequest, reply: Reply, is_trial: bool) -> None:
        self.body, self.reply, self.is_trial = body, reply, is_trial
        self.has_synced = False  # Whether the catalog was read again for this request.

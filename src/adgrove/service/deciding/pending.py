"""A request on its way through the decider."""

from collections import Counter
from collections.abc import Callable, Container
from itertools import compress
from typing import TypeAlias

from adgrove.engine.decision import Candidates, Decision, Values
from adgrove.engine.offer_list import split_candidates
from adgrove.service.deciding.live_catalog import LivePlacement
from adgrove.service.deciding.visitors import Repeatable, Visitor
from adgrove.service.messages import DecisionAnswer, DecisionRequest
from adgrove.store.log.lineups import Candidate
from adgrove.store.log.records import Group
from adgrove.store.refusals import Refusal
from adgrove.tables import offer_name

Reply: TypeAlias = Callable[[DecisionAnswer | Exception], None]


class Pending:
    """Each step sets the next fields."""

    __slots__ = (
        *("body", "reply", "is_trial", "has_synced", "eligible", "values", "unknown"),
        *("live", "group", "context_json", "candidates", "decision", "answer"),
        *("hashed", "visitor", "repeatable"),
    )
    eligible: list[str] | None
    values: Values | None
    live: LivePlacement
    hashed: bytes | None  # The visitor's id.
    group: Group
    context_json: bytes
    candidates: Candidates
    decision: Decision
    answer: DecisionAnswer

    def __init__(self, body: DecisionRequest, reply: Reply, is_trial: bool) -> None:
        self.body, self.reply, self.is_trial = body, reply, is_trial
        self.eligible, self.values = None, None
        self.unknown: list[str] | None = None  # The candidates that the placement lacks.
        if body.eligible is not None:
            self.eligible, self.values = _checked(body.eligible)
        self.has_synced = False  # Whether the catalog was read again for this request.
        self.visitor: Visitor | None = None  # Only where a rule needs their history.
        self.repeatable: Repeatable | None = None  # The sticky decision that it made or repeats.

    def set_aside_unknown(self, known: Container[str]) -> None:
        if self.eligible and not all(is_known := list(map(known.__contains__, self.eligible))):
            self.unknown = [name for name in self.eligible if name not in known]
            self.eligible = list(compress(self.eligible, is_known))
            self.values = self.values and list(compress(self.values, is_known))


def _checked(candidates: list[Candidate]) -> tuple[list[str], Values | None]:
    """Return the candidates' offers, and their values if any has some."""
    names, values = split_candidates(candidates)
    if values and set(map(type, names)) != {str}:
        if not set(map(type, names)) <= {str, int}:
            raise Refusal("A candidate's 'offer' must be text or a whole number.", "eligible")
        names = list(map(offer_name, names))
    if len(set(names)) < len(names):
        twice = Counter(names).most_common(1)[0][0]
        raise Refusal(f"The candidate {twice[:200]!r} is listed twice.", "eligible")
    return names, values

"""A request on its way through the decider."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, TypeAlias

import numpy as np
from msgspec import Struct

from adgrove.engine.decision import Request, Values
from adgrove.engine.offer_book import OfferBook
from adgrove.engine.offer_list import split_candidates
from adgrove.engine.offer_rules.frequency import Showing
from adgrove.runtime.arrays import Ints
from adgrove.runtime.name_index import UNKNOWN
from adgrove.service.deciding.live_catalog import LivePlacement
from adgrove.service.deciding.visitors import Repeatable, Visitor
from adgrove.service.messages import DecisionAnswer, DecisionRequest
from adgrove.store.log.lineups import Candidate
from adgrove.store.log.records import DecisionRow, Group
from adgrove.store.refusals import Refusal
from adgrove.store.visitors.overtaking import Premise
from adgrove.tables import offer_name

Reply: TypeAlias = Callable[[DecisionAnswer | Exception], None]

_LATER: Any = None  # A step sets the field before any reads it.


class Pending(Struct, eq=False, gc=False):
    """Each step sets the next fields."""

    body: DecisionRequest
    reply: Reply
    is_trial: bool = False
    group: Group = Group.PERSONALIZED
    eligible: list[str] | None = None
    values: Values | None = None
    has_synced: bool = False  # Whether the catalog was read again for this request.
    places: Ints | None = None  # Those of `eligible`, in the placement's book.
    unknown: list[str] | None = None  # The candidates that the placement lacks.
    live: LivePlacement = _LATER
    hashed: bytes | None = None  # The visitor's id.
    visitor: Visitor | None = None  # Only where a rule needs their history.
    premise: Premise | None = None  # Only where decisions add to that history.
    counted: Sequence[tuple[str, Showing]] = ()  # What its answer added there, by capped offer.
    redraws: int = 0  # How often it has been overtaken.
    context_json: bytes = b""
    values_json: bytes | None = None
    request: Request = _LATER
    repeatable: Repeatable | None = None  # The sticky decision that it made or repeats.
    logged: DecisionRow | None = None  # Only where a rule needs the history, and not for a repeat.
    thousands_shown: int = 0  # Its ads by the thousand, unless it needs confirming.
    answer: DecisionAnswer = _LATER
    _looked_in: tuple[OfferBook, int] | None = None
    _are_known: bool = False

    def __post_init__(self) -> None:
        if self.body.eligible is not None:
            self.eligible, self.values = _checked(self.body.eligible)

    @property
    def needs_confirming(self) -> bool:
        return self.body.confirm_shown or self.live.row.settings.confirm_shown

    def look_up(self, book: OfferBook) -> bool:
        """Find the candidates' places, and say whether all have one."""
        if self._looked_in != (book, book.change_count):
            self._looked_in = (book, book.change_count)
            self.places, self._are_known = book.names.find(self.eligible or [])
        return self._are_known

    def set_aside_unknown(self) -> None:
        names, places = self.eligible or [], np.asarray(self.places)
        is_known = (places != UNKNOWN).tolist()
        self.unknown = [name for name, known in zip(names, is_known, strict=True) if not known]
        self.eligible, self.places = [*compress(names, is_known)], places[places != UNKNOWN]
        self.values, self.values_json = self.values and [*compress(self.values, is_known)], None

    def take_back(self) -> None:
        """Take a decision that was not stored out of the visitor's history."""
        if self.repeatable:
            self.repeatable.is_lost = True
        for offer, showing in self.counted:
            if self.visitor:
                self.visitor.showings[offer].discard(showing)

    def last_decision(self, now_s: float) -> Repeatable | None:
        """Return the visitor's sticky decision, if it may take the place of a draw."""
        if self.visitor is None or self.visitor.last is None:
            return None
        return self.visitor.repeatable(self.live.row, self.group, self.body.slots, now_s)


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

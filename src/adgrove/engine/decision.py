"""What goes into one decision, and what comes out."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from msgspec import Struct

from adgrove.budgets.keywords.index import NO_MATCHES, Matches
from adgrove.engine.offer_rules.frequency import History
from adgrove.engine.steps.mobility import Mobility
from adgrove.runtime.arrays import Bools, Floats, Ints

QUERY = "query"  # The context's name for the query, by which click rates are learned.
NO_TESTS = np.empty(0, np.int32)

Values: TypeAlias = Sequence[Mapping[str, Any]]


class Request(Struct, gc=False):
    context: Mapping[str, Any] = {}
    query: str | None = None
    slots: int = 1
    eligible: Sequence[str] | None = None  # None means every offer.
    places: Sequence[int] | None = None  # Of `eligible` in the book, if the caller has them.
    values: Values | None = None  # What holds for each of `eligible` in this request alone.
    visitor: bytes | None = None  # A keyed hash of the visitor's id.
    history: History | None = None  # The visitor's, where a rule needs it.
    control: bool = False  # Draw evenly, or by the bids alone.
    control_share: float = 0.0  # The chance that `control` was set.
    baseline: Sequence[str] = ()  # What the site's own rule would show, one offer for each slot.
    held_out: bool = False  # Show the baseline.
    explain: bool = False
    is_trial: bool = False  # Leave the holds and the pacing as they were.


class Candidates(Struct, gc=False):
    """The offers that one request may show. Each array has an entry for each of them."""

    request: Request
    query: str | None  # Its `spelling_of`.
    places: Ints  # In the offer book.
    accounts: Ints  # The row of each one's advertiser, or `HOUSE`.
    bids_micros: Ints
    reasons: Ints  # Each one's `Reason`, which filters and draws set.
    values: Values | None = None
    matches: Matches = NO_MATCHES  # Of the query, for the whole book.
    passed_tests: Ints = NO_TESTS  # Of the book's conditions, those that the context passes.
    # The places of those that this visitor's caps and stops ruled out. What a visitor has seen
    # depends on their group, so these still count in deciding whether a request is in a lift.
    withheld: tuple[int, ...] = ()
    mean: Floats = np.empty(0)  # The expected reward, once it is estimated.
    spread: Floats = np.empty(0)  # Its uncertainty.
    model_mean: Floats = np.empty(0)  # The mean before the offer's level corrected it.

    def keep(self, kept: Bools) -> None:
        self.places, self.accounts = self.places[kept], self.accounts[kept]
        self.bids_micros, self.reasons = self.bids_micros[kept], self.reasons[kept]
        self.values = self.values and list(compress(self.values, kept.tolist()))
        if len(self.mean):
            self.mean, self.spread = self.mean[kept], self.spread[kept]
            self.model_mean = self.model_mean[kept]


class Shown(Struct, gc=False):
    offer: str
    slot: int  # From 0.
    probability: float  # Given the earlier slots.
    propensity: float  # The same, for a visitor who may or may not be in the control group.
    price_micros: int  # For a click, or else `per_impression`.
    advertiser: str | None
    date: str | None  # The advertiser's day, which a click is billed to.
    hold_micros: int
    rate: float  # The predicted reward, before the position's weight.
    position_weight: float
    eligible: Bools  # Which of the candidates were in this slot's draw.
    model_rate: float = 0.0  # The rate before the offer's level corrected it.
    keyword: str | None = None  # The one that gave the bid, as the offer has it.
    campaign: str | None = None
    per_impression: bool = False
    mobility: Mobility | None = None  # Where the request has several slots.


class Score(NamedTuple):
    """How an offer stood for the first slot."""

    rate: float
    bid_micros: int
    score: float  # Rate x bid x budget shade, or the rate alone with no bid. 0 if ruled out.
    probability: float
    keyword: str | None  # The one that gave the bid, or that ruled the offer out.


class MarketDecision(Struct, gc=False):
    shown: list[Shown]
    lost: dict[str, str] | None = None  # With `explain`: the `Reason` of each offer not shown.
    scores: dict[str, Score] | None = None
    had_choice: bool = False  # Whether any slot had several offers, in its draw or withheld.
    is_comparable: bool = False  # With the baseline. See `baseline.Baseline`.

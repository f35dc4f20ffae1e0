"""What goes into decisions, and what comes out."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import compress, pairwise, starmap
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from msgspec import Struct, structs

from adgrove.budgets.keywords.index import NO_MATCHES, Matches
from adgrove.engine.offer_rules.frequency import History
from adgrove.engine.shown import Slot
from adgrove.runtime.arrays import Array, Bools, Floats, Ints

QUERY = "query"  # The context's name for the query, by which click rates are learned.
NO_TESTS = np.empty(0, np.int32)

Values: TypeAlias = Sequence[Mapping[str, Any]]


class Request(Struct, gc=False):
    context: Mapping[str, Any] = {}
    query: str | None = None
    slots: int = 1
    eligible: Sequence[str] | None = None  # None means every offer.
    places: Ints | None = None  # Of `eligible` in the book, if the caller has them.
    values: Values | None = None  # What holds for each of `eligible` in this request alone.
    history: History | None = None  # The visitor's, where a rule needs it.
    control: bool = False  # Draw evenly, or by the bids alone.
    control_share: float = 0.0  # The chance that `control` was set.
    baseline: Sequence[str] = ()  # What the site's own rule would show, one offer for each slot.
    held_out: bool = False  # Show the baseline.
    explain: bool = False
    is_trial: bool = False  # Leave the holds and the pacing as they were.


class Lookup(Struct, gc=False):
    """What the book and the filters make of one request, beside its candidates."""

    request: Request
    query: str | None = None  # Its `spelling_of`.
    values: Values | None = None  # One for each candidate.
    matches: Matches = NO_MATCHES  # Of the query, for the whole book.
    passed_tests: Ints = NO_TESTS  # Of the book's conditions, those that the context passes.
    # The offers that this visitor's caps and stops ruled out. What a visitor has seen depends on
    # their group, so these still count in deciding whether a request is in a lift.
    withheld: frozenset[str] = frozenset()


class Candidates(Struct, gc=False):
    """The offers that some requests may show, laid end to end, so that a step takes all at once.

    The arrays after `starts` have an entry for each candidate.
    """

    lookups: list[Lookup]
    starts: Ints  # Each request's first candidate, then their number.
    places: Ints  # In the offer book.
    accounts: Ints  # The row of each one's advertiser, or `HOUSE`.
    bids_micros: Ints
    reasons: Ints  # Each one's `Reason`, which filters and draws set.
    mean: Floats = np.empty(0)  # The expected reward, once it is estimated.
    spread: Floats = np.empty(0)  # Its uncertainty.
    model_mean: Floats = np.empty(0)  # The mean before the offer's level corrected it.

    def spans(self) -> Iterator[tuple[Lookup, slice]]:
        """Yield each request's lookup, and where its candidates lie."""
        return zip(self.lookups, starmap(slice, pairwise(self.starts.tolist())), strict=True)

    def part(self, first: int, end: int) -> "Candidates":
        """Return those of a run of the requests. They share their arrays with these."""
        if end - first == len(self.lookups):
            return self
        starts = self.starts[first : end + 1]
        return self._at(self.lookups[first:end], starts - starts[0], slice(starts[0], starts[-1]))

    def only(self, kept: Bools) -> "Candidates":
        lookups, at = self.lookups, np.flatnonzero(kept)
        if any(lookup.values for lookup in lookups):
            lookups = [
                structs.replace(own, values=own.values and [*compress(own.values, kept[span])])
                for own, span in self.spans()
            ]
        return self._at(lookups, at.searchsorted(self.starts), at)

    def with_own_reasons(self) -> "Candidates":
        return structs.replace(self, reasons=self.reasons.copy())

    def _at(self, lookups: list[Lookup], starts: Ints, at: Ints | slice) -> "Candidates":
        arrays: list[Array] = [self.places, self.accounts, self.bids_micros, self.reasons]
        if len(self.mean):
            arrays += [self.mean, self.spread, self.model_mean]
        return Candidates(lookups, starts, *[own[at] for own in arrays])


class Score(NamedTuple):
    """How an offer stood for the first slot."""

    rate: float
    bid_micros: int
    score: float  # Rate x bid x budget shade, or the rate alone with no bid. 0 if ruled out.
    probability: float
    keyword: str | None  # The one that gave the bid, or that ruled the offer out.


class MarketDecision(Struct, gc=False):
    shown: list[Slot]
    had_choice: bool = False  # Whether any slot had several offers, in its draw or withheld.
    is_comparable: bool = False  # With the baseline. See `baseline.find`.
    # The candidates' places. Where they are many, it is None, which stands for all of the book's.
    listed: Ints | None = None
    lost: dict[str, str] | None = None  # With `explain`: the `Reason` of each offer not shown.
    scores: dict[str, Score] | None = None

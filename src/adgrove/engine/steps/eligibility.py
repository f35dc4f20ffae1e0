"""Who may be shown: one ordered list of filters, and the reason that each gives.

A filter marks the candidates that it rules out, and the first reason stands. Filters run before
the draw, or the logged probabilities would be false. The last of them, in `funding`, depend on
each draw's hold, so the sale runs those itself.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from adgrove.budgets.delivery import HOUSE
from adgrove.budgets.keywords.keys import NEGATIVE
from adgrove.engine.campaigns import filters as campaigns
from adgrove.engine.decision import Candidates, Lookup, Request
from adgrove.engine.offer_book import OfferBook
from adgrove.engine.reasons import IN_THE_RUNNING, Reason
from adgrove.runtime.arrays import Bools, Ints
from adgrove.runtime.jit import kernel

_STOPPED = {"click": Reason.STOPPED_AFTER_CLICK, "purchase": Reason.STOPPED_AFTER_PURCHASE}


class Filter(NamedTuple):
    apply: Callable[[OfferBook, Candidates, float], None]  # It also gets the time.
    is_needed: Callable[[OfferBook], bool]  # So that a rule which no offer has costs nothing.
    # Whether the same visitor's last draw may change its answer. If not, it runs ahead of the
    # model, which then skips whatever it ruled out.
    follows_draws: bool = False
    is_personal: bool = False  # Whether it says nothing of an offer until there is a visitor.


def named_offers(book: OfferBook, request: Request) -> Sequence[str]:
    """Return a request's `eligible` offers, and those of its baseline that the book has."""
    eligible, baseline = request.eligible or (), request.baseline
    added = [name for name in baseline if name in book and name not in eligible]
    return [*eligible, *added] if added else eligible


def _paused(book: OfferBook, candidates: Candidates, now_s: float) -> None:
    _rule_out(candidates, book.table["paused"][candidates.places] | book.is_paused, Reason.PAUSED)


def _dates(book: OfferBook, candidates: Candidates, now_s: float) -> None:
    _rule_out(candidates, now_s < book.table["starts_s"][candidates.places], Reason.NOT_STARTED)
    _rule_out(candidates, now_s >= book.table["ends_s"][candidates.places], Reason.ENDED)


def _named(book: OfferBook, candidates: Candidates, now_s: float) -> None:
    """Only `explain` makes candidates of the offers that a request left out."""
    if not any(lookup.request.explain for lookup in candidates.lookups):
        return
    for lookup, span in candidates.spans():
        if lookup.request.explain and lookup.request.eligible is not None:
            named = book.places_of(named_offers(book, lookup.request))
            left_out = ~np.isin(candidates.places[span], named)
            _mark(candidates.reasons[span], left_out, int(Reason.NOT_ELIGIBLE))


def _conditions(book: OfferBook, candidates: Candidates, now_s: float) -> None:
    passed = [lookup.passed_tests for lookup in candidates.lookups]
    fails = book.conditions.failing(passed, book.table, candidates.starts, candidates.places)
    _rule_out(candidates, fails, Reason.CONDITION_NOT_MET)


def _history(book: OfferBook, candidates: Candidates, now_s: float) -> None:
    """It takes time for each offer in a visitor's history, and not for each capped one."""
    for lookup, span in candidates.spans():
        if (history := lookup.request.history) is None:
            needs_visitor = book.table["needs_visitor"][candidates.places[span]]
            _mark(candidates.reasons[span], needs_visitor, int(Reason.NO_VISITOR_ID))
            continue
        for name, cause in history.stops:
            for place in book.listings(name):
                if book.offers[place].stop_after == cause:
                    _withhold(candidates, span, lookup, name, place, _STOPPED[cause])
        for name, showings in history.showings.items():
            for place in book.listings(name):
                if (cap := book.offers[place].cap) and cap.is_reached(showings, now_s):
                    _withhold(candidates, span, lookup, name, place, Reason.CAP_REACHED)


def _bids(book: OfferBook, candidates: Candidates, now_s: float) -> None:
    least = book.auction.least_bid_micros
    _check_bids(candidates.accounts, candidates.bids_micros, least, candidates.reasons)


FILTERS = (
    Filter(_paused, lambda book: book.has_paused or book.is_paused),
    Filter(_dates, lambda book: book.has_dates),
    Filter(_named, lambda book: True),
    Filter(_conditions, lambda book: book.has_conditions, is_personal=True),
    Filter(_history, lambda book: book.has_caps or book.has_stops, is_personal=True),
    # Again, since the draw just before may have been for the same visitor.
    Filter(_history, lambda book: book.has_caps, follows_draws=True, is_personal=True),
    Filter(campaigns.terms, lambda book: book.has_campaigns),
    Filter(_bids, lambda book: book.lowest_bid_micros < book.auction.least_bid_micros),
)


def _rule_out(candidates: Candidates, fails: Bools, reason: Reason) -> None:
    _mark(candidates.reasons, fails, int(reason))


def _withhold(
    candidates: Candidates, span: slice, lookup: Lookup, name: str, place: int, reason: Reason
) -> None:
    if _mark(candidates.reasons[span], candidates.places[span] == place, int(reason)):
        lookup.withheld |= {name}


@kernel
def _mark(reasons: Ints, fails: Bools, reason: int) -> bool:
    has_marked = False
    for candidate in range(len(reasons)):
        if fails[candidate] and reasons[candidate] == IN_THE_RUNNING:
            reasons[candidate], has_marked = reason, True
    return has_marked


@kernel
def _check_bids(accounts: Ints, bids: Ints, least_bid: int, reasons: Ints) -> None:
    for candidate, bid in enumerate(bids):
        if reasons[candidate] != IN_THE_RUNNING:
            continue
        if bid == NEGATIVE:
            reasons[candidate] = Reason.NEGATIVE_KEYWORD
        elif accounts[candidate] != HOUSE and bid < least_bid:
            reasons[candidate] = Reason.BELOW_RESERVE if bid else Reason.NO_BID

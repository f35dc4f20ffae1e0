"""Whether a visitor's last offers may be shown again. A repeat is no draw, and holds no budget."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from adgrove.engine import baseline, explaining
from adgrove.engine.decision import Candidates, Decision
from adgrove.engine.eligibility import IN_THE_RUNNING, Reason
from adgrove.engine.offer_book import OfferBook


class Earlier(Protocol):
    """A slot of the decision that may be repeated."""

    offer: str
    price_micros: int
    advertiser: str | None
    date: str | None


def repeat(book: OfferBook, candidates: Candidates, earlier: Sequence[Earlier]) -> Decision | None:
    """Call it after the filters. The result shows nothing new, and is None if a draw is needed."""
    request, reasons = candidates.request, candidates.reasons
    named = baseline.find(book, candidates).offers if request.baseline else {}
    if request.held_out and list(named) != [slot.offer for slot in earlier]:
        return None
    repeated = np.zeros(len(reasons), np.bool_)
    for slot in earlier:
        if slot.offer not in book and request.held_out:
            continue
        found = np.flatnonzero(candidates.places == book.places.get(slot.offer, -1))
        if not (len(found) and _is_as_it_was(book, candidates, found.item(), slot)):
            return None
        repeated[found] = True
    if not request.explain:
        return Decision([])
    reasons[reasons == IN_THE_RUNNING] = Reason.STICKY
    reasons[repeated] = Reason.SHOWN
    first = candidates.places == book.places.get(earlier[0].offer, -1)
    scores = explaining.scores(book, candidates, first * 1.0, first * 1.0)
    return Decision([], explaining.lost(book, candidates, []), scores)


def _is_as_it_was(book: OfferBook, candidates: Candidates, candidate: int, slot: Earlier) -> bool:
    """A click would be billed at the old price, to the old advertiser's old day."""
    offer = book.offers[candidates.places.item(candidate)]
    date = offer.advertiser and book.accounts.days[candidates.accounts.item(candidate)].date
    return bool(
        candidates.reasons[candidate] == IN_THE_RUNNING
        and (offer.advertiser, date) == (slot.advertiser, slot.date)
        and candidates.bids_micros[candidate] >= slot.price_micros
    )

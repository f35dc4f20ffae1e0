"""Whether a visitor's last offers may be shown again. A repeat is no draw, and holds no budget."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from adgrove.budgets.payers import THOUSAND
from adgrove.engine.decision import Candidates, MarketDecision
from adgrove.engine.offer_book import OfferBook
from adgrove.engine.reasons import IN_THE_RUNNING, Reason
from adgrove.engine.shown import Slot
from adgrove.engine.steps import baseline, explaining
from adgrove.runtime.name_index import UNKNOWN


def repeat(
    book: OfferBook, candidates: Candidates, earlier: Sequence[Slot]
) -> MarketDecision | None:
    """Call it after the filters. The result shows nothing new, and is None if a draw is needed."""
    request, reasons = candidates.lookups[0].request, candidates.reasons
    if request.baseline:
        wanted = baseline.wanted(book, candidates.lookups)
        baseline.find(book.table, candidates.places, reasons, wanted, 0)
        may_show = (wanted["place"] == UNKNOWN) | (wanted["candidate"] != baseline.RULED_OUT)
        if request.held_out and [*compress(request.baseline, may_show)] != [
            own.offer for own in earlier
        ]:
            return None
    repeated = np.zeros(len(reasons), np.bool_)
    for slot in earlier:
        if slot.offer not in book and request.held_out:
            continue
        found = np.flatnonzero(book.are_listings_of(candidates.places, slot.offer))
        if not (len(found) and _is_as_it_was(book, candidates, found.item(), slot)):
            return None
        repeated[found] = True
    if not request.explain:
        return MarketDecision([])
    reasons[reasons == IN_THE_RUNNING] = Reason.STICKY
    reasons[repeated] = Reason.SHOWN
    first = book.are_listings_of(candidates.places, earlier[0].offer)
    scores = explaining.scores(book, candidates, first * candidates.mean, first * 1.0)
    return MarketDecision([], lost=explaining.lost(book, candidates), scores=scores)


def _is_as_it_was(book: OfferBook, candidates: Candidates, candidate: int, slot: Slot) -> bool:
    """A click would be billed at the old price, to the old advertiser's old day."""
    offer = book.offers[candidates.places.item(candidate)]
    date = offer.advertiser and book.accounts.days[candidates.accounts.item(candidate)].date
    return bool(
        candidates.reasons[candidate] == IN_THE_RUNNING
        and (offer.advertiser, date) == (slot.advertiser, slot.date)
        and (offer.campaign, offer.per_thousand) == (slot.campaign, slot.per_impression)
        and candidates.bids_micros[candidate]
        >= slot.price_micros * (THOUSAND if slot.per_impression else 1)
    )

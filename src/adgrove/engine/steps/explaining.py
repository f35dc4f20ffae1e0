"""What `explain` tells of a decision: how each offer stood, and why it was not shown."""

import numpy as np

from adgrove.engine.decision import Candidates, Score, Shown
from adgrove.engine.offer_book import OfferBook
from adgrove.engine.reasons import IN_THE_RUNNING, Reason
from adgrove.runtime.arrays import Floats

MOST_IN_A_TRIAL = 200  # Scoring all of a large catalog would keep real decisions waiting.
_REASON_NAMES = {reason.value: reason.name.lower() for reason in Reason}


def scores(
    book: OfferBook, candidates: Candidates, expected: Floats, chances: Floats
) -> dict[str, Score]:
    """A trial scores only the offers shown and the likeliest others."""
    rows = np.arange(len(chances))
    if candidates.request.is_trial and len(rows) > MOST_IN_A_TRIAL:
        rows = np.lexsort((-expected, -chances, candidates.reasons != Reason.SHOWN))
        rows = rows[:MOST_IN_A_TRIAL]
    places = candidates.places[rows]
    columns = (candidates.mean, candidates.bids_micros.clip(0), expected, chances)
    keywords = [book.keyword_of(place, candidates.matches) for place in places.tolist()]
    found = map(Score, *(column[rows].tolist() for column in columns), keywords)
    return dict(zip(book.names_at(places), found, strict=True))


def lost(book: OfferBook, candidates: Candidates, shown: list[Shown]) -> dict[str, str]:
    reasons = candidates.reasons
    if shown:
        waiting = (reasons == IN_THE_RUNNING) & ~np.any([ad.eligible for ad in shown], axis=0)
        has_bid = candidates.bids_micros[waiting] > 0
        reasons[waiting] = np.where(has_bid, Reason.OUTBID, Reason.BEHIND_PAID_OFFERS)
    is_lost = reasons != Reason.SHOWN
    why = map(_REASON_NAMES.__getitem__, reasons[is_lost].tolist())
    return dict(zip(book.names_at(candidates.places[is_lost]), why, strict=True))

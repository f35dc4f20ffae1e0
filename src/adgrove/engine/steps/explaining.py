"""What `explain` tells of one request: how each offer stood, and why it was not shown."""

import numpy as np

from adgrove.engine.decision import Candidates, Score
from adgrove.engine.offer_book import OfferBook
from adgrove.engine.reasons import Reason
from adgrove.runtime.arrays import Floats

MOST_IN_A_TRIAL = 200  # Scoring all of a large catalog would keep real decisions waiting.
_REASON_NAMES = {reason.value: reason.name.lower() for reason in Reason}


def scores(
    book: OfferBook, candidates: Candidates, expected: Floats, chances: Floats
) -> dict[str, Score]:
    """A trial scores only the offers shown and the likeliest others."""
    rows, (lookup,) = np.arange(len(chances)), candidates.lookups
    if lookup.request.is_trial and len(rows) > MOST_IN_A_TRIAL:
        rows = np.lexsort((-expected, -chances, candidates.reasons != Reason.SHOWN))
        rows = rows[:MOST_IN_A_TRIAL]
    places = candidates.places[rows]
    columns = (candidates.mean, candidates.bids_micros.clip(0), expected, chances)
    keywords = [book.keyword_of(place, lookup.matches) for place in places.tolist()]
    found = map(Score, *(column[rows].tolist() for column in columns), keywords)
    return dict(zip(book.names_at(places), found, strict=True))


def lost(book: OfferBook, candidates: Candidates) -> dict[str, str]:
    reasons = candidates.reasons
    is_lost = reasons != Reason.SHOWN
    why = map(_REASON_NAMES.__getitem__, reasons[is_lost].tolist())
    return dict(zip(book.names_at(candidates.places[is_lost]), why, strict=True))

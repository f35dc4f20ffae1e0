"""What `explain` tells of a decision: how each offer stood, and why it was not shown."""

import numpy as np

from adgrove.engine.decision import Candidates, Score, Shown
from adgrove.engine.offer_book import OfferBook
from adgrove.engine.reasons import IN_THE_RUNNING, Reason
from adgrove.runtime.arrays import Floats


def scores(
    book: OfferBook, candidates: Candidates, expected: Floats, chances: Floats
) -> dict[str, Score]:
    mean, places = candidates.mean, candidates.places.tolist()
    columns = (mean, candidates.bids_micros.clip(0), expected, chances)
    keywords = [book.keyword_of(place, candidates.matches) for place in places]
    found = map(Score, *(column.tolist() for column in columns), keywords)
    return dict(zip(book.names_at(candidates.places), found, strict=True))


def lost(book: OfferBook, candidates: Candidates, shown: list[Shown]) -> dict[str, str]:
    reasons = candidates.reasons
    if shown:
        waiting = (reasons == IN_THE_RUNNING) & ~np.any([ad.eligible for ad in shown], axis=0)
        has_bid = candidates.bids_micros[waiting] > 0
        reasons[waiting] = np.where(has_bid, Reason.OUTBID, Reason.BEHIND_PAID_OFFERS)
    return {
        name: Reason(reason).name.lower()
        for name, reason in zip(book.names_at(candidates.places), reasons.tolist(), strict=True)
        if reason != Reason.SHOWN
    }

"""A request's baseline: the offers that the site would have shown by its own rule.

They need not be among the request's `eligible` offers, nor in the catalog, but filters apply.
"""

from typing import NamedTuple

import numpy as np

from adgrove.engine.decision import Candidates
from adgrove.engine.offer_book import OfferBook
from adgrove.engine.reasons import IN_THE_RUNNING, Reason


class Baseline(NamedTuple):
    offers: dict[str, int | None]  # Those that may be shown, each with its place as a candidate.
    is_comparable: bool  # But for the visitor's history, all may be shown, and so may another.


def find(book: OfferBook, candidates: Candidates) -> Baseline:
    """Call it after the filters. It is the same in every group, or the lift would be biased."""
    request, running = candidates.request, candidates.reasons == IN_THE_RUNNING
    offers: dict[str, int | None] = {}
    for name in request.baseline:
        if name not in book:
            offers[name] = None
        elif len(found := np.flatnonzero(running & book.are_listings_of(candidates.places, name))):
            offers[name] = found.item()
            if not (request.held_out or request.eligible is None or name in request.eligible):
                candidates.reasons[found] = Reason.NOT_ELIGIBLE
    withheld = {book.ids[place] for place in candidates.withheld}
    is_whole = all(name in offers or name in withheld for name in request.baseline)
    unknown = sum(place is None for place in offers.values())
    possible = np.count_nonzero(running) + unknown + len(withheld)
    return Baseline(offers, bool(is_whole and possible > 1))

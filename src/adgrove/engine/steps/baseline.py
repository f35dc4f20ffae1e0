"""A request's baseline: the offers that the site would have shown by its own rule.

They need not be among the request's `eligible` offers, nor in the catalog, but filters apply.
"""

from collections.abc import Sequence

import numpy as np

from adgrove.engine.decision import Lookup
from adgrove.engine.offer_book import OfferBook
from adgrove.engine.reasons import IN_THE_RUNNING, Reason
from adgrove.runtime.arrays import Array, Ints
from adgrove.runtime.jit import kernel
from adgrove.runtime.name_index import UNKNOWN

RULED_OUT = -1  # In place of a candidate.
_WANTED = np.dtype(
    [
        ("place", np.int64),  # `UNKNOWN` if the book lacks the offer. It may then always be shown.
        ("is_withheld", np.bool_),
        ("is_extra", np.bool_),  # It is a candidate only because the baseline names it.
        ("candidate", np.int64),  # Which `find` sets.
    ],
    align=True,
)


def wanted(book: OfferBook, lookups: Sequence[Lookup]) -> Array:
    """Return a row for each offer of these requests' baselines."""
    rows = [
        (
            book.places.get(name, UNKNOWN),
            name in own.withheld,
            not (
                own.request.held_out
                or (eligible := own.request.eligible) is None
                or name in eligible
            ),
            RULED_OUT,
        )
        for own in lookups
        for name in own.request.baseline
    ]
    return np.array(rows, _WANTED)


@kernel
def find(listings: Array, places: Ints, reasons: Ints, offers: Array, withheld: int) -> bool:
    """Give each of the `wanted` offers its candidate, and say if the request is comparable.

    It is if, but for the visitor's history, all may be shown, and so may another. Call it after the
    filters. It is the same in every group, or the lift would be biased.
    """
    possible, is_whole = withheld, True
    for reason in reasons:
        possible += reason == IN_THE_RUNNING
    for offer in offers:
        if offer["place"] == UNKNOWN:
            possible += 1
            continue
        number = listings[offer["place"]]["offer"]
        for candidate, place in enumerate(places):
            if reasons[candidate] == IN_THE_RUNNING and listings[place]["offer"] == number:
                offer["candidate"] = candidate
                if offer["is_extra"]:
                    reasons[candidate] = Reason.NOT_ELIGIBLE
        is_whole &= offer["candidate"] != RULED_OUT or offer["is_withheld"]
    return is_whole and possible > 1

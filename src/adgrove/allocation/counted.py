"""From a report that counts each search term to a stream of single queries.

Rules choose one query at a time. Past a limit, so that time and memory stop growing with the
counts, they see a sample instead, with the budgets cut in proportion.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from adgrove.allocation.bids import Bids
from adgrove.allocation.readers.query_file import Queries
from adgrove.runtime.arrays import Ints

MOST_SERVED = 5_000_000


class Stream(NamedTuple):
    queries: Queries
    scale: float  # How many real queries each of these stands for.

    def bids(self, whole: Bids) -> Bids:
        """Cut the budgets. A bidder needs its whole bid left, so that last part is not cut."""
        if self.scale == 1:
            return whole
        whole, last = whole.playable(0), np.zeros_like(whole.budget_micros)
        np.maximum.at(last, whole.advertiser, whole.bid_micros)
        rest = np.round((whole.budget_micros - last) / self.scale).astype(np.int64)
        return replace(whole, budget_micros=rest + last)

    def spend(self, micros: Ints, whole: Bids) -> Ints:
        """Return what each advertiser's spend on the sample stands for."""
        return np.minimum(np.round(micros * self.scale), whole.budget_micros).astype(np.int64)


def stream_of(queries: Queries, seed: int | None) -> Stream:
    """Shuffle the counted queries. With times, each row's are spread up to the next time."""
    if queries.counts is None:
        return Stream(queries, 1.0)
    rng, total = np.random.default_rng(seed), float(queries.counts.sum())
    scale = max(1.0, total / max(MOST_SERVED, len(queries.counts)))
    served = np.diff(np.round(queries.counts.cumsum() / scale), prepend=0).astype(np.int64)
    places = queries.places.repeat(served)
    if queries.seconds is None or not queries.seconds[-1]:
        return Stream(Queries(queries.texts, rng.permutation(places), None), scale)
    step_s = np.median(np.diff(np.unique(queries.seconds)))
    seconds = queries.seconds.repeat(served) + step_s * rng.random(len(places))
    order = np.argsort(seconds)
    return Stream(Queries(queries.texts, places[order], seconds[order]), scale)

"""Position weights, learned from the decisions whose offers were drawn evenly.

There a later slot gets the same offers and visitors as the first, so their rewards differ by the
position alone. Elsewhere the better offers stand higher, which would pass for the position's doing.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy.optimize import isotonic_regression

from adgrove.budgets.auction import Auction
from adgrove.runtime.arrays import Floats

_PRIOR_EVENTS = 3  # The earlier weights count as so many clicks in the first slot.
_LEAST_WEIGHT = 0.01
_DECISION = ("time_us", "worker")


def learned_weights(rows: pl.DataFrame, earlier: Sequence[float]) -> tuple[float, ...]:
    """`rows` are those of `dataset`. An amount counts as one event, whatever its size."""
    if rows.is_empty() or (slots := rows["slot"].sort()[-1]) == 1:
        return tuple(earlier)
    later = rows.filter("is_shuffled", pl.col("slot") > 1)
    pairs = later.join(rows.filter(slot=1).select(*_DECISION, first="reward"), _DECISION)
    counts = pairs.group_by("slot").agg((pl.col("reward", "first") > 0).sum())
    own, first = np.zeros((2, max(slots, len(earlier))))
    places = counts["slot"].to_numpy() - 1
    own[places], first[places] = counts["reward"], counts["first"]
    prior, evidence = np.array(Auction(earlier).weights(len(own))), first + _PRIOR_EVENTS
    ratios = (own + _PRIOR_EVENTS * prior) / evidence
    falling = isotonic_regression(ratios[1:], weights=evidence[1:], increasing=False).x
    return (1.0, *falling.clip(_LEAST_WEIGHT, 1).round(3).tolist())


def weights_of(rows: pl.DataFrame, weights: Sequence[float]) -> Floats:
    return np.asarray(np.take(weights, rows["slot"].to_numpy() - 1, mode="clip"))

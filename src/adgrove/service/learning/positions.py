"""Position weights, learned from every draw that could have put an offer one slot higher or lower.

Better offers stand higher, which would pass for the position's doing. So rows are weighted by their
`Mobility`. Let an offer have the chance p in the upper slot's draw, and q in the lower one's. It
stands above with chance p and counts 1 - p, or below with chance (1 - p) q and counts p / q. Either
way it is expected to count p (1 - p), so the two slots' weighted clicks differ by position alone.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy.optimize import isotonic_regression

from adgrove.budgets.auction import Auction
from adgrove.runtime.arrays import Floats
from adgrove.service.learning.dataset import DECISION

_PRIOR_EVENTS = 3  # The earlier weights count as so many clicks in the upper slot of a pair.
_LEAST_WEIGHT = 0.01


def learned_weights(rows: pl.DataFrame, earlier: Sequence[float]) -> tuple[float, ...]:
    """`rows` are those of `dataset`. An amount counts as one event, whatever its size."""
    if rows.is_empty() or (slots := rows["slot"].sort()[-1]) == 1:
        return tuple(earlier)
    slot, earned = pl.col("slot"), pl.col("reward") > 0
    upper = rows.select(*DECISION, slot + 1, above=earned * pl.col("down"))
    lower = rows.select(*DECISION, slot, below=earned * pl.col("up"))
    counts = lower.join(upper, [*DECISION, "slot"]).group_by("slot").agg(pl.sum("above", "below"))
    prior = np.array(Auction(earlier).weights(max(slots, len(earlier))))
    above, below = np.zeros((2, len(prior) - 1))
    pairs = counts["slot"].to_numpy() - 2
    above[pairs], below[pairs] = counts["above"], counts["below"]
    evidence = above + _PRIOR_EVENTS
    weights = np.cumprod((below + _PRIOR_EVENTS * prior[1:] / prior[:-1]) / evidence)
    falling = isotonic_regression(weights, weights=evidence, increasing=False).x
    return (1.0, *falling.clip(_LEAST_WEIGHT, 1).round(3).tolist())


def weights_of(rows: pl.DataFrame, weights: Sequence[float]) -> Floats:
    return np.asarray(np.take(weights, rows["slot"].to_numpy() - 1, mode="clip"))

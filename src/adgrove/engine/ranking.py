"""Predictions as a table for people: the best offer, then every offer's score."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from adgrove.engine.costs import Costs
from adgrove.runtime.arrays import Floats
from adgrove.runtime.scratch import release

_CELLS_AT_ONCE = 4_000_000


def best_offers(names: Sequence[str], scores: Floats, costs: Costs) -> pl.Series:
    if costs.by_offer:
        scores = scores - np.array([costs.in_rewards(name) for name in names])
    return pl.Series("best_offer", names).gather(scores.argmax(axis=1))


def score_tables(names: Sequence[str], scores: Floats, costs: Costs) -> Iterator[pl.DataFrame]:
    """Yield the table a part at a time, since the scores may be larger than memory."""
    step = _CELLS_AT_ONCE // len(names)
    for start in range(0, max(len(scores), 1), step):
        yield score_table(names, scores[start : start + step], costs)
        release(scores)


def score_table(names: Sequence[str], scores: Floats, costs: Costs) -> pl.DataFrame:
    columns = (pl.Series(f"score.{name}", own) for name, own in zip(names, scores.T, strict=True))
    return pl.DataFrame([best_offers(names, scores, costs), *columns])

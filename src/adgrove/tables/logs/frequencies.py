"""Frequency tables, which count the showings that earned 0 and those that earned 1 in two rows.

`GROUP BY offer, clicked` makes one, and so do R's `table` and pandas' `value_counts`.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from adgrove.runtime.arrays import Floats, Ints

_FEWEST_PAIRS = 2
_LEAST_PAIRED = 0.1  # Of the cells. One in which nobody clicked has a single row.


class Frequencies(NamedTuple):
    rows: Ints  # The first of each.
    impressions: Floats
    clicks: Floats


def frequencies_of(others: pl.DataFrame, counts: Floats, rewards: Floats) -> Frequencies | None:
    """Join each cell's two rows, if the rows are such a table. A cell is a row of `others`."""
    if not np.isin(rewards, (0, 1)).all():
        return None
    hashes = others.hash_rows().to_numpy()
    _, firsts, cells, sizes = np.unique(
        hashes, return_index=True, return_inverse=True, return_counts=True
    )
    rewarded, pairs = np.bincount(cells, rewards), np.count_nonzero(sizes == 2)
    is_repeated = (rewarded > 1) | (sizes - rewarded > 1)
    if is_repeated.any() or pairs < max(_FEWEST_PAIRS, _LEAST_PAIRED * len(sizes)):
        return None
    order = np.argsort(firsts)
    sums = (np.bincount(cells, own)[order].astype(float) for own in (counts, counts * rewards))
    return Frequencies(firsts[order], *sums)

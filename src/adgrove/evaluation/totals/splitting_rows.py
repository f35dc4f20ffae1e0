"""Splitting the rows of offers that have too few to hold some out.

A row's clicks and misses are dealt at random among its pieces, in as many lots as its exposure.
Then the pieces are as good as independent, even where rows vary more than chance, and they add up
to the row exactly.
"""

from typing import NamedTuple

import numpy as np

from adgrove.evaluation.totals.variation import Rows, Variation
from adgrove.runtime.arrays import Floats, Ints

_PIECES_IN_ALL = 4_000
_FEWEST, _MOST = 10, 400  # For each offer.
_MOST_LOTS = 1e15


class Pieces(NamedTuple):
    rows: Ints  # The row that each comes from.
    shares: Floats  # Of its row's impressions.
    rates: Floats


def pieces_of(rows: Rows, variation: Variation, seed: int) -> Pieces:
    sizes, rng = np.bincount(rows.offers), np.random.default_rng([seed, 4])
    wanted = np.clip(_PIECES_IN_ALL // len(sizes), _FEWEST, _MOST)
    counts = np.clip(np.minimum(wanted // sizes[rows.offers], variation.exposures), 1, None)
    counts, found = counts.astype(int), []
    for count in np.unique(counts):
        index = np.flatnonzero(counts == count)
        rates, exposures = rows.rates[index], variation.exposures[index]
        if rows.are_clicks:
            earned = rates[:, None] * _dealt(rates * exposures, count, rng)
            shares = earned + (1 - rates[:, None]) * _dealt((1 - rates) * exposures, count, rng)
        else:  # As many equal sales as would make the total this noisy.
            earned = rates[:, None] * _dealt(np.square(rates) / variation.noise[index], count, rng)
            shares = np.full(earned.shape, 1 / count)
        filled = shares > 0
        found.append((index[filled.nonzero()[0]], shares[filled], earned[filled] / shares[filled]))
    return Pieces(*map(np.concatenate, zip(*found, strict=True)))


def _dealt(lots: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Deal each row's lots among `count` pieces, and return the share that each piece gets."""
    whole = np.clip(np.round(lots), 1, _MOST_LOTS).astype(np.int64)
    return rng.multinomial(whole, np.full(count, 1 / count)) / whole[:, None]

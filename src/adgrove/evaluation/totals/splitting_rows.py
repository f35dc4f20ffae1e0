"""Splitting the rows of offers that have too few to hold some out.

A row's clicks and misses are dealt at random among its pieces, in as many lots as its exposure.
Then the pieces are as good as independent, even where rows vary more than chance, and they add up
to the row exactly.
"""

from typing import NamedTuple

import numpy as np

from adgrove.evaluation.totals.variation import TotalRows, Variation
from adgrove.evaluation.traffic import Traffic, Weighing
from adgrove.runtime.arrays import Bools, Floats, Ints

_PIECES_IN_ALL = 4_000
_FEWEST, _MOST = 10, 400  # For each offer.
_MOST_LOTS = 1e15
_LEAST_SHARE = 1e-9


class SplitRows(NamedTuple):
    rows: Ints  # The row that each comes from.
    shares: Floats  # Of its row's impressions.
    rates: Floats


def pieces_of(rows: TotalRows, variation: Variation, seed: int) -> SplitRows:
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
    return SplitRows(*map(np.concatenate, zip(*found, strict=True)))


def keep_share(
    traffic: Traffic, weighing: Weighing, index: Ints, shares: Floats, rng: np.random.Generator
) -> Bools:
    """Cut some rows, in place, to a random share of their showings. Mark those with any left."""
    rates, exposures = traffic.rewards[index], weighing.exposures[index]
    lots = rates * exposures if weighing.are_clicks else np.square(rates) / weighing.noise[index]
    whole = _whole(lots)
    shares = np.clip(shares, _LEAST_SHARE, 1)
    traffic.rewards[index] *= rng.binomial(whole, shares) / (whole * shares)
    weighing.exposures[index] *= shares
    weighing.sizes[index] *= shares
    return shares > _LEAST_SHARE


def _dealt(lots: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Deal each row's lots among `count` pieces, and return the share that each piece gets."""
    whole = _whole(lots)
    return rng.multinomial(whole, np.full(count, 1 / count)) / whole[:, None]


def _whole(lots: Floats) -> Ints:
    return np.asarray(np.clip(np.round(lots), 1, _MOST_LOTS), np.int64)

"""Allowing for offers that were delivered on different days, or to different visitors.

A level is how far a row's breakdowns raise or lower the rate, whichever offer is shown. An offer
whose rows have high levels looks better than it is. Where that matters:

- Impressions count by their period's level, so no estimate and no model sees a sale as skill.
- Propensities follow the offers' shares in each kind of context, if those give steady weights.
- What is then left of an offer's advantage is divided out of its rate.
"""

from dataclasses import dataclass

import numpy as np

from adgrove.evaluation.totals.breakdowns import Breakdown, crossed
from adgrove.evaluation.totals.variation import MATERIAL, TotalRows, Variation, factors
from adgrove.runtime.arrays import Floats, Ints

_STEADY = 0.2  # Weights may cut an offer's effective rows to this share.
_REACH = 0.99  # Of the impressions.


@dataclass(frozen=True)
class Mix:
    periods: Floats  # Each row's period's level, or 1.
    propensities: Floats
    advantages: Floats  # For each offer: the mean level to divide out of its rate.
    doubts: Floats  # For each offer: the share of its rate that may be due to its delivery.
    swing: float  # The relative standard error that periods add to all the rates alike.
    adjusted: list[str]  # The columns that were allowed for.


def mix_of(rows: TotalRows, variation: Variation, sets: Ints, known: Floats | None) -> Mix:
    """`sets` numbers each row's set of eligible offers, and `known` are logged propensities."""
    telling, counts = variation.telling, rows.impressions
    parts = factors(rows, [own.groups for own in telling], variation.exposures)[1:]
    is_period = np.array([own.is_period for own in telling], bool)
    periods, contexts = (
        _with_mean_1(parts[own].prod(axis=0), counts) for own in (is_period, ~is_period)
    )
    spans = max((own.size for own in telling if own.is_period), default=2)
    swing = float(np.sqrt(np.average(np.square(periods - 1), weights=counts) / (spans - 1)))
    even, ones = _shares(rows, sets), np.ones(rows.offers.max() + 1)
    if known is not None:
        return Mix(np.ones(len(counts)), known, ones, 0 * ones, swing, [])
    errors = np.sqrt(
        _mean(rows, variation.noise * counts, counts) / np.bincount(rows.offers, counts)
    )
    errors /= np.maximum(np.abs(_mean(rows, rows.rates, counts)), rows.mean)
    cells = sets
    for own in telling:
        cells = cells if own.is_period else crossed(cells, own.groups)
    weighted = _steady_shares(rows, cells, even, variation.noise)
    periods_gap, contexts_gap = (_mean(rows, own, counts) - 1 for own in (periods, contexts))
    # Offers that suit different visitors can gain from their delivery at equal levels.
    rates = [_mean(rows, rows.rates, counts / own) for own in (even, weighted)]
    suited_gap = (rates[0] - rates[1]) / np.maximum(np.abs(rates[0]), rows.mean)
    gaps = np.abs([periods_gap, contexts_gap, suited_gap])
    if not (gaps > np.maximum(MATERIAL, errors)).any():
        doubts = np.abs(periods_gap + contexts_gap)
        return Mix(np.ones(len(counts)), even, ones, doubts, swing, [])
    advantages = _mean(rows, contexts, counts * periods / weighted)
    # Levels are estimated too, and less well the more an offer has its groups to itself.
    doubts = errors * np.sqrt(np.max([_overlap_cost(rows, own) for own in telling], axis=0))
    return Mix(periods, weighted, advantages, doubts, swing, [own.column for own in telling])


def _with_mean_1(levels: Floats, counts: Floats) -> Floats:
    return np.asarray(np.maximum(levels / np.average(levels, weights=counts), 1e-3))


def _mean(rows: TotalRows, values: Floats, weights: Floats) -> Floats:
    """Average over each offer's rows."""
    sums = np.bincount(rows.offers, weights * values)
    return np.asarray(sums / np.bincount(rows.offers, weights))


def _shares(rows: TotalRows, cells: Ints) -> Floats:
    """Return the share of each row's offer in the impressions of its cell."""
    pairs = crossed(cells, rows.offers)
    own, whole = np.bincount(pairs, rows.impressions), np.bincount(cells, rows.impressions)
    return np.asarray(own[pairs] / whole[cells])


def _steady_shares(rows: TotalRows, cells: Ints, even: Floats, noise: Floats) -> Floats:
    """Return the shares in the cells, or `even` ones for offers that some cells seldom show."""
    shares = _shares(rows, cells)
    weights = [rows.impressions / own for own in (even, shares)]
    reach = [np.bincount(rows.offers, own) for own in weights]
    variances = [np.bincount(rows.offers, np.square(own) * noise) for own in weights]
    is_steady = (reach[1] >= _REACH * reach[0]) & (_STEADY * variances[1] <= variances[0])
    return np.where(is_steady[rows.offers], shares, even)


def _overlap_cost(rows: TotalRows, breakdown: Breakdown) -> Floats:
    """How much variance each offer gains from being compared only within the groups."""
    counts = rows.impressions
    overall = 1 - np.bincount(rows.offers, counts) / counts.sum()
    within = _mean(rows, 1 - _shares(rows, breakdown.groups), counts)
    return np.asarray(np.maximum(overall / np.maximum(within, 1e-3) - 1, 0))

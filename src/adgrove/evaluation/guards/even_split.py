"""Picking rows for a model from a log whose split changed while its rewards rose or fell.

A model sees no clock, so it would credit a sale to the offer whose share was high at the time.
Rows are dropped at random until every period holds the offers in the same proportions.
"""

import numpy as np
from scipy.special import chdtrc

from adgrove.evaluation.estimates.intervals import design_effect
from adgrove.evaluation.guards.clocks import clocks_of
from adgrove.evaluation.traffic import Traffic
from adgrove.features import Schema
from adgrove.runtime.arrays import Bools, Ints
from adgrove.tables import Log

_FALSE_ALARMS = 1e-3
_FEWEST_EXPECTED = 20  # Rows of an offer in a period, for its share there to be believed.
_LEAST_KEPT = 0.2  # A bandit's log would lose nearly all of its rows, which costs more.


def with_even_split(log: Log, schema: Schema, traffic: Traffic, seed: int) -> Bools | None:
    """Mark the rows to fit on, or return None for all of them."""
    if traffic.eligible is not None:
        return None
    periods = clocks_of(log, schema, traffic, None).periods
    if periods is None or not _level_changes(traffic, periods):
        return None
    seen = np.zeros((periods.max() + 1, traffic.offer_count))
    np.add.at(seen, (periods, traffic.offers), 1)
    expected = np.outer(seen.sum(axis=1), seen.sum(axis=0)) / len(traffic)
    ratios = np.where(expected >= _FEWEST_EXPECTED, seen / np.maximum(expected, 1), 1)
    scarcest = ratios.min(axis=1)[periods]
    kept = (
        np.random.default_rng(seed).random(len(traffic)) * ratios[periods, traffic.offers]
        < scarcest
    )
    return kept if kept.mean() >= _LEAST_KEPT else None


def _level_changes(traffic: Traffic, periods: Ints) -> bool:
    """Whether rewards differ between periods by more than their offers and chance explain."""
    means = traffic.by_offer(traffic.rewards) / np.maximum(traffic.by_offer(), 1)
    misses = traffic.rewards - means[traffic.offers]
    sizes = np.bincount(periods)
    squares = np.sum(np.square(np.bincount(periods, misses)) / np.maximum(sizes, 1))
    noise = float(misses.var()) * design_effect(traffic.visitors)
    freedom = int(np.count_nonzero(sizes)) - 1
    return bool(noise and chdtrc(freedom, float(squares) / noise) < _FALSE_ALARMS)

"""Picking rows for a model from a log whose split changed while its rewards rose or fell.

A model sees no clock, so it would credit a sale to the offer whose share was high at the time.
Rows are dropped at random until every period holds the offers in the same proportions. Where
too few would be left, every period is instead brought to the same level: clicks by dropping rows,
and amounts by scaling them.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from adgrove.evaluation.estimates.intervals import design_effect
from adgrove.evaluation.estimates.off_policy import is_binary
from adgrove.evaluation.guards.clocks import clocks_of
from adgrove.evaluation.traffic import Traffic
from adgrove.features import Schema
from adgrove.runtime.arrays import Array, Bools, Floats, Ints
from adgrove.tables import Log

_FALSE_ALARMS = 0.01  # A false alarm costs only rows.
_FEWEST_EXPECTED = 20  # Rows of an offer in a period, for its share there to be believed.
_COARSEST = 8  # At most this many periods are joined into one.
_LEAST_KEPT = 0.2  # A bandit's log would lose nearly all of its rows, which costs more.
_MOST_STEPS = 16  # Of a split that is ramped by hand. A bandit's propensities take more values.
_CHANGED = "The offers' shares and the rewards both changed over time"


class ToFit(NamedTuple):
    """What of a log a model is fitted on."""

    rows: Bools | None = None  # None stands for all of them.
    periods: Ints | None = None  # Each row's, if periods are to be brought to one level.
    seed: int = 0

    def among(self, traffic: Traffic, index: Ints) -> tuple[Ints, Traffic]:
        """Narrow `index`, and return those rows' traffic with the rewards to fit on.

        Levels are measured on these rows alone, or held-out rewards would steer the model.
        """
        own = traffic.take(index)
        kept = np.ones(len(index), bool) if self.rows is None else self.rows[index]
        if self.periods is not None and is_binary(traffic.rewards):
            kept &= _leveled(own, self.periods[index], self.seed)
        elif self.periods is not None:
            own = replace(own, rewards=_leveled_amounts(own, self.periods[index]))
        return (index, own) if kept.all() else (index[kept], own.take(np.flatnonzero(kept)))


def with_even_split(
    log: Log, schema: Schema, traffic: Traffic, originals: Bools | None, seed: int, notes: list[str]
) -> ToFit:
    """Narrow `originals`, the rows to fit on, or else have their periods leveled.

    Who was eligible makes no difference, since a model sees that no more than it sees a clock.
    """
    counts = traffic.by_offer()
    if counts.max() < 2 * _FEWEST_EXPECTED:
        return ToFit(originals)
    periods = clocks_of(log, schema, traffic, None).periods
    if periods is None:
        return ToFit(originals)
    # With few rows, neighboring periods are joined until a usual offer's share can be believed.
    usual, joined = np.median(counts[traffic.offers]), 1
    while joined < _COARSEST and usual * joined < 2 * _FEWEST_EXPECTED * (periods.max() + 1):
        joined *= 2
    periods = periods // joined
    if not _level_changes(traffic, periods):
        return ToFit(originals)
    kept = _evened(traffic, periods, seed)
    if kept.all():
        return ToFit(originals)
    is_ramp = log.propensities is None or (
        len(np.unique(log.propensities)) <= _MOST_STEPS * traffic.offer_count
    )
    if kept.mean() < _LEAST_KEPT and not (is_ramp and kept.sum() >= 2 * _FEWEST_EXPECTED):
        leveled = "amounts brought to one level"
        if is_binary(traffic.rewards):
            leveled = "a sample of rows in which every period has the same chance of a reward"
        notes.append(f"{_CHANGED}, so models are fitted on {leveled}.")
        return ToFit(originals, periods, seed)
    kept = kept if originals is None else kept & originals
    notes.append(
        f"{_CHANGED}, so models are fitted on {kept.sum():,} rows in which every period has the "
        "same shares."
    )
    return ToFit(kept)


def _leveled_amounts(traffic: Traffic, periods: Ints) -> Floats:
    """Divide by each period's level: what it earned over what its offers usually earn.

    One reward of the usual size is added to both, which steadies a period that has few.
    """
    rewards = traffic.rewards
    weights, means = _as_if_random(traffic, rewards)
    earned, usual = (
        np.bincount(periods, weights * own) for own in (rewards, means[traffic.offers])
    )
    if rewards.min() < 0:  # Ratios of gains and losses mean nothing, so subtract the level.
        excess = (earned - usual)[periods] / np.bincount(periods, weights)[periods]
        return np.asarray(rewards - excess)
    size = rewards[rewards > 0].mean() if rewards.any() else 1.0
    return np.asarray(rewards * ((usual + size) / (earned + size))[periods])


def _leveled(traffic: Traffic, periods: Ints, seed: int) -> Bools:
    """Drop rewarded rows in good periods and the others in poor ones, until all have equal odds.

    A period's odds are those of its offers served at random, each against its own usual rate.
    """
    earned = traffic.rewards != 0
    weights, rates = _as_if_random(traffic, earned)
    hits, misses = (
        (np.bincount(periods, weights * seen) + 1) / (np.bincount(periods, weights * usual) + 1)
        for seen, usual in ((earned, rates[traffic.offers]), (~earned, 1 - rates[traffic.offers]))
    )
    odds = (hits / misses)[periods]
    draws = np.random.default_rng(seed).random(len(traffic))
    return np.asarray(draws < np.where(earned, 1 / odds, odds))


def _evened(traffic: Traffic, periods: Ints, seed: int) -> Bools:
    seen = np.zeros((periods.max() + 1, traffic.offer_count))
    np.add.at(seen, (periods, traffic.offers), 1)
    expected = np.outer(seen.sum(axis=1), seen.sum(axis=0)) / len(traffic)
    ratios = np.where(expected >= _FEWEST_EXPECTED, seen / np.maximum(expected, 1), 1)
    draws = np.random.default_rng(seed).random(len(traffic))
    return np.asarray(draws * ratios[periods, traffic.offers] < ratios.min(axis=1)[periods])


def _level_changes(traffic: Traffic, periods: Ints) -> bool:
    """Whether rewards differ between periods by more than their offers and chance explain.

    Rows are weighted as if served at random, since a policy's own progress is no such change.
    """
    weights, means = _as_if_random(traffic, traffic.rewards)
    misses = traffic.rewards - means[traffic.offers]
    seen, expected = (np.bincount(periods, weights**2 * own) for own in (misses**2, misses.var()))
    noise = np.maximum(seen, expected) * design_effect(traffic.visitors)
    squares = np.square(np.bincount(periods, weights * misses))[noise > 0] / noise[noise > 0]
    return bool(len(squares) > 1 and chdtrc(len(squares) - 1, squares.sum()) < _FALSE_ALARMS)


def _as_if_random(traffic: Traffic, values: Array) -> tuple[Floats, Floats]:
    """Return the weights that make rows as if served at random, and each offer's mean value."""
    weights = 1 / (traffic.propensities * traffic.candidate_counts)
    return weights, traffic.by_offer(weights * values) / np.maximum(traffic.by_offer(weights), 1e-9)

"""The one function that turns a visitor's estimates into each offer's probability."""

import math

import numpy as np

from adgrove.runtime.arrays import Bools, Floats
from adgrove.runtime.jit import inlined, kernel

EXPLORERS = (
    "auto",
    "random",
    "greedy",
    "epsilon",
    "softmax",
    "adaptive-softmax",
    "ucb",
    "thompson",
)

# A rule is a vector. It gives a share of traffic to a uniform draw. Of the rest it gives shares to
# softmax and to Thompson sampling, and what is left to the offers with the highest mean plus
# `optimism` spreads. Softmax runs at a fixed temperature, or at `softness` times the mean spread,
# or else follows the scores.
UNIFORM, SOFTMAX, THOMPSON, OPTIMISM, TEMPERATURE, SOFTNESS, FLOOR = range(7)

_TIE = 1e-12
_USUAL_HEAT = 0.1
_THOMPSON_STEPS = 48
_THOMPSON_REACH = 4.5


@kernel
def probabilities_of_rows(
    rule: Floats, mean: Floats, spread: Floats, worth: Floats, eligible: Bools, untried: Bools
) -> Floats:
    """`worth`, `eligible` and `untried` may have one row, which then serves for all."""
    result = np.empty(mean.shape)
    for row in range(len(mean)):
        own_worth, own_eligible = worth[row % len(worth)], eligible[row % len(eligible)]
        masks = own_eligible, untried[row % len(untried)]
        own = probabilities_of_row(rule, mean[row], spread[row], own_worth, *masks)
        for offer, probability in enumerate(own):
            result[row, offer] = probability
    return result


@kernel
def probabilities_of_row(
    rule: Floats, mean: Floats, spread: Floats, worth: Floats, eligible: Bools, untried: Bools
) -> Floats:
    """Each of K eligible offers gets at least floor/K, and an untried one exactly 1/K."""
    result = np.zeros(len(mean))
    rivals = np.empty(len(mean), np.int64)
    scores, widths = np.empty(len(mean)), np.empty(len(mean))
    eligible_count = count = 0
    for offer in range(len(mean)):
        eligible_count += eligible[offer]
        if eligible[offer] and not untried[offer]:
            rivals[count], widths[count] = offer, worth[offer] * spread[offer]
            scores[count] = worth[offer] * mean[offer] + rule[OPTIMISM] * widths[count]
            count += 1
    for offer in range(len(mean)):
        result[offer] = 1 / eligible_count if eligible[offer] else 0.0
    if count == 0:
        return result
    even = even_share(rule)
    for place, share in enumerate(earned_shares(rule, scores[:count], widths[:count])):
        result[rivals[place]] = min((even + (1 - even) * share * count) / eligible_count, 1.0)
    return result


@inlined
def even_share(rule: Floats) -> float:
    """Return the share of traffic that is spread evenly, whatever the scores."""
    return float(rule[FLOOR] + (1 - rule[FLOOR]) * rule[UNIFORM])


@kernel
def earned_shares(rule: Floats, scores: Floats, widths: Floats) -> Floats:
    """Share out the rest of the traffic. `widths` are the scores' standard deviations."""
    shares = np.zeros(len(scores))
    _add_best(scores, 1 - rule[SOFTMAX] - rule[THOMPSON], shares)
    if rule[SOFTMAX]:
        _add_softmax(scores, _temperature(rule, scores, widths), rule[SOFTMAX], shares)
    if rule[THOMPSON]:
        _add_thompson(scores, widths, rule[THOMPSON], shares)
    return shares


@inlined
def _highest(scores: Floats) -> float:
    highest = scores[0]
    for score in scores:
        highest = max(highest, score)
    return float(highest)


@inlined
def _add_best(scores: Floats, traffic: float, shares: Floats) -> None:
    best = _highest(scores)
    least, tied = best - _TIE * abs(best), 0
    for score in scores:
        tied += score >= least
    for place, score in enumerate(scores):
        shares[place] += traffic / tied if score >= least else 0.0


@inlined
def _temperature(rule: Floats, scores: Floats, spreads: Floats) -> float:
    total = 0.0
    for place, score in enumerate(scores):
        total += rule[SOFTNESS] * spreads[place] if rule[SOFTNESS] else _USUAL_HEAT * abs(score)
    return float(rule[TEMPERATURE] if rule[TEMPERATURE] else max(total / len(scores), 1e-300))


@inlined
def _add_softmax(scores: Floats, temperature: float, traffic: float, shares: Floats) -> None:
    best, total = _highest(scores), 0.0
    for score in scores:
        total += math.exp((score - best) / temperature)
    for place, score in enumerate(scores):
        shares[place] += traffic * math.exp((score - best) / temperature) / total


@kernel
def _add_thompson(means: Floats, spreads: Floats, traffic: float, shares: Floats) -> None:
    """Add each offer's chance of the highest draw from normal posteriors.

    The chance is integrated and not sampled, so it is smooth and equal offers get equal shares.
    The highest draw has the distribution F = ΠF_a, and each step of F is shared out in proportion
    to the steps of log F_a.
    """
    low = high = -np.inf
    for place, mean in enumerate(means):
        low = max(low, mean - _THOMPSON_REACH * spreads[place])
        high = max(high, mean + _THOMPSON_REACH * spreads[place])
    if not high - low > _TIE * abs(high):
        _add_best(means, traffic, shares)
        return
    logs, rises = np.full(len(means), -50.0), np.empty(len(means))
    reached = 0.0
    for step in range(_THOMPSON_STEPS + 1):
        # Steps are finest near `low`, the only place where a narrow posterior can matter.
        level = low + (high - low) * (step / _THOMPSON_STEPS) ** 3
        log_total, rise_total = 0.0, 1e-300
        for place, mean in enumerate(means):
            above = (level - mean) / max(spreads[place], 1e-300)
            log = 0.0
            if above < _THOMPSON_REACH and step < _THOMPSON_STEPS:
                log = math.log(0.5 * math.erfc(-above / math.sqrt(2)))
            # The first level takes in everything below it, which belongs to those near it.
            is_near = mean + _THOMPSON_REACH * spreads[place] >= low
            rises[place] = log - logs[place] if step else 1.0 * is_near
            logs[place], log_total, rise_total = log, log_total + log, rise_total + rises[place]
        mass = math.exp(log_total) - reached
        reached += mass
        for place, rise in enumerate(rises):
            shares[place] += traffic * mass * rise / rise_total

"""Estimating candidates from the parts that each offer has of its own.

The candidates of all rows lie end to end, as the model's outputs. A row's scores are the boosted
trees' shared output, their output for each candidate, and then the forests', where those are used.
"""

import math
from typing import NamedTuple

import numpy as np

from adgrove.models.describing import Describer, describe, room_to_describe
from adgrove.models.linear import Linear, z_score
from adgrove.runtime.arrays import Floats, Ints
from adgrove.runtime.jit import inlined, summing_kernel, summing_part, undispatched

PARTS = ("boosted", "logistic", "forest", "smooth")  # The slowest to fit comes first.
_BOOSTED, _LOGISTIC, _FOREST, _SMOOTH = range(4)
_NEAREST_TO_CERTAIN = 0.003  # As a share of an offer's distance from it.
_IMPORTED_DOUBT = 0.3


class Blend(NamedTuple):
    are_clicks: bool
    has_log_odds: bool  # Whether the boosted and logistic parts give those, or rewards.
    weights: Floats
    rates: Floats
    rate_spreads: Floats
    linear: Linear
    describer: Describer
    smooth_weights: Floats
    leading: Ints
    covariances: Floats


@undispatched
@summing_kernel
def estimate_blended(
    blend: Blend,
    contexts: tuple[Floats, Ints, Ints],
    candidate_starts: Ints,
    outputs: Ints,
    scores: Floats,
    mean: Floats,
    spread: Floats,
) -> None:
    """`spread` may be empty, which saves its cost."""
    products = np.empty(blend.covariances.shape[1] + len(blend.leading), np.float32)
    room = room_to_describe(blend.describer), products, np.zeros(len(outputs))
    _estimate_each(blend, contexts, candidate_starts, outputs, scores, mean, spread, room)


@undispatched
@summing_kernel
def estimate_imported(
    are_clicks: bool, candidate_starts: Ints, scores: Floats, mean: Floats, spread: Floats
) -> None:
    for row in range(len(candidate_starts) - 1):
        shared = scores[row + candidate_starts[row]]
        for at in range(candidate_starts[row], candidate_starts[row + 1]):
            mean[at], doubt = _imported(shared + scores[row + 1 + at], are_clicks)
            if len(spread):
                spread[at] = doubt


@summing_part
def _imported(margin: float, clicks: bool) -> tuple[float, float]:
    """Return the other library's prediction, unclamped, and a spread.

    Such a model says nothing of its uncertainty, so each estimate is doubted by a fixed share.
    """
    reward = _reward(margin, clicks)
    return reward, _IMPORTED_DOUBT * (reward * (1 - reward) if clicks else abs(reward))


@summing_part
def _estimate_each(
    blend: Blend,
    contexts: tuple[Floats, Ints, Ints],
    candidate_starts: Ints,
    outputs: Ints,
    scores: Floats,
    mean: Floats,
    spread: Floats,
    room: tuple[Floats, Floats, Floats],
) -> None:
    (numbers, starts, all_flags), (description, products, margins) = contexts, room
    shared = int(blend.weights[_BOOSTED] != 0)
    each = shared + int(blend.weights[_FOREST] != 0)
    for row in range(len(numbers)):
        first, end = candidate_starts[row], candidate_starts[row + 1]
        flags, own = all_flags[starts[row] : starts[row + 1]], outputs[first:end]
        means, spreads = mean[first:end], spread[first:end]
        if blend.weights[_LOGISTIC]:
            _linear_margins(blend.linear, numbers[row], flags, own, margins[first:end])
        for offer in range(len(spreads)):
            spreads[offer] = blend.rate_spreads[own[offer]]
        if len(blend.smooth_weights) and (blend.weights[_SMOOTH] or len(spreads)):
            describe(blend.describer, numbers[row], flags, description)
            _smooth_means(blend.smooth_weights, description, own, means)
            if len(spreads):
                _smooth_spreads(blend, description, own, products, spreads)
        of_trees = scores[shared * row + each * first : shared * (row + 1) + each * end]
        _weigh_parts(blend, own, of_trees, margins[first:end], means)


@inlined
def _weigh_parts(
    blend: Blend, outputs: Ints, scores: Floats, margins: Floats, mean: Floats
) -> None:
    """`mean` comes with the smooth part's estimates, and leaves with the blend's."""
    weights, clicks, odds = blend.weights, blend.are_clicks, blend.has_log_odds
    for offer, output in enumerate(outputs):
        rate = blend.rates[output]
        total = rate
        if weights[_BOOSTED]:
            total += weights[_BOOSTED] * (_reward(scores[0] + scores[1 + offer], odds) - rate)
        if weights[_LOGISTIC]:
            total += weights[_LOGISTIC] * (_reward(margins[offer], odds) - rate)
        if weights[_FOREST]:
            total += weights[_FOREST] * (scores[len(scores) - len(outputs) + offer] - rate)
        if weights[_SMOOTH]:
            own = min(max(mean[offer], 0.0), 1.0) if clicks else mean[offer]
            total += weights[_SMOOTH] * (own - rate)
        if clicks:
            total = min(
                max(total, _NEAREST_TO_CERTAIN * rate), 1 - _NEAREST_TO_CERTAIN * (1 - rate)
            )
        mean[offer] = total


@summing_part
def _reward(margin: float, clicks: bool) -> float:
    return 1 / (1 + math.exp(min(-margin, 50.0))) if clicks else margin


@summing_part
def _linear_margins(
    linear: Linear, numbers: Floats, flags: Ints, outputs: Ints, margins: Floats
) -> None:
    own, shared = linear.own, 0.0
    for column, value in enumerate(numbers):
        score = z_score(value, linear.center[column], linear.scale[column])
        shared += score * linear.shared[column]
        for offer in range(len(margins)):
            margins[offer] += score * own[column, np.uint64(outputs[offer])]
    for flag in flags:
        shared += linear.shared[len(numbers) + flag]
        slot = linear.flag_slots[flag]
        if slot >= 0:
            for offer in range(len(margins)):
                margins[offer] += own[slot, np.uint64(outputs[offer])]
    for offer in range(len(margins)):
        margins[offer] += shared + linear.bases[outputs[offer]]


@summing_part
def _smooth_means(weights: Floats, description: Floats, outputs: Ints, mean: Floats) -> None:
    for offer, output in enumerate(outputs):
        total = 0.0
        for entry in range(weights.shape[1]):
            total += weights[np.uint64(output), entry] * description[entry]
        mean[offer] = total


@summing_part
def _smooth_spreads(
    blend: Blend, description: Floats, outputs: Ints, room: Floats, spread: Floats
) -> None:
    """With all products of two entries in one vector, a variance is one long dot product."""
    covariances, size = blend.covariances, np.uint64(blend.describer.width)
    products, leading = room[: covariances.shape[1]], room[covariances.shape[1] :]
    for entry in range(size):
        products[entry] = description[entry] ** 2
    for row, entry in enumerate(blend.leading):
        value = leading[row] = description[entry]
        for column in range(np.uint64(row)):
            products[size + column] = value * leading[column]
        size += np.uint64(row)
    for offer, output in enumerate(outputs):
        variance = np.float32(0)
        for place in range(len(products)):
            variance += covariances[np.uint64(output), place] * products[place]
        spread[offer] = math.sqrt(max(float(variance), 0.0))

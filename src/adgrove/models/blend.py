"""Estimating every offer for one row. Batches loop over the same kernel."""

import math
from typing import NamedTuple

import numpy as np

from adgrove.models.basis import Basis, describe
from adgrove.models.linear import Linear, z_score
from adgrove.runtime.arrays import Floats, Ints
from adgrove.runtime.jit import summing_kernel, undispatched

PARTS = ("boosted", "logistic", "forest", "smooth")  # The slowest to fit comes first.
_BOOSTED, _LOGISTIC, _FOREST, _SMOOTH = range(4)
_NEAREST_TO_CERTAIN = 0.003  # As a share of an offer's distance from it.
_IMPORTED_DOUBT = 0.3


class Blend(NamedTuple):
    are_clicks: bool
    weights: Floats
    rates: Floats
    rate_spreads: Floats
    linear: Linear
    basis: Basis
    smooth_weights: Floats
    leading: Ints
    covariances: Floats


@undispatched
@summing_kernel
def estimate_row(
    blend: Blend, numbers: Floats, flags: Ints, scores: Floats
) -> tuple[Floats, Floats]:
    mean, spread = np.empty(len(blend.rates)), np.empty(len(blend.rates))
    _estimate(blend, numbers, flags, scores, mean, spread)
    return mean, spread


@undispatched
@summing_kernel
def estimate_rows(
    blend: Blend,
    numbers: Floats,
    starts: Ints,
    flags: Ints,
    scores: Floats,
    mean: Floats,
    spread: Floats,
) -> None:
    """`spread` may have no rows, which saves its cost."""
    for row in range(len(numbers)):
        own_flags, own_spread = flags[starts[row] : starts[row + 1]], mean[row, :0]
        if len(spread):
            own_spread = spread[row]
        _estimate(blend, numbers[row], own_flags, scores[row], mean[row], own_spread)


@undispatched
@summing_kernel
def imported_row(are_clicks: bool, scores: Floats) -> tuple[Floats, Floats]:
    mean, spread = np.empty(len(scores) - 1), np.empty(len(scores) - 1)
    for offer in range(len(mean)):
        mean[offer], spread[offer] = _imported(scores[0] + scores[1 + offer], are_clicks)
    return mean, spread


@undispatched
@summing_kernel
def imported_rows(are_clicks: bool, scores: Floats, mean: Floats, spread: Floats) -> None:
    for row in range(len(scores)):
        for offer in range(mean.shape[1]):
            mean[row, offer], doubt = _imported(scores[row, 0] + scores[row, 1 + offer], are_clicks)
            if len(spread):
                spread[row, offer] = doubt


@summing_kernel
def _imported(margin: float, clicks: bool) -> tuple[float, float]:
    """Return the other library's prediction, unclamped, and a spread.

    Such a model says nothing of its uncertainty, so each estimate is doubted by a fixed share.
    """
    reward = _reward(margin, clicks)
    return reward, _IMPORTED_DOUBT * (reward * (1 - reward) if clicks else abs(reward))


@summing_kernel
def _estimate(
    blend: Blend, numbers: Floats, flags: Ints, scores: Floats, mean: Floats, spread: Floats
) -> None:
    """`scores` holds the boosted trees' outputs, if they are used, and then the forests'."""
    rates, weights, clicks = blend.rates, blend.weights, blend.are_clicks
    margins, smooth = np.zeros(len(rates)), np.zeros(len(rates))
    if weights[_LOGISTIC]:
        _linear_margins(blend.linear, numbers, flags, margins)
    for offer in range(len(spread)):
        spread[offer] = blend.rate_spreads[offer]
    if len(blend.smooth_weights):
        description = np.empty(blend.smooth_weights.shape[1], np.float32)
        describe(blend.basis, numbers, flags, description)
        _smooth_estimates(blend, description, smooth, spread)
    for offer, rate in enumerate(rates):
        total = rate
        if weights[_BOOSTED]:
            total += weights[_BOOSTED] * (_reward(scores[0] + scores[1 + offer], clicks) - rate)
        if weights[_LOGISTIC]:
            total += weights[_LOGISTIC] * (_reward(margins[offer], clicks) - rate)
        if weights[_FOREST]:
            total += weights[_FOREST] * (scores[len(scores) - len(rates) + offer] - rate)
        if weights[_SMOOTH]:
            own = min(max(smooth[offer], 0.0), 1.0) if clicks else smooth[offer]
            total += weights[_SMOOTH] * (own - rate)
        if clicks:
            total = min(
                max(total, _NEAREST_TO_CERTAIN * rate), 1 - _NEAREST_TO_CERTAIN * (1 - rate)
            )
        mean[offer] = total


@summing_kernel
def _reward(margin: float, clicks: bool) -> float:
    return 1 / (1 + math.exp(min(-margin, 50.0))) if clicks else margin


@summing_kernel
def _linear_margins(linear: Linear, numbers: Floats, flags: Ints, margins: Floats) -> None:
    own, shared = linear.own, 0.0
    for column, value in enumerate(numbers):
        score = z_score(value, linear.center[column], linear.scale[column])
        shared += score * linear.shared[column]
        for offer in range(len(margins)):
            margins[offer] += score * own[column, offer]
    for flag in flags:
        shared += linear.shared[len(numbers) + flag]
        slot = linear.flag_slots[flag]
        if slot >= 0:
            for offer in range(len(margins)):
                margins[offer] += own[slot, offer]
    for offer in range(len(margins)):
        margins[offer] += shared + linear.bases[offer]


@summing_kernel
def _smooth_estimates(blend: Blend, description: Floats, mean: Floats, spread: Floats) -> None:
    weights, covariances = blend.smooth_weights, blend.covariances
    for offer in range(len(mean)):
        total = 0.0
        for entry in range(len(description)):
            total += weights[offer, entry] * description[entry]
        mean[offer] = total
    if len(spread) == 0:
        return
    # With all products of two entries in one vector, a variance is one long dot product.
    products, size = np.empty(covariances.shape[1], np.float32), np.uint64(len(description))
    for entry in range(len(description)):
        products[entry] = description[entry] ** 2
    leading = np.empty(len(blend.leading), np.float32)
    for row, entry in enumerate(blend.leading):
        value = leading[row] = description[entry]
        for column in range(np.uint64(row)):
            products[size + column] = value * leading[column]
        size += np.uint64(row)
    for offer in range(len(spread)):
        variance = np.float32(0)
        for place in range(len(products)):
            variance += covariances[offer, place] * products[place]
        spread[offer] = math.sqrt(max(float(variance), 0.0))

"""Logistic regression on every column, or ridge regression for amounts.

It is fitted in two stages: weights that all offers share, then each offer's own on top. Held-out
rows choose each stage's penalty, so a stage that would only fit noise stays at zero.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from adgrove.features import AnyRows
from adgrove.features.compact import CompactRows
from adgrove.models.link import from_margins, to_margins
from adgrove.models.observations import Observations
from adgrove.models.rates import Rates
from adgrove.runtime.arrays import Array, Bools, Floats, Ints
from adgrove.runtime.jit import inlined, summing_kernel, summing_part

_PRIOR_SIZES = (0.02, 0.06, 0.2, 0.6, 2.0)  # Standard deviations of a weight, tried in order.
_FEWEST_EVENTS = 12
_GAIN_BY_CHANCE = 1.5  # In held-out log likelihood.
_OWN_WEIGHTS = 500_000  # Over all offers. Beyond it, rarer flags have shared weights only.
_WIDEST_Z = 6.0
_STEPS = 25
# A solver stops once a step gains this part of what one parameter could gain by chance.
_FINE, _ROUGH = 0.01, 0.1
_LARGE_FIT, _MISSES_PER_CLICK = 50_000, 10  # With more rows, a sample chooses the penalty.


class Linear(NamedTuple):
    center: Floats
    scale: Floats
    bases: Floats
    shared: Floats  # One weight for each number, then for each flag.
    flag_slots: Ints  # Each flag's row of `own`, or -1.
    own: Floats  # (numbers + common flags) x offers


class _Design(NamedTuple):
    # The numbers, standardized, and a last column of ones. Where there are bins, it has a row for
    # each bin, and otherwise for each row.
    scores: Floats
    bins: Array
    starts: Ints
    flags: Array
    flag_slots: Ints
    groups: Ints  # Which set of weights each row uses.
    offsets: Floats
    targets: Floats
    logistic: bool
    final_offsets: Floats  # For the refit: from the stage before as it is kept, not out of fold.


def fit_linear(data: Observations, rates: Rates, folds: list[Bools]) -> tuple[Linear, Floats]:
    """Also return predictions for the rows in `folds`, from fits that did not see them."""
    rows, numbers, offers = data.rows, data.rows.number_count, data.offer_count
    center, scale = _center_and_scale(rows)
    unit = 1.0 if data.are_clicks else math.sqrt(data.variance)
    bases = to_margins(rates.mean, data.are_clicks)
    every_flag = np.arange(rows.flag_count, dtype=np.int32) + numbers + 1
    common = rows.commonest_flags(_OWN_WEIGHTS // offers)
    slots = np.full(rows.flag_count, -1, np.int32)
    slots[common] = every_flag[: len(common)]
    scores, bins = _scores(rows, center, scale)
    margins = bases[data.offers] / unit
    design = _Design(
        *(scores, bins, rows.starts, rows.flags, every_flag, np.zeros(len(data), np.int32)),
        *(margins, data.rewards / unit, data.are_clicks, margins),
    )
    shared: Floats = np.zeros((1, numbers + 1 + rows.flag_count))
    own: Floats = np.zeros((offers, numbers + 1 + len(common)))
    if data.events() >= _FEWEST_EVENTS:
        shared, margins = _fit_stage(design, shared, folds, data.is_worth_refitting)
        if np.count_nonzero(rates.rows) > 1:
            groups, final = data.offers.astype(np.int32), margins.copy()
            if data.is_worth_refitting:
                _loss(design, np.arange(len(data)), shared, shared.copy(), final)
            design = design._replace(
                flag_slots=slots, groups=groups, offsets=margins, final_offsets=final
            )
            own, margins = _fit_stage(design, own, folds, data.is_worth_refitting)
    linear = Linear(
        center,
        scale,
        bases + unit * (shared[0, numbers] + own[:, numbers]),
        unit * np.delete(shared[0], numbers),
        np.where(slots < 0, slots, slots - 1),
        np.ascontiguousarray(unit * np.delete(own, numbers, axis=1).T),
    )
    return linear, from_margins(unit * margins, data.are_clicks)


def _center_and_scale(rows: AnyRows) -> tuple[Floats, Floats]:
    origin, counts, sums, squares = moments = np.zeros((4, rows.number_count))
    for _, part in rows.parts():
        _add_moments(part.numbers, moments)
    means = sums / np.maximum(counts, 1)
    deviations = np.sqrt(np.maximum(squares / np.maximum(counts, 1) - means**2, 0))
    return origin + means, 1 / np.where(deviations, deviations, np.inf)


def _scores(rows: AnyRows, center: Floats, scale: Floats) -> tuple[Floats, Array]:
    """Return the `scores` and the `bins` of a design."""
    if isinstance(rows, CompactRows):
        numbers, bins = np.ascontiguousarray(rows.values.T), rows.bins
    else:
        numbers, bins = rows.in_memory().numbers, np.empty((0, 0), np.uint8)
    scores = np.ones((len(numbers), rows.number_count + 1), np.float32)
    _standardize(numbers, center, scale, scores)
    return scores, bins


def _fit_stage(
    design: _Design, zeros: Floats, folds: list[Bools], refit: bool
) -> tuple[Floats, Floats]:
    """Return weights, and every row's margin: out of fold where the row is in one."""
    curvature = _curvature(design, zeros)

    def check(fits: list[Floats]) -> tuple[float, Floats]:
        margins, loss = design.offsets.copy(), 0.0
        for weights, held in zip(fits, folds, strict=True):
            loss += _loss(design, np.flatnonzero(held), weights, zeros.copy(), margins)
        return loss, margins

    best = fits = [zeros] * len(folds)
    null_loss, margins = check(fits)
    best_loss, best_size = math.inf, 0.0
    is_rough = refit and len(margins) > _LARGE_FIT  # The refit makes up for a rough search.
    trial, kept = _with_fewer_misses(design) if is_rough else (design, np.ones(len(margins), bool))
    for size in _PRIOR_SIZES:
        fits = [
            _solve(trial, kept & ~held, start, size, curvature, _ROUGH if is_rough else _FINE)
            for start, held in zip(fits, folds, strict=True)
        ]
        loss, latest = check(fits)
        if loss > best_loss + _GAIN_BY_CHANCE / 3:
            break
        if loss < best_loss:
            best, best_loss, best_size, margins = fits, loss, size, latest
    if null_loss - best_loss < _GAIN_BY_CHANCE:
        return zeros, design.offsets
    weights, in_no_fold = np.mean(best, axis=0), ~np.any(folds, axis=0)
    if refit:
        whole = design._replace(offsets=design.final_offsets)
        weights = _solve(whole, np.ones_like(in_no_fold), weights, best_size, curvature, _FINE)
    _loss(design, np.flatnonzero(in_no_fold), best[0], zeros.copy(), margins)
    return weights, margins


def _with_fewer_misses(design: _Design) -> tuple[_Design, Bools]:
    """Mark every click and a sample of the misses. That scales all odds alike, as offsets can."""
    rows, clicks = len(design.targets), int(np.count_nonzero(design.targets))
    if not design.logistic or _MISSES_PER_CLICK * clicks >= rows - clicks:
        return design, np.ones(rows, bool)
    share = max(_MISSES_PER_CLICK * clicks, _LARGE_FIT / 2) / (rows - clicks)
    kept = (design.targets != 0) | (np.random.default_rng(0).random(rows) < share)
    return design._replace(offsets=design.offsets - math.log(share)), kept


def _curvature(design: _Design, zeros: Floats) -> Floats:
    """Estimate the Hessian's diagonal. Scaling the weights by it makes L-BFGS converge quickly."""
    mean = design.targets.mean()
    squares = zeros.copy()
    _sum_squares(design, squares)
    return np.asarray(squares * (mean * (1 - mean) if design.logistic else 1.0))


def _solve(
    design: _Design, used: Bools, start: Floats, size: float, curvature: Floats, gain: float
) -> Floats:
    penalty, ones = np.full(start.shape, size**-2), design.scores.shape[1] - 1
    penalty[:, ones] /= 25  # Intercepts must offset the uncentered flags.
    # The solver works as if they were centered, which takes it half as many steps.
    means = curvature / (curvature + penalty)[:, [ones]] * (np.arange(start.shape[1]) > ones)
    step, rows = 1 / np.sqrt(curvature * (1 - means) + penalty), np.flatnonzero(used)
    margins = np.empty(len(used))

    def shifted(weights: Floats, sign: int) -> Floats:
        moved = weights.copy()
        moved[:, ones] += sign * (means * weights).sum(axis=1)
        return moved

    def objective(scaled: Floats) -> tuple[float, Floats]:
        weights = shifted(scaled.reshape(step.shape) * step, -1)
        gradient = penalty * weights
        loss = 0.5 * np.vdot(gradient, weights) + _loss(design, rows, weights, gradient, margins)
        return float(loss), ((gradient - means * gradient[:, [ones]]) * step).ravel()

    options = {"maxiter": _STEPS, "maxcor": 6, "ftol": gain / max(len(rows) / 10, 100)}
    first = (shifted(start, 1) / step).ravel()
    found = minimize(objective, first, method="L-BFGS-B", jac=True, options=options)  # type: ignore[call-overload]
    return shifted(found.x.reshape(step.shape) * step, -1)


@summing_part
def z_score(value: float, center: float, scale: float) -> float:
    return (
        0.0
        if np.isnan(value) or not scale
        else max(-_WIDEST_Z, min((value - center) * scale, _WIDEST_Z))
    )


@summing_kernel
def _add_moments(numbers: Floats, moments: Floats) -> None:
    """Measure from each number's first value, so that a large mean costs no precision."""
    origin, counts, sums, squares = moments[0], moments[1], moments[2], moments[3]
    for row in range(len(numbers)):
        for column, value in enumerate(numbers[row]):
            if np.isfinite(value):
                origin[column] = origin[column] if counts[column] else value
                counts[column] += 1
                sums[column] += value - origin[column]
                squares[column] += (value - origin[column]) ** 2


@summing_kernel
def _standardize(numbers: Floats, center: Floats, scale: Floats, scores: Floats) -> None:
    for row in range(len(numbers)):
        for column in range(numbers.shape[1]):
            scores[row, column] = z_score(numbers[row, column], center[column], scale[column])


@inlined
def _place_of(row: int, bins: Array, by_bin: Floats, numbers: Floats) -> int:
    """Return the row of `numbers` that holds a row's scores, looking them up if it has bins."""
    if not len(bins):
        return row
    for column in range(bins.shape[1]):
        numbers[0, column] = by_bin[bins[row, column], column]
    return 0


@summing_kernel
def _sum_squares(design: _Design, squares: Floats) -> None:
    scores, bins, starts, flags, slots = design[:5]
    numbers = scores[:1].copy() if len(bins) else scores
    for row, group in enumerate(design.groups):
        place = _place_of(row, bins, scores, numbers)
        for column in range(numbers.shape[1]):
            squares[group, column] += numbers[place, column] ** 2
        for position in range(starts[row], starts[row + 1]):
            if slots[flags[position]] >= 0:
                squares[group, slots[flags[position]]] += 1


@summing_kernel
def _loss(design: _Design, rows: Ints, weights: Floats, gradient: Floats, margins: Floats) -> float:
    """Return the loss of `rows`, add its gradient to `gradient`, and write their margins."""
    scores, bins, starts, flags, slots = design[:5]
    numbers, total = scores[:1].copy() if len(bins) else scores, 0.0
    product = 1.0  # One logarithm of a product is much quicker than one for each row.
    for row in rows:
        place = _place_of(row, bins, scores, numbers)
        group, margin, target = (
            np.uint32(design.groups[row]),
            design.offsets[row],
            design.targets[row],
        )
        for column in range(numbers.shape[1]):
            margin += weights[group, column] * numbers[place, column]
        for position in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            slot = slots[np.uint32(flags[position])]
            margin += weights[group, slot] if slot >= 0 else 0.0
        margins[row] = margin
        if design.logistic:
            odds = math.exp(min(margin, 30.0))
            total, product = total - target * min(margin, 30.0), product * (1 + odds)
            if product > 1e200:
                total, product = total + math.log(product), 1.0
            error = odds / (1 + odds) - target
        else:
            error = margin - target
            total += 0.5 * error * error
        for column in range(numbers.shape[1]):
            gradient[group, column] += error * numbers[place, column]
        for position in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            slot = slots[np.uint32(flags[position])]
            if slot >= 0:
                gradient[group, slot] += error
    return total + math.log(product)

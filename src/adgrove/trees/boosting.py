"""Gradient boosted trees with second-order gains, for logistic and squared loss.

Cells hold the negative gradient, so a leaf's value is G/(H + λ). Under logistic loss a row's
prediction is kept as odds, which a leaf multiplies: that takes one exp for each leaf, not each row.

Where clicks are rare, most misses say little. A round may choose its splits from every click, and
each miss with a chance in proportion to its predicted odds, weighted by the inverse of that chance.
Its leaves' values still come from all rows, so predictions stay calibrated.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from adgrove.runtime.arrays import Array, Bools, Floats, Ints
from adgrove.runtime.jit import inlined, lean_kernel, summing_kernel
from adgrove.runtime.progress import tracked
from adgrove.runtime.threads import in_threads
from adgrove.trees.binning import Binned, Binning
from adgrove.trees.ensemble import Ensemble
from adgrove.trees.grower import Growth, Workspace, grow, make_workspace, range_of, sum_carried
from adgrove.trees.grown import harvest, send_down
from adgrove.trees.histogram import fixed_point_units, one_row
from adgrove.trees.partition import leave_out
from adgrove.trees.randomness import bits_ahead, reserve, tree_seeds
from adgrove.trees.splitting import LEAF

_WIDEST_ODDS = 1e15
_FEWEST_HESSIAN_UNITS = 256  # In an average row. With fewer, rounding would show in the leaves.
_CELLS_PER_THREAD = 1_000_000  # Less work than this is not worth handing to another thread.


@dataclass(frozen=True)
class Boosting:
    rounds: int
    learning_rate: float
    logistic: bool
    subsample: float = 1.0
    patience: int = 10  # With held-out rows, stop after this many rounds without a lower loss.
    # Under logistic loss, a round keeps about this many misses for each click. At least 1.
    misses_per_click: float = math.inf


@dataclass(frozen=True)
class Boosted:
    ensemble: Ensemble  # Gives log odds under logistic loss.
    margins: Floats  # The same output, with any offsets, for the rows given to the fit.


class _Examples(NamedTuple):
    """What is kept for each row from round to round."""

    targets: Floats
    predictions: Floats  # Odds under logistic loss.
    # float32: 0 for a miss that is sampled, -inf if the row is held out, and otherwise 1.
    extra_chances: Floats
    errors: Floats  # float32: the target less its expectation, or 0 if the row is held out.
    left_out: Array  # A bitset of the rows that this round's tree does not grow on.
    left_out_bytes: Array  # A view of it.


def fit_boosted(
    data: Binned,
    targets: Floats,
    binning: Binning,
    growth: Growth,
    plan: Boosting,
    seed: int,
    held_out: Bools | None = None,
    offsets: Floats | None = None,
    threads: int = 1,
) -> Boosted:
    """Boost from the mean, or from `offsets`. Rows that are `held_out` only say when to stop."""
    held_out = np.zeros(len(targets), bool) if held_out is None else held_out
    checked = np.flatnonzero(held_out)
    base = _mean_margin(targets[~held_out], plan.logistic) if offsets is None else 0.0
    margins = np.full(len(targets), base) if offsets is None else offsets.copy()
    predictions = np.exp(margins) if plan.logistic else margins
    work = make_workspace(data, growth)
    is_sampled = (targets == 0) & (plan.logistic and plan.misses_per_click < math.inf)
    extra_chances = np.where(held_out, -np.inf, ~is_sampled).astype(np.float32)
    errors, bits = np.empty_like(extra_chances), np.empty(len(targets) // 64 + 1, np.uint64)
    examples = _Examples(targets, predictions, extra_chances, errors, bits, bits.view(np.uint8))
    per_odds = plan.misses_per_click if is_sampled.any() else 0.0
    trees, best_size, best = [], 0, predictions.copy() if len(checked) else predictions
    best_loss = _loss(targets, predictions, checked, plan.logistic)
    hessian_bound = float(len(targets))
    for state in tracked(tree_seeds(seed, plan.rounds), "Boosting", plan.rounds):
        units, hessian_bound = _fill_in_fine_units(examples, plan, hessian_bound, work.cells)
        size = _sample(data.order, examples, plan.subsample, per_odds, state, work.rows, work.spare)
        _sum_root(data, work, size, threads)
        count = grow(data, work, size, growth, units, state)
        others = send_down(data, work, count, size, len(targets))
        exact = errors if per_odds else errors[:0], growth.reg_lambda + units[1]
        _advance(
            work.nodes, work.rows, others, exact, plan.learning_rate, plan.logistic, predictions
        )
        trees.append(harvest(work, count))
        loss = _loss(targets, predictions, checked, plan.logistic)
        if loss < best_loss or not len(checked):
            best_size, best[:], best_loss = len(trees), predictions, loss
        elif len(trees) - best_size >= plan.patience:
            break
    ensemble = Ensemble.assemble(trees[:best_size], binning, base, plan.learning_rate)
    return Boosted(ensemble, np.log(best) if plan.logistic else best)


def _mean_margin(targets: Floats, logistic: bool) -> float:
    mean = float(targets.mean())
    if not logistic:
        return mean
    rate = min(max(mean, 0.5 / (len(targets) + 1)), 1 - 0.5 / (len(targets) + 1))
    return math.log(rate / (1 - rate))


@summing_kernel
def _loss(targets: Floats, predictions: Floats, rows: Ints, logistic: bool) -> float:
    total, product = 0.0, 1.0  # One logarithm of a product is much quicker than one for each row.
    for row in rows:
        prediction = predictions[np.uint64(row)]
        if logistic:
            product *= 1 + (1 / prediction if targets[np.uint64(row)] else prediction)
            if product > 1e200:
                total, product = total + math.log(product), 1.0
        else:
            total += (targets[np.uint64(row)] - prediction) ** 2
    return total + math.log(product)


def _fill_in_fine_units(
    examples: _Examples, plan: Boosting, bound: float, cells: Array
) -> tuple[tuple[float, float], float]:
    """Fill the cells, and return their units and the bound on the hessians' sum that set those.

    Each hessian is at most 1, but on millions of rows with rare clicks a unit that allows for that
    would round them all to 0. So the last round's `bound` is moved if it is too low or too high.
    """
    rows = len(cells)
    widest = 1.0 if plan.logistic else float(np.abs(examples.targets - examples.predictions).max())
    while True:
        units = fixed_point_units(widest * rows, bound)
        steps = _fill_cells(examples, plan.logistic, plan.misses_per_click, units, cells.ravel())
        total = steps * units[1]
        is_coarse = steps < _FEWEST_HESSIAN_UNITS * rows and bound > 8 * max(total, 1)
        if total <= bound and not is_coarse:
            return units, bound
        bound = max(2 * (steps + rows) * units[1], 1.0)


@lean_kernel
def _fill_cells(
    examples: _Examples,
    logistic: bool,
    misses_per_click: float,
    units: tuple[float, float],
    cells: Array,
) -> int:
    """Also write the errors, and return the hessians' sum in units.

    `cells` is flat, which lets the loop compile to vector code.
    """
    per_gradient, per_hessian, targets = 1 / units[0], 1 / units[1], examples.targets
    total = 0
    for row in range(len(targets)):
        mean, hessian, weight = examples.predictions[row], 1.0, 1.0
        if logistic:
            weight /= 1.0 if targets[row] else min(misses_per_click * mean, 1.0)
            mean /= 1 + mean
            hessian = mean * (1 - mean)
            examples.errors[row] = (targets[row] - mean) * (examples.extra_chances[row] >= 0)
        cells[2 * row] = int(weight * (targets[row] - mean) * per_gradient)
        steps = int(weight * hessian * per_hessian + 0.5)
        cells[2 * row + 1], total = one_row(steps), total + steps
    return total


@lean_kernel
def _sample(
    order: Array,
    examples: _Examples,
    share: float,
    per_odds: float,
    state: Array,
    rows: Array,
    spare: Array,
) -> int:
    """Put this round's rows at the front of `rows` and the others behind them. Count the first."""
    seed = reserve(state, len(order) if share < 1 or per_odds else 0)
    for word in range(len(examples.left_out)):
        first, bits = 64 * word, np.uint64(0)
        odds, extras = examples.predictions[first : first + 64], examples.extra_chances[first:]
        for place in range(len(odds)):
            chance = min(per_odds * odds[place] + extras[place], 1.0) * (share * 2**32)
            bits |= np.uint64(bits_ahead(seed, first + place) >= chance) << np.uint64(place)
        examples.left_out[word] = bits
    return leave_out(examples.left_out_bytes, order, rows, spare)


def _sum_root(data: Binned, work: Workspace, size: int, threads: int) -> None:
    """Fill the first histogram, the largest single piece of a round, on several threads."""
    worth = (data.bins[:, data.listed_numbers :].size + len(data.lists)) // _CELLS_PER_THREAD
    parts = max(1, min(threads, worth, len(work.histograms)))

    def sum_part(part: int) -> None:
        rows = work.rows[size * part // parts : size * (part + 1) // parts]
        sum_carried(data, work, rows, work.histograms[part])

    in_threads(sum_part, range(parts), parts)
    for part in range(1, parts):
        work.histograms[0] += work.histograms[part]


@inlined
def _exact_value(rows: tuple[Array, Array], errors: Floats, reg_lambda: float) -> float:
    """Value a leaf from all its rows. The sample that chose it would overstate what it gains."""
    gradient = hessian = 0.0
    for own in rows:
        for position in range(len(own)):
            error = np.float64(errors[own[position]])
            gradient, hessian = gradient + error, hessian + abs(error) * (1 - abs(error))
    return gradient / (hessian + reg_lambda)


@lean_kernel
def _advance(
    nodes: Array,
    rows: Array,
    others: Ints,
    exact: tuple[Floats, float],
    learning_rate: float,
    logistic: bool,
    predictions: Floats,
) -> None:
    """Add the new tree to every row's prediction. `others` is the result of `send_down`.

    `exact` is the errors and λ from which to value the leaves anew, unless there are no errors.
    """
    for index in range(len(others)):
        node, start, stop = nodes[index], others[index, 0], others[index, 1]
        if start < 0 or node["test"] != LEAF:
            continue
        members = rows[range_of(node)], rows[start:stop]
        if len(exact[0]):
            node["value"] = _exact_value(members, exact[0], exact[1])
        step = learning_rate * node["value"]
        factor = math.exp(min(step, 100.0))
        for own in members:
            for position in range(len(own)):
                row = own[position]
                odds = min(max(predictions[row] * factor, 1 / _WIDEST_ODDS), _WIDEST_ODDS)
                predictions[row] = odds if logistic else predictions[row] + step

"""How well the models rank clicks on held-out rows: the paper's Table 1, and Figures 1 and 2."""

import math

import numpy as np

from adgrove.evaluation.estimates.choosing import Fitted
from adgrove.evaluation.guards.checks import CheckedLog
from adgrove.evaluation.results import TreePoint
from adgrove.evaluation.traffic import Traffic, sample_of
from adgrove.runtime.arrays import Floats, Ints

_TREE_COUNTS = (1, 2, 5, 10, 20, 50, 100, 150, 200, 300, 500, 10_000)
_CELLS_FOR_CURVE = 160_000


def auc(clicks: Floats, scores: Floats) -> float | None:
    """The chance that a click outscores a row without one. Ties count half."""
    wins, pairs = _wins(clicks, scores)
    return wins / pairs if pairs else None


def _wins(clicks: Floats, scores: Floats) -> tuple[float, float]:
    """Of the pairs of a click and a miss, count those that the click wins, and all of them."""
    hits, misses = scores[clicks > 0], np.sort(scores[clicks == 0])
    beaten = np.searchsorted(misses, hits, "left") + np.searchsorted(misses, hits, "right")
    return float(beaten.sum() / 2), float(len(hits) * len(misses))


def auc_by_offer(traffic: Traffic, scores: Floats, folds: Ints | None = None) -> list[float | None]:
    """Only rows of one fold are paired.

    A fold with many clicks is scored by a model that saw few, so pairs across folds would put a
    model that knows nothing below 0.5.
    """
    count = traffic.offer_count
    cells = traffic.offers if folds is None else folds * count + traffic.offers
    order = np.argsort(cells, kind="stable")
    totals = np.zeros((count, 2))
    for group in np.split(order, np.flatnonzero(np.diff(cells[order])) + 1):
        totals[traffic.offers[group[0]]] += _wins(traffic.rewards[group], scores[group])
    return [wins / pairs if pairs else None for wins, pairs in totals.tolist()]


def auc_by_trees(checked: CheckedLog, fitted: Fitted, test: Ints, seed: int) -> list[TreePoint]:
    """Score the first trees of a forest that was not fitted on the `test` rows."""
    sample = sample_of(test, _CELLS_FOR_CURVE // checked.traffic.offer_count, seed)
    rows, traffic = checked.rows.take(sample), checked.traffic.take(sample)
    variables = max(1, len(checked.schema.names))
    forest, outputs = fitted.model, fitted.outputs[traffic.offers]
    most, points = forest.trees_in_forest, []
    for trees in sorted({min(count, most) for count in _TREE_COUNTS} - {0}):
        scores = forest.first_trees(trees).predict(rows)[np.arange(len(rows)), outputs]
        if known := [value for value in auc_by_offer(traffic, scores) if value is not None]:
            neglect = (1 - math.isqrt(variables) / variables) ** trees
            points.append(TreePoint(trees, float(np.mean(known)), neglect))
    return points

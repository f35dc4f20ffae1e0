"""How well the models rank clicks on held-out rows: the paper's Table 1, and Figures 1 and 2."""

import math

import numpy as np

from adgrove.evaluation.guards.checks import CheckedLog
from adgrove.evaluation.results import TreePoint
from adgrove.evaluation.traffic import Traffic, sample_of
from adgrove.models import Model
from adgrove.runtime.arrays import Floats, Ints

_TREE_COUNTS = (1, 2, 5, 10, 20, 50, 100, 150, 200, 300, 500, 10_000)
_CELLS_FOR_CURVE = 160_000


def auc(clicks: Floats, scores: Floats) -> float | None:
    """The chance that a click outscores a row without one. Ties count half."""
    hits, misses = scores[clicks > 0], np.sort(scores[clicks == 0])
    if not len(hits) or not len(misses):
        return None
    beaten = np.searchsorted(misses, hits, "left") + np.searchsorted(misses, hits, "right")
    return float(beaten.sum() / (2 * len(hits) * len(misses)))


def auc_by_offer(traffic: Traffic, scores: Floats) -> list[float | None]:
    order = np.argsort(traffic.offers, kind="stable")
    groups = np.split(order, np.cumsum(traffic.by_offer()[:-1]).astype(int))
    return [auc(traffic.rewards[group], scores[group]) for group in groups]


def auc_by_trees(checked: CheckedLog, forest: Model, test: Ints, seed: int) -> list[TreePoint]:
    """Score the first trees of a forest that was not fitted on the `test` rows."""
    sample = sample_of(test, _CELLS_FOR_CURVE // checked.traffic.offer_count, seed)
    rows, traffic = checked.rows.take(sample), checked.traffic.take(sample)
    variables = max(1, len(checked.schema.names))
    most, points = forest.trees_in_forest, []
    for trees in sorted({min(count, most) for count in _TREE_COUNTS} - {0}):
        scores = forest.first_trees(trees).predict(rows)[np.arange(len(rows)), traffic.offers]
        if known := [value for value in auc_by_offer(traffic, scores) if value is not None]:
            neglect = (1 - math.isqrt(variables) / variables) ** trees
            points.append(TreePoint(trees, float(np.mean(known)), neglect))
    return points

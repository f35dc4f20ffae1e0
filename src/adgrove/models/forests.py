"""One random forest for each offer, as in Koh and Gupta's Algorithm 1."""

import math
from dataclasses import replace

import numpy as np

from adgrove.models.model_settings import ModelSettings
from adgrove.models.observations import Observations
from adgrove.models.rates import Rates, held_out_rates
from adgrove.runtime.arrays import Bools, Floats
from adgrove.runtime.threads import in_threads, thread_count
from adgrove.runtime.workers import Workers
from adgrove.trees.binning import Binning
from adgrove.trees.ensemble import Ensemble
from adgrove.trees.forest import Sampling, fit_forest, tree_count
from adgrove.trees.grower import Growth

_FEWEST_TREES = 100  # With few variables the paper's rule gives too few for stable scores.
_BLEND_TREES, _BLEND_TREES_IN_ALL, _BLEND_LEAF_SCALE = 40, 8_000, 0.25
_ROWS_TO_SHARE = 20_000  # With more rows for each offer, threads share one forest at a time.


def usual_tree_count(variables: int) -> int:
    return max(tree_count(variables), _FEWEST_TREES)


def fit_forests(
    data: Observations,
    rates: Rates,
    binning: Binning,
    settings: ModelSettings,
    checked: Bools,
    cluster: Workers | None = None,
) -> tuple[Ensemble, Floats]:
    """Return an output for each offer, and predictions that are out of bag for `checked` rows."""
    held_out, threads = held_out_rates(rates, data), thread_count(settings.threads)
    trees, leaf_scale = usual_tree_count(data.rows.variable_count), 1.0
    sampling: Sampling = "bootstrap"
    if settings.name == "auto":  # Other parts steady a blend, so its forest is there for detail.
        trees = min(_BLEND_TREES, max(8, _BLEND_TREES_IN_ALL // data.offer_count))
        leaf_scale, sampling = _BLEND_LEAF_SCALE, "subset"
    trees = settings.trees or trees
    drawn = max(1, math.isqrt(data.rows.variable_count))
    # Leaves grow as clicks get rarer, and with the log, which also bounds the model's size.
    rarity = data.mean if data.are_clicks else max(data.events(), 1) / len(data) / 5
    fewest = int(max(rarity, 1e-4) ** -1.2)
    are_large = len(data) > _ROWS_TO_SHARE * data.offer_count
    at_once, inner = (1, threads) if are_large else (cluster.size if cluster else threads, 1)
    no_trees = Ensemble.assemble([], binning, 0.0, 1.0)

    def fit_one(offer: int) -> Ensemble:
        index = data.by_offer[offer]
        growth = Growth(drawn, max(fewest, int(leaf_scale * data.events(index) ** 0.5)))
        if len(index) < max(2 * growth.min_rows, 10):
            return replace(no_trees, bases=rates.mean[[offer]])
        rows, seed = data.rows.take(index), settings.seed + offer
        rewards, own = data.rewards[index], binning.narrowed(rows, growth.min_rows)
        forest = fit_forest(rows, rewards, own, growth, trees, seed, inner, sampling, cluster)
        if len(wanted := np.flatnonzero(checked[index])):
            out_of_bag, index = forest.out_of_bag(rows, wanted, inner), index[wanted]
            held_out[index] = np.where(np.isnan(out_of_bag), held_out[index], out_of_bag)
        return forest.ensemble

    forests = in_threads(fit_one, range(data.offer_count), at_once, "Growing forests")
    return Ensemble.join(forests), held_out

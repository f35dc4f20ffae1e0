"""Boosted trees in two stages: trees that all offers share, then each offer's own on top.

Both stop early on held-out rows, so an offer gets trees of its own only for how it really differs.
"""

import math
from dataclasses import replace

import numpy as np

from adgrove.features import Rows
from adgrove.models.link import from_margins, to_margins
from adgrove.models.observations import Observations
from adgrove.models.rates import Rates
from adgrove.runtime.arrays import Bools, Floats, Ints
from adgrove.runtime.threads import in_threads
from adgrove.trees.binning import Binning
from adgrove.trees.boosting import Boosting, fit_boosted
from adgrove.trees.ensemble import Ensemble
from adgrove.trees.grower import Growth, candidate_count

MOST_ROUNDS = 400
_FEWEST_EVENTS = 40
_LEARNING_RATE = 0.1
_SHARED_DEPTH, _OWN_DEPTH = 6, 4
_FEWEST_LEAF_ROWS = 5
_DRAWN_SHARE = 0.5


def fit_boosted_offers(
    data: Observations,
    rates: Rates,
    binning: Binning,
    folds: list[Bools],
    rounds: int,
    seed: int,
    threads: int,
) -> tuple[Ensemble, Floats]:
    """Return the margins' ensemble and predictions that are out of fold for the rows in `folds`.

    The first output is the shared part, and each offer's own part follows.
    """
    plan = Boosting(rounds, _LEARNING_RATE, data.are_clicks)
    bases = to_margins(rates.mean, data.are_clicks)
    margins = bases[data.offers]
    no_trees = Ensemble.assemble([], binning, 0.0, 1.0)

    def fit_stage(rows: Rows, index: slice | Ints, depth: int, threads: int) -> Ensemble:
        binned, targets = binning.apply(rows, threads), data.rewards[index]
        offsets = margins[index].copy()
        drawn = math.ceil(_DRAWN_SHARE * candidate_count(binned))
        # Amounts have a hessian of 1 for each row, and clicks one near their rate.
        reg_lambda = 5.0 if data.are_clicks else 20.0 * len(data) / data.events()
        growth = Growth(drawn, _FEWEST_LEAF_ROWS, depth, 0.5, reg_lambda)
        masks = [fold[index] for fold in folds]
        fits = in_threads(
            lambda held: fit_boosted(binned, targets, binning, growth, plan, seed, held, offsets),
            masks,
            threads,
        )
        chosen = np.argmax(masks, axis=0)
        margins[index] = np.choose(chosen, [fit.margins for fit in fits])
        if not data.is_worth_refitting:
            return fits[0].ensemble
        best = replace(plan, rounds=int(1.15 * np.median([f.ensemble.tree_count for f in fits])))
        return fit_boosted(binned, targets, binning, growth, best, seed, None, offsets).ensemble

    def fit_own(offer: int) -> Ensemble:
        index = data.by_offer[offer]
        if len(index) == len(data) or data.events(index) < _FEWEST_EVENTS:
            return no_trees
        return fit_stage(data.rows.take(index), index, _OWN_DEPTH, 1)

    has_enough = data.events() >= _FEWEST_EVENTS
    shared = fit_stage(data.rows, slice(None), _SHARED_DEPTH, threads) if has_enough else no_trees
    own = in_threads(fit_own, range(data.offer_count), threads, "Boosting offers")
    ensemble = replace(Ensemble.join([shared, *own]), bases=np.append(0.0, bases))
    return ensemble, from_margins(margins, data.are_clicks)

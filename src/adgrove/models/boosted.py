"""Boosted trees in two stages: trees that all offers share, then each offer's own on top.

Both stop early on held-out rows, so an offer gets trees of its own only for how it really differs.
"""

import math
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from adgrove.features import AnyRows
from adgrove.models.link import from_margins, surprise, to_margins
from adgrove.models.observations import Observations
from adgrove.models.rates import Rates
from adgrove.runtime.arrays import Bools, Floats, Ints
from adgrove.runtime.threads import in_threads
from adgrove.trees.binning import Binning
from adgrove.trees.boosting import Boosted, Boosting, fit_boosted
from adgrove.trees.ensemble import Ensemble
from adgrove.trees.grower import Growth, candidate_count

MOST_ROUNDS = 400
DRAWN_SHARE = 0.35
_FEWEST_EVENTS = 40
_GAIN_BY_CHANCE = 0.8  # What stopping at the best round gains on one fold of pure noise.
_FEWEST_LEAF_ROWS = 5
_MISSES_PER_CLICK, _ROWS_TO_SAMPLE = 3.0, 20_000  # Fewer rows are quick enough whole.
_AMOUNT_LAMBDA = 8.0  # Amounts have a hessian of 1 for each row, and clicks one near their rate.


class _Stage(NamedTuple):
    depth: int
    learning_rate: float
    reg_lambda: float
    drawn_share: float = DRAWN_SHARE


_SHARED, _OWN = _Stage(6, 0.07, 2.0), _Stage(4, 0.15, 5.0)
# On a large log of rare clicks, a stronger penalty allows longer steps, and so fewer trees.
_LARGE_SHARED, _LARGE_OWN = _Stage(6, 0.17, 16.0, 0.55), _Stage(4, 0.17, 16.0, 0.55)
_RARE_CLICKS = 0.12


class Lesson(NamedTuple):
    """What one stage learns from."""

    rows: AnyRows
    targets: Floats
    offsets: Floats
    growth: Growth
    seed: int


_Boost: TypeAlias = Callable[[Boosting, Bools | None], Boosted]  # Takes the rows to hold out.
shared_booster: ContextVar[Callable[[Lesson, Boosting, Bools | None], Boosted] | None]
shared_booster = ContextVar("shared_booster", default=None)  # Set to fit the first stage elsewhere.


def _boost_here(lesson: Lesson, binning: Binning, share: float, threads: int, folds: int) -> _Boost:
    rows, targets, offsets, growth, seed = lesson
    binning = binning.narrowed(rows, growth.min_rows)
    binned = binning.apply(rows, threads, list_numbers=True)
    growth = growth._replace(drawn=math.ceil(share * candidate_count(binned)))

    def boost(plan: Boosting, held: Bools | None) -> Boosted:
        own = threads if held is None else max(1, threads // folds)
        return fit_boosted(binned, targets, binning, growth, plan, seed, held, offsets, own)

    return boost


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
    lambda_scale = 1.0 if data.are_clicks else _AMOUNT_LAMBDA * len(data) / max(data.events(), 1)
    bases = to_margins(rates.mean, data.are_clicks)
    margins = bases[data.offers]
    no_trees = Ensemble.assemble([], binning, 0.0, 1.0)
    is_large = data.are_clicks and data.mean < _RARE_CLICKS and len(data) > _ROWS_TO_SAMPLE
    first = _LARGE_SHARED if is_large and not shared_booster.get() else _SHARED
    second = _LARGE_OWN if is_large else _OWN

    def fit_stage(rows: AnyRows, index: slice | Ints, stage: _Stage, threads: int) -> Ensemble:
        targets, offsets = data.rewards[index], margins[index].copy()
        growth = Growth(0, _FEWEST_LEAF_ROWS, stage.depth, 0.5, stage.reg_lambda * lambda_scale)
        lesson = Lesson(rows, targets, offsets, growth, seed)
        if elsewhere := stage is first and shared_booster.get():
            boost: _Boost = partial(elsewhere, lesson)
            threads = 1
        else:
            boost = _boost_here(lesson, binning, stage.drawn_share, threads, len(folds))
        misses = _MISSES_PER_CLICK if len(rows) > _ROWS_TO_SAMPLE else math.inf
        plan = Boosting(rounds, stage.learning_rate, data.are_clicks, misses_per_click=misses)
        masks = [fold[index] for fold in folds]
        fits = in_threads(partial(boost, plan), masks, threads)
        fitted = np.choose(np.argmax(masks, axis=0), [fit.margins for fit in fits])
        held = np.any(masks, axis=0)
        before, after = (
            surprise(targets[held], own[held], data.are_clicks, data.variance)
            for own in (offsets, fitted)
        )
        if before - after < _GAIN_BY_CHANCE * (1 + len(masks)):
            return no_trees
        margins[index] = fitted
        if not data.is_worth_refitting:
            return fits[0].ensemble
        best = replace(plan, rounds=int(1.15 * np.median([f.ensemble.tree_count for f in fits])))
        return boost(best, None).ensemble

    def fit_own(offer: int) -> Ensemble:
        index = data.by_offer[offer]
        if len(index) == len(data) or data.events(index) < _FEWEST_EVENTS:
            return no_trees
        return fit_stage(data.rows.take(index), index, second, 1)

    has_enough = data.events() >= _FEWEST_EVENTS
    shared = fit_stage(data.rows, slice(None), first, threads) if has_enough else no_trees
    own = in_threads(fit_own, range(data.offer_count), threads, "Boosting offers")
    ensemble = replace(Ensemble.join([shared, *own]), bases=np.append(0.0, bases))
    return ensemble, from_margins(margins, data.are_clicks)

"""Fitting a named model.

For a catalog, "auto" is the pair model. With few offers, or many rows for each, it fits the parts
that each offer has of its own, and blends them by their held-out predictions.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import lsq_linear

from adgrove.models.boosted import MOST_ROUNDS, fit_boosted_offers
from adgrove.models.forests import fit_forests
from adgrove.models.linear import fit_linear
from adgrove.models.model import PARTS, Model
from adgrove.models.model_settings import ModelSettings
from adgrove.models.observations import Observations
from adgrove.models.pairs.regression import fit_pairs
from adgrove.models.rates import Rates, fit_rates, held_out_rates
from adgrove.models.smooth import fit_smooth
from adgrove.runtime.arrays import Bools, Floats, Ints
from adgrove.runtime.threads import in_threads, one_blas_thread, thread_count
from adgrove.runtime.workers import cluster
from adgrove.trees.binning import Binning

FEW_OFFERS = 50  # More than this are a catalog.
# Up to this many offers still get parts of their own, if they average enough clicks or orders.
_MOST_BLENDED_OFFERS, _EVENTS_TO_BLEND = 500, 150
_FEWEST_ROWS = 10
# These begin at rates that have seen every row, which must not pass for skill.
_START_FROM_RATES = ("boosted", "logistic")
_ROWS_FOR_BLEND = 150_000
_BLEND_PRIOR_ROWS = 20.0
_BLEND_ROUNDS = 4
_LEAST_VARIANCE = 0.05
_LEAST_WEIGHT = 0.03  # A part with less is not worth its time in serving.


def fit_model(data: Observations, settings: ModelSettings) -> Model:
    return _fit(data, settings, check_all=False)[0]


def fit_and_check(data: Observations, settings: ModelSettings) -> tuple[Model, Floats]:
    """Also return each row's expected reward, from a fit without it where that is at hand."""
    return _fit(data, settings, check_all=True)


def is_catalog(data: Observations, settings: ModelSettings) -> bool:
    """Whether the pair model is to stand alone."""
    tried = int(np.count_nonzero(np.bincount(data.offers)))
    if settings.name != "auto" or tried <= FEW_OFFERS or not data.variance:
        return False
    return tried > _MOST_BLENDED_OFFERS or data.events() < _EVENTS_TO_BLEND * tried


@one_blas_thread
def _fit(data: Observations, settings: ModelSettings, check_all: bool) -> tuple[Model, Floats]:
    data, is_blind = data.tamed(), settings.name == "rates"
    if is_catalog(data, settings):
        pairs, predictions = fit_pairs(data, stands_alone=True, is_blind=False)
        model = _without_parts(data, fit_rates(replace(data, attributes=None)))
        return replace(model, pairs=pairs), predictions * data.exposure_of_rows
    rates = fit_rates(data, weighted=is_blind)
    if is_blind or len(data) < _FEWEST_ROWS or not data.rows.variable_count:
        model, predictions = _without_parts(data, rates), held_out_rates(rates, data)
    elif data.exposures is None:
        model, predictions = _fit_parts(data, rates, settings, check_all)
    else:
        model, predictions = _fit_parts_to_exposures(data, rates, settings, check_all)
    is_described = data.attributes is not None or (data.values is not None and not is_blind)
    if is_described and len(data) and data.variance:
        model = replace(model, pairs=fit_pairs(data, stands_alone=False, is_blind=is_blind)[0])
    return model, predictions * data.exposure_of_rows


def _without_parts(data: Observations, rates: Rates) -> Model:
    rows, weights = data.rows, np.zeros(len(PARTS))
    return Model(data.are_clicks, rows.column_variables, rows.number_count, rates, weights)


def _fit_parts_to_exposures(
    data: Observations, rates: Rates, settings: ModelSettings, check_all: bool
) -> tuple[Model, Floats]:
    """The parts take only whole rows, so the pair model says how to thin the partial ones."""
    earned = replace(data, rewards=(data.rewards != 0).astype(float))
    _, chances = fit_pairs(earned, stands_alone=True, is_blind=False)
    kept, whole = data.as_whole_showings(chances, settings.seed)
    if len(whole) < _FEWEST_ROWS or not whole.variance or whole.are_clicks != data.are_clicks:
        return _without_parts(data, rates), held_out_rates(rates, data)
    model, held_out = _fit_parts(whole, rates, settings, check_all)
    predictions = rates.mean[data.offers]
    if check_all:
        others = np.delete(np.arange(len(data)), kept)
        predictions[others] = model.predict_shown(data.rows.take(others), data.offers[others])
    predictions[kept] = held_out
    return model, predictions


def _fit_parts(
    data: Observations, rates: Rates, settings: ModelSettings, check_all: bool
) -> tuple[Model, Floats]:
    base, bare = held_out_rates(rates, data), _without_parts(data, rates)
    names = PARTS if settings.name == "auto" else (settings.name,)
    folds = data.held_out_folds(settings.seed)
    checked = _blend_rows(folds)
    out_of_bag = np.full(len(data), check_all)
    out_of_bag[checked] |= settings.name == "auto"
    fitters = _fitters(data, rates, settings, folds, checked, out_of_bag)
    threads = thread_count(settings.threads)
    fitted = in_threads(lambda name: fitters[name](), names, threads, "Fitting the model")
    parts = {name: part for name, (part, _) in zip(names, fitted, strict=True)}
    gaps = np.column_stack([held_out for _, held_out in fitted])
    gaps = np.clip(gaps, 0, 1) if data.are_clicks else gaps
    for column, name in zip(gaps.T, names, strict=True):
        column -= rates.mean[data.offers] if name in _START_FROM_RATES else base
    if settings.name == "auto":
        smooth_alone = replace(bare, weights=_alone("smooth"), smooth=parts["smooth"])
        weights = _blend(data, base, gaps, _targeting(smooth_alone, data), checked)
        predictions = base + np.nan_to_num(gaps) @ weights
    else:
        weights, predictions = _alone(settings.name), base + gaps[:, 0]
    return replace(bare, weights=weights, **parts), predictions


def _alone(name: str) -> Floats:
    return np.array([part == name for part in PARTS], float)


def _fitters(
    data: Observations,
    rates: Rates,
    settings: ModelSettings,
    folds: list[Bools],
    checked: Ints,
    out_of_bag: Bools,
) -> dict[str, Callable[[], tuple[Any, Floats]]]:
    seed, threads, workers = settings.seed, thread_count(settings.threads), cluster.get()
    linear = {"logistic": lambda: fit_linear(data, rates, folds)}
    if settings.name == "logistic":
        return linear
    binning = Binning.fit(data.rows, min_leaf_rows=2)
    rounds = (settings.name == "boosted" and settings.trees) or MOST_ROUNDS
    return linear | {
        "boosted": lambda: fit_boosted_offers(data, rates, binning, folds, rounds, seed, threads),
        "forest": lambda: fit_forests(data, rates, binning, settings, out_of_bag, workers),
        "smooth": lambda: fit_smooth(data, rates, seed, checked),
    }


def _blend_rows(folds: list[Bools]) -> Ints:
    held_out = np.flatnonzero(np.any(folds, axis=0))
    return held_out[:: math.ceil(len(held_out) / _ROWS_FOR_BLEND)]


def _targeting(model: Model, data: Observations) -> float:
    """How far the log shows visitors the offer that the model prefers: 0 if random, 1 if always."""
    tried = np.flatnonzero(model.rates.rows)
    if len(tried) < 2:
        return 0.0
    sample = slice(None, None, math.ceil(len(data) / 500))
    preferred = tried[model.predict(data.rows.take(sample))[:, tried].argmax(axis=1)]
    agreement, chance = np.mean(preferred == data.offers[sample]), 1 / len(tried)
    return float(max(agreement - chance, 0) / (1 - chance))


def _blend(
    data: Observations, base: Floats, gaps: Floats, targeting: float, checked: Ints
) -> Floats:
    """Weigh the parts' departures from the rates, by least squares that lean toward the smooth one.

    A targeted log says little of the offers that a visitor was not shown. Trees score best on it,
    yet misjudge those offers, so there the smooth model keeps up to half of the weight.
    """
    gaps, base, misses = gaps[checked], base[checked], (data.rewards - base)[checked]
    smooth = _alone("smooth")
    lowest, highest = smooth * min(targeting, 0.5), np.full(len(PARTS), 1.5)
    variances = np.full(len(base), data.variance)
    for done in range(_BLEND_ROUNDS):
        gram = gaps.T / variances @ gaps + _BLEND_PRIOR_ROWS * np.eye(len(PARTS))
        moments = gaps.T @ (misses / variances) + _BLEND_PRIOR_ROWS * smooth
        factor = np.linalg.cholesky(gram)
        target = np.linalg.solve(factor, moments)
        weights = lsq_linear(factor.T, target, (lowest, highest), method="bvls").x
        if done == _BLEND_ROUNDS - 2:  # The last round is without the parts that hardly count.
            highest = np.where(weights < _LEAST_WEIGHT, lowest + 1e-9, highest)
        if data.are_clicks:  # Weighing rows by their variance makes the fit tend to the log loss's.
            rates = base + gaps @ weights
            variances = np.maximum(rates * (1 - rates), _LEAST_VARIANCE * data.variance)
    return np.where(weights < 1e-6, 0.0, weights)

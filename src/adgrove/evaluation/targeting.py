"""Estimating the propensities of a log that did not record them."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from adgrove.errors import AdgroveError
from adgrove.evaluation.intervals import design_effect
from adgrove.evaluation.traffic import Fold, Traffic, random_folds, sample_of
from adgrove.features import AnyRows, Schema
from adgrove.models import ModelSettings, Observations, fit_model
from adgrove.runtime.arrays import Floats, Ints
from adgrove.runtime.threads import in_threads
from adgrove.tables import Log

_FOLDS = 3
_FEWEST_ROWS = 100
_ROWS_TO_DETECT = 45_000
_CELLS_TO_DETECT = 500_000
_MOST_CELLS = 200_000_000
_MATERIAL_NATS = 0.002  # Propensities that stray from the shares by about 6%.
_LEAST_OF_SHARE = 0.01  # An estimate is at least this part of the offer's share.
_AVOIDED = 0.25
_LEAST_AVOIDED_ROWS = 0.02
_FEWEST_EXPECTED = 20
_BALANCING_ROUNDS = 30


@dataclass(frozen=True)
class Targeting:
    propensities: Floats
    columns: str  # The variables that the targeting used, in words.


def shares_of(traffic: Traffic) -> Floats:
    """Return each row's propensity if offers were drawn blindly, at fixed odds."""
    if traffic.eligible is None:
        return np.asarray(traffic.by_offer()[traffic.offers] / len(traffic))
    return _shown(_balanced(traffic.eligible.astype(np.float32), traffic), traffic)


def estimate_targeting(
    log: Log,
    schema: Schema,
    rows: AnyRows,
    blind: Traffic,
    is_uneven: bool,
    seed: int,
    threads: int,
) -> Targeting | None:
    """Return cross-fitted propensities, unless the context says next to nothing of the offer."""
    clocks = _clocks(log)  # Shares that drift are targeting too.
    names = [*schema.names, *clocks]

    def with_clocks(some: AnyRows, index: Ints) -> AnyRows:
        for variable, ranks in enumerate(clocks.values(), len(schema.names)):
            some = some.with_number(ranks[index], variable)
        return some

    if len(blind) < _FEWEST_ROWS or not names:
        return None
    everyone = np.arange(len(blind))
    sample = sample_of(everyone, min(_ROWS_TO_DETECT, _CELLS_TO_DETECT // blind.offer_count), seed)
    sampled = blind.take(sample)
    table, importance = _cross_fitted(
        with_clocks(rows.take(sample), sample), sampled, seed, threads
    )
    if not (is_uneven or _beats_shares(table, sampled)):
        return None
    if len(blind) * blind.offer_count > _MOST_CELLS:
        raise AdgroveError(
            f"{log.name} is targeted, and too large to estimate its propensities: rows times "
            f"offers may be at most {_MOST_CELLS:,}. Pass --propensity."
        )
    if len(sample) < len(blind):
        table, importance = _cross_fitted(with_clocks(rows, everyone), blind, seed, threads)
    used = [at for at in np.argsort(-importance)[:3] if importance[at] >= importance.max() / 5]
    columns = ", ".join(repr(names[at]) for at in used)
    _require_reach(log, table, blind, columns)
    least = _LEAST_OF_SHARE * blind.propensities
    return Targeting(np.maximum(_shown(table, blind), least), columns)


def _clocks(log: Log) -> dict[str, Floats]:
    """Rank the rows by each of the log's times. As context, a time is only its hour and weekday."""
    times = [name for name, dtype in log.contexts.schema.items() if dtype.is_temporal()]
    clocks = {
        column.name: column.rank("dense").cast(float).to_numpy()
        for column in map(log.contexts.get_column, times)
        if column.n_unique() > 1
    }
    return clocks if log.times is None else clocks | {"the time": rankdata(log.times)}


def _shown(table: Floats, traffic: Traffic) -> Floats:
    return table[np.arange(len(traffic)), traffic.offers].astype(float)


def _balanced(odds: Floats, traffic: Traffic) -> Floats:
    """Scale rows x offers in place, until rows sum to 1 and columns to the offers' counts."""
    counts, scales = traffic.by_offer().astype(odds.dtype), np.ones(odds.shape[1], odds.dtype)
    for _ in range(_BALANCING_ROUNDS):
        scales = np.maximum(counts, 0.5) / np.maximum((1 / (odds @ scales)) @ odds, 1e-20)
    odds *= scales
    odds /= odds.sum(axis=1, keepdims=True)
    return odds


def _cross_fitted(
    rows: AnyRows, traffic: Traffic, seed: int, threads: int
) -> tuple[Floats, Floats]:
    """Return each offer's chance on each row, and how much each variable tells of them."""
    table = np.ones((len(traffic), traffic.offer_count), np.float32)
    importance = np.zeros(rows.variable_count)
    for fold in random_folds(len(traffic), traffic.visitors, _FOLDS, seed):
        train, test = rows.take(fold.train), rows.take(fold.test)

        def fit(
            offer: int, fold: Fold = fold, train: AnyRows = train, test: AnyRows = test
        ) -> Floats:
            could = np.ones(len(train), bool)
            if traffic.eligible is not None:
                could = traffic.eligible[fold.train, offer]
            shown = (traffic.offers[fold.train][could] == offer).astype(float)
            seen = Observations(
                train if could.all() else train.take(could),
                np.zeros(len(shown), np.int32),
                shown,
                1,
            )
            model = fit_model(seen, ModelSettings("boosted", seed=seed))
            table[fold.test, offer] = np.maximum(model.predict(test)[:, 0], 1e-6)
            return np.asarray(model.importance * shown.sum())

        importance += sum(
            in_threads(fit, range(traffic.offer_count), threads, "Checking targeting")
        )
    if traffic.eligible is not None:
        table *= traffic.eligible
    return _balanced(table, traffic), importance


def _beats_shares(table: Floats, blind: Traffic) -> bool:
    gains = np.log(_shown(table, blind) / blind.propensities)
    error = gains.std() * np.sqrt(design_effect(blind.visitors) / len(gains))
    return bool(gains.mean() > max(_MATERIAL_NATS, 3 * error))


def _require_reach(log: Log, table: Floats, traffic: Traffic, columns: str) -> None:
    """Stop if an offer is absent from the heart of the rows that avoid it."""
    for offer, share in enumerate(traffic.by_offer() / traffic.chances()):
        chances = table[:, offer]
        avoided: Ints = np.flatnonzero((chances > 0) & (chances < _AVOIDED * share))
        heart = avoided[np.argsort(chances[avoided], kind="stable")[: len(avoided) // 2]]
        expected = share * len(heart)
        is_large = len(avoided) >= _LEAST_AVOIDED_ROWS * len(table) and expected >= _FEWEST_EXPECTED
        if is_large and (traffic.offers[heart] == offer).sum() <= _LEAST_OF_SHARE * expected:
            raise AdgroveError(
                f"{log.name} is targeted by {columns}, and offer {log.offer_names[offer]!r} "
                f"all but never reaches about {len(avoided) / len(table):.0%} of the visitors, so "
                "the log cannot say how they would respond to it. Pass --propensity if it was "
                "logged, --eligible if each row had its own offers, or --ignore for a column that "
                "describes the offer. Otherwise, serve some of the traffic at random."
            )

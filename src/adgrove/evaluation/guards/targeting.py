"""Estimating the propensities of a log that did not record them."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from adgrove.errors import AdgroveError
from adgrove.evaluation.estimates.intervals import design_effect
from adgrove.evaluation.guards.clocks import clocks_of
from adgrove.evaluation.traffic import Fold, Traffic, random_folds, sample_of
from adgrove.features import AnyRows, Schema
from adgrove.models import ModelSettings, Observations, fit_model
from adgrove.runtime.arrays import Bools, Floats, Ints
from adgrove.runtime.threads import in_threads
from adgrove.tables import Log
from adgrove.tables.logs.eligible_lists import Eligible

_FOLDS = 3
_FEWEST_ROWS = 100
_ROWS_TO_DETECT = 45_000
_CELLS_TO_DETECT = 500_000
_OFFERS_TO_DETECT = 50
_OTHERS_FOR_EACH_SHOWN, _FEWEST_OTHERS = 20, 1_000
_MOST_CELLS = 200_000_000
_MATERIAL_NATS = 0.002  # Propensities that stray from the shares by about 6%.
_LEAST_OF_SHARE = 0.01  # An estimate is at least this part of the offer's share.
_AVOIDED = 0.25
_LEAST_AVOIDED_ROWS = 0.02
_FEWEST_EXPECTED = 20
_BALANCING_ROUNDS = 30
_SELDOM_CHANGED = 0.05


@dataclass(frozen=True)
class Targeting:
    propensities: Floats
    columns: str  # The variables that the targeting used, in words.


def shares_of(traffic: Traffic) -> Floats:
    """Return each row's propensity if offers were drawn blindly, at fixed odds."""
    if (chances := blind_chances(traffic)) is None:
        return np.asarray(traffic.by_offer()[traffic.offers] / len(traffic))
    return _shown(chances, traffic)


def blind_chances(traffic: Traffic) -> Floats | None:
    """Return rows x offers, unless every row has the same offers and so the same chances."""
    eligible = traffic.eligible
    return None if eligible is None else _balanced(eligible.table().astype(np.float32), traffic)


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
    # Shares that drift are targeting too.
    clocks, drifting = clocks_of(log, schema, blind, blind_chances(blind))
    names = [*map(repr, schema.names), *clocks]

    def with_clocks(some: AnyRows, index: Ints) -> AnyRows:
        for variable, ranks in enumerate(clocks.values(), len(schema.names)):
            some = some.with_number(ranks[index], variable)
        return some

    if len(blind) < _FEWEST_ROWS or not names:
        return None
    sample, sampled = _sample(blind, seed)
    table, importance = _cross_fitted(
        with_clocks(rows.take(sample), sample), sampled, seed, threads
    )
    if not (is_uneven or drifting is not None or _beats_shares(table, sampled)):
        return None
    if len(blind) * blind.offer_count > _MOST_CELLS:
        raise AdgroveError(
            f"{log.name} is targeted, and too large to estimate its propensities: rows times "
            f"offers may be at most {_MOST_CELLS:,}. Pass --propensity."
        )
    if len(sample) < len(blind):
        everyone = np.arange(len(blind))
        table, importance = _cross_fitted(with_clocks(rows, everyone), blind, seed, threads)
    used = [at for at in np.argsort(-importance)[:3] if importance[at] >= importance.max() / 5]
    columns = ", ".join(names[at] for at in used)
    _require_reach(log, table, blind, columns)
    least = _LEAST_OF_SHARE * blind.propensities
    return Targeting(np.maximum(_shown(table, blind), least), columns)


def _sample(blind: Traffic, seed: int) -> tuple[Ints, Traffic]:
    """Return rows in which to look for targeting, and their traffic as a log of its own.

    Spread over many offers, a sample would show too little of any. So it holds only those that
    come first in a shuffled log. If all offers were drawn blindly, so were these among themselves.
    """
    offers = np.arange(blind.offer_count)
    if len(offers) > _OFFERS_TO_DETECT:
        shuffled = np.random.default_rng(seed).permutation(blind.offers)[:_ROWS_TO_DETECT]
        firsts = np.sort(np.unique(shuffled, return_index=True)[1])
        offers = np.sort(shuffled[firsts[:_OFFERS_TO_DETECT]])
    most = min(_ROWS_TO_DETECT, _CELLS_TO_DETECT // len(offers))
    sample = sample_of(np.flatnonzero(np.isin(blind.offers, offers)), most, seed)
    some = blind.take(sample)
    some = replace(
        some,
        offer_count=len(offers),
        offers=np.searchsorted(offers, some.offers),
        eligible=None
        if some.eligible is None
        else Eligible.from_table(some.eligible.table(offers)),
    )
    return sample, replace(some, propensities=shares_of(some))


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
    eligible = None if traffic.eligible is None else traffic.eligible.table()

    def fit(fold: Fold, train: AnyRows, test: AnyRows, offer: int) -> Floats:
        shown = traffic.offers[fold.train] == offer
        others = ~shown & (eligible is None or eligible[fold.train, offer])
        kept, share = _thinned(shown, np.flatnonzero(others), seed + offer)
        seen = Observations(
            train if kept.all() else train.take(kept),
            np.zeros(kept.sum(), np.int32),
            shown[kept].astype(float),
            1,
        )
        model = fit_model(seen, ModelSettings("boosted", seed=seed))
        chances = model.predict(test)[:, 0]
        table[fold.test, offer] = np.maximum(share * chances / (1 - (1 - share) * chances), 1e-6)
        return np.asarray(model.importance * shown.sum())

    is_draw = _draws(traffic)
    for train, test in random_folds(len(traffic), traffic.visitors, _FOLDS, seed):
        fold = Fold(train[is_draw[train]], test)
        work = partial(fit, fold, rows.take(fold.train), rows.take(fold.test))
        importance += sum(in_threads(work, range(table.shape[1]), threads, "Checking targeting"))
    if eligible is not None:
        table *= eligible
    return _balanced(table, traffic), importance


def _draws(traffic: Traffic) -> Bools:
    """Mark the rows whose offer was drawn. Trees would memorize a visitor who keeps theirs."""
    if traffic.visitors is None:
        return np.ones(len(traffic), bool)
    firsts = np.unique(traffic.visitors, return_index=True)[1]
    is_first = np.isin(np.arange(len(traffic)), firsts)
    changes = np.sum(traffic.offers != traffic.offers[firsts][traffic.visitors])
    return is_first | bool(changes > _SELDOM_CHANGED * np.sum(~is_first))


def _thinned(shown: Bools, others: Ints, seed: int) -> tuple[Bools, float]:
    """Mark the rows that showed an offer and enough others, and return the others' share kept.

    That share only scales the odds, and thinning keeps the work from growing as rows x offers.
    """
    some = sample_of(others, max(_FEWEST_OTHERS, _OTHERS_FOR_EACH_SHOWN * int(shown.sum())), seed)
    kept = shown.copy()
    kept[some] = True
    return kept, len(some) / len(others) if len(others) else 1.0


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
                "logged, --eligible if each row had its own offers, --visitor for a column that "
                "tells returning visitors apart, or --ignore for one that describes the offer. "
                "Otherwise, keep only the period or the visitors for which "
                "every offer ran, or serve some of the traffic at random."
            )

"""Which variables a model gains from, and which groups of visitors prefer which offers.

A model fitted to noise has favorites too. So each is reported only if held-out rows bear it out.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import polars as pl
from scipy import sparse
from scipy.special import ndtri

from adgrove.engine.policy import Policy
from adgrove.evaluation.estimates.segments import explain
from adgrove.features import Rows
from adgrove.features.descriptions import Description
from adgrove.runtime.arrays import Bools, Floats, Ints
from adgrove.service.learning.quality import Predictor
from adgrove.store.versions import Segment

_FALSE_ALARMS = 0.05  # The chance that either list has an entry that is only noise.
_SHUFFLES = 3
_MOST_VARIABLES, _SCREENING_ROWS = 20, 300
_CELLS_FOR_SEGMENTS = 40_000
_MOST_SEGMENT_ROWS, _FEWEST_SEGMENT_ROWS = 4_000, 200
_LEAST_REACH = 0.5  # A segment's offer must have been open to this share of its visitors.
_FEWEST_REWARDS = 5


def importance(
    policy: Policy, held: pl.DataFrame, attributes: Mapping[str, Description]
) -> dict[str, float]:
    """Return each useful variable's share of the error that shuffling it adds, largest first."""
    rng, predict = np.random.default_rng(0), Predictor(policy, held, attributes)
    variables = list(range(len(policy.schema.names)))
    if len(variables) > _MOST_VARIABLES:
        variables = _most_moving(Predictor(policy, held.tail(_SCREENING_ROWS), attributes), rng)
    rewards, predicted, gains = held["reward"].to_numpy(), predict(), {}
    errors = (predicted - rewards) ** 2
    for variable in variables:
        shuffles = (_shuffled(predict.contexts, variable, rng) for _ in range(_SHUFFLES))
        blind = np.array([predict(own) for own in shuffles])
        added = ((blind - rewards) ** 2).mean(axis=0) - errors
        # With few rewards the added errors hardly vary, though chance could have changed them.
        noise = 4 * np.mean((blind.mean(axis=0) - predicted) ** 2) * errors.mean()
        if _is_clear(added.mean(), max(added.var(), noise) / len(held), len(variables)):
            gains[policy.schema.names[variable]] = float(added.mean())
    ranked = sorted(gains.items(), key=lambda pair: -pair[1])
    return {name: gain / sum(gains.values()) for name, gain in ranked}


def segments(
    policy: Policy, rows: pl.DataFrame, contexts: pl.DataFrame, is_held: pl.Series
) -> list[Segment]:
    """Describe the groups of recent visitors that really prefer different offers."""
    if not policy.schema.variables:
        return []
    wanted = _CELLS_FOR_SEGMENTS // len(policy.offers)
    recent = (~is_held).arg_true().tail(min(max(wanted, _FEWEST_SEGMENT_ROWS), _MOST_SEGMENT_ROWS))
    used, held = recent.clone().append(is_held.arg_true()), rows.filter(is_held)
    means, encoded = policy.predict(contexts[recent]), policy.schema.encode(contexts[used])
    gains = means - means.mean(axis=1, keepdims=True)
    groups = explain(policy.schema, encoded, np.arange(len(recent)), gains).segments
    found, offers, described = [], list(map(str, policy.offers)), rows[recent]
    for rule, members in groups.items():
        own, own_held = members[: len(recent)], members[len(recent) :]
        best = _favorite(offers, means[own], described.filter(own))
        if best is None:
            continue
        if rates := _beats_others(held.filter(own_held), offers[best], len(groups)):
            predicted = float(means[own, best].mean())
            found.append(Segment(rule, float(members.mean()), offers[best], predicted, *rates))
    overall = _favorite(offers, means, described)
    if overall is not None and {own.offer for own in found} == {offers[overall]}:
        return []  # One offer is the best for all.
    return sorted(found, key=lambda segment: -segment.share)


def _is_clear(gain: float, variance: float, tries: int) -> bool:
    return bool(gain > -ndtri(_FALSE_ALARMS / tries) * np.sqrt(variance) + 1e-12)


def _most_moving(predict: Predictor, rng: np.random.Generator) -> list[int]:
    """Name the variables that move the predictions most, since only those can lower the error."""
    contexts, predicted = predict.contexts, predict()
    moves = [
        np.mean((predict(_shuffled(contexts, variable, rng)) - predicted) ** 2)
        for variable in range(contexts.variable_count)
    ]
    return [int(variable) for variable in np.argsort(moves)[-_MOST_VARIABLES:]]


def _shuffled(rows: Rows, variable: int, rng: np.random.Generator) -> Rows:
    """Give each row another row's value of one variable."""
    order, numbers = rng.permutation(len(rows)), rows.numbers.copy()
    is_own: Bools = rows.number_variables == variable
    numbers[:, is_own] = rows.numbers[:, is_own][order]
    flags, is_own = rows.flag_matrix(), rows.flag_variables == variable
    if is_own.any():
        own = flags @ sparse.diags_array(is_own, dtype=flags.dtype)
        flags = (flags - own + own[order]).sorted_indices()
    starts: Ints = flags.indptr.astype(np.int64)
    return replace(rows, numbers=numbers, starts=starts, flags=flags.indices.astype(np.int32))


def _favorite(offers: list[str], means: Floats, rows: pl.DataFrame) -> int | None:
    """Return the place of the best offer that these rows could get.

    A showing with propensity p stands for 1/p rows to which the offer was open.
    """
    reach = dict(rows.group_by("offer").agg((1 / pl.col("propensity")).sum()).iter_rows())
    within = [at for at, name in enumerate(offers) if reach.get(name, 0) > _LEAST_REACH * len(rows)]
    return max(within, key=lambda at: means[:, at].mean(), default=None)


def _beats_others(rows: pl.DataFrame, offer: str, tries: int) -> tuple[float, float] | None:
    """Return the offer's observed reward and that of the others, if it is clearly the higher."""
    is_own = (rows["offer"] == offer).to_numpy()
    rewards, exposures = rows["reward"].to_numpy(), rows["exposure"].to_numpy()
    if np.count_nonzero(rewards[is_own]) < _FEWEST_REWARDS or is_own.all():
        return None
    spread = np.sum((rewards - exposures * rewards.sum() / exposures.sum()) ** 2) / exposures.sum()
    rates, variance = [], 0.0
    for side in (is_own, ~is_own):
        weights = 1 / rows["propensity"].to_numpy()[side]
        weights /= weights @ exposures[side]
        rates.append(float(weights @ rewards[side]))
        variance += spread * weights**2 @ exposures[side]
    return (rates[0], rates[1]) if _is_clear(rates[0] - rates[1], variance, tries) else None

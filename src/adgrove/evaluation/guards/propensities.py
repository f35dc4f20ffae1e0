"""Checking a log's propensities, or finding them where it has none.

With true propensities, the weights 1/p of an offer's rows add up to the number of rows that could
have shown it, in the whole log and in every region of it. Too much weight proves them wrong. Too
little may also mean that the offer could not be shown everywhere.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from adgrove.errors import AdgroveError
from adgrove.evaluation.estimates.intervals import design_effect, is_shortfall
from adgrove.evaluation.guards.clocks import clocks_of
from adgrove.evaluation.guards.regions import Regions
from adgrove.evaluation.guards.targeting import estimate_targeting, shares_of
from adgrove.evaluation.traffic import MOST_OFFERS_APART, Traffic, are_fixed_shares
from adgrove.features import AnyRows, Schema
from adgrove.runtime.arrays import Floats
from adgrove.tables import Log

_STANDARD_ERRORS = 5.0
_MATERIAL_EXCESS = 1.1
_LEAST_REGION = 0.01
_WIDEST_WEIGHT = 20  # Times the number of candidates. Clipping only lowers a sum, and steadies it.
_MOST_CELLS = 1_000_000_000  # Rows times offers, for the table that estimating starts from.
_FIX = "Correct them, or leave out --propensity and --ignore their column to have them estimated."


class _Excess(NamedTuple):
    offer: int
    ratio: float
    column: str | None


def needs_propensities(log: Log) -> bool:
    """Whether a log has none, and lists too much of a catalog for them to be estimated."""
    if log.propensities is not None or log.eligible is None:
        return False
    count = len(log.offer_names)
    has_unshown = log.offers.max() + 1 < count
    return bool(has_unshown or count > MOST_OFFERS_APART or count * len(log.offers) > _MOST_CELLS)


def check_propensities(
    log: Log, schema: Schema, rows: AnyRows, regions: Regions, seed: int = 0, threads: int = 1
) -> tuple[Traffic, tuple[str, ...]]:
    """Return the log's traffic with propensities that can be trusted, and notes. Or stop."""
    count = len(log.offer_names)
    given = np.ones(len(log.offers)) if log.propensities is None else log.propensities
    traffic = Traffic(count, log.offers, log.rewards, given, log.eligible, log.visitors)
    if log.propensities is not None:
        if excess := _excess_overall(traffic) or _excess_in_regions(traffic, regions):
            raise AdgroveError(_disagreement(log, excess))
        _require_steady_split(log, schema, traffic)
        return traffic, _shortfalls(log, traffic)
    if needs_propensities(log):  # A model can be fitted all the same, though not judged.
        return replace(traffic, propensities=1 / traffic.candidate_counts), ()
    traffic = replace(traffic, propensities=shares_of(traffic))
    is_uneven = _excess_in_regions(traffic, regions) is not None
    targeting = estimate_targeting(log, schema, rows, traffic, is_uneven, seed, threads)
    if targeting is None:
        note = "With no propensity column, offers are taken as served at random, as they appear."
        return traffic, (note,)
    note = (
        f"The log is targeted: the offer shown depends on {targeting.columns}. Its propensities "
        "were estimated, which is right only if the log holds all that the targeting used, and "
        "nothing recorded after the offer. Pass --propensity if they were logged."
    )
    return replace(traffic, propensities=targeting.propensities), (note,)


def check_blindness(log: Log, traffic: Traffic, shown: Floats, leading: str) -> None:
    """Stop if a policy agrees with the log more often than the propensities allow.

    `shown` is its probability of the logged offer, on rows that it was not fitted on. This finds
    what only several columns together give away.
    """
    weights = (shown * _clipped_weights(traffic))[:, None, None]
    rows = np.full((1, 1), float(len(traffic)))
    if found := _worst(weights.sum(axis=0), np.square(weights).sum(axis=0), rows, traffic):
        raise AdgroveError(
            f"{log.name}: a policy picks the logged offer {found[2]:.1f} times as often as the "
            "propensities allow. Either they are wrong, or a column was recorded after the offer "
            f"and needs --ignore. The policy relies most on {leading}."
        )


def _excess_overall(traffic: Traffic) -> _Excess | None:
    weights = _clipped_weights(traffic)
    sums, squares = traffic.by_offer(weights), traffic.by_offer(np.square(weights))
    found = _worst(sums[None], squares[None], traffic.chances()[None], traffic)
    return None if found is None else _Excess(found[1], found[2], None)


def _excess_in_regions(traffic: Traffic, regions: Regions) -> _Excess | None:
    if not len(regions.columns):
        return None
    # No region can count against an offer that few rows list, so all such offers share a column.
    common = np.flatnonzero(traffic.chances() >= _LEAST_REGION * len(traffic))
    if not len(common):
        return None
    columns = np.full(traffic.offer_count, len(common))
    columns[common] = np.arange(len(common))
    weights = _clipped_weights(traffic)
    sums, squares = (
        regions.sums(columns[traffic.offers], len(common) + 1, own)[:, :-1]
        for own in (weights, np.square(weights))
    )
    everyone, eligible = np.ones((len(traffic), 1), bool), traffic.eligible
    chances = regions.sums_of_table(everyone if eligible is None else eligible.table(common))
    found = _worst(sums, squares, np.broadcast_to(chances, sums.shape), traffic)
    return found and _Excess(int(common[found[1]]), found[2], regions.columns[found[0]])


def _require_steady_split(log: Log, schema: Schema, traffic: Traffic) -> None:
    """Stop if the propensities give one split for the whole log, and the offers show another."""
    if traffic.eligible is not None or not are_fixed_shares(traffic.offers, traffic.propensities):
        return
    if clock := clocks_of(log, schema, traffic, None).drifting:
        raise AdgroveError(
            f"{log.name}: the propensities disagree with how often the offers appear. They never "
            f"change, but the offers' shares do, along {clock}. {_FIX}"
        )


def _clipped_weights(traffic: Traffic) -> Floats:
    return np.minimum(
        1 / traffic.propensities, _WIDEST_WEIGHT * int(traffic.candidate_counts.max())
    )


def _worst(
    sums: Floats, squares: Floats, chances: Floats, traffic: Traffic
) -> tuple[int, int, float] | None:
    """Return the region, the offer and the ratio of the clearest excess of weight."""
    variance = np.maximum(squares - 2 * sums + chances, 1) * design_effect(traffic.visitors)
    is_material = (sums > _MATERIAL_EXCESS * chances) & (chances >= _LEAST_REGION * len(traffic))
    errors = np.where(is_material, (sums - chances) / np.sqrt(variance), 0)
    region, offer = np.unravel_index(errors.argmax(), errors.shape)
    if errors[region, offer] < _STANDARD_ERRORS:
        return None
    return int(region), int(offer), float(sums[region, offer] / chances[region, offer])


def _disagreement(log: Log, excess: _Excess) -> str:
    found = (
        f"{log.name}: the propensities disagree with how often the offers appear. Offer "
        f"{log.offer_names[excess.offer]!r} appears {excess.ratio:.1f} times as often as they imply"
    )
    if excess.column is None:
        return f"{found}. {_FIX}"
    return (
        f"{found} for some values of column {excess.column!r}. If that column describes the offer "
        f"or was recorded after it, use --ignore {excess.column!r}. If not, they are wrong. {_FIX}"
    )


def _shortfalls(log: Log, traffic: Traffic) -> tuple[str, ...]:
    chances = traffic.chances()
    reach = traffic.by_offer(1 / traffic.propensities) / chances
    least, rows = traffic.least_propensity(), chances / design_effect(traffic.visitors)
    short = [at for at, share in enumerate(reach) if is_shortfall(1 - share, rows[at], least)]
    if not short:
        return ()
    worst = min(short, key=lambda offer: reach[offer])
    others = f" (and {len(short) - 1} more fall short)" if len(short) > 1 else ""
    found = (
        f"the propensities disagree with how often the offers appear. Offer "
        f"{log.offer_names[worst]!r} appears only {reach[worst]:.0%} as often as they imply"
        f"{others}. Either they are too high, or some rows could not show it: name each row's "
        "offers with --eligible."
    )
    if len(short) == traffic.offer_count:
        raise AdgroveError(f"{log.name}: {found} A log that never explores cannot be evaluated.")
    return (f"Warning: {found} A policy that picks what the log never shows gets no estimate.",)

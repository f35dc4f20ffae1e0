"""The lift over showing every visitor the one best offer, estimated from the service's own log.

Where that offer was not eligible, the next best takes its place. Rows that happened to show it
stand in for a group that always gets it, each weighted by the inverse of its propensity.
"""

from collections.abc import Iterable
from functools import lru_cache, partial
from heapq import nsmallest

import numpy as np
import polars as pl

from adgrove.service.lift import interval
from adgrove.store.backend import Transaction
from adgrove.store.catalog import items
from adgrove.store.catalog.comparisons import BestOffer, Estimate
from adgrove.store.log import lineups
from adgrove.store.log.records import OVER_CONTROL, Group
from adgrove.store.rollups.lift_sums import Cells

# An offer is measured once the control group has seen it this often. Before that, the log says too
# little about the visitors whom the model keeps from it.
_FEWEST_SHOWINGS = 30
_LEAST_MEASURED = 0.9  # The share of the rows that must show a measured offer.
_CONTENDERS = 3
_SET = ("mask", "candidates", "lineup")  # The columns that spell a row's eligible offers.


def of_placement(
    db: Transaction, placement: items.PlacementRow, rows: pl.DataFrame
) -> BestOffer | None:
    """`rows` are those of `dataset`. An auction has no such rival: it does not aim for clicks."""
    counts = (pl.col("rivals") & OVER_CONTROL) > 0
    rows = rows.filter(counts, slot=1, experiment=placement.experiment)
    if rows["advertiser"].count() or items.has_valued_offers(db, placement.id):
        return None
    sets = rows.select(_SET).unique().sort("lineup").with_row_index("set")
    names_of = lru_cache(1)(partial(lineups.names_of, db))
    eligible = (
        (
            own["offer"] if isinstance(own, dict) else own
            for own in lineups.eligible_of(mask, listed, names_of(lineup))
        )
        for mask, listed, lineup in sets.select(_SET).iter_rows()
    )
    return best_offer(rows.join(sets, _SET, nulls_equal=True), eligible)


def best_offer(rows: pl.DataFrame, eligible: Iterable[Iterable[str]]) -> BestOffer | None:
    """`rows` have `offer`, `reward`, `propensity`, `group_code`, `visitor` and `set`, which is the
    place of their offers in `eligible`.
    """
    is_control, weight = pl.col("group_code") == Group.CONTROL.value, 1 / pl.col("propensity")
    offers = (
        rows.group_by("offer")
        .agg(pl.len(), seen=is_control.sum(), rate=weight.dot("reward") / weight.sum())
        .filter(pl.col("seen") >= _FEWEST_SHOWINGS)
        .sort("rate", "offer", descending=[True, False])
    )
    if len(offers) < 2 or offers["len"].sum() < _LEAST_MEASURED * len(rows):
        return None
    ranking = offers["offer"].to_list()
    ranks = {offer: rank for rank, offer in enumerate(ranking)}
    # Of each set, only the ranks of its best few offers matter.
    leading = [
        nsmallest(_CONTENDERS, (ranks[name] for name in own if name in ranks)) for own in eligible
    ]
    sets = pl.DataFrame({"ranks": leading}, {"ranks": pl.List(pl.Int64)}).with_row_index("set")
    sets = sets.filter(pl.col("ranks").list.len() > 0)
    stranger = pl.when(pl.col("visitor").is_null()).then(pl.int_range(pl.len()))
    rows = rows.with_columns(stranger=stranger).join(sets, "set", how="semi")
    personalized = _cells(rows.filter(~is_control), pl.lit(1.0))
    found = {}
    for rank, offer in enumerate(ranking[:_CONTENDERS]):
        own = pl.col("ranks").list
        chosen = sets.select(
            pl.when(own.contains(rank)).then(rank).otherwise(own.first())
        ).to_series()
        shown = sets.with_columns(offer=offers["offer"].gather(chosen))
        matching = rows.join(shown, ["set", "offer"], how="semi")
        # Scaled to the size of an evenly weighted group that would be as precise.
        rival = _cells(matching, weight * weight.sum() / weight.dot(weight))
        sums = interval.capped(personalized, rival)
        # The best of many looks better than it is by luck, which lowers the lift.
        plain, wide = (interval.estimate(*sums, interval.ALPHA / n) for n in (1, len(ranking)))
        if plain and wide:
            found[offer] = Estimate(plain.value, plain.low, wide.high)
    if ranking[0] not in found:
        return None
    lowest = np.min([(own.value, own.low, own.high) for own in found.values()], axis=0)
    return BestOffer(min(found, key=lambda name: found[name].value), Estimate(*lowest.tolist()))


def _cells(rows: pl.DataFrame, weight: pl.Expr) -> Cells:
    weighted = rows.with_columns(decisions=weight, reward=weight * pl.col("reward"))
    totals = weighted.group_by("visitor", "stranger").agg(pl.col("decisions", "reward").sum())
    return Cells.of(totals["decisions"].to_numpy(), totals["reward"].to_numpy())

"""The lift over showing every visitor the one best offer, estimated from the service's own log.

Where that offer was not eligible, the next best takes its place. Rows that happened to show it
stand in for a group that always gets it, each weighted by the inverse of its propensity.
"""

import numpy as np
import polars as pl

from adgrove.service.lift import interval
from adgrove.store.catalog.comparisons import BestOffer, Estimate
from adgrove.store.log.records import Group
from adgrove.store.rollups.lift_sums import Cells

# An offer is measured once the control group has seen it this often. Before that, the log says too
# little about the visitors whom the model keeps from it.
_FEWEST_SHOWINGS = 30
_LEAST_MEASURED = 0.9  # The share of the rows that must show a measured offer.
_CONTENDERS = 3


def best_offer(rows: pl.DataFrame, sets: pl.DataFrame) -> BestOffer | None:
    """`rows` are first slots, with `offer`, `reward`, `propensity`, `group_code`, `visitor` and
    `set`. `sets` has each `set` with its list of `eligible` offers.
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
    sets = sets.explode("eligible").filter(pl.col("eligible").is_in(ranking))
    stranger = pl.when(pl.col("visitor").is_null()).then(pl.int_range(pl.len()))
    rows = rows.with_columns(stranger=stranger).join(sets, "set", how="semi")
    personalized = _cells(rows.filter(~is_control), pl.lit(1.0))
    found = {}
    for offer in ranking[:_CONTENDERS]:
        rank = pl.col("eligible").replace_strict(
            {own: (own != offer) * (place + 1) for place, own in enumerate(ranking)}
        )
        chosen = sets.group_by("set").agg(offer=pl.col("eligible").get(rank.arg_min()))
        matching = rows.join(chosen, ["set", "offer"], how="semi")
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

"""Keeping any one visitor from outweighing a few others in what is learned.

A visitor with an id keeps only so many decisions. One who has none, or a new one on each reload,
shows as a burst: a run of clicks or of misses too long to be chance. Most of such a run is dropped.
The log, the bills and the export keep every row.
"""

import math

import polars as pl

from adgrove.service.learning.dataset import DECISION

_FEW = 5  # Decisions that any visitor or burst keeps.
_TIMES_BUSY = 3  # A visitor keeps up to this many times the decisions of a busy one.
_BUSY_SHARE, _FEWEST_BUSY = 0.1, 4  # The busy visitor's rank, as a share and at the least.
_TIMES_LARGE = 20  # The same for amounts, whose honest tail is long.
_LOG_CHANCE = math.log(1e-6)  # A run that is less likely than this is a burst.
_SHORTEST_BURST = 10
_PRIOR_ROWS = 20


def without_bursts(rows: pl.DataFrame) -> pl.DataFrame:
    """Thin a placement's rows, which are in order of time."""
    decisions = rows.group_by(DECISION, maintain_order=True).agg(
        pl.first("visitor"),
        context=pl.first("context").hash(),
        clicked=(pl.col("reward") != 0).any(),
    )
    if decisions.is_empty():
        return rows
    decisions = _without_busy_visitors(decisions)
    decisions = _without_runs(decisions)
    # Again as one context, since the time or a counter may make each reload's context differ.
    decisions = _without_runs(decisions.with_columns(context=0))
    return _with_amounts_capped(rows.join(decisions, DECISION, "semi", maintain_order="left"))


def _without_busy_visitors(decisions: pl.DataFrame) -> pl.DataFrame:
    """Which of a visitor's decisions stay does not depend on their rewards, so rates stay true."""
    counts = decisions["visitor"].drop_nulls().unique_counts()
    place = max(math.ceil(_BUSY_SHARE * len(counts)), _FEWEST_BUSY)
    unnamed = pl.ones(min(decisions["visitor"].null_count(), place), counts.dtype, eager=True)
    busy = pl.concat([counts, unnamed]).top_k(place).sort()[0]
    turn = pl.struct(DECISION).hash().rank("ordinal").over("visitor")
    return decisions.filter(pl.col("visitor").is_null() | (turn <= max(_TIMES_BUSY * busy, _FEW)))


def _without_runs(decisions: pl.DataFrame) -> pl.DataFrame:
    """Shorten the runs of one outcome, among one context's decisions, that are bursts."""
    clicked, place, length = pl.col("clicked"), pl.col("place").cast(pl.Float64), pl.col("length")
    runs = (
        decisions.with_row_index("place")
        .sort("context", "place")
        .with_columns(run=pl.struct("context", "clicked").rle_id())
        .with_columns(turn=pl.int_range(pl.len()).over("run"), length=pl.len().over("run"))
    )
    # The context's click rate, as runs of clicks for each miss, so that no burst can raise it.
    starts = clicked & (pl.col("turn") == 0)
    usual = (starts.sum() + 1) / ((~clicked).sum() + 2)
    other_runs = starts.sum().over("context") - clicked.cast(pl.UInt32)
    other_misses = (~clicked).sum().over("context") - length * (~clicked).cast(pl.UInt32)
    rate = ((other_runs + _PRIOR_ROWS * usual) / (other_misses + _PRIOR_ROWS)).clip(0, 0.999)
    log_chance = length * pl.when(clicked).then(rate).otherwise(1 - rate).log()
    # Misses also run on when an offer stops working. A burst of them crowds out other contexts.
    span = (place.max() - place.min() + 1).over("run")
    share = (pl.len().over("context") - length + 1) / (pl.len() - span + 1)
    is_crowding = length > span * share + 5 * (span * share * (1 - share)).sqrt()
    is_burst = (length > _SHORTEST_BURST) & (log_chance < _LOG_CHANCE) & (clicked | is_crowding)
    return runs.filter(~is_burst | (pl.col("turn") < _FEW)).sort("place").select(decisions.columns)


def _with_amounts_capped(rows: pl.DataFrame) -> pl.DataFrame:
    """A fit caps the few largest amounts, but one visitor could send more than a few."""
    reward, visitor = pl.col("reward"), pl.col("visitor")
    is_amount = ~reward.is_in([0.0, 1.0])
    largest = (
        pl.when(visitor.is_null()).then(reward.abs()).otherwise(reward.abs().max().over(visitor))
    )
    once_each = rows.select(largest.filter(visitor.is_null() | visitor.is_first_distinct()))
    cap = _TIMES_LARGE * once_each.to_series().top_k(_FEWEST_BUSY).sort()[0]
    if not cap:
        return rows
    return rows.with_columns(pl.when(is_amount).then(reward.clip(-cap, cap)).otherwise(reward))

"""Choosing the rows that a fit leaves out, a whole visitor at a time.

They are spread over time, so that the fit learns from the newest rows too.
"""

import polars as pl

from adgrove.store.versions import Report

FEWEST = 20
_MOST = 20_000
_SHARE = 0.2


def unlearned(rows: pl.DataFrame, model: Report) -> pl.Series:
    """Mark the rows that came after a model, and those that it is known to have left out."""
    return (rows["time_us"] > model.until_us) | rows["time_us"].is_in(model.last_held_out_us)


def for_check(rows: pl.DataFrame, live: Report) -> pl.Series:
    """Mark a share of the new rows. If there are few, add those that the live model left out."""
    is_new, fewest = rows["time_us"] > live.until_us, min(FEWEST, int(_SHARE * len(rows)))
    if (count := int(_SHARE * int(is_new.sum()))) >= fewest:
        return _first(rows, is_new, count)
    return _first(rows, unlearned(rows, live), fewest)


def for_study(rows: pl.DataFrame) -> pl.Series:
    """Mark half, since it takes more rows to confirm an effect than to find it."""
    return _first(rows, pl.repeat(True, len(rows), eager=True), len(rows) // 2)


def _first(rows: pl.DataFrame, is_preferred: pl.Series, count: int) -> pl.Series:
    visitor = pl.coalesce("visitor", pl.col("time_us").cast(pl.String).cast(pl.Binary))
    turn = pl.struct(is_other=pl.lit(~is_preferred), visitor=visitor.hash()).rank("ordinal")
    return rows.select(turn <= min(count, _MOST)).to_series()

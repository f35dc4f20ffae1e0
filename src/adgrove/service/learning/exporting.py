"""Writing a placement's log to a file, in memory that does not grow with the log."""

import io
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from os import PathLike
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl

from adgrove.errors import AdgroveError
from adgrove.runtime.notes import noted
from adgrove.runtime.scratch import Spool, release
from adgrove.service import tokens
from adgrove.service.learning.contexts import ContextColumns
from adgrove.service.learning.dataset import ORDER, closed_batches
from adgrove.service.messages import GROUP_NAMES
from adgrove.store.backend import Store
from adgrove.store.catalog import items
from adgrove.store.log import decision_log, lineups
from adgrove.store.log.archive import parquet_of
from adgrove.tables import write_table
from adgrove.tables.logs.exports import CONTEXT
from adgrove.tables.options import users_name

_CELLS_AT_ONCE = 2_000_000
_LINEUPS_KEPT = 4

Lineups = Callable[[int], list[str]]


def export(store: Store, placement: str, path: str | PathLike[str], now_s: float) -> int:
    """Write the log in the form that `adgrove evaluate` knows. Return its number of rows."""
    with store.read() as db:
        row = items.placement(db, placement, even_deleted=True)
        spooled = _Spooled(closed_batches(db, row, now_s))
        if not spooled.height:
            raise AdgroveError(
                f"Placement {placement!r} has no offers shown whose click window "
                f"({row.settings.click_window_s:,g} s) has closed, so there is nothing to export. "
                "Baselines were not drawn, and are left out."
            )
        columns = ContextColumns(rows["context"] for rows in spooled.in_order())
        names_of = lru_cache(_LINEUPS_KEPT)(lambda number: lineups.names_of(db, number))
        parts = (
            _exported(part, row, _eligible(part, names_of, spooled.has_values), columns)
            for rows in spooled.in_order()
            for part in rows.iter_slices(_rows_at_once(rows, len(columns)))
        )
        write_table(parts, path)
    noted(columns.notes())
    return spooled.height


def _exported(
    rows: pl.DataFrame, placement: items.PlacementRow, eligible: pl.Series, columns: ContextColumns
) -> pl.DataFrame:
    """Turn rows of `dataset` into the rows of the file."""
    reward = pl.col("reward").cast(pl.Float64 if placement.settings.goal == "amount" else pl.Int64)
    ids = [
        tokens.id_of(placement.id, time_us, worker)
        for time_us, worker in rows.select("time_us", "worker").iter_rows()
    ]
    own = rows.select(
        *("offer", reward, "propensity", eligible, "slot"),
        pl.col("time_us").cast(pl.Datetime("us", "UTC")).alias("time"),
        pl.col("visitor").bin.encode("hex"),
        pl.Series("id", ids),
        pl.Series("group", GROUP_NAMES).gather(rows["group_code"]),
        *("advertiser", "charge", "amount"),
    )
    contexts = columns.table(rows["context"])
    return own.hstack([part.alias(CONTEXT + users_name(part.name)) for part in contexts])


def _eligible(rows: pl.DataFrame, names_of: Lineups, as_json: bool) -> pl.Series:
    """Spell each distinct set once. No list type holds both names and objects, but JSON does."""
    sets = rows.select("lineup", "mask", "candidates").unique().sort("lineup")
    found = (
        lineups.eligible_of(mask, listed, names_of(number))
        for number, mask, listed in sets.iter_rows()
    )
    if as_json:
        spelled = pl.Series("eligible", [msgspec.json.encode(own).decode() for own in found])
    else:
        spelled = pl.Series("eligible", list(found), pl.List(pl.String))
    joined = rows.select(sets.columns).join(
        sets.with_columns(spelled), sets.columns, "left", nulls_equal=True, maintain_order="left"
    )
    return joined["eligible"]


def _rows_at_once(rows: pl.DataFrame, context_columns: int) -> int:
    most_eligible = 8 * rows["mask"].bin.size().sort()[-1]
    return max(int(_CELLS_AT_ONCE // (most_eligible + context_columns + 1)), 1)


class _Batch(NamedTuple):
    first_us: int
    start: int
    end: int


class _Spooled:
    """Batches of rows, compressed in a temporary file."""

    def __init__(self, batches: Iterable[pl.DataFrame]) -> None:
        spool, size = Spool(np.uint8), 0
        self.height, self._batches = 0, []
        self.has_values = False  # Whether any candidate came with values of its own.
        for rows in batches:
            if rows.height:
                spool.append(np.frombuffer(parquet := parquet_of(rows), np.uint8))
                self._batches.append(_Batch(rows["time_us"].sort()[0], size, size + len(parquet)))
                self.height, size = self.height + rows.height, size + len(parquet)
                self.has_values |= rows["candidates"].str.contains('{"', literal=True).any()
        self._batches.sort()
        self._bytes = spool.mapped()

    def in_order(self) -> Iterator[pl.DataFrame]:
        """Yield the rows in order of time. A batch's may reach past the start of the next."""
        waiting: list[pl.DataFrame] = []
        ends_us = [*(batch.first_us for batch in self._batches[1:]), decision_log.END_OF_TIME_US]
        for batch, end_us in zip(self._batches, ends_us, strict=True):
            own = pl.read_parquet(io.BytesIO(self._bytes[batch.start : batch.end].tobytes()))
            release(self._bytes)
            rows = pl.concat([*waiting, own]).sort(ORDER)
            ready = int((rows["time_us"] < end_us).sum())
            waiting = [rows[ready:]]
            if ready:
                yield rows[:ready]

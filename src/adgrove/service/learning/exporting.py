"""Writing a placement's log to a file, in memory that does not grow with the log."""

import io
import logging
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from os import PathLike
from typing import NamedTuple

import numpy as np
import polars as pl

from adgrove.errors import AdgroveError
from adgrove.runtime.scratch import Spool, release
from adgrove.service.learning.contexts import ContextColumns
from adgrove.service.learning.dataset import ORDER, closed_batches
from adgrove.store.backend import Store
from adgrove.store.catalog import items
from adgrove.store.log import decision_log
from adgrove.store.log.archive import parquet_of
from adgrove.store.log.records import eligible_offers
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
                f"({row.settings.click_window_s:,g} s) has closed, so there is nothing to export."
            )
        columns = ContextColumns(rows["context"] for rows in spooled.in_order())
        lineups = lru_cache(_LINEUPS_KEPT)(lambda number: decision_log.lineup(db, number))
        parts = (
            _exported(part, row.settings.goal, lineups, columns)
            for rows in spooled.in_order()
            for part in rows.iter_slices(_rows_at_once(rows, len(columns)))
        )
        write_table(parts, path)
    for note in columns.notes():
        logging.getLogger("adgrove").info(note)
    return spooled.height


def _exported(
    rows: pl.DataFrame, goal: str, lineups: Lineups, columns: ContextColumns
) -> pl.DataFrame:
    """Turn rows of `dataset` into the rows of the file."""
    reward = pl.col("reward") if goal == "amount" else pl.col("reward").cast(pl.Int64)
    own = rows.select(
        *("offer", reward, "propensity", _eligible(rows, lineups), "slot"),
        time=pl.col("time_us").cast(pl.Datetime("us", "UTC")),
        visitor=pl.col("visitor").bin.encode("hex"),
    )
    contexts = columns.table(rows["context"])
    return own.hstack([part.alias(CONTEXT + users_name(part.name)) for part in contexts])


def _eligible(rows: pl.DataFrame, lineups: Lineups) -> pl.Series:
    """Spell each distinct set of offers once."""
    sets = rows.select("lineup", "mask").unique().sort("lineup")
    names = [eligible_offers(mask, lineups(number)) for number, mask in sets.iter_rows()]
    spelled = sets.with_columns(pl.Series("eligible", names, pl.List(pl.String)))
    joined = rows.select(sets.columns).join(spelled, sets.columns, "left", maintain_order="left")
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
        for rows in batches:
            if rows.height:
                spool.append(np.frombuffer(parquet := parquet_of(rows), np.uint8))
                self._batches.append(_Batch(rows["time_us"].sort()[0], size, size + len(parquet)))
                self.height, size = self.height + rows.height, size + len(parquet)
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

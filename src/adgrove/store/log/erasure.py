"""Erasing a visitor from the log, the archive and the rollups."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from adgrove.store.backend import Store
from adgrove.store.catalog import items
from adgrove.store.counters import count_up
from adgrove.store.log import decision_log
from adgrove.store.log.archive import ERASURES, parquet_of
from adgrove.store.rollups import tally

_ROWS_AT_ONCE = 2_000
_PERSONAL = ("visitor", "context", "candidates")


def erase_visitor(store: Store, visitor: bytes) -> int:
    """Remove a visitor's hash and contexts from the log. Return the number of decisions."""
    with store.read() as db:
        placements = items.every_placement_id(db)
    erased = sum(_erase_recent(store, placement, visitor) for placement in placements)
    with store.read() as db:
        parts = [part for placement in placements for part in decision_log.parts(db, placement)]
    erased += sum(_erase_archived(store, part, visitor) for part in parts)
    tally.fold(store)
    with store.write("tally") as db:
        db.run("DELETE FROM visitors WHERE visitor = ?", visitor)
    with store.write("books") as db:
        db.run("DELETE FROM last_clicks WHERE visitor = ?", visitor)
    store.scrub()
    return erased


def _erase_recent(store: Store, placement: str, visitor: bytes) -> int:
    with store.read() as db:
        sql = "SELECT placement, time_us, worker FROM decisions WHERE placement = ? AND visitor = ?"
        keys = db.rows(sql, placement, visitor)
    erased = 0
    for start in range(0, len(keys), _ROWS_AT_ONCE):
        with store.write("archive") as db:
            count_up(db, ERASURES)
            cleared = ", ".join(f"{name} = NULL" for name in _PERSONAL)
            sql = f"UPDATE decisions SET {cleared} WHERE {decision_log.KEY}"
            erased += sum(db.run(sql, *key) for key in keys[start : start + _ROWS_AT_ONCE])
    return erased


def _erase_archived(store: Store, part: Sequence[Any], visitor: bytes) -> int:
    sql = f"SELECT parquet FROM archive WHERE {decision_log.PART}"
    with store.read() as db:
        row = db.one(sql, *part)
    if not row or decision_log.read_part(row[0], ["visitor"]).filter(visitor=visitor).is_empty():
        return 0
    with store.write("archive") as db:
        if not (row := db.one(sql, *part)):
            return 0
        frame, others = decision_log.read_part(row[0]), pl.col("visitor").ne_missing(visitor)
        cleared = frame.with_columns(pl.when(others).then(pl.col(*_PERSONAL)))
        db.run(
            f"UPDATE archive SET parquet = ? WHERE {decision_log.PART}", parquet_of(cleared), *part
        )
    return frame.filter(~others).height

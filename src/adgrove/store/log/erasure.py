"""Erasing a visitor from the log, the archive and the rollups."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from adgrove.store.backend import Store
from adgrove.store.counters import count_up
from adgrove.store.log import decision_log
from adgrove.store.log.archive import ERASURES, parquet_of
from adgrove.store.log.records import Key
from adgrove.store.purchases import register
from adgrove.store.rollups import tally
from adgrove.store.visitors import histories, visits

_ROWS_AT_ONCE = 2_000
_PERSONAL = ("visitor", "context", "candidates")


def erase_visitor(store: Store, visitor: bytes) -> int:
    """Remove a visitor's hash and contexts from the log. Return the number of decisions."""
    with store.read() as db:
        visited = visits.of_visitor(db, visitor)
    keys = [visit.key for visit in visited]
    erased = _erase_recent(store, keys)
    with store.read() as db:  # Only now, since a decision may have been archived meanwhile.
        parts = {part for key in keys for part in decision_log.parts_around(db, key)}
    erased += sum(_erase_archived(store, part, visitor) for part in parts)
    tally.fold(store, shards=range(visitor[0], visitor[0] + 1))
    with store.write("tally") as db:
        db.run("DELETE FROM visitors WHERE visitor = ?", visitor)
        visits.remove(db, visitor, visited)
    with store.write("books") as db:
        histories.erase(db, visitor)
        register.erase(db, visitor)
        db.run("DELETE FROM last_clicks WHERE visitor = ?", visitor)
    store.scrub()
    return erased


def _erase_recent(store: Store, keys: Sequence[Key]) -> int:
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
    with store.write("archive") as db:
        if not (row := db.one(sql, *part)):
            return 0
        frame, others = decision_log.read_part(row[0]), pl.col("visitor").ne_missing(visitor)
        cleared = frame.with_columns(pl.when(others).then(pl.col(*_PERSONAL)))
        db.run(
            f"UPDATE archive SET parquet = ? WHERE {decision_log.PART}", parquet_of(cleared), *part
        )
    return frame.filter(~others).height

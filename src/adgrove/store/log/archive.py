"""Packing closed days' decisions into Parquet parts.

The parts live in the database. So a move is one transaction, every node can read them, and one
backup holds everything.
"""

import io
from collections.abc import Iterator
from contextlib import suppress

import polars as pl

from adgrove.store.backend import Store
from adgrove.store.counters import counter
from adgrove.store.log import decision_log
from adgrove.store.log.records import DAY_US

ERASURES = "erasures"
_PART_DECISIONS = 4_000


class _Changed(Exception):
    """The decisions changed while their part was being made."""


def pack(store: Store, placement: str, closed_us: int) -> Iterator[None]:
    """Archive what is due by this time, and yield after each part."""
    from_us: int | None = 0
    while from_us is not None:
        from_us = _archive_part(store, placement, from_us, closed_us)
        yield


def _archive_part(store: Store, placement: str, from_us: int, closed_us: int) -> int | None:
    """Return the time to go on from, or None if nothing is due."""
    due = "placement = ? AND time_us BETWEEN ? AND ? AND closes_us < ?"
    with store.read() as db:
        sql = f"{decision_log.DECISIONS} WHERE {due} ORDER BY time_us, worker LIMIT ?"
        until_us = closed_us // DAY_US * DAY_US - 1
        rows = db.rows(sql, placement, from_us, until_us, closed_us, _PART_DECISIONS)
        erasures = counter(db, ERASURES)
    if not rows:
        return None
    rows = [row for row in rows if row[0] // DAY_US == rows[0][0] // DAY_US]
    parquet = parquet_of(pl.DataFrame(rows, decision_log.part_schema(), orient="row"))
    first, last = rows[0][:2], rows[-1][:2]
    sql = f"DELETE FROM decisions WHERE {due} AND (time_us, worker) <= (?, ?)"
    with suppress(_Changed):  # Then they are read again.
        with store.write("archive") as db:
            count = db.run(sql, placement, first[0], last[0], closed_us, *last)
            if count != len(rows) or counter(db, ERASURES) != erasures:
                raise _Changed
            db.insert("archive", [(placement, *first, last[0], count, parquet)])
        return int(last[0])
    return from_us


def parquet_of(frame: pl.DataFrame) -> bytes:
    frame.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()

"""Archiving closed days, ending retention, and erasing a visitor.

Parquet parts live in the database. So a move is one transaction, every node can read them, and
one backup holds everything. All work goes in small steps, between which decisions are written.
"""

import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import polars as pl

from adgrove.store import catalog, log, tally
from adgrove.store.backend import Lock, Store, marks
from adgrove.store.records import DAY_S, DAY_US, US, Decision
from adgrove.store.schema import count_up, counter

_ERASURES = "erasures"
_PART_DECISIONS = 4_000
_ROWS_AT_ONCE = 2_000
_CLOCK_SLACK_S = 3600
_KEPT_S = {10: 2 * 3600, 3600: 35 * DAY_S}  # By span. Days stay for good.
_KINDS = {"placement": pl.String, "visitor": pl.Binary, "slots": pl.String, "context": pl.String}
_SCHEMA = {name: _KINDS.get(name, pl.Int64) for name in Decision._fields}


class _Changed(Exception):
    """The decisions changed while their part was being made."""


def tidy(store: Store, now_s: float, retention_days: int | None = None) -> Iterator[None]:
    """Archive and prune, and yield after each step."""
    settled_s = int(now_s) - _CLOCK_SLACK_S
    # First, so that no snapshot from before the last pass still expects to find a day's rows.
    store.drop_empty_days(settled_s * US)
    for placement in _placements(store):
        from_us: int | None = 0
        while from_us is not None:
            from_us = _archive_part(store, placement, from_us, settled_s * US)
            yield
        for span_s, kept_s in _KEPT_S.items():
            old = ("placement = ? AND span_s = ?", placement, span_s)
            limit_s = settled_s - kept_s
            yield from _delete_before(store, "traffic", "start_s", limit_s, *old, lock="tally")
        if retention_days is not None:
            yield from _end_retention(store, placement, (settled_s - retention_days * DAY_S) * US)
    with store.write("tally") as db:
        db.run("DELETE FROM spend WHERE start_s < ?", settled_s - _KEPT_S[3600])
        db.run("DELETE FROM workers WHERE time_us < ?", (settled_s - 7 * DAY_S) * US)
    if retention_days is not None:
        yield from _forget_visitors(store, (settled_s - retention_days * DAY_S) * US)
        yield from _forget_lineups(store, (settled_s - retention_days * DAY_S) * US)


def erase_visitor(store: Store, visitor: bytes) -> int:
    """Remove a visitor's hash and contexts from the log. Return the number of decisions."""
    placements = _placements(store)
    erased = sum(_erase_recent(store, placement, visitor) for placement in placements)
    with store.read() as db:
        parts = [part for placement in placements for part in log.parts(db, placement)]
    erased += sum(_erase_archived(store, part, visitor) for part in parts)
    tally.fold(store)
    with store.write("tally") as db:
        db.run("DELETE FROM visitors WHERE visitor = ?", visitor)
    store.scrub()
    return erased


def _placements(store: Store) -> list[str]:
    with store.read() as db:
        return [row.id for row in catalog.placements(db, "1 = 1")]


def _archive_part(store: Store, placement: str, from_us: int, closed_us: int) -> int | None:
    """Return the time to go on from, or None if nothing is due."""
    due = "placement = ? AND time_us BETWEEN ? AND ? AND closes_us < ?"
    with store.read() as db:
        sql = f"{log.DECISIONS} WHERE {due} ORDER BY time_us, worker LIMIT ?"
        until_us = closed_us // DAY_US * DAY_US - 1
        rows = db.rows(sql, placement, from_us, until_us, closed_us, _PART_DECISIONS)
        erasures = counter(db, _ERASURES)
    if not rows:
        return None
    rows = [row for row in rows if row[0] // DAY_US == rows[0][0] // DAY_US]
    parquet = _parquet(pl.DataFrame(rows, _SCHEMA, orient="row"))
    first, last = rows[0][:2], rows[-1][:2]
    sql = f"DELETE FROM decisions WHERE {due} AND (time_us, worker) <= (?, ?)"
    with suppress(_Changed):  # Then they are read again.
        with store.write("archive") as db:
            count = db.run(sql, placement, first[0], last[0], closed_us, *last)
            if count != len(rows) or counter(db, _ERASURES) != erasures:
                raise _Changed
            db.insert("archive", [(placement, *first, last[0], count, parquet)])
        return int(last[0])
    return from_us


def _end_retention(store: Store, placement: str, before_us: int) -> Iterator[None]:
    own = "placement = ?"
    yield from _delete_before(store, "archive", "last_us", before_us, own, placement, step=1)
    before_us = _no_decision_before(store, placement, before_us)  # Each keeps its outcomes.
    yield from _delete_before(store, "outcomes", "time_us", before_us, own, placement)
    free = f"{own} AND advertiser IS NULL"
    yield from _delete_before(store, "clicks", "time_us", before_us, free, placement)


def _no_decision_before(store: Store, placement: str, before_us: int) -> int:
    """Move a time back to the oldest decision that is still stored."""
    with store.read() as db:
        for table, column in (("archive", "first_us"), ("decisions", "time_us")):
            sql = f"SELECT min({column}) FROM {table} WHERE placement = ?"
            before_us = min(before_us, db.one(sql, placement)[0] or before_us)
    return before_us


def _forget_lineups(store: Store, before_us: int) -> Iterator[None]:
    for placement in _placements(store):
        before_us = _no_decision_before(store, placement, before_us)
    with store.read() as db:
        unused = db.rows("SELECT id FROM lineups WHERE used_us < ?", before_us)
    for (number,) in unused:  # One at a time, or a worker that uses two again could deadlock.
        with store.write("archive") as db:
            db.run("DELETE FROM lineups WHERE id = ? AND used_us < ?", number, before_us)
        yield


def _forget_visitors(store: Store, before_us: int) -> Iterator[None]:
    after = b""
    while True:
        with store.read() as db:
            sql = "SELECT visitor FROM visitors WHERE visitor > ? AND last_us < ? ORDER BY visitor"
            names = [name for (name,) in db.rows(f"{sql} LIMIT 500", after, before_us)]
        if not names:
            return
        with store.write("tally") as db:
            sql = f"DELETE FROM visitors WHERE visitor IN {marks(len(names))} AND last_us < ?"
            db.run(sql, *names, before_us)
        after = names[-1]
        yield


def _delete_before(
    store: Store,
    table: str,
    column: str,
    limit: int,
    where: str,
    *values: Any,
    step: int = _ROWS_AT_ONCE,
    lock: Lock = "archive",
) -> Iterator[None]:
    """Each step starts where the last ended, since an index may keep deleted rows for a while."""
    span, start = f"FROM {table} WHERE {where} AND {column} BETWEEN ? AND ?", 0
    while True:
        with store.read() as db:
            sql = f"SELECT {column} {span} ORDER BY {column} LIMIT ?"
            oldest = db.rows(sql, *values, start, limit - 1, step)
        if not oldest:
            return
        with store.write(lock) as db:
            db.run(f"DELETE {span}", *values, oldest[0][0], start := oldest[-1][0])
        yield


def _erase_recent(store: Store, placement: str, visitor: bytes) -> int:
    with store.read() as db:
        sql = "SELECT placement, time_us, worker FROM decisions WHERE placement = ? AND visitor = ?"
        keys = db.rows(sql, placement, visitor)
    erased = 0
    for start in range(0, len(keys), _ROWS_AT_ONCE):
        with store.write("archive") as db:
            count_up(db, _ERASURES)
            sql = f"UPDATE decisions SET visitor = NULL, context = NULL WHERE {log.KEY}"
            erased += sum(db.run(sql, *key) for key in keys[start : start + _ROWS_AT_ONCE])
    return erased


def _erase_archived(store: Store, part: Sequence[Any], visitor: bytes) -> int:
    sql = f"SELECT parquet FROM archive WHERE {log.PART}"
    with store.read() as db:
        row = db.one(sql, *part)
    if not row or log.read_part(row[0], ["visitor"]).filter(visitor=visitor).is_empty():
        return 0
    with store.write("archive") as db:
        if not (row := db.one(sql, *part)):
            return 0
        frame, others = log.read_part(row[0]), pl.col("visitor").ne_missing(visitor)
        cleared = frame.with_columns(pl.when(others).then(pl.col("visitor", "context")))
        db.run(f"UPDATE archive SET parquet = ? WHERE {log.PART}", _parquet(cleared), *part)
    return frame.filter(~others).height


def _parquet(frame: pl.DataFrame) -> bytes:
    frame.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()

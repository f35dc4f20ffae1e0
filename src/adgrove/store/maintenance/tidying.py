"""Archiving and deleting what is old, in small steps between which decisions are written."""

from collections.abc import Iterator
from typing import Any

from adgrove.store import versions
from adgrove.store.backend import Lock, Store, marks
from adgrove.store.catalog import items
from adgrove.store.catalog.settings import LONGEST_REPEAT_WINDOW_S
from adgrove.store.log import archive, decision_log
from adgrove.store.log.records import DAY_S, DAY_US, US
from adgrove.store.maintenance import leftovers
from adgrove.store.visitors import histories

_ROWS_AT_ONCE = 2_000
_CLOCK_SLACK_S = 3600
_KEPT_S = {10: 2 * 3600, 3600: 35 * DAY_S}  # By span. Days stay for good.


def tidy(store: Store, now_s: float, retention_days: int | None = None) -> Iterator[None]:
    """Archive and prune, and yield after each step."""
    settled_s = int(now_s) - _CLOCK_SLACK_S
    expired_us = None if retention_days is None else (settled_s - retention_days * DAY_S) * US
    # First, so that no snapshot from before the last pass still expects to find a day's rows.
    store.drop_empty_days(settled_s * US)
    with store.read() as db:
        placements = items.every_placement_id(db)
    for placement in placements:
        with store.read() as db:
            row = items.placement(db, placement, even_deleted=True)
        yield from histories.prune(store, row, settled_s * US)
        # A decision that may still be repeated is not closed for good.
        yield from archive.pack(store, placement, (settled_s - int(row.settings.sticky_s)) * US)
        for span_s, kept_s in _KEPT_S.items():
            old = ("placement = ? AND span_s = ?", placement, span_s)
            limit_s = settled_s - kept_s
            yield from _delete_before(store, "traffic", "start_s", limit_s, *old, lock="tally")
        if expired_us is not None:
            yield from _end_retention(store, placement, expired_us)
    with store.write("tally") as db:
        db.run("DELETE FROM spend WHERE start_s < ?", settled_s - _KEPT_S[3600])
        db.run("DELETE FROM workers WHERE time_us < ?", (settled_s - 7 * DAY_S) * US)
    stale_us = (settled_s - LONGEST_REPEAT_WINDOW_S) * US
    yield from _delete_before(store, "last_clicks", "received_us", stale_us, "TRUE", lock="books")
    yield from leftovers.sweep(store)
    if expired_us is not None:
        yield from _forget_visitors(store, expired_us)
        yield from _delete_before(
            store, "purchases", "received_us", expired_us, "TRUE", lock="books"
        )
        for placement in placements:  # What points to a decision stays as long as it does.
            expired_us = _no_decision_before(store, placement, expired_us)
        yield from _forget_lineups(store, expired_us)
        yield from _forget_visits(store, expired_us // DAY_US)
        yield from leftovers.purge_offers(store, int(now_s) // DAY_S, expired_us // DAY_US)


def _end_retention(store: Store, placement: str, before_us: int) -> Iterator[None]:
    own = "placement = ?"
    yield from _delete_before(store, "archive", "last_us", before_us, own, placement, step=1)
    before_us = _no_decision_before(store, placement, before_us)  # Each keeps its outcomes.
    for table in ("outcomes", "impression_charges"):  # The ledger keeps the charges' sums.
        yield from _delete_before(store, table, "time_us", before_us, own, placement)
    free = f"{own} AND advertiser IS NULL"
    yield from _delete_before(store, "clicks", "time_us", before_us, free, placement)
    with store.write("books") as db:
        versions.forget(db, placement, before_us)


def _no_decision_before(store: Store, placement: str, before_us: int) -> int:
    """Move a time back to the oldest decision that is still stored."""
    with store.read() as db:
        return min(before_us, decision_log.oldest_us(db, placement))


def _forget_lineups(store: Store, before_us: int) -> Iterator[None]:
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


def _forget_visits(store: Store, before_day: int) -> Iterator[None]:
    after = (0, b"")
    while True:
        with store.read() as db:
            sql = "SELECT day, visitor FROM visits WHERE (day, visitor) > (?, ?) AND day < ?"
            keys = db.rows(
                f"{sql} ORDER BY day, visitor LIMIT ?", *after, before_day, _ROWS_AT_ONCE
            )
        if not keys:
            return
        with store.write("tally") as db:
            sql = "DELETE FROM visits WHERE (day, visitor) > (?, ?) AND (day, visitor) <= (?, ?)"
            db.run(sql, *after, *keys[-1])
        after = keys[-1]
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

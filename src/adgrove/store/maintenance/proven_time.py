"""The time by which old data is archived and deleted.

At a start, a clock that is years ahead looks like a long outage, and deleting cannot be undone.
So after a gap of over a day, this time catches up only gradually, as the service runs.
"""

import logging

from adgrove.store.backend import Store, Transaction, replace_in
from adgrove.store.catalog import items
from adgrove.store.counters import by_label
from adgrove.store.log.records import DAY_S, US

_COUNTER = "proven_time_s"
_ORDINARY_GAP_S = DAY_S
_CATCH_UP = 10  # Seconds gained for each second of running.


def at_start(store: Store) -> int:
    """Return the last proven time. Call it before the service logs anything."""
    with store.read() as db:
        if stored := by_label(db, _COUNTER):
            return stored["last"]
    with store.write("books") as db:
        now_s = int(store.now())
        newest_s = _newest_decision_s(db) or now_s
        last_s = min(newest_s, now_s)
        rows = [(_COUNTER, "last", last_s), (_COUNTER, "highest", newest_s)]
        db.insert("counters", rows, "DO NOTHING")
    return last_s


def advance(store: Store, ran_s: float) -> int:
    """Return the proven time, `ran_s` of running after the last call."""
    now_s = int(store.now())
    with store.write("books") as db:
        # The highest, so that a clock that was years behind leaves nothing to catch up.
        highest_s = by_label(db, _COUNTER)["highest"]
        is_ordinary = now_s <= highest_s + _ORDINARY_GAP_S
        proven_s = now_s if is_ordinary else min(now_s, highest_s + int(_CATCH_UP * ran_s))
        rows = [(_COUNTER, "last", proven_s), (_COUNTER, "highest", max(highest_s, proven_s))]
        replace_in(db, "counters", "name, label", ("value",), rows)
    if proven_s < now_s:
        logging.getLogger("adgrove").warning(
            f"Archiving and retention are {(now_s - proven_s) / DAY_S:,.1f} days behind the clock, "
            "and are catching up. If the service was not stopped for that long, correct the clock."
        )
    return proven_s


def _newest_decision_s(db: Transaction) -> int:
    times_us = [
        db.one(f"SELECT max({column}) FROM {table} WHERE placement = ?", placement)[0] or 0
        for placement in items.every_placement_id(db)
        for table, column in (("decisions", "time_us"), ("archive", "last_us"))
    ]
    return max(times_us, default=0) // US

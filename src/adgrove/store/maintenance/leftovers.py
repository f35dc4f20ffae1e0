"""Deleting what offers and models leave behind when they go.

A deleted offer's row tells workers of the deletion, describes the offer to training and keeps its
links working. It holds no time. So the catalog's revision is noted each day, and retention purges
the deleted rows up to the revision of a day that has expired.
"""

from collections.abc import Iterator
from typing import Any

from adgrove.store.backend import Lock, Store, replace_in
from adgrove.store.catalog import items, rule_terms
from adgrove.store.counters import by_label, counter

_REVISIONS = "catalog_revision_by_day"  # A counter. Its labels count days since 1970.
_KEYS = {
    "offers": "placement, id",
    "campaign_offers": "campaign, id",
    "campaign_placements": "placement, campaign",
}
_ROWS_AT_ONCE = 200
_UNUSED_LEVEL = """observed = 0 AND expected = 0 AND exposure = 0 AND on_trial = 0
AND NOT EXISTS (SELECT 1 FROM offers AS own
    WHERE own.placement = levels.placement AND own.id = levels.offer AND own.deleted = 0)
AND NOT EXISTS (SELECT 1 FROM campaign_offers AS own
    WHERE own.id = levels.offer AND own.deleted = 0)"""
_UNLISTED_MODEL = """model > 0 AND NOT EXISTS (
    SELECT 1 FROM models WHERE models.placement = drift.placement AND version = drift.model)"""


def sweep(store: Store) -> Iterator[None]:
    """Delete what nothing reads any more, and yield after each step."""
    key = "placement, offer"
    yield from _delete(store, "books", "rule_terms", f"{key}, campaign", rule_terms.LAPSED)
    yield from _delete(store, "tally", "levels", key, _UNUSED_LEVEL)
    yield from _delete(store, "tally", "drift", "placement, model, variable, kind", _UNLISTED_MODEL)


def purge_offers(store: Store, today: int, before_day: int) -> Iterator[None]:
    """Purge those that were deleted before a day, and yield after each step."""
    with store.write("books") as db:
        db.insert("counters", [(_REVISIONS, str(today), counter(db, items.REVISION))], "DO NOTHING")
        due = {day: own for day, own in by_label(db, _REVISIONS).items() if int(day) < before_day}
        if not due:
            return
        revision = max(*due.values(), counter(db, items.PURGED))
        replace_in(db, "counters", "name, label", ("value",), [(items.PURGED, "", revision)])
    for table, key in _KEYS.items():
        yield from _delete(store, "books", table, key, "deleted = 1 AND revision <= ?", revision)
    with store.write("books") as db:
        for day in due:
            db.run("DELETE FROM counters WHERE name = ? AND label = ?", _REVISIONS, day)


def _delete(
    store: Store, lock: Lock, table: str, key: str, where: str, *values: Any
) -> Iterator[None]:
    """Find the rows without the lock, and test each again with it."""
    with store.read() as db:
        found = db.rows(f"SELECT {key} FROM {table} WHERE {where}", *values)
    own = " AND ".join(f"{column} = ?" for column in key.split(", "))
    for start in range(0, len(found), _ROWS_AT_ONCE):
        with store.write(lock) as db:
            for row in found[start : start + _ROWS_AT_ONCE]:
                db.run(f"DELETE FROM {table} WHERE {own} AND {where}", *row, *values)
        yield

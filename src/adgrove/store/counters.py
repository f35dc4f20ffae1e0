"""Named counts: revisions, and the figures of the metrics."""

from adgrove.store.backend import Transaction


def counter(db: Transaction, name: str) -> int:
    row = db.one("SELECT value FROM counters WHERE name = ? AND label = ''", name)
    return int(row[0]) if row else 0


def count_up(db: Transaction, name: str) -> int:
    db.insert("counters", [(name, "", 1)], "(name, label) DO UPDATE SET value = counters.value + 1")
    return counter(db, name)


def by_label(db: Transaction, name: str) -> dict[str, int]:
    return dict(db.rows("SELECT label, value FROM counters WHERE name = ? ORDER BY label", name))

"""Named counts: revisions, and the figures of the metrics."""

from adgrove.store.backend import Transaction, add_to


def counter(db: Transaction, name: str, label: str = "") -> int:
    row = db.one("SELECT value FROM counters WHERE name = ? AND label = ?", name, label)
    return int(row[0]) if row else 0


def count_up(db: Transaction, name: str, label: str = "", step: int = 1) -> int:
    add_to(db, "counters", "name, label", ("value",), [(name, label, step)])
    return counter(db, name, label)


def by_label(db: Transaction, name: str) -> dict[str, int]:
    return dict(db.rows("SELECT label, value FROM counters WHERE name = ? ORDER BY label", name))

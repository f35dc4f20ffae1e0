"""Dashboard sessions that were ended early, so that a copy of their cookie is of no use."""

from adgrove.store.backend import Transaction

_NAME = "signed_out"


def add(db: Transaction, label: str, now_s: int, forget_before_s: int) -> None:
    db.run("DELETE FROM counters WHERE name = ? AND value < ?", _NAME, forget_before_s)
    db.insert("counters", [(_NAME, label, now_s)], "DO NOTHING")


def has_ended(db: Transaction, label: str) -> bool:
    return db.one("SELECT 1 FROM counters WHERE name = ? AND label = ?", _NAME, label) is not None

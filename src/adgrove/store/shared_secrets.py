"""The secrets that the service makes for itself, which all workers share."""

import secrets

from adgrove.store.backend import Store, Transaction


def secret(store: Store, name: str) -> str:
    """The first to ask makes it."""
    with store.write("books") as db:
        return find(db, name) or make(db, name)


def find(db: Transaction, name: str) -> str | None:
    row = db.one("SELECT value FROM secrets WHERE name = ?", name)
    return str(row[0]) if row else None


def make(db: Transaction, name: str) -> str:
    db.insert("secrets", [(name, value := secrets.token_hex(24))])
    return value


def forget(db: Transaction, name: str) -> None:
    db.run("DELETE FROM secrets WHERE name = ?", name)

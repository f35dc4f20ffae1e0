"""The keys and signing secrets that all workers share."""

import secrets

from adgrove.store.backend import Store


def secret(store: Store, name: str) -> str:
    """The first to ask makes it."""
    with store.write("books") as db:
        db.insert("secrets", [(name, secrets.token_hex(24))], "DO NOTHING")
        return str(db.one("SELECT value FROM secrets WHERE name = ?", name)[0])

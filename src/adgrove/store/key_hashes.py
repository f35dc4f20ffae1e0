"""The keys that callers may use, each known by its hash.

A revoked key's row stays, so that an old copy of the key is not taken for a new one.
"""

import hashlib

from adgrove.store.backend import Transaction


def hash_of(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()


def roles(db: Transaction) -> dict[str, str]:
    """Return the role of each key in force, by its hash."""
    return dict(db.rows("SELECT hash, role FROM keys WHERE revoked = 0"))


def in_force(db: Transaction, name: str) -> str | None:
    """Return the hash of the key that has this name now."""
    row = db.one("SELECT hash FROM keys WHERE name = ? AND revoked = 0", name)
    return str(row[0]) if row else None


def is_known(db: Transaction, key: str) -> bool:
    return db.one("SELECT 1 FROM keys WHERE hash = ?", hash_of(key.encode())) is not None


def replace(db: Transaction, name: str, role: str, key: str) -> None:
    """Revoke the key with this name, and put another in force."""
    db.run("UPDATE keys SET revoked = 1 WHERE name = ?", name)
    renewal = "(hash) DO UPDATE SET name = excluded.name, role = excluded.role, revoked = 0"
    db.insert("keys", [(hash_of(key.encode()), name, role, 0)], renewal)

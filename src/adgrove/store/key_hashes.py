"""The keys that callers may use, each known by its hash. Changes need `books`.

A revoked key's row stays, so that an old copy of the key is not taken for a new one.
"""

import hashlib
import secrets
from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, Struct, json, structs

from adgrove.store.backend import Transaction, json_text
from adgrove.store.catalog.items import REVISION, revise
from adgrove.store.catalog.settings import Name
from adgrove.store.counters import count_up

Role: TypeAlias = Literal["admin", "decide", "browser", "advertiser"]
Origin: TypeAlias = Annotated[str, Meta(max_length=300, examples=["https://shop.example"])]

API_KEY, ADMIN_KEY = "ADGROVE_API_KEY", "ADGROVE_ADMIN_KEY"
BUILT_IN: dict[str, Role] = {API_KEY: "decide", ADMIN_KEY: "admin"}  # Every service has these two.


class KeySettings(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A browser key has `origins` and a `rate`, and an advertiser's key has `advertiser`."""

    name: Name
    role: Role
    origins: Annotated[tuple[Origin, ...], Meta(max_length=100)] | None = None
    rate: Annotated[int, Meta(ge=1, le=1_000_000)] | None = None
    advertiser: Name | None = None


class NamedKey(KeySettings, frozen=True, kw_only=True):
    id: str
    hash: str
    created_us: int
    revoked: bool


def hash_of(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()


def keys(db: Transaction, where: str = "deleted = 0", *values: Any) -> list[NamedKey]:
    sql = f"SELECT id, hash, created_us, deleted, settings FROM keys WHERE {where}"
    return [
        NamedKey(
            **structs.asdict(json.decode(settings, type=KeySettings)),
            id=key_id,
            hash=hashed,
            created_us=created_us,
            revoked=bool(deleted),
        )
        for key_id, hashed, created_us, deleted, settings in db.rows(
            f"{sql} ORDER BY revision", *values
        )
    ]


def built_in(db: Transaction, name: str) -> NamedKey | None:
    return next((key for key in keys(db) if key.name == name), None)


def is_known(db: Transaction, key: str) -> bool:
    return bool(keys(db, "hash = ?", hash_of(key.encode())))


def add(db: Transaction, key: str, settings: KeySettings, now_us: int) -> NamedKey:
    """A key that changes its role gets a new id, so that its dashboard sessions end."""
    hashed, text = hash_of(key.encode()), json_text(settings)
    db.run("DELETE FROM keys WHERE hash = ?", hashed)
    db.insert("keys", [(hashed, secrets.token_hex(8), count_up(db, REVISION), 0, now_us, text)])
    return keys(db, "hash = ?", hashed)[0]


def revoke(db: Transaction, key: NamedKey) -> None:
    revise(db, "keys", "deleted = 1", "id = ?", key.id)


def revoke_advertisers(db: Transaction, advertiser: str) -> None:
    for key in keys(db):
        if key.advertiser == advertiser:
            revoke(db, key)


def replace_built_in(db: Transaction, name: str, key: str, now_us: int) -> None:
    if old := built_in(db, name):
        revoke(db, old)
    add(db, key, KeySettings(name, BUILT_IN[name]), now_us)


def last_revision(db: Transaction) -> int:
    return int(db.one("SELECT coalesce(max(revision), 0) FROM keys")[0])

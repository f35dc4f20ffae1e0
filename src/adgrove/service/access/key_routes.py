"""Named keys, and the log of what they changed."""

import secrets
from typing import Annotated, Any, Self

from msgspec import Meta, Struct, structs

from adgrove.service.access.origins import origin_of
from adgrove.service.access.rate_limits import DEFAULT_RATE
from adgrove.service.http.api.catalog_messages import Deleted
from adgrove.service.http.endpoints import Route
from adgrove.service.worker import Worker
from adgrove.store import change_log, key_hashes
from adgrove.store.backend import Transaction
from adgrove.store.catalog import items
from adgrove.store.key_hashes import BUILT_IN, KeySettings, NamedKey
from adgrove.store.log.records import iso_time, to_us
from adgrove.store.refusals import Conflict, NotFound, Refusal

_ROLE_OF_FIELD = {"origins": "browser", "rate": "browser", "advertiser": "advertiser"}


class ListedKey(KeySettings, frozen=True, kw_only=True):
    id: str
    created: str

    @classmethod
    def of(cls, key: NamedKey, /, **more: Any) -> Self:
        settings = {name: getattr(key, name) for name in KeySettings.__struct_fields__}
        return cls(**settings, **more, id=key.id, created=iso_time(key.created_us))


class NewKey(ListedKey, frozen=True, kw_only=True):
    key: str


class ListedKeys(Struct):
    keys: list[ListedKey]


class ChangesQuery(Struct):
    limit: Annotated[int, Meta(ge=1, le=100)] = 100
    before: Annotated[int, Meta(ge=1, le=2**53)] | None = None
    key_id: Annotated[str, Meta(pattern="^[0-9a-f]{16}$")] | None = None


class ChangesPage(Struct):
    """Send `next` as `before` to get the older changes. It is null on the last page."""

    changes: list[change_log.Change]
    next: int | None


async def create_key(worker: Worker, body: KeySettings) -> NewKey:
    """Make a key. Only its hash is stored, so this answer is the one chance to read it."""
    secret = secret_of(body.role, secrets.token_bytes())
    return NewKey.of(await worker.change(add_key, body, secret, worker.clock()), key=secret)


async def list_keys(worker: Worker) -> ListedKeys:
    """List the keys in force, without their secrets."""
    return ListedKeys([ListedKey.of(key) for key in await worker.read(key_hashes.keys)])


async def revoke_key(worker: Worker, key_id: str) -> Deleted:
    """Revoke a key, and end its dashboard sessions, on every node within a second."""

    def revoke(db: Transaction) -> None:
        if not (found := key_hashes.keys(db, "id = ? AND deleted = 0", key_id)):
            raise NotFound("No key in force has this id. GET /v1/keys lists them.")
        if (name := found[0].name) in BUILT_IN:
            raise Conflict(f"{name} can only be replaced, in keys.env or the environment.")
        key_hashes.revoke(db, found[0])

    await worker.change(revoke)
    return Deleted(key_id)


async def list_changes(worker: Worker, query: ChangesQuery) -> ChangesPage:
    """Read which key changed what and when, with the old and new values, newest first."""
    found = await worker.read(change_log.newest, query.limit + 1, query.before, query.key_id)
    page = found[: query.limit]
    return ChangesPage(page, page[-1].number if len(found) > query.limit else None)


def secret_of(role: str, drawn: bytes) -> str:
    return f"adgrove_{role}_{drawn[:20].hex()}"


def add_key(db: Transaction, settings: KeySettings, secret: str, now_s: float) -> NamedKey:
    settings = _checked(settings)
    if settings.advertiser is not None:
        items.advertiser(db, settings.advertiser)
    return key_hashes.add(db, secret, settings, to_us(now_s))


def _checked(settings: KeySettings) -> KeySettings:
    if not settings.name.isprintable() or not settings.name.strip():
        raise Refusal("A key's name must be printable text.", "name")
    if settings.name in BUILT_IN:
        raise Conflict(f"{settings.name} is the name of a built-in key.", "name")
    for field, role in _ROLE_OF_FIELD.items():
        if getattr(settings, field) is not None and settings.role != role:
            raise Refusal(f"`{field}` is only for a key with the role {role!r}.", field)
    if settings.role == "advertiser" and settings.advertiser is None:
        raise Refusal("Name the key's `advertiser`.", "advertiser")
    if settings.role != "browser":
        return settings
    if not settings.origins:
        raise Refusal('A browser key needs `origins`, such as ["https://shop.example"].', "origins")
    origins = tuple(dict.fromkeys(map(origin_of, settings.origins)))
    return structs.replace(settings, origins=origins, rate=settings.rate or DEFAULT_RATE)


ROUTES = [
    Route("POST", "/v1/keys", create_key),
    Route("GET", "/v1/keys", list_keys),
    Route("DELETE", "/v1/keys/{key_id}", revoke_key),
    Route("GET", "/v1/changes", list_changes),
]

"""Which key changed what, and when.

Every write to the catalog raises the `revision` of its rows. So an entry is worked out from the
rows that a transaction revised, and the functions that make changes need not know of the log.
"""

from typing import Any, NamedTuple

from msgspec import Struct, json, structs

from adgrove.money import format_micros
from adgrove.store.backend import Transaction, json_text
from adgrove.store.catalog.items import REVISION
from adgrove.store.catalog.settings import (
    AdvertiserSettings,
    CampaignOfferSettings,
    CampaignSettings,
    OfferSettings,
    PlacementSettings,
)
from adgrove.store.counters import count_up, counter
from adgrove.store.key_hashes import KeySettings, NamedKey, keys
from adgrove.store.log.records import iso_time
from adgrove.store.refusals import Unauthorized

MOST_ITEMS = 100  # This limit and the next are for one entry.
MOST_ITEM_BYTES = 64 << 10
LONGEST_VALUE = 1000  # In bytes of JSON.
_NUMBER = "changes"  # A counter.
_LIVE_MODEL = ("model AS model_version", "pinned AS model_pinned")


class Kind(NamedTuple):
    """A table with a `revision` column."""

    noun: str
    table: str
    key: tuple[str, ...]
    settings: type[Struct] | None  # Of its `settings` column, if it has one.
    columns: tuple[str, ...] = ("deleted",)  # Others to compare.


KINDS = [
    Kind("key", "keys", ("id",), KeySettings),
    Kind("advertiser", "advertisers", ("id",), AdvertiserSettings),
    Kind("placement", "placements", ("id",), PlacementSettings, ("deleted", *_LIVE_MODEL)),
    Kind("offer", "offers", ("placement", "id"), OfferSettings),
    Kind("campaign", "campaigns", ("id",), CampaignSettings),
    Kind("campaign offer", "campaign_offers", ("campaign", "id"), CampaignOfferSettings),
    Kind("credit", "credits", ("id",), None, ("advertiser", "campaign", "amount_micros", "reason")),
]


class Author(NamedTuple):
    key: NamedKey
    action: str  # The request's method and path.


class ChangedItem(Struct, omit_defaults=True):
    """The fields that differ. `old` is null for a new item, and `new` for a deleted one.

    A `partial` field was too long, and has only the entries that differ, or their start as text.
    """

    kind: str
    id: str
    old: dict[str, Any] | None
    new: dict[str, Any] | None
    partial: list[str] = []


class Change(Struct):
    """`omitted` counts the items that were written beyond those that an entry has room for."""

    number: int
    time: str
    key_id: str
    key_name: str
    action: str
    items: list[ChangedItem]
    omitted: int


class Listed:
    """The items of one entry, as many as it has room for."""

    def __init__(self) -> None:
        self.items: list[ChangedItem] = []
        self.omitted = self._bytes = 0

    @property
    def is_full(self) -> bool:
        return len(self.items) >= MOST_ITEMS or self._bytes >= MOST_ITEM_BYTES

    def add(
        self, noun: str, name: str, old: dict[str, Any] | None, new: dict[str, Any] | None
    ) -> None:
        if self.is_full:
            self.omitted += 1
        elif old != new:
            self.items.append(_item(noun, name, old, new))
            self._bytes += len(json.encode(self.items[-1]))


def check_author(db: Transaction, author: Author) -> None:
    if not keys(db, "id = ? AND deleted = 0", author.key.id):
        raise Unauthorized("This key has been revoked.")


def record(db: Transaction, before: Transaction, author: Author, now_us: int) -> None:
    """Log what `db`, a `books` transaction, has changed. `before` is a snapshot without it."""
    revision, written, compared, listed = counter(before, REVISION), 0, 0, Listed()
    for kind in KINDS:
        revised, key = f"FROM {kind.table} WHERE revision > ?", ", ".join(kind.key)
        written += db.one(f"SELECT count(*) {revised}", revision)[0]
        sql = f"SELECT {key} {revised} ORDER BY revision, {key} LIMIT ?"
        for names in db.rows(sql, revision, MOST_ITEMS - compared):
            if listed.is_full:
                break
            compared += 1
            old, new = _fields(before, kind, names), _fields(db, kind, names)
            listed.add(kind.noun, "/".join(names), old, new)
    listed.omitted = written - compared
    if listed.items or listed.omitted or not written:  # Skip a save that changed nothing.
        add(db, author, now_us, listed)


def add(db: Transaction, author: Author, now_us: int, listed: Listed) -> None:
    who, text = (author.key.id, author.key.name), json_text(listed.items)
    db.insert(
        "changes", [(count_up(db, _NUMBER), now_us, *who, author.action, text, listed.omitted)]
    )


def newest(db: Transaction, count: int, before: int | None, key_id: str | None) -> list[Change]:
    where, values = "number < ?", list[Any]([before or counter(db, _NUMBER) + 1])
    if key_id is not None:
        where, values = f"{where} AND key_id = ?", [*values, key_id]
    columns = "number, time_us, key_id, key_name, action, items, omitted"
    sql = f"SELECT {columns} FROM changes WHERE {where} ORDER BY number DESC LIMIT ?"
    return [
        Change(
            number=number,
            time=iso_time(time_us),
            key_id=key,
            key_name=name,
            action=action,
            items=json.decode(items, type=list[ChangedItem]),
            omitted=omitted,
        )
        for number, time_us, key, name, action, items, omitted in db.rows(sql, *values, count)
    ]


def _fields(db: Transaction, kind: Kind, names: tuple[str, ...]) -> dict[str, Any] | None:
    """Return None for an item that is absent or deleted."""
    columns = (*kind.columns, "settings") if kind.settings else kind.columns
    where = " AND ".join(f"{column} = ?" for column in kind.key)
    if not (row := db.one(f"SELECT {', '.join(columns)} FROM {kind.table} WHERE {where}", *names)):
        return None
    fields = dict(zip((column.split()[-1] for column in columns), row, strict=True))
    if fields.pop("deleted", False):
        return None
    for name in [name for name in fields if name.endswith("_micros")]:
        fields[name.removesuffix("_micros")] = format_micros(fields.pop(name))
    if kind.settings:
        fields |= structs.asdict(json.decode(fields.pop("settings"), type=kind.settings))
    return fields


def _item(
    noun: str, name: str, old: dict[str, Any] | None, new: dict[str, Any] | None
) -> ChangedItem:
    was, now, partial = dict[str, Any](), dict[str, Any](), []
    for field in new or old or ():
        first, second = (old or {}).get(field), (new or {}).get(field)
        if first == second:
            continue
        if max(len(json.encode(first)), len(json.encode(second))) > LONGEST_VALUE:
            first, second = _cut(_without(first, second)), _cut(_without(second, first))
            partial.append(field)
        was[field], now[field] = first, second
    return ChangedItem(noun, name, old and was, new and now, partial)


def _without(value: Any, other: Any) -> Any:
    """Leave out the entries that both have, so that one new bid among a million is seen."""
    if type(value) is type(other) is dict:
        return {name: own for name, own in value.items() if name not in other or other[name] != own}
    if type(value) is type(other) is list:
        shared = set(map(json.encode, other))
        return [own for own in value if json.encode(own) not in shared]
    return value


def _cut(value: Any) -> Any:
    if len(text := json.encode(value)) <= LONGEST_VALUE:
        return value
    return f"{text[:LONGEST_VALUE].decode(errors='ignore')}... ({len(text):,} bytes)"

"""Reading the catalog. Every change has a rising revision, so workers fetch only what is new."""

from bisect import bisect
from datetime import date, datetime, time, timedelta
from typing import Any, NamedTuple

from msgspec import json

from adgrove.budgets.days import Day, day_at, zone_named
from adgrove.errors import suggest
from adgrove.store.backend import Transaction
from adgrove.store.catalog.settings import AdvertiserSettings, OfferSettings, PlacementSettings
from adgrove.store.counters import count_up, counter
from adgrove.store.refusals import NotFound, Refusal

REVISION = "catalog_revision"
_NAMES_TRIED = 20


class AdvertiserRow(NamedTuple):
    id: str
    deleted: bool
    settings: AdvertiserSettings
    last_day: Day | None  # The day in progress when the time zone last changed.

    def day(self, now_s: float) -> Day:
        return day_at(now_s, self.settings.timezone, self.last_day)


class PlacementRow(NamedTuple):
    id: str
    deleted: bool
    settings: PlacementSettings
    experiment: int  # The number of its current comparison.
    model: int  # The live version, or 0 before the first.
    pinned: bool
    salt: int  # The control group is drawn again when this changes.
    learned_weights: tuple[float, ...]  # Of the slots, as of the last training.

    @property
    def position_weights(self) -> tuple[float, ...]:
        return self.settings.position_weights or self.learned_weights


class OfferRow(NamedTuple):
    placement: str
    id: str
    deleted: bool
    settings: OfferSettings


class Changes(NamedTuple):
    revision: int
    advertisers: list[AdvertiserRow]
    placements: list[PlacementRow]
    offers: list[OfferRow]


def advertisers(db: Transaction, where: str = "deleted = 0", *values: Any) -> list[AdvertiserRow]:
    sql = f"SELECT id, deleted, settings, last_day FROM advertisers WHERE {where} ORDER BY id"
    return [
        AdvertiserRow(
            name,
            bool(deleted),
            json.decode(settings, type=AdvertiserSettings),
            json.decode(last_day, type=Day | None),
        )
        for name, deleted, settings, last_day in db.rows(sql, *values)
    ]


def placements(db: Transaction, where: str = "deleted = 0", *values: Any) -> list[PlacementRow]:
    columns = "id, deleted, settings, experiment, model, pinned, salt, learned_weights"
    rows = db.rows(f"SELECT {columns} FROM placements WHERE {where} ORDER BY id", *values)
    return [
        PlacementRow(
            name,
            bool(deleted),
            json.decode(settings, type=PlacementSettings),
            experiment,
            model,
            bool(pinned),
            salt,
            json.decode(weights, type=tuple[float, ...]),
        )
        for name, deleted, settings, experiment, model, pinned, salt, weights in rows
    ]


def every_placement_id(db: Transaction) -> list[str]:
    """Deleted placements too, since their logs stay."""
    return [name for (name,) in db.rows("SELECT id FROM placements ORDER BY id")]


def offers(db: Transaction, where: str, *values: Any) -> list[OfferRow]:
    rows = db.rows(f"SELECT placement, id, deleted, settings FROM offers WHERE {where}", *values)
    return [
        OfferRow(placement, name, bool(deleted), json.decode(settings, type=OfferSettings))
        for placement, name, deleted, settings in sorted(rows)
    ]


def offers_of(db: Transaction, placement: str) -> list[OfferRow]:
    return offers(db, "placement = ? AND deleted = 0", placement)


def offer_ids(db: Transaction, placement: str) -> list[str]:
    sql = "SELECT id FROM offers WHERE placement = ? AND deleted = 0"
    return sorted(name for (name,) in db.rows(sql, placement))


def advertiser(db: Transaction, name: str, even_deleted: bool = False) -> AdvertiserRow:
    where = "id = ? AND deleted <= ?"
    if name.isprintable() and (found := advertisers(db, where, name, int(even_deleted))):
        return found[0]
    raise unknown("advertiser", name, [row.id for row in advertisers(db)])


def placement(db: Transaction, name: str, even_deleted: bool = False) -> PlacementRow:
    if found := placements(db, "id = ? AND deleted <= ?", name, int(even_deleted)):
        return found[0]
    raise unknown("placement", name, [row.id for row in placements(db)])


def offer(db: Transaction, placement_id: str, name: str) -> OfferRow:
    placement(db, placement_id)
    if found := offers(db, "placement = ? AND id = ? AND deleted = 0", placement_id, name):
        return found[0]
    raise unknown("offer", name, offer_ids(db, placement_id))


def url_of(db: Transaction, placement_id: str, name: str) -> str | None:
    """A deleted offer's too, since its links still work."""
    found = offers(db, "placement = ? AND id = ?", placement_id, name)
    return found[0].settings.url if found else None


def has_paid_offers(db: Transaction, placement_id: str) -> bool:
    sql = "SELECT 1 FROM offers WHERE placement = ? AND deleted = 0 AND advertiser IS NOT NULL"
    return db.one(f"{sql} LIMIT 1", placement_id) is not None


def has_valued_offers(db: Transaction, placement_id: str) -> bool:
    where = "placement = ? AND deleted = 0 AND settings LIKE ?"  # A payload may match too.
    return any(row.settings.value for row in offers(db, where, placement_id, '%"value":"%'))


def unknown(noun: str, name: str, known: list[str]) -> NotFound:
    """Comparing names is slow, and decisions wait for it. So only near ones in order are tried."""
    name, ordered = name[:200], sorted(known, key=str.casefold)
    place = bisect(ordered, name.casefold(), key=str.casefold)
    first = max(min(place - _NAMES_TRIED // 2, len(ordered) - _NAMES_TRIED), 0)
    hint = suggest(name, ordered[first : first + _NAMES_TRIED])
    return NotFound(f"There is no {noun} {name!r}. {hint}", noun)


def changes_since(db: Transaction, revision: int) -> Changes:
    newest = counter(db, REVISION)
    if newest == revision:
        return Changes(revision, [], [], [])
    newer = ("revision > ?", revision)
    changed = offers(db, *newer) if revision else offers(db, "deleted = 0")
    return Changes(newest, advertisers(db, *newer), placements(db, *newer), changed)


def revise(db: Transaction, table: str, assignments: str, where: str, *values: Any) -> None:
    """Update rows so that workers notice."""
    sql = f"UPDATE {table} SET revision = ?, {assignments} WHERE {where}"
    db.run(sql, count_up(db, REVISION), *values)


def flight(settings: OfferSettings, timezone: str) -> tuple[float, float]:
    """Return when an offer starts and ends. An end date is the offer's last day."""
    starts, ends = settings.starts, settings.ends
    return (
        float("-inf") if starts is None else _instant(starts, "starts", timezone, 0),
        float("inf") if ends is None else _instant(ends, "ends", timezone, 1),
    )


def _instant(text: str, field: str, timezone: str, days_after_date: int) -> float:
    try:
        if len(text) <= len("2030-12-24"):
            day = date.fromisoformat(text) + timedelta(days_after_date * (text < "9999-12-31"))
            moment = datetime.combine(day, time())
        else:
            moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or zone_named(timezone)).timestamp()
    except (ValueError, OverflowError):
        raise Refusal(
            f"{field} must be a date such as 2030-12-24 or a time such as 2030-12-24T09:00:00Z, "
            f"not {text!r}.",
            field,
        ) from None

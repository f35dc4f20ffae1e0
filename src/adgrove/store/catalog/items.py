"""Reading the catalog. Every change has a rising revision, so workers fetch only what is new."""

import sys
from bisect import bisect
from typing import Any, NamedTuple

from msgspec import json, structs

from adgrove.budgets.days import Day, day_at
from adgrove.errors import suggest
from adgrove.runtime.gil import giving_way
from adgrove.store.backend import Transaction, rows_among
from adgrove.store.catalog.settings import (
    AdvertiserSettings,
    CampaignOfferSettings,
    CampaignSettings,
    OfferSettings,
    PlacementSettings,
)
from adgrove.store.counters import count_up, counter
from adgrove.store.refusals import NotFound

REVISION = "catalog_revision"
PURGED = "catalog_purged"  # A counter. Deleted offers' rows may be gone up to this revision.
_NAMES_TRIED = 20
_DIRECT = "SELECT placement, id, '' AS campaign, deleted, advertiser, settings FROM offers"
_LINKED = "SELECT placement, id, own.campaign, own.deleted + link.deleted, advertiser, settings"
_OF_CAMPAIGNS = (
    f"{_LINKED} FROM campaign_placements AS link "
    "JOIN campaign_offers AS own ON own.campaign = link.campaign"
)
# A listing is an offer in one placement: made there directly, or by one of its campaigns.
LISTINGS = f"({_DIRECT} UNION ALL {_OF_CAMPAIGNS}) AS listings"
# The same, for a query that names the offers. SQLite keeps a cross join's order, and would
# otherwise look for each name in each of the placement's campaigns.
NAMED_LISTINGS = f"""({_DIRECT} UNION ALL {_LINKED} FROM campaign_offers AS own
    CROSS JOIN campaign_placements AS link WHERE own.campaign = link.campaign) AS listings"""

_decode_offer = json.Decoder(OfferSettings).decode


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


class CampaignRow(NamedTuple):
    id: str
    deleted: bool
    settings: CampaignSettings
    paced_from_us: int  # When its total budget, its dates or its pause last changed.
    paced_from_micros: int  # Its total bill at that time.


class OfferRow(NamedTuple):
    placement: str
    id: str
    deleted: bool
    settings: OfferSettings
    campaign: str = ""  # Empty for an offer that was made directly in the placement.


class StoredListing(NamedTuple):
    """A row of `LISTINGS`. A million of these take far less memory than their parsed form."""

    placement: str
    id: str
    campaign: str
    deleted: int
    advertiser: str | None
    settings: str  # JSON.

    def parsed(self) -> OfferRow:
        advertiser = self.advertiser and sys.intern(self.advertiser)
        settings = structs.replace(_decode_offer(self.settings), advertiser=advertiser)
        return OfferRow(self.placement, self.id, bool(self.deleted), settings, self.campaign)


class Changes(NamedTuple):
    revision: int
    advertisers: list[AdvertiserRow]
    placements: list[PlacementRow]
    campaigns: list[CampaignRow]
    offers: list[StoredListing]
    is_whole: bool = False  # It has all placements and offers, in place of those known so far.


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


def campaigns(db: Transaction, where: str = "deleted = 0", *values: Any) -> list[CampaignRow]:
    columns = "id, deleted, settings, paced_from_us, paced_from_micros"
    rows = db.rows(f"SELECT {columns} FROM campaigns WHERE {where}", *values)
    return [
        CampaignRow(name, bool(deleted), json.decode(settings, type=CampaignSettings), *paced_from)
        for name, deleted, settings, *paced_from in sorted(rows)
    ]


def campaign_offers(db: Transaction, campaign_id: str) -> dict[str, CampaignOfferSettings]:
    sql = "SELECT id, settings FROM campaign_offers WHERE campaign = ? AND deleted = 0 ORDER BY id"
    rows = db.rows(sql, campaign_id)
    return {name: json.decode(text, type=CampaignOfferSettings) for name, text in rows}


def offers(db: Transaction, where: str, *values: Any) -> list[OfferRow]:
    """Return offers that were made directly in a placement."""
    return _offer_rows(db.rows(f"{_DIRECT} WHERE {where}", *values))


def listings(db: Transaction, where: str, *values: Any) -> list[OfferRow]:
    """`where` must name the offer."""
    return _offer_rows(db.rows(f"SELECT * FROM {NAMED_LISTINGS} WHERE {where}", *values))


def _offer_rows(rows: list[Any]) -> list[OfferRow]:
    return [row.parsed() for row in giving_way(_stored(rows))]


def _stored(rows: list[Any]) -> list[StoredListing]:
    return sorted(map(StoredListing._make, giving_way(rows)))


def offers_of(db: Transaction, placement: str) -> list[OfferRow]:
    return offers(db, "placement = ? AND deleted = 0", placement)


def offers_among(
    db: Transaction, campaign: str, placement: str, names: list[str]
) -> dict[str, CampaignOfferSettings]:
    """Return those that a campaign has or, if that is empty, a placement has directly."""
    source = "campaign_offers WHERE campaign" if campaign else "offers WHERE placement"
    decode = json.Decoder(CampaignOfferSettings if campaign else OfferSettings).decode
    sql = f"SELECT id, settings FROM {source} = ? AND deleted = 0 AND id IN"
    return {name: decode(text) for name, text in rows_among(db, sql, names, campaign or placement)}


def count_listings(db: Transaction, placement: str) -> int:
    sql = f"SELECT count(*) FROM {LISTINGS} WHERE placement = ? AND deleted = 0"
    return int(db.one(sql, placement)[0])


def offer_ids(db: Transaction, placement: str) -> list[str]:
    """Those of the placement's campaigns too."""
    sql = f"SELECT id FROM {LISTINGS} WHERE placement = ? AND deleted = 0"
    return sorted({name for (name,) in db.rows(sql, placement)})


def advertiser(db: Transaction, name: str, even_deleted: bool = False) -> AdvertiserRow:
    where = "id = ? AND deleted <= ?"
    if name.isprintable() and (found := advertisers(db, where, name, int(even_deleted))):
        return found[0]
    raise unknown("advertiser", name, [row.id for row in advertisers(db)])


def placement(db: Transaction, name: str, even_deleted: bool = False) -> PlacementRow:
    if found := placements(db, "id = ? AND deleted <= ?", name, int(even_deleted)):
        return found[0]
    raise unknown("placement", name, [row.id for row in placements(db)])


def campaign(db: Transaction, name: str, even_deleted: bool = False) -> CampaignRow:
    where = "id = ? AND deleted <= ?"
    if name.isprintable() and (found := campaigns(db, where, name, int(even_deleted))):
        return found[0]
    known = db.rows("SELECT id FROM campaigns WHERE deleted = 0")
    raise unknown("campaign", name, [own for (own,) in known])


def campaign_offer(db: Transaction, campaign_id: str, name: str) -> CampaignOfferSettings:
    campaign(db, campaign_id)
    if found := offers_among(db, campaign_id, "", [name]):
        return found[name]
    known = db.rows(
        "SELECT id FROM campaign_offers WHERE campaign = ? AND deleted = 0", campaign_id
    )
    raise unknown("offer", name, [own for (own,) in known])


def offer(db: Transaction, placement_id: str, name: str) -> OfferRow:
    """Return an offer that was made directly in the placement."""
    if (found := listing(db, placement_id, name)).campaign:
        raise NotFound(f"Offer {name!r} is in the campaign {found.campaign!r}.", "offer")
    return found


def listing(db: Transaction, placement_id: str, name: str) -> OfferRow:
    """Return the offer as it was made directly, or else as its first campaign has it."""
    placement(db, placement_id)
    if found := listings(db, "placement = ? AND id = ? AND deleted = 0", placement_id, name):
        return found[0]
    raise unknown("offer", name, offer_ids(db, placement_id))


def urls_of(db: Transaction, placement_id: str, name: str) -> dict[str, str | None]:
    """By campaign. Those of deleted listings too, since their links still work."""
    found = listings(db, "placement = ? AND id = ?", placement_id, name)
    return {row.campaign: row.settings.url for row in found}


def has_paid_offers(db: Transaction, placement_id: str) -> bool:
    paid = "placement = ? AND deleted = 0 AND advertiser IS NOT NULL"
    return db.one(f"SELECT 1 FROM {LISTINGS} WHERE {paid} LIMIT 1", placement_id) is not None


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
        return Changes(revision, [], [], [], [])
    newer = ("revision > ?", revision) if revision else ("deleted = 0",)
    offers_since = 0 if revision < counter(db, PURGED) else revision
    return Changes(
        revision=newest,
        advertisers=advertisers(db, *newer),
        placements=placements(db, "revision > ?", offers_since),
        campaigns=campaigns(db, *newer),
        offers=_stored(_listings_since(db, offers_since)),
        is_whole=not offers_since,
    )


def _listings_since(db: Transaction, revision: int) -> list[Any]:
    """Each query starts from an index of revisions, since SQLite keeps a cross join's order."""
    if not revision:
        return db.rows(f"SELECT * FROM {LISTINGS} WHERE deleted = 0")
    own, link = "campaign_offers AS own", "campaign_placements AS link"
    paired = "WHERE own.campaign = link.campaign AND"
    relinked = f"{_LINKED} FROM {link} CROSS JOIN {own} {paired} link.revision > ?"
    changed = f"{_LINKED} FROM {own} CROSS JOIN {link} {paired} own.revision > ?"
    return (
        db.rows(f"{_DIRECT} WHERE revision > ?", revision)
        + db.rows(relinked, revision)
        + db.rows(f"{changed} AND link.revision <= ? AND link.deleted = 0", revision, revision)
    )


def revise(db: Transaction, table: str, assignments: str, where: str, *values: Any) -> None:
    """Update rows so that workers notice."""
    sql = f"UPDATE {table} SET revision = ?, {assignments} WHERE {where}"
    db.run(sql, count_up(db, REVISION), *values)

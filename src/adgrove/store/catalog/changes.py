"""Changing the catalog. Each function checks its input, and needs a `books` transaction."""

from collections.abc import Mapping
from typing import Any

from msgspec import structs

from adgrove.budgets.payers import Budget
from adgrove.engine.offer_list import MOST_OFFERS
from adgrove.models import ModelSettings
from adgrove.money import format_micros, to_micros
from adgrove.store import key_hashes
from adgrove.store.backend import Transaction, json_text
from adgrove.store.billing import ledger
from adgrove.store.catalog import comparisons, items, rule_terms
from adgrove.store.catalog.conversions import auction_of, explorer_of, micros_of
from adgrove.store.catalog.items import REVISION, revise
from adgrove.store.catalog.settings import (
    AdvertiserSettings,
    OfferSettings,
    PlacementSettings,
)
from adgrove.store.catalog.validation import (
    PAID_NEEDS_CLICKS,
    VALUE_NEEDS_CLICKS,
    check_id,
    check_offer,
    checked_advertiser,
)
from adgrove.store.counters import count_up
from adgrove.store.refusals import Conflict, about

_OFFERS_MADE = "offers_made"  # A counter, by placement.
REPLACED = "DO UPDATE SET revision = excluded.revision, deleted = 0"


def put_advertiser(db: Transaction, name: str, settings: AdvertiserSettings, now_s: float) -> None:
    settings, last_day = checked_advertiser(name, settings), None
    for old in items.advertisers(db, "id = ?", name):
        last_day = old.last_day if old.settings.timezone == settings.timezone else old.day(now_s)
        if old.settings.timezone != settings.timezone:  # It moves the dates of its offers.
            for table in ("offers", "campaigns", "campaign_offers"):
                revise(db, table, "deleted = 0", "advertiser = ? AND deleted = 0", name)
        if (old.settings.timezone, old.settings.pacing) != (settings.timezone, settings.pacing):
            former = (name, old.day(now_s).date, json_text(old.settings), json_text(old.last_day))
            db.insert("former_advertisers", [former], "DO NOTHING")
    db.run("DELETE FROM advertisers WHERE id = ?", name)
    db.insert(
        "advertisers", [(name, count_up(db, REVISION), 0, json_text(settings), json_text(last_day))]
    )
    today = Budget(name, items.advertiser(db, name).day(now_s).date)
    ledger.set_budget(db, today, to_micros(settings.daily_budget))


def put_placement(db: Transaction, name: str, settings: PlacementSettings) -> None:
    check_id(name)
    with about("model"):
        ModelSettings(settings.model)
    with about("explore"):
        explorer_of(settings)
    reserve, weights = micros_of(settings.reserve, "reserve"), settings.position_weights
    with about("position_weights"):
        auction_of(settings, (1.0,) if weights is None else weights)
    if settings.goal == "amount" and (items.has_paid_offers(db, name) or _campaigns_in(db, name)):
        raise Conflict(PAID_NEEDS_CLICKS, "goal")
    if settings.goal == "amount" and items.has_valued_offers(db, name):
        raise Conflict(VALUE_NEEDS_CLICKS, "goal")
    terms = comparisons.Terms.of(settings)
    experiment, salt, model, pinned, is_fresh = 1, 1, 0, False, True
    learned: tuple[float, ...] = (1.0,)
    for old in items.placements(db, "id = ?", name):
        continues = not old.deleted and old.settings.goal == settings.goal
        is_fresh = not continues or comparisons.Terms.of(old.settings) != terms
        experiment = old.experiment + is_fresh
        # A step of a roll-out moves only the visitors who leave the holdout.
        salt = old.salt if continues and old.settings.control == settings.control else experiment
        learned = learned if old.deleted else old.learned_weights
        model, pinned = (old.model, old.pinned) if continues else (0, False)
        if not continues or old.settings.model != settings.model:
            db.run("DELETE FROM trainings WHERE placement = ?", name)  # So that it trains anew.
    text = json_text(structs.replace(settings, reserve=format_micros(reserve)))
    db.run("DELETE FROM placements WHERE id = ?", name)
    row = (name, count_up(db, REVISION), 0, text, experiment, model, int(pinned), salt)
    db.insert("placements", [(*row, json_text(learned))])
    if is_fresh:
        comparisons.begin(db, name, experiment, terms)


def put_offer(db: Transaction, placement: str, name: str, settings: OfferSettings) -> None:
    place, timezone = items.placement(db, placement).settings, "UTC"
    if settings.advertiser is not None:
        timezone = items.advertiser(db, settings.advertiser).settings.timezone
    check_offer(name, settings, place, timezone)
    write_offers(db, placement, {name: settings})


def write_offers(db: Transaction, placement: str, offers: Mapping[str, OfferSettings]) -> None:
    """Create or replace offers that `check_offer` has passed."""
    revision = count_up(db, REVISION)
    rows = [
        (placement, name, revision, 0, own.advertiser, json_text(own))
        for name, own in offers.items()
    ]
    replaced = f"{REPLACED}, advertiser = excluded.advertiser, settings = excluded.settings"
    db.insert("offers", rows, f"(placement, id) {replaced}")
    check_room(db, placement, len(offers))
    rule_terms.put(db, placement, "", offers)


def pause_advertiser(db: Transaction, name: str, paused: bool) -> None:
    text = json_text(structs.replace(items.advertiser(db, name).settings, paused=paused))
    revise(db, "advertisers", "settings = ?", "id = ?", text, name)


def pause_placement(db: Transaction, name: str, paused: bool) -> None:
    text = json_text(structs.replace(items.placement(db, name).settings, paused=paused))
    revise(db, "placements", "settings = ?", "id = ?", text, name)


def pause_offer(db: Transaction, placement: str, name: str, paused: bool) -> None:
    text = json_text(structs.replace(items.offer(db, placement, name).settings, paused=paused))
    revise(db, "offers", "settings = ?", "placement = ? AND id = ?", text, placement, name)


def delete_advertiser(db: Transaction, name: str) -> None:
    """Delete it with its campaigns and offers. Its bills stay, and ads already shown are billed."""
    items.advertiser(db, name)
    revise(db, "advertisers", "deleted = 1", "id = ?", name)
    key_hashes.revoke_advertisers(db, name)  # Or they would work for the name's next owner.
    revise(db, "offers", "deleted = 1", "advertiser = ?", name)
    delete_campaigns(db, "advertiser = ?", name)


def delete_campaigns(db: Transaction, where: str, *values: Any) -> None:
    revise(db, "campaigns", "deleted = 1", where, *values)
    theirs = f"deleted = 0 AND campaign IN (SELECT id FROM campaigns WHERE {where})"
    for table in ("campaign_offers", "campaign_placements"):
        revise(db, table, "deleted = 1", theirs, *values)


def delete_placement(db: Transaction, name: str) -> None:
    """Delete it and its offers, and take it out of campaigns. Its log stays."""
    items.placement(db, name)
    revise(db, "placements", "deleted = 1", "id = ?", name)
    revise(db, "offers", "deleted = 1", "placement = ?", name)
    for row in _campaigns_in(db, name):
        others = tuple(own for own in row.settings.placements if own != name)
        text = json_text(structs.replace(row.settings, placements=others))
        revise(db, "campaigns", "settings = ?", "id = ?", text, row.id)
    revise(db, "campaign_placements", "deleted = 1", "placement = ?", name)


def _campaigns_in(db: Transaction, placement: str) -> list[items.CampaignRow]:
    linked = "SELECT campaign FROM campaign_placements WHERE placement = ? AND deleted = 0"
    return items.campaigns(db, f"id IN ({linked})", placement)


def delete_offer(db: Transaction, placement: str, name: str) -> None:
    items.offer(db, placement, name)
    revise(db, "offers", "deleted = 1", "placement = ? AND id = ?", placement, name)


def check_room(db: Transaction, placement: str, added: int) -> None:
    """Counting a large catalog is slow, so count only once it may be over the limit."""
    if (at_most := count_up(db, _OFFERS_MADE, placement, added)) > MOST_OFFERS:
        check_size(count := items.count_listings(db, placement))
        count_up(db, _OFFERS_MADE, placement, count - at_most)


def check_size(offers: int) -> None:
    if offers > MOST_OFFERS:
        raise Conflict(f"A placement may have at most {MOST_OFFERS:,} offers.")

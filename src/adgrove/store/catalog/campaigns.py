"""Changing campaigns and their offers. As in `changes`, each function needs a `books` transaction.

A campaign's offer is stored once, however many placements the campaign has.
"""

from collections.abc import Mapping

import numpy as np
from msgspec import structs

from adgrove.budgets.campaign_table import CampaignTerms
from adgrove.budgets.payers import NO_LIMIT, THOUSAND, budgets_of
from adgrove.engine.offer_book import Listing
from adgrove.money import format_micros, to_micros
from adgrove.store.backend import Transaction, json_text
from adgrove.store.billing import ledger
from adgrove.store.catalog import changes, conversions, items, rule_terms, validation
from adgrove.store.catalog.changes import REPLACED
from adgrove.store.catalog.conversions import micros_of
from adgrove.store.catalog.flights import flight
from adgrove.store.catalog.items import REVISION, CampaignRow, revise
from adgrove.store.catalog.settings import CampaignOfferSettings, CampaignSettings, OfferSettings
from adgrove.store.counters import count_up
from adgrove.store.log.records import US, to_us
from adgrove.store.refusals import Conflict, Refusal


def put(db: Transaction, name: str, settings: CampaignSettings, now_s: float) -> None:
    """Create a campaign or replace its settings. Its offers and bills stay."""
    advertiser = items.advertiser(db, settings.advertiser)
    settings = checked(db, name, settings, advertiser.settings.timezone)
    old = next(iter(items.campaigns(db, "id = ?", name)), None)
    _, daily, total = budgets_of(advertiser.id, name, advertiser.day(now_s).date)
    ledger.set_budget(db, daily, _limit_micros(settings.daily_budget))
    ledger.set_budget(db, total, _limit_micros(settings.total_budget))
    if old and not old.deleted and _schedule(old.settings) == _schedule(settings):
        paced_from = (old.paced_from_us, old.paced_from_micros)
    else:  # What is left is spread over the time that is left, with no rush and no long halt.
        paced_from = (to_us(now_s), ledger.bills(db, [total])[total].billed_micros)
    db.run("DELETE FROM campaigns WHERE id = ?", name)
    row = (name, count_up(db, REVISION), 0, advertiser.id, json_text(settings), *paced_from)
    db.insert("campaigns", [row])
    _place(
        db, name, settings.placements, old.settings.placements if old and not old.deleted else ()
    )


def put_offer(db: Transaction, campaign: str, name: str, fields: CampaignOfferSettings) -> None:
    terms = items.campaign(db, campaign).settings
    check_offer(name, fields, terms, items.advertiser(db, terms.advertiser).settings.timezone)
    write_offers(db, campaign, {name: fields})


def check_offer(
    name: str, fields: CampaignOfferSettings, terms: CampaignSettings, timezone: str
) -> None:
    settings = OfferSettings(**structs.asdict(fields), advertiser=terms.advertiser)
    offer = validation.checked_offer(name, settings, timezone)
    validation.check_content(settings)
    if terms.charge == "thousand":
        _check_thousands(offer)


def write_offers(
    db: Transaction, campaign: str, offers: Mapping[str, CampaignOfferSettings]
) -> None:
    """Create or replace offers that `check_offer` has passed."""
    terms = items.campaign(db, campaign).settings
    head = (count_up(db, REVISION), 0, terms.advertiser)
    rows = [(campaign, name, *head, json_text(fields)) for name, fields in offers.items()]
    db.insert("campaign_offers", rows, f"(campaign, id) {REPLACED}, settings = excluded.settings")
    for placement in terms.placements:
        _list_in(db, placement, campaign, offers)


def pause(db: Transaction, name: str, paused: bool, now_s: float) -> None:
    put(db, name, structs.replace(items.campaign(db, name).settings, paused=paused), now_s)


def pause_offer(db: Transaction, campaign: str, name: str, paused: bool) -> None:
    settings = structs.replace(items.campaign_offer(db, campaign, name), paused=paused)
    put_offer(db, campaign, name, settings)


def delete(db: Transaction, name: str) -> None:
    """Delete it and its offers. Its bills stay, and ads already shown are still billed."""
    items.campaign(db, name)
    changes.delete_campaigns(db, "id = ?", name)


def delete_offer(db: Transaction, campaign: str, name: str) -> None:
    items.campaign_offer(db, campaign, name)
    revise(db, "campaign_offers", "deleted = 1", "campaign = ? AND id = ?", campaign, name)


def campaign_of(row: CampaignRow, timezone: str) -> CampaignTerms:
    settings = row.settings
    starts_s, ends_s = flight(settings, timezone)
    return CampaignTerms(
        id=row.id,
        advertiser=settings.advertiser,
        daily_budget_micros=_limit_micros(settings.daily_budget),
        total_budget_micros=_limit_micros(settings.total_budget),
        starts_s=starts_s,
        ends_s=ends_s,
        paused=settings.paused,
        negative=conversions.keywords_of({}, settings.negative or []),
        paced_from_s=row.paced_from_us / US,
        billed_by_then_micros=row.paced_from_micros,
    )


def _limit_micros(budget: str | None) -> int:
    return NO_LIMIT if budget is None else to_micros(budget)


def checked(
    db: Transaction, name: str, settings: CampaignSettings, timezone: str
) -> CampaignSettings:
    """Return the settings as they are stored."""
    validation.check_id(name)
    for old in items.campaigns(db, "id = ?", name):
        _check_change(db, old, settings)
    starts_s, ends_s = flight(settings, timezone)
    if ends_s <= starts_s:
        raise Refusal("The campaign must end after it starts.", "ends")
    conversions.keywords_of({}, settings.negative or [])
    budgets = {
        field: format_micros(micros_of(amount, field))
        for field in ("daily_budget", "total_budget")
        if (amount := getattr(settings, field)) is not None
    }
    placements = tuple(dict.fromkeys(settings.placements))
    return structs.replace(settings, placements=placements, **budgets)


def _check_change(db: Transaction, old: CampaignRow, new: CampaignSettings) -> None:
    if old.settings.advertiser != new.advertiser:
        raise Conflict(
            f"The campaign {old.id!r} and its bills belong to {old.settings.advertiser!r}. "
            "Give this one another id.",
            "advertiser",
        )
    sql = "SELECT 1 FROM campaign_offers WHERE campaign = ? AND deleted = 0 LIMIT 1"
    if old.settings.charge != new.charge and db.one(sql, old.id):
        raise Conflict(
            f"The bids of {old.id!r} are by the {old.settings.charge}, and would mean something "
            "else. Delete its offers first, or make another campaign.",
            "charge",
        )


def _check_thousands(offer: Listing) -> None:
    bids = offer.keywords.rows["bid"][: offer.keywords.bid_count]
    for field, micros in (("bid", offer.bid_micros or 0), ("bids", bids)):
        if np.any(micros % THOUSAND):
            raise Refusal(
                "A bid for a thousand impressions may have at most 3 decimal places, so that each "
                "impression has an exact price.",
                field,
            )


def _schedule(settings: CampaignSettings) -> tuple[object, ...]:
    return settings.total_budget, settings.starts, settings.ends, settings.paused


def _place(db: Transaction, campaign: str, new: tuple[str, ...], old: tuple[str, ...]) -> None:
    one = "placement = ? AND campaign = ?"
    for placement in set(old) - set(new):
        revise(db, "campaign_placements", "deleted = 1", one, placement, campaign)
    added = [placement for placement in new if placement not in old]
    offers = items.campaign_offers(db, campaign) if added else {}
    for placement in added:
        if not validation.could_be_id(placement):
            raise items.unknown("placement", placement, [])
        if items.placement(db, placement).settings.goal != "clicks":
            raise Conflict(validation.PAID_NEEDS_CLICKS, "placements")
        row = (placement, campaign, count_up(db, REVISION), 0)
        db.insert("campaign_placements", [row], f"(placement, campaign) {REPLACED}")
        _list_in(db, placement, campaign, offers)


def _list_in(
    db: Transaction, placement: str, campaign: str, offers: Mapping[str, CampaignOfferSettings]
) -> None:
    changes.check_room(db, placement, len(offers))
    rule_terms.put(db, placement, campaign, offers)

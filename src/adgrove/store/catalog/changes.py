"""Changing the catalog. Each function checks its input, and needs a `books` transaction."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

import msgspec
from msgspec import structs

from adgrove.budgets.auction import Auction
from adgrove.budgets.days import zone_named
from adgrove.budgets.keywords.keys import NO_KEYWORDS, Keywords
from adgrove.budgets.keywords.syntax import negative_keyword
from adgrove.budgets.payers import Budget
from adgrove.engine.offer_book import Offer
from adgrove.engine.offer_list import MOST_OFFERS
from adgrove.engine.offer_rules import conditions
from adgrove.engine.offer_rules.frequency import Cap
from adgrove.engine.saved import portable
from adgrove.explore import Explorer
from adgrove.models import ModelSettings
from adgrove.money import format_micros, to_micros
from adgrove.store import key_hashes
from adgrove.store.backend import Transaction
from adgrove.store.billing import ledger
from adgrove.store.catalog import comparisons, items, rule_terms
from adgrove.store.catalog.items import REVISION, revise
from adgrove.store.catalog.nesting import check_nesting
from adgrove.store.catalog.settings import (
    MAX_URL,
    AdvertiserSettings,
    OfferSettings,
    PlacementSettings,
)
from adgrove.store.counters import count_up
from adgrove.store.log.records import to_us
from adgrove.store.refusals import Conflict, Refusal, about
from adgrove.tables import offer_name

Settings = TypeVar("Settings", bound=msgspec.Struct)

_SAFE_IN_A_REDIRECT = ":/%#?=@[]!$&'()*+,;"
MAX_PAYLOAD_BYTES = 64 << 10
_LONGEST_ID = 200
_OFFERS_MADE = "offers_made"  # A counter, by placement.
REPLACED = "DO UPDATE SET revision = excluded.revision, deleted = 0"
NO_SLASH = "An id cannot have a slash (/), since it is one part of a URL's path."
PAID_NEEDS_CLICKS = "Paid offers are ranked by their clicks, so they need the goal 'clicks'."
_VALUE_NEEDS_CLICKS = "An offer's value is that of a click, so it needs the goal 'clicks'."


def from_form(kind: type[Settings], fields: Mapping[str, Any]) -> Settings:
    """Build settings from values that may all be text."""
    try:
        return msgspec.convert(fields, kind, strict=False)
    except msgspec.ValidationError as error:
        field = re.search(r"`\$\.(\w+)|field `(\w+)`", str(error))
        raise Refusal(f"{error}.", field and (field[1] or field[2])) from None


def checked_advertiser(name: str, settings: AdvertiserSettings) -> AdvertiserSettings:
    """Return the settings as they are stored."""
    check_id(name)
    budget = micros_of(settings.daily_budget, "daily_budget")
    with about("timezone"):
        zone_named(settings.timezone)
    return structs.replace(settings, daily_budget=format_micros(budget))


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
        raise Conflict(_VALUE_NEEDS_CLICKS, "goal")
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
    db.insert("placements", [(*row, msgspec.json.encode(learned).decode())])
    if is_fresh:
        comparisons.begin(db, name, experiment, terms)


def put_offer(db: Transaction, placement: str, name: str, settings: OfferSettings) -> None:
    place, timezone = items.placement(db, placement).settings, "UTC"
    if settings.advertiser is not None:
        timezone = items.advertiser(db, settings.advertiser).settings.timezone
    check_offer(name, settings, place, timezone)
    write_offers(db, placement, {name: settings})


def check_offer(
    name: str, settings: OfferSettings, place: PlacementSettings, timezone: str
) -> None:
    if settings.advertiser is not None and place.goal != "clicks":
        raise Conflict(PAID_NEEDS_CLICKS, "advertiser")
    if settings.value is not None and place.goal != "clicks":
        raise Conflict(_VALUE_NEEDS_CLICKS, "value")
    checked_offer(name, settings, timezone)
    check_content(settings)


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
    key_hashes.revoke_advertisers(db, name)  # Or they would open whoever takes the name next.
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


def checked_offer(name: str, settings: OfferSettings, timezone: str) -> Offer:
    check_id(name)
    if offer_name(name) != name:
        raise Refusal(f"Logs read the id {name!r} as {offer_name(name)!r}. Use that.", "id")
    offer = offer_of(name, settings, timezone)
    if offer.ends_s <= offer.starts_s:
        raise Refusal("The offer must end after it starts.", "ends")
    return offer


def offer_of(
    name: str,
    settings: OfferSettings,
    timezone: str,
    campaign: str | None = None,
    per_thousand: bool = False,
) -> Offer:
    bid = None if settings.bid is None else micros_of(settings.bid, "bid")
    keywords = keywords_of(settings.bids or {}, settings.negative or [])
    starts_s, ends_s = items.flight(settings, timezone)
    value = 0 if settings.value is None else micros_of(settings.value, "value")
    when = None
    if settings.when:
        with about("when"):
            when = conditions.parse(settings.when)
    with about("advertiser" if settings.advertiser is None else "value" if value else "bid"):
        return Offer(
            id=name,
            advertiser=settings.advertiser,
            bid_micros=bid,
            keywords=keywords,
            paused=settings.paused,
            starts_s=starts_s,
            ends_s=ends_s,
            attributes=settings.attributes,
            value_micros=value,
            when=when,
            cap=Cap(settings.cap.count, to_us(settings.cap.per_s)) if settings.cap else None,
            stop_after=settings.stop_after,
            min_share=settings.min_share or 0.0,
            campaign=campaign,
            per_thousand=per_thousand,
        )


def keywords_of(bids: Mapping[str, str], negative: list[str]) -> Keywords:
    if not (bids or negative):
        return NO_KEYWORDS
    if negative:
        with about("negative"):
            for text in negative:
                negative_keyword(text)
    micros = {text: micros_of(text, "bids") for text in set(bids.values())}
    with about("bids"):
        return Keywords({keyword: micros[text] for keyword, text in bids.items()}, negative)


def explorer_of(settings: PlacementSettings) -> Explorer:
    return Explorer(settings.explore, settings.epsilon, settings.temperature, settings.floor)


def auction_of(settings: PlacementSettings, position_weights: tuple[float, ...]) -> Auction:
    return Auction(position_weights, settings.pricing, to_micros(settings.reserve))


def could_be_id(name: str) -> bool:
    return 0 < len(name) <= _LONGEST_ID and name.isprintable() and name == name.strip()


def check_id(name: str) -> None:
    if not could_be_id(name):
        rule = f"1 to {_LONGEST_ID} printable characters, with no space at either end"
        raise Refusal(f"An id must be {rule}, not {name[:_LONGEST_ID]!r}.", "id")
    if "/" in name:
        raise Refusal(f"{NO_SLASH} So it cannot be {name!r}.", "id")
    if name in (".", ".."):
        raise Refusal(f"An id is one part of a URL's path, so it cannot be {name!r}.", "id")


def check_room(db: Transaction, placement: str, added: int) -> None:
    """Counting a large catalog is slow, so count only once it may be over the limit."""
    if (at_most := count_up(db, _OFFERS_MADE, placement, added)) > MOST_OFFERS:
        check_size(count := items.count_listings(db, placement))
        count_up(db, _OFFERS_MADE, placement, count - at_most)


def check_size(offers: int) -> None:
    if offers > MOST_OFFERS:
        raise Conflict(f"A placement may have at most {MOST_OFFERS:,} offers.")


def check_content(settings: OfferSettings) -> None:
    if settings.url is not None and not _is_web_address(settings.url):
        raise Refusal(f"url must be an http or https address, not {settings.url[:200]!r}.", "url")
    if len(quote(settings.url or "", _SAFE_IN_A_REDIRECT)) > MAX_URL:
        raise Refusal(f"url may have at most {MAX_URL:,} characters, once percent-encoded.", "url")
    for field in ("payload", "attributes"):
        check_nesting(getattr(settings, field), field)
        if len(msgspec.json.encode(getattr(settings, field))) > MAX_PAYLOAD_BYTES:
            raise Refusal(f"{field} may take at most {MAX_PAYLOAD_BYTES:,} bytes.", field)
    with about("attributes"):
        portable(settings.attributes or {})


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    is_clean = url.isprintable() and url == url.strip()
    return is_clean and parts.scheme in ("http", "https") and bool(parts.hostname)


@lru_cache(4096)  # A large catalog has the same few bids many times.
def micros_of(text: str, field: str) -> int:
    with about(field):
        return to_micros(text, field)


def json_text(value: object) -> str:
    return msgspec.json.encode(value).decode()

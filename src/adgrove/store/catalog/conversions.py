"""From the catalog's settings to the engine's objects. A refusal names the field at fault."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, TypeVar

import msgspec

from adgrove.budgets.auction import Auction
from adgrove.budgets.keywords.keys import NO_KEYWORDS, Keywords
from adgrove.budgets.keywords.syntax import negative_keyword
from adgrove.engine.offer_book import Listing
from adgrove.engine.offer_rules import conditions
from adgrove.engine.offer_rules.frequency import Cap
from adgrove.explore import Explorer
from adgrove.money import to_micros
from adgrove.store.catalog.flights import flight
from adgrove.store.catalog.settings import (
    OfferSettings,
    PlacementSettings,
)
from adgrove.store.log.records import to_us
from adgrove.store.refusals import Refusal, about

Settings = TypeVar("Settings", bound=msgspec.Struct)


def from_form(kind: type[Settings], fields: Mapping[str, Any]) -> Settings:
    """Build settings from values that may all be text."""
    try:
        return msgspec.convert(fields, kind, strict=False)
    except msgspec.ValidationError as error:
        field = re.search(r"`\$\.(\w+)|field `(\w+)`", str(error))
        raise Refusal(f"{error}.", field and (field[1] or field[2])) from None


def offer_of(
    name: str,
    settings: OfferSettings,
    timezone: str,
    campaign: str | None = None,
    per_thousand: bool = False,
) -> Listing:
    bid = None if settings.bid is None else micros_of(settings.bid, "bid")
    keywords = keywords_of(settings.bids or {}, settings.negative or [])
    starts_s, ends_s = flight(settings, timezone)
    value = 0 if settings.value is None else micros_of(settings.value, "value")
    when = None
    if settings.when:
        with about("when"):
            when = conditions.parse(settings.when)
    with about("advertiser" if settings.advertiser is None else "value" if value else "bid"):
        return Listing(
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


@lru_cache(4096)  # A large catalog has the same few bids many times.
def micros_of(text: str, field: str) -> int:
    with about(field):
        return to_micros(text, field)

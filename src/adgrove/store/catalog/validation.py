"""The checks of catalog items that need no store. Single changes and uploads share them."""

from urllib.parse import quote, urlsplit

import msgspec
from msgspec import structs

from adgrove.budgets.days import zone_named
from adgrove.engine.offer_book import Listing
from adgrove.engine.saved import portable
from adgrove.money import format_micros
from adgrove.store.catalog.conversions import micros_of, offer_of
from adgrove.store.catalog.nesting import check_nesting
from adgrove.store.catalog.settings import (
    MAX_URL,
    AdvertiserSettings,
    OfferSettings,
    PlacementSettings,
)
from adgrove.store.refusals import Conflict, Refusal, about
from adgrove.tables import offer_name

_SAFE_IN_A_REDIRECT = ":/%#?=@[]!$&'()*+,;"
MAX_PAYLOAD_BYTES = 64 << 10
_LONGEST_ID = 200
NO_SLASH = "An id cannot have a slash (/), since it is one part of a URL's path."
PAID_NEEDS_CLICKS = "Paid offers are ranked by their clicks, so they need the goal 'clicks'."
VALUE_NEEDS_CLICKS = "An offer's value is that of a click, so it needs the goal 'clicks'."


def checked_advertiser(name: str, settings: AdvertiserSettings) -> AdvertiserSettings:
    """Return the settings as they are stored."""
    check_id(name)
    budget = micros_of(settings.daily_budget, "daily_budget")
    with about("timezone"):
        zone_named(settings.timezone)
    return structs.replace(settings, daily_budget=format_micros(budget))


def check_offer(
    name: str, settings: OfferSettings, place: PlacementSettings, timezone: str
) -> None:
    if settings.advertiser is not None and place.goal != "clicks":
        raise Conflict(PAID_NEEDS_CLICKS, "advertiser")
    if settings.value is not None and place.goal != "clicks":
        raise Conflict(VALUE_NEEDS_CLICKS, "value")
    checked_offer(name, settings, timezone)
    check_content(settings)


def checked_offer(name: str, settings: OfferSettings, timezone: str) -> Listing:
    check_id(name)
    if offer_name(name) != name:
        raise Refusal(f"Logs read the id {name!r} as {offer_name(name)!r}. Use that.", "id")
    offer = offer_of(name, settings, timezone)
    if offer.ends_s <= offer.starts_s:
        raise Refusal("The offer must end after it starts.", "ends")
    return offer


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


def check_content(settings: OfferSettings) -> None:
    if settings.url is not None and not _is_web_address(settings.url):
        raise Refusal(f"url must be an http or https address, not {settings.url[:200]!r}.", "url")
    if settings.url and len(quote(settings.url, _SAFE_IN_A_REDIRECT)) > MAX_URL:
        raise Refusal(f"url may have at most {MAX_URL:,} characters, once percent-encoded.", "url")
    for field in ("payload", "attributes"):
        if (value := getattr(settings, field)) is not None:
            check_nesting(value, field)
            if len(msgspec.json.encode(value)) > MAX_PAYLOAD_BYTES:
                raise Refusal(f"{field} may take at most {MAX_PAYLOAD_BYTES:,} bytes.", field)
    if settings.attributes:
        with about("attributes"):
            portable(settings.attributes)


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    is_clean = url.isprintable() and url == url.strip()
    return is_clean and parts.scheme in ("http", "https") and bool(parts.hostname)

"""When offers and campaigns run, from the dates and times in their settings."""

import math
from datetime import date, datetime, time, timedelta

from adgrove.budgets.days import zone_named
from adgrove.store.catalog.settings import (
    CampaignSettings,
    OfferSettings,
)
from adgrove.store.refusals import Refusal


def flight(settings: OfferSettings | CampaignSettings, timezone: str) -> tuple[float, float]:
    """Return when an offer or a campaign starts and ends. An end date is its last day."""
    starts, ends = settings.starts, settings.ends
    return (
        -math.inf if starts is None else _instant(starts, "starts", timezone, 0),
        math.inf if ends is None else _instant(ends, "ends", timezone, 1),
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

"""The columns of a catalog's spreadsheet, and how a setting is written in a cell."""

from functools import lru_cache
from typing import Any, Literal, NamedTuple

from msgspec import json

from adgrove.money import format_micros, to_micros

Level = Literal["advertiser", "campaign", "offer"]
Form = Literal["text", "word", "money", "moment", "flag", "json"]


class Setting(NamedTuple):
    """A column that holds one field of its row's advertiser, campaign or offer."""

    level: Level
    field: str
    form: Form


NAMES = ("advertiser", "campaign", "placement", "offer", "keyword", "match type")
SETTINGS = {
    "bid": Setting("offer", "bid", "money"),  # On a row with a keyword, it is that keyword's.
    "daily budget": Setting("advertiser", "daily_budget", "money"),
    "timezone": Setting("advertiser", "timezone", "text"),
    "pacing": Setting("advertiser", "pacing", "word"),
    "advertiser paused": Setting("advertiser", "paused", "flag"),
    "campaign daily budget": Setting("campaign", "daily_budget", "money"),
    "total budget": Setting("campaign", "total_budget", "money"),
    "charge": Setting("campaign", "charge", "word"),
    "campaign starts": Setting("campaign", "starts", "moment"),
    "campaign ends": Setting("campaign", "ends", "moment"),
    "campaign paused": Setting("campaign", "paused", "flag"),
    "url": Setting("offer", "url", "text"),
    "value": Setting("offer", "value", "money"),
    "starts": Setting("offer", "starts", "moment"),
    "ends": Setting("offer", "ends", "moment"),
    "paused": Setting("offer", "paused", "flag"),
    "attributes": Setting("offer", "attributes", "json"),
    "payload": Setting("offer", "payload", "json"),
}
COLUMNS = (*NAMES, *SETTINGS)


def cell_of(value: Any, form: Form) -> str | None:
    """Two values that give the same cell are the same setting, as `0.3` and `0.30` are."""
    if value is None:
        return None
    if form == "money":
        return _money_cell(value)
    if form == "flag":
        return "yes" if value else "no"
    if form == "moment":  # With a space, a time at midnight would be read as a spreadsheet's date.
        return str(value).replace(" ", "T", 1)
    return json.encode(value).decode() if form == "json" else str(value)


@lru_cache(4096)
def _money_cell(amount: str) -> str:
    text = format_micros(to_micros(amount))
    return f"{text}0" if text[-4] == "." else text  # Or 1.125 could be read as 1,125.

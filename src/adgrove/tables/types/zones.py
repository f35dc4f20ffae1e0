"""The zone that follows a time of day: an offset, an abbreviation or a name."""

import re
from datetime import datetime
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import polars as pl

_CLOCK = r"(?:[0-9]:[0-9]{2}(?::[0-9]{2})?|T[0-9]{6})(?:[.,][0-9]+)?(?:\s?(?i:[ap]m)\b)?"
_NAME = r"(?i:z|utc?|gmt)|[A-Z]{1,4}T|MSK|[A-Za-z]+(?:/[A-Za-z0-9_+-]+)+|(?:[A-Z][a-z.]+ )+Time"
_OFFSET = r"(?P<sign>[-+])(?P<hours>[0-9]{1,2}?):?(?P<minutes>[0-9]{2})?"
# Access logs put brackets around a time. Go, Java and JavaScript name the zone after its offset,
# and `date` puts the year after the zone.
ZONED = re.compile(
    rf"^\[?(?P<local>.*?{_CLOCK})\s?(?:\(?(?P<zone>{_NAME})\)?)?"
    rf"(?:\s?{_OFFSET}(?:\s?[\[(]?(?:{_NAME})[\])]?)?)?(?P<year> [0-9]{{4}})?\]?$"
)
# Whose abbreviations are meant, since CST is also China's and IST also Israel's.
_ABBREVIATED = (
    *("America/Los_Angeles", "America/Denver", "America/Chicago", "America/New_York"),
    *("America/Anchorage", "Pacific/Honolulu", "Pacific/Auckland", "Africa/Johannesburg"),
    *("Europe/London", "Europe/Lisbon", "Europe/Berlin", "Europe/Athens", "Europe/Moscow"),
    *("Asia/Kolkata", "Asia/Tokyo", "Asia/Seoul", "Asia/Hong_Kong"),
    *("Australia/Sydney", "Australia/Adelaide", "Australia/Perth"),
)


def split_zones(text: pl.Series) -> pl.DataFrame:
    """Return each time's `local` text, its `zone`, and the minutes `ahead` of UTC if it says."""
    parts = text.str.extract_groups(ZONED.pattern).struct.unnest()
    minutes = pl.col("hours").cast(pl.Int32) * 60 + pl.col("minutes").cast(pl.Int32).fill_null(0)
    named = pl.col("zone").str.to_uppercase()
    return parts.select(
        "zone",
        local=(pl.col("local") + pl.col("year").fill_null("")).fill_null(text),
        ahead=pl.coalesce(
            pl.when(pl.col("sign") == "-").then(-minutes).otherwise(minutes),
            named.replace_strict(_minutes_ahead(), default=None, return_dtype=pl.Int32),
        ),
    )


def with_zones(local: pl.Series, zones: pl.DataFrame) -> pl.Series:
    """Move local times to UTC. Those with no zone, or an unknown one, stay as written."""
    ahead = zones.select(pl.duration(minutes="ahead", time_unit="us")).to_series()
    names = zones["zone"].filter(ahead.is_null()).drop_nulls().unique()
    for name in filter(_is_zone, names):
        rows = ((zones["zone"] == name) & ahead.is_null()).arg_true()
        there = local[rows].dt.replace_time_zone(name, ambiguous="earliest", non_existent="null")
        ahead.scatter(rows, there.dt.base_utc_offset() + there.dt.dst_offset())
    if not ahead.count():
        return local
    return (local - ahead).fill_null(local).dt.replace_time_zone("UTC")


def _is_zone(name: str) -> bool:
    return "/" in name and name in _zone_names()


_zone_names = cache(available_timezones)


@cache
def _minutes_ahead() -> dict[str, int]:
    seasons = [datetime(2025, m, 1, tzinfo=ZoneInfo(name)) for name in _ABBREVIATED for m in (1, 7)]
    return dict.fromkeys(("Z", "UT", "UTC"), 0) | {
        str(day.tzname()): int(offset.total_seconds()) // 60
        for day in seasons
        if (offset := day.utcoffset()) is not None
    }

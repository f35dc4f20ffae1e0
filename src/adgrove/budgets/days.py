"""An advertiser's days, which follow its time zone and so last 23 to 25 hours."""

import difflib
import functools
from datetime import date, datetime, time, timedelta
from importlib.resources import files
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from adgrove.errors import AdgroveError

# A clock that goes back further than this before an event shows that the event's time was wrong.
SETBACK_S = 2 * 3600
_MOST_ZONES_SUGGESTED = 8


class Day(NamedTuple):
    date: str  # The local date, such as 2027-03-28, which names the day's budget.
    start_s: float
    end_s: float

    def has_begun(self, now_s: float) -> bool:
        """A small step back does not undo its start."""
        return now_s >= self.start_s - SETBACK_S


def zone_named(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        hint = _zone_hint(name[:64])
        raise AdgroveError(f"There is no time zone {name[:64]!r}. {hint}") from None


@functools.cache
def places_zones() -> list[str]:
    """Return the zones that countries use today, without old aliases such as EST5EDT."""
    table = files("tzdata.zoneinfo").joinpath("zone.tab").read_text("utf-8")
    return sorted(line.split("\t")[2] for line in table.splitlines() if not line.startswith("#"))


def _zone_hint(name: str) -> str:
    """Look for a city or a whole name like it, or else for places that use it as a short form."""
    typed = name.strip().replace(" ", "_").casefold()
    by_spelling = {
        spelling.casefold(): zone
        for zone in ("UTC", *places_zones())
        for spelling in (zone, zone.rpartition("/")[2])
    }
    found = [by_spelling[own] for own in difflib.get_close_matches(typed, by_spelling, 1, 0.8)]
    if not found:
        seasons = [datetime(date.today().year, month, 15) for month in (1, 7)]
        found = [
            zone
            for zone in places_zones()
            if any(ZoneInfo(zone).tzname(moment) == typed.upper() for moment in seasons)
        ]
    if 0 < len(found) <= _MOST_ZONES_SUGGESTED:
        return f"Did you mean {' or '.join(map(repr, found))}?"
    return "Name a region and its main city, such as 'America/New_York' or 'Europe/Paris'."


def day_at(now_s: float, timezone: str, last_day: Day | None = None) -> Day:
    """Return the day in progress.

    `last_day` is a day that has already begun, perhaps in another zone. It runs to its end, and no
    date up to its own opens again: where the new zone is still on such a date, it runs on.
    """
    if last_day and not last_day.has_begun(now_s):
        last_day = None
    if last_day and now_s < last_day.end_s:
        return last_day
    zone = zone_named(timezone)
    today = datetime.fromtimestamp(now_s, zone).date()
    start_s = _midnight_s(today, zone)
    if last_day and today <= date.fromisoformat(last_day.date):
        today, start_s = date.fromisoformat(last_day.date), last_day.start_s
    elif last_day:
        start_s = max(start_s, last_day.end_s)
    return Day(today.isoformat(), start_s, _midnight_s(today + timedelta(days=1), zone))


def day_named(name: str, timezone: str) -> Day:
    return day_at(_midnight_s(date.fromisoformat(name), zone_named(timezone)), timezone)


def _midnight_s(day: date, zone: ZoneInfo) -> float:
    return datetime.combine(day, time(), zone).timestamp()

"""Columns of text to times. A time with a zone becomes UTC, and one without stays as it is."""

import re

import polars as pl

from adgrove.tables.options import UNSETTLED, ReadOptions
from adgrove.tables.types.convert import UnclearValue, first_true, to_text, unread
from adgrove.tables.types.zones import ZONED, split_zones, with_zones

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH_NAME = rf"(?:{'|'.join(_MONTHS)})[a-z]{{0,6}}"
_TIME = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"(?P<first>[0-9]{{1,4}}|{_MONTH_NAME})(?:st|nd|rd|th)?(?:[-/. ]|\. )"
    rf"(?P<second>[0-9]{{1,2}}|{_MONTH_NAME})(?:st|nd|rd|th)?(?:[-/. ]|[.,] )"
    r"(?P<third>[0-9]{1,4})"
    r"(?:(?:T|,? +| at )(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})"
    r"(?::(?P<seconds>[0-9]{2})(?:[.,](?P<fraction>[0-9]+))?)?\s?(?P<half>[ap]m)?)?$"
)
# Each with a 4-digit year: access logs, ctime, ISO 8601 without marks, and cameras.
_OTHER_FORMS = (
    *("%d/%b/%Y:%H:%M:%S%.f", "%a %b %e %H:%M:%S%.f %Y", "%b %e %H:%M:%S%.f %Y"),
    *("%Y%m%dT%H%M%S%.f", "%Y%m%d %H:%M:%S%.f", "%Y:%m:%d %H:%M:%S%.f"),
)
_ANY_TIME = re.compile(_TIME)
# Version numbers (1.2.10) and sizes (10-12-14) have the shape of a date with a short year.
_DATE_MARKS = re.compile(r"[0-9]{4}|[/:a-zA-Z]")
_DATE_PART = re.compile(r"[0-9]{4}|[0-9][-/.]\w+[-/.][0-9]|[a-zA-Z]{3}")
_LONGEST = 100
ISO_TIME = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:$|[T ][0-9]{2}:)")
_ISO_OFFSET = re.compile(r":[0-9.]+(?:Z|[-+][0-9:]+)$")


def looks_like_time(cell: str) -> bool:
    if len(cell) > _LONGEST:
        return False
    if ZONED.match(cell):
        return bool(_DATE_PART.search(cell))
    return bool(_ANY_TIME.match(cell) and _DATE_MARKS.search(cell))


def to_times(values: pl.Series, options: ReadOptions = UNSETTLED) -> pl.Series:
    """Convert to Datetime, with null where a value is missing or isn't a time."""
    if isinstance(values.dtype, pl.Datetime):
        return values
    if values.dtype == pl.Date:
        return values.cast(pl.Datetime("us"))
    text = to_text(values)
    times = _iso_times(text)
    if times is None or unread(text, times).any():
        return _spelled_times(text, options)
    return times


def _iso_times(text: pl.Series) -> pl.Series | None:
    """The quick way, for a column that is all in the ISO 8601 form of its first value."""
    first = text.drop_nulls().first()
    if not isinstance(first, str) or not ISO_TIME.match(first):
        return None
    clock = f"{first[10]}%H:%M:%S%.f" if len(first) > 10 else ""
    offset = "%#z" if _ISO_OFFSET.search(first) else ""
    return text.str.to_datetime(f"%Y-%m-%d{clock}{offset}", time_unit="us", strict=False)


def _spelled_times(text: pl.Series, options: ReadOptions) -> pl.Series:
    zones = split_zones(text.str.strip_chars())
    local = _local_times(text, zones["local"], options)
    for form in _OTHER_FORMS:
        if local.count() < text.count():
            other = zones["local"].str.to_datetime(form, time_unit="us", strict=False)
            local = local.fill_null(other)
    return with_zones(local, zones).alias(text.name)


def _local_times(text: pl.Series, without_zones: pl.Series, options: ReadOptions) -> pl.Series:
    parts = without_zones.str.extract_groups(_TIME).struct.unnest()
    first, second, third = _month_or_number("first"), _month_or_number("second"), _number("third")
    year_first = pl.col("first").str.contains("^[0-9]{4}$")
    day_first = _is_name("second") | (~_is_name("first") & _day_first(text, parts, options))
    full_year = pl.when(third < 69).then(third + 2000).when(third < 100).then(third + 1900)
    year = pl.when(year_first).then(first).otherwise(full_year.otherwise(third))
    month = pl.when(year_first | day_first).then(second).otherwise(first)
    day = pl.when(year_first).then(third).when(day_first).then(first).otherwise(second)
    half = pl.col("half").str.to_lowercase()
    in_half = _number("hour") % 12 + 12 * (half == "pm").cast(pl.Int32)
    hour = in_half.fill_null(_number("hour"))
    clock = hour, _number("minute"), _number("seconds"), pl.col("fraction").fill_null("0")
    local = pl.format("{}-{}-{} {}:{}:{}.{}", year, month, day, *clock).str.to_datetime(
        "%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False
    )
    return parts.select(local).to_series()


def _number(part: str) -> pl.Expr:
    return pl.col(part).cast(pl.Int32).fill_null(0)


def _is_name(part: str) -> pl.Expr:
    return pl.col(part).str.contains("^[a-zA-Z]")


def _month_or_number(part: str) -> pl.Expr:
    name = pl.col(part).str.head(3).str.to_lowercase()
    month = name.replace_strict(_MONTHS, range(1, 13), default=None, return_dtype=pl.Int32)
    return pl.coalesce(pl.col(part).cast(pl.Int32, strict=False), month)


def _day_first(text: pl.Series, parts: pl.DataFrame, options: ReadOptions) -> bool:
    """Decide the order of day and month from the whole column."""
    first, second = (parts[part].cast(pl.Int32, strict=False) for part in ("first", "second"))
    open_order = (first <= 31) & (first != second)
    day_leads, day_follows = (open_order & (first > 12)).sum(), (open_order & (second > 12)).sum()
    if day_leads or day_follows:
        return day_leads >= day_follows
    # No country writes the month first with dots.
    row = first_true(open_order & ~text.str.contains(r"^\s*[0-9]+\."))
    if row is None or options.day_first is not None:
        return options.day_first is not False
    raise UnclearValue(
        text, row, "could have the day or the month first. Give --day-first or --month-first."
    )

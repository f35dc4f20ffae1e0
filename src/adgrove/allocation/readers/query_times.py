"""A stream's clock, from a column of dates, times of day or numbers."""

import polars as pl

from adgrove.allocation.readers.column_values import refuse
from adgrove.runtime.arrays import Floats
from adgrove.runtime.notes import note
from adgrove.tables import Table, to_numbers

_DAY_S = 86_400
_TIMES_OF_DAY = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p")

_FINER_UNITS = (("nanoseconds", 1e9), ("microseconds", 1e6), ("milliseconds", 1e3))
_LATEST_S = 1e11  # As seconds since 1970, this would be after the year 5000.


def read_seconds(table: Table, column: str) -> Floats:
    """Return each row's time in seconds, from any origin."""
    values = table.column(column)
    first = values.drop_nulls().head(1)
    if values.dtype == pl.String and first.str.contains(r"^\d\d?:\d\d").any():
        seconds = _with_days(table, _time_of_day_s(table, column))
    elif not values.dtype.is_temporal() and table.converted(first, to_numbers).count():
        seconds = _counted_s(table, column)
    else:
        seconds = _epoch_s(table, column)
    refuse(table, ~seconds.is_finite().fill_null(False), column, "the time is missing.")
    return seconds.to_numpy()


def _time_of_day_s(table: Table, column: str) -> pl.Series:
    values = table.column(column)
    times = pl.repeat(None, len(values), dtype=pl.Time, eager=True)
    for form in _TIMES_OF_DAY:
        times = times.fill_null(values.str.to_time(form, strict=False))
    refuse(table, times.is_null() & values.is_not_null(), column, "'{}' is not a time of day.")
    return times.cast(pl.Int64) / 1e9


def _counted_s(table: Table, column: str) -> pl.Series:
    if _holds_compact_dates(table.column(column)):
        return _epoch_s(table, column)
    numbers = table.numbers(column)
    for unit, in_second in _FINER_UNITS:
        if (numbers >= _LATEST_S * in_second / 1e3).all():
            note(f"{table.name}: {column!r} counts {unit}.")
            return numbers / in_second
    return numbers


def _holds_compact_dates(values: pl.Series) -> bool:
    """Such as 20260314."""
    if not (values.dtype.is_integer() and values.is_between(1970_01_01, 2099_12_31).all()):
        return False
    return _compact_dates(values).null_count() == values.null_count()


def _compact_dates(values: pl.Series) -> pl.Series:
    return values.cast(pl.String).str.to_datetime("%Y%m%d", strict=False)


def _epoch_s(table: Table, column: str) -> pl.Series:
    values = table.column(column)
    times = _compact_dates(values) if _holds_compact_dates(values) else table.times(column)
    return times.cast(pl.Datetime("us")).dt.epoch("us") / 1e6


def _with_days(table: Table, time_of_day_s: pl.Series) -> pl.Series:
    """Add the `date` column or, where the times run on past one midnight, a day."""
    if date := table.find("date"):
        day_s = _epoch_s(table, date)
        refuse(table, day_s.is_null(), date, "the date is missing.")
        return day_s // _DAY_S * _DAY_S + time_of_day_s
    steps_s = time_of_day_s.diff().fill_null(0)
    midnights = steps_s < -_DAY_S / 2
    if (steps_s < 0).sum() == midnights.sum() == 1 and steps_s.sum() < 0:
        return time_of_day_s + midnights.cum_sum() * _DAY_S
    return time_of_day_s

"""Reading a stream of queries: one on each line, or a table with a clock."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from adgrove.budgets.columns import first_present, numbered, refuse, spellings
from adgrove.errors import AdgroveError
from adgrove.runtime.arrays import Floats, Ints
from adgrove.tables import ReadOptions, Source, Table, fold_name, read_lines, read_table, to_numbers

_QUERY = spellings("query", "queries", "search term", "search query", "keyword")
_TIME = spellings("time", "time stamp", "date time", "date")
_NOT_LINES = re.compile(r"\.(xls[xmb]?|ods|parquet|jsonl?|ndjson)(\.gz)?$", re.IGNORECASE)
_TITLE_LINES = 20
_DAY_S = 86_400
_MOMENT = r'"?(?:\d{4}-\d\d-\d\d|\d\d?[/.]\d\d?[/.]\d{4}|\d\d?:\d\d)[-+\d:.TZ APM]*"?'
_TEXT = r'(?:"[^"]*"|[^,;\t]*)'
# The lines of a table with no header, by the numbers of its query and time columns.
_TIMED_LINES = {
    ("1", "2"): re.compile(rf"{_TEXT}[,;\t] *{_MOMENT}"),
    ("2", "1"): re.compile(rf"{_MOMENT}[,;\t] *{_TEXT}"),
}


class Queries(NamedTuple):
    """In the order of serving. Query i is `texts[places[i]]`."""

    texts: list[str]
    places: Ints
    seconds: Floats | None  # Since the first query.


def read_queries(source: Source | Iterable[str], reading: ReadOptions | None = None) -> Queries:
    """Read a file, a frame, a list of dicts or a list of texts."""
    # These two options are meant for the bids.
    reading = replace(reading or ReadOptions(), header=None, sheet=None)
    if isinstance(source, str | PathLike):
        queries = _from_file(source, reading)
    elif hasattr(source, "columns") or not isinstance(source, Iterable):
        queries = _from_table(source, reading)
    else:
        rows: Any = source if isinstance(source, pl.Series) else list(source)
        texts = not (len(rows) and isinstance(rows[0], Mapping))
        queries = _from_table(_as_frame(rows) if texts else rows, reading)
    if not len(queries.places):
        name = source if isinstance(source, str | PathLike) else "The stream"
        raise AdgroveError(f"{name} has no queries.")
    return queries


def _as_frame(texts: Iterable[str]) -> pl.DataFrame:
    try:
        return pl.Series("query", texts, pl.String).to_frame()
    except TypeError:
        raise AdgroveError("Every query must be text.") from None


def _from_file(path: str | PathLike[str], reading: ReadOptions) -> Queries:
    lines = _lines_unless_table(path)
    if lines is None:
        return _from_table(path, reading)
    for (query, time), pattern in _TIMED_LINES.items():
        if len(lines) and all(map(pattern.fullmatch, lines.head(_TITLE_LINES))):
            return _from_table(path, replace(reading, header=False), (query,), (time,))
    return Queries(*numbered(lines), None)


def _lines_unless_table(path: str | PathLike[str]) -> pl.Series | None:
    if _NOT_LINES.search(str(path)):
        return None
    lines = read_lines(path)
    named_as_table = bool(re.search(r"\.[ct]sv(\.gz)?$", str(path), re.IGNORECASE))
    for number, line in enumerate(lines.head(_TITLE_LINES)):
        cells = {fold_name(cell.strip("\"' ")) for cell in re.split("[,;\t|]", line)}
        if number == 0 and set(fold_name(line).split()) == {"query", "time"}:
            return None
        has_query, has_time = not cells.isdisjoint(_QUERY), not cells.isdisjoint(_TIME)
        if has_query and (has_time or named_as_table or (number == 0 and len(cells) > 1)):
            return None
    if len(lines) and fold_name(lines[0]) == "query":
        logging.getLogger("adgrove").info(f"{path}: the first line is taken as a header.")
        return lines[1:]
    return lines


def _from_table(
    source: Source, reading: ReadOptions, query: Sequence[str] = _QUERY, time: Sequence[str] = _TIME
) -> Queries:
    names = (*query, *time)
    table = read_table(source, expect=names, text=query, only=names, options=reading)
    column, clock = first_present(table, query), first_present(table, time)
    if column is None:
        raise table.no_column("query")
    texts, places = numbered(table.column(column).cast(pl.String).fill_null(""))
    if clock is None or not len(places):
        return Queries(texts, places, None)
    seconds = _seconds(table, clock)
    if (np.diff(seconds) < 0).any():
        logging.getLogger("adgrove").info(f"{table.name} is served in order of time, not of rows.")
        order = np.argsort(seconds, kind="stable")
        places, seconds = places[order], seconds[order]
    return Queries(texts, places, seconds - seconds[0])


def _seconds(table: Table, column: str) -> Floats:
    """Read dates, times of day, or numbers of seconds."""
    values = table.column(column)
    first = values.drop_nulls().head(1)
    if values.dtype == pl.String and first.str.contains(r"^\d\d?:\d\d").any():
        times = pl.Series([None] * len(values), dtype=pl.Time)
        for form in ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"):
            times = times.fill_null(values.str.to_time(form, strict=False))
        refuse(table, times.is_null() & values.is_not_null(), column, "'{}' is not a time of day.")
        seconds = _with_days(table, times.cast(pl.Int64) / 1e9)
    elif not values.dtype.is_temporal() and table.converted(first, to_numbers).count():
        seconds = table.numbers(column)
    else:
        seconds = _epoch_s(table, column)
    refuse(table, ~seconds.is_finite().fill_null(False), column, "the time is missing.")
    return seconds.to_numpy()


def _epoch_s(table: Table, column: str) -> pl.Series:
    return table.times(column).cast(pl.Datetime("us")).dt.epoch("us") / 1e6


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

"""Reading a stream of queries: one on each line, or a table with a clock."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from adgrove.allocation.readers.column_values import first_present, numbered, spellings
from adgrove.allocation.readers.headers import (
    SEPARATOR,
    TOP_LINES,
    has_extension,
    is_workbook,
    names_in,
    rereadable,
    top_lines,
)
from adgrove.allocation.readers.query_times import read_seconds
from adgrove.errors import AdgroveError
from adgrove.runtime.arrays import Floats, Ints
from adgrove.runtime.notes import gathered_notes, note
from adgrove.tables import ReadOptions, Source, Table, fold_name, read_lines, read_table
from adgrove.tables.logs.impressions import impressions_of

_QUERY = spellings("query", "queries", "search term", "search query", "keyword")
_TIME = spellings("time", "time stamp", "date time", "date")
_COUNT = spellings(
    *("impressions", "impr.", "impr", "imps", "searches", "search count", "query count"),
    *("search volume", "avg. monthly searches", "total searches", "total unique searches"),
)
# These could count something else, such as a query's results, in a table with more columns.
_BARE_COUNT, _BARE_COLUMNS = ("count", "n", "volume", "frequency", "freq", "total"), 3
# In a plain list, a line "query" any further down is more likely a query than a header.
_PLAIN_TOP_LINES = 4
_FOOTER = re.compile(r'(?i)"?©|.*\d{4}.*all rights reserved|total[,;\t|:][,;\t| "]*\d')
_MOMENT = (
    r'"?(?:(?:\d{4}-\d\d-\d\d|\d\d?[/.]\d\d?[/.]\d{4}|\d\d?:\d\d)[-+\d:.TZ APM]*'
    r'|\d{10}(?:\.\d+|\d{3})?)"?'
)
_TEXT = r'(?:"[^"]*"|[^,;\t|]*)'
# The lines of a table with no header, by the numbers of its query and time columns.
_TIMED_LINES = {
    (("1",), ("2",)): re.compile(rf"{_TEXT}{SEPARATOR} *{_MOMENT}"),
    (("2",), ("1",)): re.compile(rf"{_MOMENT}{SEPARATOR} *{_TEXT}"),
}


class Queries(NamedTuple):
    """In the order of serving. Query i is `texts[places[i]]`."""

    texts: list[str]
    places: Ints
    seconds: Floats | None  # Since the first query.
    counts: Floats | None = None  # In a report of totals, how many queries each row stands for.
    notes: tuple[str, ...] = ()  # Already said on the `adgrove` logger.


def read_queries(
    source: Source | Iterable[str],
    reading: ReadOptions | None = None,
    impressions: str | None = None,
) -> Queries:
    """Read a file, a frame, a list of dicts or a list of texts.

    `impressions` names a column that counts the queries. One with a usual name is found unasked.
    """
    # These two options are meant for the bids.
    reading = replace(reading or ReadOptions(), header=None, sheet=None)
    with gathered_notes() as notes:
        if isinstance(source, str | PathLike):
            with rereadable(source) as path:
                queries = _from_file(path, reading, impressions)
        else:
            queries = _from_table(_read(_as_table(source), reading, impressions), impressions)
    if not len(queries.places) or (queries.counts is not None and not queries.counts.any()):
        name = source if isinstance(source, str | PathLike) else "The stream"
        raise AdgroveError(f"{name} has no queries.")
    return queries._replace(notes=tuple(notes))


def _as_table(source: Source | Iterable[str]) -> Source:
    if hasattr(source, "columns") or not isinstance(source, Iterable):
        return source
    rows: Any = source if isinstance(source, pl.Series) else list(source)
    if len(rows) and isinstance(rows[0], Mapping):
        return rows
    try:
        return pl.Series("query", rows, pl.String).to_frame()
    except TypeError:
        raise AdgroveError("Every query must be text.") from None


def _from_file(path: str | PathLike[str], reading: ReadOptions, impressions: str | None) -> Queries:
    top, is_sheet = top_lines(path), has_extension(path, "[ct]sv")
    headerless = replace(reading, header=False)
    if top is None or impressions or _has_columns(top, is_sheet):
        table = _read(path, reading, impressions)
        if not is_workbook(path) or len(table.header) > 1 or impressions:
            return _from_table(table, impressions)
        cells = read_table(path, expect=_QUERY, text="1", options=headerless).frame.to_series()
        return Queries(*numbered(_without_margins(cells, str(path), is_sheet=True)), None)
    for columns, pattern in _TIMED_LINES.items():
        if 2 * sum(map(bool, map(pattern.fullmatch, top))) > len(top):
            return _from_table(_read(path, headerless, None, *columns), None, *columns)
    lines = read_lines(path)
    if is_sheet or (top and names_in(top[0]) == {"query"}):
        lines = _as_cells(lines)
    return Queries(*numbered(_without_margins(lines, str(path), is_sheet)), None)


def _has_columns(top: list[str], is_sheet: bool) -> bool:
    """Say whether one of these lines is a header of several columns."""
    has_digit = [bool(re.search(r"\d", line)) for line in top]
    for number, line in enumerate(top):
        names = names_in(line)
        several = len(names) > 1 or re.match(f'(?:"")?{SEPARATOR}', line)  # pandas' row numbers.
        likely = is_sheet or number == 0 or not names.isdisjoint(_TIME)
        if several and likely and not names.isdisjoint(_QUERY):
            return True
        digits_below = has_digit[number + 1 :]
        if names_in(line, r"\s+") == {"query", "time"}:
            return number == 0 or all(digits_below)
        # Times or counts under their usual name, beside a query column with an unknown one.
        tops_numbers = not has_digit[number] and digits_below and all(digits_below)
        if several and likely and tops_numbers and not names.isdisjoint((*_TIME, *_COUNT)):
            return True
    return False


def _without_margins(lines: pl.Series, name: str, is_sheet: bool) -> pl.Series:
    """Drop a header, the titles above it, and totals and notes at the end."""
    if len(lines) and re.fullmatch("(?i)sep=.?", lines[0]):
        lines = lines[1:]
    names, depth = (_QUERY, TOP_LINES) if is_sheet else (("query",), _PLAIN_TOP_LINES)
    top = [fold_name(line) for line in lines.head(depth)]
    # Below the first line, a name that comes again is a query like any other.
    headers = (at for at, line in enumerate(top) if line in names)
    start = next((at + 1 for at in headers if not at or (lines == lines[at]).sum() == 1), 0)
    stop = len(lines)
    while stop > start and _FOOTER.match(lines[stop - 1]):
        stop -= 1
    if start > 1 or (start and not is_sheet):
        above = f", and the {start - 1} above it as titles" if start > 1 else ""
        note(f"{name}: the line {lines[start - 1]!r} is taken as a header{above}.")
    if stop < len(lines):
        note(f"{name}: skipped the totals or notes from {lines[stop][:60]!r} on.")
    return lines[start:stop]


def _as_cells(lines: pl.Series) -> pl.Series:
    """Undo the padding and the quotes with which a spreadsheet saves one column."""
    cell = pl.first().str.strip_chars_end(",;")
    bare = cell.str.slice(1).str.strip_suffix('"').str.replace_all('""', '"', literal=True)
    cells = pl.when(cell.str.contains(r'^"(?:[^"]|"")*"$')).then(bare).otherwise(cell)
    return lines.to_frame().select(cells).filter(pl.first() != "").to_series()


def _read(
    source: Source,
    reading: ReadOptions,
    impressions: str | None,
    query: Sequence[str] = _QUERY,
    time: Sequence[str] = _TIME,
) -> Table:
    names = (*query, *time)
    counts = [impressions] if impressions else [*_COUNT, *_BARE_COUNT]
    return read_table(
        source, expect=names, text=query, only=[*names, *counts, "day"], options=reading
    )


def _from_table(
    table: Table,
    impressions: str | None,
    query: Sequence[str] = _QUERY,
    time: Sequence[str] = _TIME,
) -> Queries:
    column, clock = first_present(table, query), first_present(table, time)
    if column is None:
        raise table.no_column("query")
    if clock is None and table.find("day") and table.column("day").dtype.is_temporal():
        clock = "day"
    counts = _counts(table, impressions)
    if counts is None and len(table.header) > 1 + bool(clock):
        used = f"the column {column!r}" + " and the time" * bool(clock)
        note(
            f"{table.name}: using only {used}. Each row is one query. If a column counts them, "
            "give --impressions COL."
        )
    texts, places = numbered(table.column(column).cast(pl.String).fill_null(""))
    if clock is None or not len(places):
        return Queries(texts, places, None, counts)
    seconds = read_seconds(table, clock)
    if (np.diff(seconds) < 0).any():
        note(f"{table.name} is served in order of time, not of rows.")
        order = np.argsort(seconds, kind="stable")
        places, seconds = places[order], seconds[order]
        counts = None if counts is None else counts[order]
    return Queries(texts, places, seconds - seconds[0], counts)


def _counts(table: Table, named: str | None) -> Floats | None:
    is_bare = len(table.header) <= _BARE_COLUMNS
    column = named or first_present(table, [*_COUNT, *(_BARE_COUNT if is_bare else ())])
    if column is None:
        return None
    counts = impressions_of(table, column)
    empty = int(np.isnan(counts).sum())
    note(
        f"{table.name}: column {column!r} counts the queries, which are {np.nansum(counts):,.0f} "
        f"in {len(counts):,} rows.{f' It is empty in {empty:,}, which count as 0.' * bool(empty)}"
    )
    return np.nan_to_num(counts)

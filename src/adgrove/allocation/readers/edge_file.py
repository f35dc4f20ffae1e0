"""Reading a bipartite graph as pairs of an arriving and a waiting vertex."""

from collections.abc import Iterable
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
import polars as pl

from adgrove.allocation.bipartite.matching import Graph, Matching, compare_matchings
from adgrove.allocation.readers.column_values import numbered, required_text
from adgrove.allocation.readers.headers import names_in, names_its_columns, rereadable, top_lines
from adgrove.errors import AdgroveError
from adgrove.runtime.notes import note
from adgrove.tables import ReadOptions, Source, Table, read_table
from adgrove.tables.formats.folders import each_file

_HEADERS = [("arriving", "waiting"), ("source", "target"), ("from", "to"), ("left", "right")]
_NAMES = [name for pair in _HEADERS for name in pair]
_MOST_SPACED_COLUMNS = 3


def match(
    edges: Source | Iterable[tuple[object, object]],
    *,
    runs: int = 1,
    seed: int | None = 0,
    reading: ReadOptions | None = None,
) -> Matching:
    """Compare greedy and RANKING with the maximum matching.

    `edges` is a file, a frame or a list of `(arriving, waiting)` pairs. Vertices arrive in order
    of first appearance. RANKING's size is the mean over `runs` random orders.
    """
    return compare_matchings(read_graph(edges, reading), runs, seed)


def read_graph(
    edges: Source | Iterable[tuple[object, object]], reading: ReadOptions | None = None
) -> Graph:
    table = _table(edges, reading or ReadOptions())
    if table.frame.is_empty():
        raise AdgroveError(f"{table.name} has no edges.")
    if table.frame.width < 2:
        words = table.frame.to_series().cast(pl.String).str.count_matches(r"[^\s,;]+")
        row = (words != 2).fill_null(True).arg_max() or 0
        raise AdgroveError(f"{table.where(row)}: expected an arriving and a waiting vertex.")
    left, right = _named_columns(table) or table.frame.columns[:2]
    if len(table.header) > 2:
        note(f"{table.name}: using only the columns {left!r} and {right!r}.")
    arriving, arrival = numbered(required_text(table, left, "arriving vertex"))
    waiting, neighbor = numbered(required_text(table, right, "waiting vertex"))
    starts = np.append(0, np.bincount(arrival).cumsum())
    return Graph(arriving, waiting, starts, neighbor[np.argsort(arrival, kind="stable")])


def _named_columns(table: Table) -> tuple[str, str] | None:
    return next((pair for pair in _HEADERS if all(map(table.find, pair))), None)


def _table(edges: Source | Iterable[tuple[object, object]], reading: ReadOptions) -> Table:
    if isinstance(edges, str | PathLike):
        with rereadable(edges) as path:
            return _named(path, reading) or _unnamed(path, reading)
    if hasattr(edges, "columns"):
        return read_table(edges, text=map(str, edges.columns))
    rows = []
    for number, edge in enumerate(edges, 1):
        is_pair = hasattr(edge, "__len__") and not isinstance(edge, str) and len(edge) == 2
        if not (is_pair or isinstance(edge, dict)):
            raise AdgroveError(f"Edge {number} is not a pair of vertices: {edge!r}.")
        rows.append(edge if isinstance(edge, dict) else dict(zip(_HEADERS[0], edge, strict=True)))
    return read_table(rows, text=rows[0] if rows else ())


def _named(path: str | PathLike[str], reading: ReadOptions) -> Table | None:
    """Read a file that has a known header, or whose format always names its columns."""
    first, *others = each_file([Path(path).expanduser()])
    if names_its_columns(first):
        return read_table(path, text=_NAMES)
    if reading.header is False:
        return None
    if others and reading.header:
        return read_table(path, expect=_NAMES, text=_NAMES, options=reading)
    if (top := top_lines(first)) is None or any(map(_is_header, top)):
        table = read_table(path, expect=_NAMES, text=_NAMES, options=reading)
        if _named_columns(table):
            return table
    if others:
        raise AdgroveError(f"{first} has no known header. Give --header or --no-header.")
    return None


def _is_header(line: str) -> bool:
    names = names_in(line)
    if len(names) == 1:  # Spaces separate the cells of a table, and also the words of a title.
        names = names_in(line, r"\s+")
        if len(names) > _MOST_SPACED_COLUMNS or line.startswith(("#", "%")):
            return False
    return any(names.issuperset(pair) for pair in _HEADERS)


def _unnamed(path: str | PathLike[str], reading: ReadOptions) -> Table:
    """Read with no header, since names of vertices look like one, and then judge the first row."""
    numbers = ("1", "2", "3")
    table = read_table(path, text=numbers, only=numbers, options=replace(reading, header=False))
    frame = table.frame
    if frame.is_empty():
        return table
    has_header = reading.header
    if has_header is None and (has_header := _words_over_numbers(frame)):
        note(f"{table.name}: the first row is taken as a header. If it is not, give --no-header.")
    if frame.width > 2 and frame[0, 0] is None and (has_header or not frame["1"].count()):
        frame = frame.drop("1")  # A margin, or row numbers as pandas writes them.
    if not has_header:
        return replace(table, frame=frame)
    return replace(table, frame=frame[1:], lines=None if table.lines is None else table.lines[1:])


def _words_over_numbers(frame: pl.DataFrame) -> bool:
    numeric = frame[:, :2].select(pl.all().str.contains(r"^\d+$"))
    recurs = frame[:, :2].select((pl.all().slice(1) == pl.all().first()).any())
    if frame.height < 3 or any(numeric.row(0)) or any(recurs.row(0)):
        return False
    return any(column[1:].all() and column.count() for column in numeric)

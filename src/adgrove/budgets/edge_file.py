"""Reading a bipartite graph as pairs of an arriving and a waiting vertex."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from os import PathLike

import numpy as np
import polars as pl

from adgrove.budgets.columns import numbered, required_text
from adgrove.budgets.matching import Graph, Matching, compare_matchings
from adgrove.errors import AdgroveError
from adgrove.tables import ReadOptions, Source, Table, fold_name, read_table

_HEADERS = [("arriving", "waiting"), ("source", "target"), ("from", "to"), ("left", "right")]
_log = logging.getLogger("adgrove")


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
    if len(table.header) > 2:
        _log.info(f"{table.name}: using only two of its {len(table.header)} columns.")
    named = all(map(table.find, _HEADERS[0]))
    left, right = _HEADERS[0] if named else table.frame.columns[:2]
    arriving, arrival = numbered(required_text(table, left, "arriving vertex"))
    waiting, neighbor = numbered(required_text(table, right, "waiting vertex"))
    starts = np.append(0, np.bincount(arrival).cumsum())
    return Graph(arriving, waiting, starts, neighbor[np.argsort(arrival, kind="stable")])


def _table(edges: Source | Iterable[tuple[object, object]], reading: ReadOptions) -> Table:
    if isinstance(edges, str | PathLike):
        return _file(edges, reading)
    if hasattr(edges, "columns"):
        return read_table(edges, text=map(str, edges.columns))
    rows = []
    for number, edge in enumerate(edges, 1):
        if isinstance(edge, str) or not hasattr(edge, "__len__") or len(edge) != 2:
            raise AdgroveError(f"Edge {number} is not a pair of vertices: {edge!r}.")
        rows.append(edge if isinstance(edge, dict) else dict(zip(_HEADERS[0], edge, strict=True)))
    return read_table(rows, text=rows[0] if rows else ())


def _file(path: str | PathLike[str], reading: ReadOptions) -> Table:
    """Read with no header, since names of vertices look like one, and drop a known header."""
    numbers = ("1", "2")
    if str(path).lower().endswith(".parquet"):
        return read_table(path)
    table = read_table(path, text=numbers, only=numbers, options=replace(reading, header=False))
    if table.frame.is_empty() or reading.header is False:
        return table
    first = tuple(fold_name(cell or "") for cell in table.frame.row(0))
    if not (reading.header or first in _HEADERS or first[::-1] == _HEADERS[0]):
        if not _words_over_numbers(table.frame):
            return table
        _log.info(
            f"{table.name}: the first row is taken as a header. If it is not, give --no-header."
        )
    frame: pl.DataFrame = table.frame[1:]
    if first[::-1] == _HEADERS[0]:
        frame = frame.select(numbers[::-1])
    return replace(table, frame=frame, lines=None if table.lines is None else table.lines[1:])


def _words_over_numbers(frame: pl.DataFrame) -> bool:
    numeric = frame.select(pl.all().cast(pl.String).str.contains(r"^\d+$"))
    return (
        frame.height > 2 and not any(numeric.row(0)) and any(column[1:].all() for column in numeric)
    )

"""The one way in for files, frames and records."""

import logging
import sys
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, TypeAlias

import polars as pl

from adgrove.errors import AdgroveError
from adgrove.tables.exports import CONTEXT, as_contexts
from adgrove.tables.frames import from_pandas, from_polars, from_records
from adgrove.tables.options import UNSETTLED, ReadOptions, Wanted
from adgrove.tables.streams import TextBlocks, opened
from adgrove.tables.table import Table

Source: TypeAlias = str | PathLike[str] | pl.DataFrame | Sequence[Mapping[str, Any]] | Any
"""A path, a Polars or pandas frame, or a list of dicts."""


def read_table(
    source: Source,
    *,
    expect: Iterable[str] = (),
    text: Iterable[str] = (),
    only: Iterable[str] | None = None,
    ignore: Iterable[str] = (),
    options: ReadOptions = UNSETTLED,
) -> Table:
    """Read a file, a frame or a list of dicts into typed columns.

    `expect` names columns that help to find the header. `text` names columns that stay text.
    `only` and `ignore` leave columns out before any is typed. None of the names has to exist,
    and they match whatever their case and spacing.
    """
    table = _read(source, Wanted(expect, text, only, ignore), options)
    for note in table.notes:
        logging.getLogger("adgrove").info(note)
    return table


def _read(source: Source, wanted: Wanted, options: ReadOptions) -> Table:
    if isinstance(source, str | PathLike):
        from adgrove.tables.files import read_file  # Late, because it imports Numba.

        if wanted.only is None:
            return read_file(source, wanted, options)
        return as_contexts(read_file(source, wanted.also_with(CONTEXT), options), wanted)
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        frame = source.collect() if isinstance(source, pl.LazyFrame) else source
        return from_polars(frame, "The table", wanted, options)
    if (pandas := sys.modules.get("pandas")) and isinstance(source, pandas.DataFrame):
        return from_pandas(source, "The table", wanted, options)
    if isinstance(source, Iterable) and not isinstance(source, Mapping | bytes):
        return from_records(list(source), "The table", wanted, options)
    raise AdgroveError(
        "Expected a path, a Polars or pandas frame, or a list of dicts, "
        f"not {type(source).__name__}."
    )


def read_lines(path: str | PathLike[str]) -> pl.Series:
    """Read a file with one value on each line. Lines are trimmed, and empty ones skipped."""
    lines = pl.Series("line", dtype=pl.String)
    with opened(path) as file:
        for block in TextBlocks(file, str(path)):
            text = pl.Series([block.replace(b"\r", b"\n").decode()])
            trimmed = text.str.split("\n").explode().str.strip_chars()
            lines.append(trimmed.filter(trimmed != ""))
    return lines

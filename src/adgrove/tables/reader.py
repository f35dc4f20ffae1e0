"""The one way in for files, frames and records."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import polars as pl

from adgrove.errors import AdgroveError
from adgrove.runtime.forks import require_polars
from adgrove.runtime.notes import noted
from adgrove.tables.csv.streams import TextBlocks, opened
from adgrove.tables.formats.folders import Files, are_several, files_of, paths_in
from adgrove.tables.formats.frames import from_pandas, from_polars, from_records, renamed
from adgrove.tables.large.stack import Stack
from adgrove.tables.logs.exports import CONTEXT, context_names
from adgrove.tables.options import UNSETTLED, ReadOptions, Wanted
from adgrove.tables.table import Table

Source: TypeAlias = str | PathLike[str] | pl.DataFrame | Sequence[Mapping[str, Any]] | Any
"""A file, a folder, a glob or a list of those, a Polars or pandas frame, or a list of dicts."""


def read_table(
    source: Source,
    *,
    expect: Iterable[str] = (),
    text: Iterable[str] = (),
    only: Iterable[str] | None = None,
    ignore: Iterable[str] = (),
    options: ReadOptions = UNSETTLED,
) -> Table:
    """Read files, a frame or a list of dicts into typed columns.

    `expect` names columns that help to find the header. `text` names columns that stay text.
    `only` and `ignore` leave columns out before any is typed. None of the names has to exist,
    and they match whatever their case and spacing.
    """
    return read_whole(source, Wanted(expect, text, only, ignore), options)


def read_whole(source: Source, wanted: Wanted, options: ReadOptions) -> Table:
    found = scan_table(source, wanted, options, lazily=False)
    return found.table() if isinstance(found, Stack) else found


def scan_table(
    source: Source, wanted: Wanted, options: ReadOptions, lazily: bool = True
) -> Table | Stack:
    """Like `read_table`, except that files too large for memory are left on disk as a stack."""
    require_polars()
    files = source if isinstance(source, Files) else paths_in(source)
    found = _files(files, wanted, options, lazily) if files else _rows(source, wanted, options)
    noted(found.notes)
    return found


def _files(
    paths: list[Path] | Files, wanted: Wanted, options: ReadOptions, lazily: bool
) -> Table | Stack:
    from adgrove.tables.formats.any_format import read_file  # Late, because they import Numba.
    from adgrove.tables.large.stacking import stack_files

    sought = wanted if wanted.only is None else wanted.also_with(CONTEXT)
    if isinstance(paths, Files) or are_several(paths) or (lazily and os.path.isfile(paths[0])):  # noqa: PTH113
        stack = stack_files(paths if isinstance(paths, Files) else files_of(paths), sought, options)
        if wanted.only is not None:
            stack = stack.renamed(context_names(stack.columns, stack.header, wanted))
        return stack if stack.pieces.is_large else stack.table()
    table = read_file(paths[0], sought, options)
    if wanted.only is None:
        return table
    names = context_names(table.frame.columns, table.header, wanted)
    return replace(table, frame=renamed(table.frame, names))


def _rows(source: Source, wanted: Wanted, options: ReadOptions) -> Table:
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

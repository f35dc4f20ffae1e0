"""Telling a file's format from its first bytes, and reading it whole."""

from gzip import GzipFile
from os import PathLike
from typing import IO, Literal

import polars as pl

from adgrove.tables.csv.delimited import read_delimited
from adgrove.tables.csv.streams import TextBlocks, opened, starts_with
from adgrove.tables.formats.dsjson import is_dsjson, read_dsjson
from adgrove.tables.formats.jsonlines import STARTS_AS_JSON, read_json
from adgrove.tables.formats.parquet import damage_named, read_parquet
from adgrove.tables.formats.vw_text import is_vw_text, read_vw_text
from adgrove.tables.options import ReadOptions, Wanted
from adgrove.tables.table import Table
from adgrove.tables.types.infer import with_types

Format = Literal["parquet", "workbook", "dsjson", "vw_text", "json", "delimited"]


def format_of(file: IO[bytes], name: str) -> tuple[Format, TextBlocks]:
    """Also return the file's text, which is not decoded until it is used."""
    blocks = TextBlocks(file, name)
    if starts_with(file, b"PAR1"):
        return "parquet", blocks
    if starts_with(file, b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        return "workbook", blocks
    if is_dsjson(blocks.first):
        return "dsjson", blocks
    named_json = name.lower().removesuffix(".gz").endswith((".json", ".jsonl", ".ndjson"))
    is_json = STARTS_AS_JSON.match(blocks.first) or (named_json and blocks.first.strip())
    if is_json:
        return "json", blocks
    return "vw_text" if is_vw_text(blocks.first) else "delimited", blocks


def read_file(path: str | PathLike[str], wanted: Wanted, options: ReadOptions) -> Table:
    with opened(path) as file:
        return read_opened(file, *format_of(file, str(path)), str(path), wanted, options)


def read_opened(
    file: IO[bytes],
    kind: Format,
    blocks: TextBlocks,
    name: str,
    wanted: Wanted,
    options: ReadOptions,
) -> Table:
    if kind == "parquet":
        with damage_named(name):
            scan = pl.scan_parquet(file.read() if isinstance(file, GzipFile) else file)
            return read_parquet(scan, name, wanted, options)
    if kind == "workbook":
        from adgrove.tables.formats.workbook import read_workbook

        return read_workbook(file.read(), name, wanted, options)
    if kind == "delimited":
        return read_delimited(blocks, name, wanted, options)
    if kind == "dsjson":
        return read_dsjson(blocks, name, wanted, options)
    if kind == "vw_text":
        return read_vw_text(blocks, name, wanted, options)
    return with_types(read_json(blocks, name, wanted, options), wanted)

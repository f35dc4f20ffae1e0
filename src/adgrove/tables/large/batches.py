"""A file as typed batches of rows, none of which is large."""

from collections.abc import Iterator
from dataclasses import replace
from gzip import GzipFile
from pathlib import Path
from typing import NamedTuple

import polars as pl

from adgrove.tables.csv.delimited import delimited_batches
from adgrove.tables.csv.streams import opened
from adgrove.tables.formats.any_format import format_of, read_opened
from adgrove.tables.formats.folders import File
from adgrove.tables.formats.frames import is_ready
from adgrove.tables.formats.parquet import damage_named, has_maps, read_parquet, scan_in_place
from adgrove.tables.options import ReadOptions, Wanted, check_size, fold_name, literal_name
from adgrove.tables.table import Table
from adgrove.tables.types.infer import with_types

LARGEST_WHOLE_TEXT = 64 << 20
LARGEST_WHOLE_PARQUET = 8_000_000  # Cells.
FEWEST_ROWS_IN_PLACE = 50_000  # Shorter files are not worth opening again for each column.
_TEXT_CELLS_AT_ONCE = 4_000_000
_ZIP_RATIO = 8


class Batch(NamedTuple):
    table: Table
    path: Path
    in_place: dict[str, pl.DataType]
    """More columns, which need no conversion and stay in their Parquet file until they are used."""
    has_fixed_columns: bool


def read_batches(file: File, wanted: Wanted, options: ReadOptions) -> Iterator[Batch]:
    for batch in _batches(file.path, wanted, options):
        table, own = batch.table, set(map(fold_name, batch.table.header))
        keys = {literal_name(k): value for k, value in file.keys.items() if fold_name(k) not in own}
        if keys:
            texts = pl.DataFrame([keys], dict.fromkeys(keys, pl.String))
            typed = with_types(Table(texts, table.name, options=options), wanted).frame
            added = [
                key.new_from_index(0, table.frame.height) for key in typed if wanted.keeps(key.name)
            ]
            frame = table.frame.with_columns(added)
            table = replace(table, frame=frame, header=[*table.header, *keys])
        yield batch._replace(table=table)


def _batches(path: Path, wanted: Wanted, options: ReadOptions) -> Iterator[Batch]:
    name = str(path)
    with opened(path) as file:
        kind, blocks = format_of(file, name)
        is_plain = path.is_file() and not isinstance(file, GzipFile)
        size = path.stat().st_size * (1 if is_plain else _ZIP_RATIO)
        if kind == "delimited" and size > LARGEST_WHOLE_TEXT:
            for table in delimited_batches(blocks, name, wanted, options):
                yield Batch(table, path, {}, True)
        elif kind == "parquet" and is_plain:
            with damage_named(name):
                yield from _parquet_batches(scan_in_place(path), path, wanted, options)
        else:
            table = read_opened(file, kind, blocks, name, wanted, options)
            yield Batch(table, path, {}, kind in ("parquet", "workbook", "delimited"))


def _parquet_batches(
    scan: pl.LazyFrame, path: Path, wanted: Wanted, options: ReadOptions
) -> Iterator[Batch]:
    schema, height = scan.collect_schema(), scan.select(pl.len()).collect().item()
    check_size(str(path), height, len(schema))
    is_fixed = not any(map(has_maps, schema.dtypes()))  # Each file's maps have their own keys.
    if height < FEWEST_ROWS_IN_PLACE or height * len(schema) <= LARGEST_WHOLE_PARQUET:
        yield Batch(read_parquet(scan, str(path), wanted, options), path, {}, is_fixed)
        return
    in_place = {name: dtype for name, dtype in schema.items() if is_ready(name, dtype, wanted)}
    step = _TEXT_CELLS_AT_ONCE // (len(schema) - len(in_place) + 1)
    for start in range(0, height, step):
        table = read_parquet(scan.slice(start, step), str(path), wanted, options, in_place)
        yield Batch(replace(table, first_row=start), path, in_place, is_fixed)

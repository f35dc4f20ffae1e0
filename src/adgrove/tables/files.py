"""Telling a file's format from its first bytes, and Parquet."""

from gzip import GzipFile
from os import PathLike
from typing import IO

import polars as pl

from adgrove.errors import AdgroveError
from adgrove.tables.delimited import read_delimited
from adgrove.tables.dsjson import is_dsjson, read_dsjson
from adgrove.tables.frames import check_distinct, flattened, frame_of, from_polars
from adgrove.tables.infer import with_types
from adgrove.tables.jsonlines import STARTS_AS_JSON, read_json
from adgrove.tables.narrow import LARGE_BYTES, narrowed
from adgrove.tables.options import ReadOptions, Wanted, check_size
from adgrove.tables.streams import TextBlocks, opened, starts_with
from adgrove.tables.table import Table


def read_file(path: str | PathLike[str], wanted: Wanted, options: ReadOptions) -> Table:
    name = str(path)
    with opened(path) as file:
        if starts_with(file, b"PAR1"):
            return _read_parquet(file, name, wanted, options)
        if starts_with(file, b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
            from adgrove.tables.workbook import read_workbook

            return read_workbook(file.read(), name, wanted, options)
        blocks = TextBlocks(file, name)
        named_json = name.lower().removesuffix(".gz").endswith((".json", ".jsonl", ".ndjson"))
        if not (STARTS_AS_JSON.match(blocks.first) or (named_json and blocks.first.strip())):
            return read_delimited(blocks, name, wanted, options)
        if is_dsjson(blocks.first):
            return read_dsjson(blocks, name, wanted, options)
        return with_types(read_json(blocks, name, wanted, options), wanted)


def _read_parquet(file: IO[bytes], name: str, wanted: Wanted, options: ReadOptions) -> Table:
    """Read a large file a few columns at a time, narrowing each group before the next."""
    try:
        scan = pl.scan_parquet(file.read() if isinstance(file, GzipFile) else file)
        schema, height = scan.collect_schema(), scan.select(pl.len()).collect().item()
        check_size(name, height, len(schema))
        header = [column.name for column in flattened(schema.to_frame().get_columns())]
        needed = [
            position
            for position, (column, dtype) in enumerate(schema.items())
            if wanted.keeps(column) or isinstance(dtype, pl.Struct)
        ]
        column_bytes = 8 * max(height, 1)
        large = column_bytes * len(needed) > LARGE_BYTES
        step = max(LARGE_BYTES // column_bytes, 1)
        columns: list[pl.Series] = []
        settled = ReadOptions(options.decimal, options.day_first)
        for start in range(0, len(needed), step):
            group = scan.select(pl.nth(needed[start : start + step])).collect()
            part = from_polars(group, name, wanted, settled)
            columns += (narrowed(part.frame) if large else part.frame).get_columns()
            settled = part.options
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0]
        raise AdgroveError(f"{name} is damaged or cut short ({cause}).") from None
    check_distinct(name, (column.name for column in columns))
    return Table(frame_of(columns, height), name, header, settled)

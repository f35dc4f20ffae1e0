"""Parquet files."""

from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from adgrove.errors import AdgroveError
from adgrove.tables.formats.frames import check_distinct, flattened, frame_of, from_polars
from adgrove.tables.options import ReadOptions, Wanted, check_size
from adgrove.tables.table import Table
from adgrove.tables.types.narrow import LARGE_BYTES, narrowed


@contextmanager
def damage_named(name: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0]
        raise AdgroveError(f"{name} is damaged or cut short ({cause}).") from None


def scan_in_place(path: Path) -> pl.LazyFrame:
    """By its path, since Polars may copy all of an open file into memory."""
    return pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)


def has_maps(dtype: pl.DataType) -> bool:
    if isinstance(dtype, pl.Struct):
        return any(map(has_maps, pl.Schema(dtype.to_schema()).dtypes()))
    return isinstance(dtype, pl.Map)


def read_parquet(
    scan: pl.LazyFrame, name: str, wanted: Wanted, options: ReadOptions, skip: Container[str] = ()
) -> Table:
    """Read a large file a few columns at a time, narrowing each group before the next."""
    schema, height = scan.collect_schema(), scan.select(pl.len()).collect().item()
    check_size(name, height, len(schema))
    header = [column.name for column in flattened(schema.to_frame().get_columns())]
    header += [name for name, dtype in schema.items() if has_maps(dtype) and wanted.ignores(name)]
    needed = [
        position
        for position, (column, dtype) in enumerate(schema.items())
        if column not in skip and not wanted.ignores(column)
        if wanted.keeps(column) or isinstance(dtype, pl.Struct | pl.Map)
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
        header += part.header  # A map's keys are known only from its rows.
    check_distinct(name, (column.name for column in columns))
    return Table(frame_of(columns, height), name, list(dict.fromkeys(header)), settled)

"""Writing tables."""

import gzip
from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import BinaryIO, TypeAlias, cast

import polars as pl
from polars.io.plugins import register_io_source

from adgrove.errors import AdgroveError
from adgrove.runtime.files import written_whole
from adgrove.tables.cells import guarded

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": ",", "": ","}
_JSON_LINES = (".jsonl", ".ndjson")
_CELLS_AT_ONCE = 4_000_000
_LEAST_ROWS = 1000

Rows: TypeAlias = pl.DataFrame | Iterable[pl.DataFrame]
"""A frame, or at least one part of a frame, all with the same columns."""


def write_table(rows: Rows, path: str | PathLike[str]) -> None:
    """Write the whole file or nothing, in the format that its extension names."""
    name = Path(path).name.lower()
    zipped, suffix = name.endswith(".gz"), Path(name.removesuffix(".gz")).suffix
    if suffix not in (*_SEPARATORS, *_JSON_LINES) and not name.endswith(".parquet"):
        raise AdgroveError(
            f"Cannot write {path}: its name must end in .csv, .tsv, .jsonl or .parquet. "
            "The first three may have .gz added."
        )
    with written_whole(path) as file:
        if suffix == ".parquet":
            _write_parquet(rows, file)
        elif zipped:
            with gzip.GzipFile("", "wb", compresslevel=3, fileobj=file, mtime=0) as stream:
                _write_text(rows, cast(BinaryIO, stream), suffix)
        else:
            _write_text(rows, file, suffix)


def _write_parquet(rows: Rows, file: BinaryIO) -> None:
    if isinstance(rows, pl.DataFrame):
        rows.write_parquet(file)
        return
    first, parts = _parts(rows)
    source = register_io_source(lambda *_: parts, schema=first.schema)
    # A row group is held whole, so it is no longer than a part.
    source.sink_parquet(file, row_group_size=max(first.height, 1))


def _write_text(rows: Rows, stream: BinaryIO, suffix: str) -> None:
    if suffix in _JSON_LINES:
        for part in _parts(rows)[1]:
            stream.write(part.write_ndjson().encode())
    else:
        write_csv(rows, stream, _SEPARATORS[suffix])


def _parts(rows: Rows) -> tuple[pl.DataFrame, Iterator[pl.DataFrame]]:
    """Return the first frame, for its columns, and all the rows in parts of bounded size."""
    frames = iter([rows] if isinstance(rows, pl.DataFrame) else rows)
    first = next(frames)
    # Each column of each part has a fixed cost, so the parts of a wide table are not thin.
    size = max(_CELLS_AT_ONCE // max(first.width, 1), _LEAST_ROWS)
    return first, (part for frame in chain([first], frames) for part in frame.iter_slices(size))


def write_csv(
    rows: Rows, stream: BinaryIO, separator: str = ",", numbers: Collection[str] = ()
) -> None:
    """Write CSV in which no text can act as a spreadsheet formula, and lists are JSON arrays.

    The columns in `numbers` hold numbers that are already spelled out, and stay as they are.
    """
    frame, parts = _parts(rows)
    names = pl.DataFrame({"name": frame.columns}, {"name": pl.String})
    header = names.select(_cells(pl.col("name"), pl.String())).transpose()
    cells = [
        (pl.nth(at) if name in numbers else _cells(pl.nth(at), dtype)).alias(str(at))
        for at, (name, dtype) in enumerate(frame.schema.items())
    ]
    for part in chain([header], (part.select(cells) for part in parts)):
        stream.write(part.write_csv(include_header=False, separator=separator).encode())


def _cells(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if dtype.is_nested():
        as_json = pl.struct(column.alias("v")).struct.json_encode()
        bare = as_json.str.strip_prefix('{"v":').str.strip_suffix("}")
        return pl.when(column.is_not_null()).then(bare)
    if dtype in (pl.String, pl.Categorical, pl.Enum):
        # A NUL would make readers take the whole file for binary.
        return guarded(column.cast(pl.String).str.replace_all("\0", "\ufffd", literal=True))
    return column

"""Writing tables."""

import gzip
import io
from collections.abc import Iterator
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import IO, BinaryIO, cast

import polars as pl

from adgrove.errors import AdgroveError
from adgrove.runtime.files import written_whole
from adgrove.tables.cells import guarded

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": ",", "": ","}
_JSON_LINES = (".jsonl", ".ndjson")
_CELLS_AT_ONCE = 4_000_000


def write_table(frame: pl.DataFrame, path: str | PathLike[str]) -> None:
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
            frame.write_parquet(file)
        elif zipped:
            with gzip.GzipFile("", "wb", compresslevel=3, fileobj=file, mtime=0) as stream:
                _write_text(frame, cast(BinaryIO, stream), suffix)
        else:
            _write_text(frame, file, suffix)


def _write_text(frame: pl.DataFrame, stream: BinaryIO, suffix: str) -> None:
    if suffix in _JSON_LINES:
        for part in _parts(frame):
            stream.write(part.write_ndjson().encode())
    else:
        write_csv(frame, stream, _SEPARATORS[suffix])


def _parts(frame: pl.DataFrame) -> Iterator[pl.DataFrame]:
    return frame.iter_slices(_CELLS_AT_ONCE // max(frame.width, 1))


def write_csv(frame: pl.DataFrame, stream: IO[bytes] | IO[str], separator: str = ",") -> None:
    """Write CSV in which no text can act as a spreadsheet formula, and lists are JSON arrays."""
    names = pl.DataFrame({"name": frame.columns}, {"name": pl.String})
    header = names.select(guarded(pl.col("name"))).transpose()
    cells = [_cells(pl.nth(at), dtype).alias(str(at)) for at, dtype in enumerate(frame.dtypes)]
    for part in chain([header], (rows.select(cells) for rows in _parts(frame))):
        text = part.write_csv(include_header=False, separator=separator)
        if isinstance(stream, io.TextIOBase):
            stream.write(text)
        else:
            cast(BinaryIO, stream).write(text.encode())


def _cells(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if dtype.is_nested():
        as_json = pl.struct(column.alias("v")).struct.json_encode()
        bare = as_json.str.strip_prefix('{"v":').str.strip_suffix("}")
        return pl.when(column.is_not_null()).then(bare)
    if dtype in (pl.String, pl.Categorical, pl.Enum):
        return guarded(column.cast(pl.String))
    return column

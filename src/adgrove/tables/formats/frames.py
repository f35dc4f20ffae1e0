"""Sources whose values already have types: Polars and pandas frames, and records."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from adgrove.errors import AdgroveError
from adgrove.tables.cells import is_missing, spell
from adgrove.tables.options import ReadOptions, Wanted, check_size, fold_name, literal_name
from adgrove.tables.table import Table
from adgrove.tables.types.convert import to_text, unread
from adgrove.tables.types.times import ISO_TIME, to_times
from adgrove.tables.types.values import PLAIN_KINDS, as_spelled, kinds_of, tags_in, to_series

_READY = {pl.Boolean, pl.Null, pl.Date, pl.Datetime, pl.Float32, pl.Float64} | {
    *(pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64)
}
_MAX_DEPTH = 32


def is_ready(column: str, dtype: pl.DataType, wanted: Wanted) -> bool:
    """Whether a column is wanted just as it is."""
    is_plain = type(dtype) in _READY and literal_name(column) == column
    return is_plain and wanted.keeps(column) and not wanted.as_text(column)


def from_polars(frame: pl.DataFrame, name: str, wanted: Wanted, options: ReadOptions) -> Table:
    check_size(name, *frame.shape)
    header = frame.columns
    if all(is_ready(*column, wanted) for column in zip(header, frame.dtypes, strict=True)):
        return Table(frame.clone(), name, header, ReadOptions(options.decimal, options.day_first))
    return assemble(flattened(frame.get_columns()), frame.height, name, wanted, options)


def from_pandas(frame: Any, name: str, wanted: Wanted, options: ReadOptions) -> Table:
    check_size(name, *frame.shape)
    columns: list[pl.Series] = []
    for label, values in frame.items():
        columns += _pandas_columns(literal_name(str(label)), values, wanted)
    return assemble(columns, len(frame), name, wanted, options)


def _pandas_columns(name: str, values: Any, wanted: Wanted) -> Iterable[pl.Series]:
    dtype = values.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        # A copy, so that the caller's later edits don't reach rows that a policy keeps.
        return [pl.Series(name, values.to_numpy(copy=True), nan_to_null=True)]
    if dtype.kind == "M" and isinstance(dtype, np.dtype):
        return [pl.Series(name, values.to_numpy(dtype="datetime64[us]", copy=True))]
    if dtype.kind == "M" and hasattr(dtype, "tz"):
        instants = pl.Series(name, values.to_numpy(dtype="datetime64[us]", copy=True))
        times = instants.dt.replace_time_zone("UTC")
        with suppress(pl.exceptions.PolarsError):  # A fixed offset has no name that Polars knows.
            times = times.dt.convert_time_zone(str(dtype.tz))
        return [times]
    cells = values.astype(object).to_numpy(na_value=None, copy=True).tolist()
    if dtype.name == "category" and not dtype.ordered and dtype.categories.dtype.kind in "iu":
        return [as_spelled(name, cells)]  # Codes, whose order means nothing.
    return _columns(name, cells, wanted)


def from_records(rows: Sequence[Any], name: str, wanted: Wanted, options: ReadOptions) -> Table:
    keys: dict[Any, Any] = {}
    for position, row in enumerate(rows):
        if type(row) is not dict and not isinstance(row, Mapping):
            raise AdgroveError(
                f"{name}, row {position + 1}: expected names with values (a dict or an object), "
                f"not {type(row).__name__}."
            )
        keys.update(row)
    check_size(name, len(rows), len(keys))
    return assemble(_fields("", keys, rows, wanted), len(rows), name, wanted, options)


def _fields(
    prefix: str, keys: Iterable[Any], rows: Sequence[Any], wanted: Wanted, depth: int = 0
) -> Iterator[pl.Series]:
    for key in keys:
        yield from _columns(f"{prefix}{key}", [row.get(key) for row in rows], wanted, depth)


def _columns(name: str, cells: list[Any], wanted: Wanted, depth: int = 0) -> Iterator[pl.Series]:
    """Yield one column, or one for each field where the cells are records themselves."""
    kinds = kinds_of(cells)
    if (
        kinds not in PLAIN_KINDS
        and depth < _MAX_DEPTH
        and any(issubclass(k, Mapping) for k in kinds)
    ):
        records = [cell if isinstance(cell, Mapping) else {} for cell in cells]
        keys = {key: None for record in records for key in record}
        check_size(f"Column {name!r}", columns=len(keys))
        yield from _fields(f"{name}.", keys, records, wanted, depth + 1)
        cells = [None if isinstance(cell, Mapping) else cell for cell in cells]
        if not all(map(is_missing, cells)):
            yield to_series(name, cells, wanted.as_text(name))
    elif wanted.keeps(name):
        yield to_series(name, cells, wanted.as_text(name), kinds)
    else:
        yield pl.Series(name)  # Only its name is needed.


def flattened(columns: Iterable[pl.Series]) -> Iterator[pl.Series]:
    for column in columns:
        if isinstance(column.dtype, pl.Struct):
            fields = column.alias("record").struct.unnest().get_columns()
            yield from flattened(field.alias(f"{column.name}.{field.name}") for field in fields)
        elif isinstance(column.dtype, pl.Map):
            yield from flattened(_by_key(column))
        else:
            yield column.alias(literal_name(column.name))


def _by_key(maps: pl.Series) -> Iterator[pl.Series]:
    """Yield a column for each key that a column of maps has, as for a struct's fields."""
    keys = maps.map.keys().explode().drop_nulls().unique(maintain_order=True)
    check_size(f"Column {maps.name!r}", len(maps), len(keys))
    for key in keys:
        yield maps.map.get(key).alias(f"{maps.name}.{spell(key)}")


def assemble(
    columns: Iterable[pl.Series], height: int, name: str, wanted: Wanted, options: ReadOptions
) -> Table:
    """Make a table of the wanted columns, each in one of the types that a table may hold."""
    header, kept, decimal = [], [], options.decimal or "."
    for column in columns:
        header.append(label := column.name)
        if wanted.keeps(label):
            as_text = wanted.as_text(label)
            kept.append(_ready(column.alias(literal_name(label)), as_text))
            if as_text and column.dtype.is_numeric():  # It is we who write these as text.
                decimal = "."
    check_size(name, height, len(header))
    if len(set(map(fold_name, header))) < len(header):
        check_distinct(name, filter(wanted.keeps, header))
        kept = _merge_spellings(kept)
    return Table(frame_of(kept, height), name, header, ReadOptions(decimal, options.day_first))


def _merge_spellings(columns: list[pl.Series]) -> list[pl.Series]:
    """Make one column of a key that some records spell `Country` and the others `country`."""
    merged: dict[object, pl.Series] = {}
    for column in columns:
        key = fold_name(column.name)
        first = merged.get(key)
        if first is None:
            merged[key] = column
        elif (first.is_not_null() & column.is_not_null()).any():
            merged[key, column.name] = column
        else:
            pairs = zip(first.to_list(), column.to_list(), strict=True)
            merged[key] = to_series(first.name, [b if a is None else a for a, b in pairs])
    return list(merged.values())


def frame_of(columns: list[pl.Series], height: int) -> pl.DataFrame:
    return pl.DataFrame(columns) if columns else pl.DataFrame(height=height)


def renamed(frame: pl.DataFrame, names: Mapping[str, str]) -> pl.DataFrame:
    """Keep only these columns, under their new names."""
    return frame_of([frame[old].alias(new) for old, new in names.items()], frame.height)


def check_distinct(name: str, columns: Iterable[str]) -> None:
    for column, count in Counter(columns).items():
        if count > 1:
            raise AdgroveError(f"{name} has {count} columns named {column!r}. Rename or drop one.")


def _ready(column: pl.Series, as_text: bool) -> pl.Series:
    dtype = column.dtype
    if type(dtype) in _READY:
        return to_text(column) if as_text else column
    if dtype == pl.String:
        return column if as_text else _times_if_iso(column)
    if isinstance(dtype, pl.List | pl.Array):
        if dtype.inner in (pl.String, pl.Categorical, pl.Enum, pl.Null) or dtype.inner.is_integer():
            return column.cast(pl.List(pl.String))
        if as_text and isinstance(dtype, pl.List) and _is_candidate(dtype.inner):
            entry = pl.element()
            return column.list.eval(pl.when(entry.is_not_null()).then(entry.struct.json_encode()))
        return pl.Series(column.name, map(tags_in, column.to_list()), pl.List(pl.String))
    if isinstance(dtype, pl.Duration):
        return _ready(column.dt.total_microseconds() / 1e6, as_text)
    if dtype.is_numeric() and not as_text:
        return column.cast(pl.Float64)
    if dtype in (pl.Object, pl.Binary):
        return _ready(to_series(column.name, column.to_list(), as_text), as_text)
    return column.cast(pl.String)


def _is_candidate(dtype: object) -> bool:
    """Whether it is an offer with plain values, which Polars spells far faster than `spell`."""
    fields = dtype.to_schema() if isinstance(dtype, pl.Struct) else {}
    plain = (pl.String, pl.Boolean, pl.Null, pl.Int64, pl.Int32, pl.Float64, pl.Float32)
    return "offer" in fields and all(own in plain for own in fields.values())


def _times_if_iso(column: pl.Series) -> pl.Series:
    """JSON has no type for times, and pandas leaves them as text unless it is told."""
    first = (column.drop_nulls() if column.has_nulls() else column).first()
    if not isinstance(first, str) or not ISO_TIME.match(first):
        return column
    times = to_times(column, ReadOptions(day_first=True))
    return column if unread(column, times).any() else times

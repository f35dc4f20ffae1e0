"""Lists of Python values to columns."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl

from adgrove.tables.cells import is_missing, spell
from adgrove.tables.options import ReadOptions, literal_name
from adgrove.tables.types.convert import to_numbers, unread

_NONE = type(None)
_LISTS = (list, tuple, set, frozenset, np.ndarray)
_NUMBERS = (int, float, Decimal)
PLAIN_KINDS: dict[frozenset[type], type[pl.DataType]] = {
    frozenset(): pl.Null,
    frozenset({str}): pl.String,
    frozenset({bool}): pl.Boolean,
    frozenset({int}): pl.Int64,
    frozenset({float}): pl.Float64,
    frozenset({int, float}): pl.Float64,
    frozenset({date}): pl.Date,
}
_PROGRAM_NUMBERS = ReadOptions(decimal=".")


def kinds_of(cells: list[Any]) -> frozenset[type]:
    return frozenset(map(type, cells)) - {_NONE}


def to_series(
    name: str, cells: list[Any], as_text: bool = False, kinds: frozenset[type] | None = None
) -> pl.Series:
    """Build a column of the type that all of these Python values fit."""
    name = literal_name(name)
    kinds = kinds_of(cells) if kinds is None else kinds
    if as_text and kinds == {int, float}:  # As floats, long ids would lose digits.
        return as_spelled(name, cells)
    if dtype := PLAIN_KINDS.get(kinds):
        try:
            return pl.Series(name, cells, dtype)
        except (OverflowError, TypeError, UnicodeError):  # A huge integer or a lone surrogate.
            return as_spelled(name, cells)
    cells = [_native(cell) for cell in cells]
    present = [cell for cell in cells if cell is not None]
    if kinds_of(present) in PLAIN_KINDS:
        return to_series(name, cells, as_text)
    if any(isinstance(cell, _LISTS) for cell in present):
        return pl.Series(name, [tags_in(cell) for cell in cells], pl.List(pl.String))
    if not as_text and all(isinstance(cell, datetime) for cell in present):
        return _times(name, cells)
    text = as_spelled(name, cells)
    if not as_text and any(isinstance(cell, _NUMBERS) for cell in present):
        as_numbers = [int(cell) if isinstance(cell, bool) else cell for cell in cells]
        spelled = as_spelled(name, as_numbers)
        numbers = to_numbers(spelled, _PROGRAM_NUMBERS)
        return text if unread(spelled, numbers).any() else numbers
    return text


def _native(cell: Any) -> Any:
    if is_missing(cell):
        return None
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    if isinstance(cell, np.datetime64):
        return cell.astype("datetime64[us]").item()
    return cell.item() if isinstance(cell, np.generic | np.ndarray) and not cell.ndim else cell


def as_spelled(name: str, cells: list[Any]) -> pl.Series:
    texts = (spell(cell) for cell in cells)
    valid = [text and text.encode(errors="replace").decode() for text in texts]
    return pl.Series(name, valid, pl.String)


def tags_in(cell: Any) -> list[str | None] | None:
    if cell is None:
        return None
    tags = [spell(tag) for tag in cell] if isinstance(cell, _LISTS) else [spell(cell)]
    return sorted(tags, key=str) if isinstance(cell, set | frozenset) else tags


def _times(name: str, cells: list[datetime | None]) -> pl.Series:
    if all(cell is None or cell.tzinfo is None for cell in cells):
        return pl.Series(name, cells, pl.Datetime("us"))
    instants = [cell and since_1970(cell) // timedelta(microseconds=1) for cell in cells]
    return pl.Series(name, instants, pl.Int64).cast(pl.Datetime("us", "UTC"))


def since_1970(moment: datetime) -> timedelta:
    """A time with no zone counts as UTC. Unlike `astimezone`, this works in year 1 and 9999."""
    return moment - datetime(1970, 1, 1, tzinfo=moment.tzinfo and UTC)

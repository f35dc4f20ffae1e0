"""Deciding from all of its values what a column of text holds."""

from collections.abc import Callable
from dataclasses import replace

import polars as pl

from adgrove.tables.cells import MISSING_WORDS, shown
from adgrove.tables.options import ReadOptions, Wanted
from adgrove.tables.table import Converter, Table
from adgrove.tables.types.convert import (
    NUMBER,
    first_true,
    to_booleans,
    to_lists,
    to_numbers,
    unread,
)
from adgrove.tables.types.times import looks_like_time, to_times

# Padded with zeros, or too long for a float to hold: a code, and no quantity.
CODE = r"^(?:0[0-9]+|[0-9]{19,})$"
_GLANCE = 12
_NEARLY_ALL = 0.9


def with_types(table: Table, wanted: Wanted) -> Table:
    """Convert the text columns whose values are all of one other kind."""
    changed, notes = [], list(table.notes)
    for values in table.frame:
        name = values.name
        if wanted.as_text(name):
            if values.dtype == pl.Null:
                changed.append(values.cast(pl.String))
        elif values.null_count() == len(values):
            changed.append(pl.Series(name, dtype=pl.Null).clear(len(values)))
        elif values.dtype == pl.String and (guess := _guess(values)):
            kind, convert = guess
            converted = table.converted(values, convert)
            strays = unread(values, converted)
            row = first_true(strays)
            if row is None and converted.count():
                changed.append(converted)
            elif row is not None and converted.count() >= _NEARLY_ALL * values.count():
                notes.append(
                    f"{table.where(row, name)}: {shown(values[row])} is not {kind}, "
                    "so the whole column is read as text."
                )
    frame = table.frame.with_columns(changed) if changed else table.frame
    return replace(table, frame=frame, notes=tuple(notes))


def _guess(values: pl.Series) -> tuple[str, Converter] | None:
    """Name the only kind worth trying, from a glance at the first values."""
    cells = _glance(values.head(_GLANCE)) or _glance(
        values.drop_nulls().unique(maintain_order=True)
    )
    for kind, convert, fits in _KINDS:
        if cells and 2 * sum(bool(fits(cell)) for cell in cells) >= len(cells):
            return kind, convert
    return None


def _glance(values: pl.Series) -> list[str]:
    cells = values.head(4 * len(MISSING_WORDS)).to_list()
    return [cell for cell in cells if cell and cell.lower() not in MISSING_WORDS]


def _quantities(values: pl.Series, options: ReadOptions) -> pl.Series:
    if values.str.contains(CODE).any():
        return values.clear(len(values))
    whole = values.cast(pl.Int64, strict=False)
    return to_numbers(values, options) if unread(values, whole).any() else whole


# Yes and no, or Y and N, stay text: they are categories that a request will spell that way.
def _is_boolean(cell: str) -> bool:
    return cell.lower() in ("true", "false")


_KINDS: list[tuple[str, Converter, Callable[[str], object]]] = [
    ("a date or time", to_times, looks_like_time),
    ("a number", _quantities, NUMBER.match),
    ("true or false", lambda values, _: to_booleans(values), _is_boolean),
    ("a list", lambda values, _: to_lists(values), lambda cell: cell[0] + cell[-1] == "[]"),
]

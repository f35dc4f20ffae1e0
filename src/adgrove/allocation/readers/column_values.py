"""Helpers for the columns of bids, queries and edges."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from adgrove.errors import AdgroveError
from adgrove.money import MAX_UNITS, MICROS
from adgrove.runtime.arrays import Ints
from adgrove.runtime.notes import note
from adgrove.tables import Table


def spellings(*names: str) -> tuple[str, ...]:
    """Return each name with its words joined by a space, `_`, `-` and nothing."""
    return tuple(
        {name.replace(" ", joint): None for name in names for joint in (" ", "_", "-", "")}
    )


def first_present(table: Table, names: Sequence[str]) -> str | None:
    return next(filter(None, map(table.find, names)), None)


def refuse(table: Table, bad: pl.Series, column: str, cause: str) -> None:
    """Raise for the first bad row. `{}` in the cause stands for its value."""
    if bad.any():
        row = int(bad.arg_true()[0])
        value = str(table.column(column)[row])[:60]
        raise AdgroveError(f"{table.where(row, column)}: {cause.replace('{}', value)}")


def required_text(table: Table, column: str, what: str) -> pl.Series:
    text = table.column(column).cast(pl.String).str.strip_chars()
    refuse(table, text.fill_null("") == "", column, f"the {what} is missing.")
    return text


def numbered(text: pl.Series) -> tuple[list[str], Ints]:
    """Return the distinct values in order of first appearance, and each row's place among them."""
    distinct = text.unique(maintain_order=True)
    places = text.cast(pl.Enum(distinct)).to_physical().to_numpy()
    return distinct.to_list(), places.astype(np.int32)


def micros_in(table: Table, column: str | None, what: str) -> pl.Series:
    if column is None:
        return pl.repeat(None, table.frame.height, dtype=pl.Int64, eager=True)
    text = table.decimals(column)
    refuse(table, has_percent_sign(table, column), column, f"the {what} {{}} is not an amount.")
    rough = text.cast(pl.Float64)
    refuse(table, rough < 0, column, f"the {what} {{}} is negative.")
    refuse(table, rough > MAX_UNITS, column, f"the {what} {{}} is above {MAX_UNITS:,}.")
    # Nine places absorb a float's noise, as in 0.30000000000000004.
    nanos = (text.cast(pl.Decimal(38, 9)) * (MICROS * 1000)).cast(pl.Int64)
    if cut := (nanos % 1000 != 0).sum():
        note(f"{table.name}: {cut:,} of the {what}s were cut to six decimal places.")
    return nanos // 1000


def has_percent_sign(table: Table, column: str) -> pl.Series:
    return table.column(column).cast(pl.String).str.contains("%", literal=True).fill_null(False)

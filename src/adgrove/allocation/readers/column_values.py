"""Helpers for the columns of bids, queries and edges."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from adgrove.errors import AdgroveError
from adgrove.runtime.arrays import Ints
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

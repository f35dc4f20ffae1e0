"""Each row's reward, from a column of numbers or from one of the values of a column."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from adgrove.errors import AdgroveError, suggest
from adgrove.runtime.arrays import Floats
from adgrove.tables.cells import offer_name, shown
from adgrove.tables.logs.checked_columns import rewards_of, spellings_of
from adgrove.tables.logs.gaps import are_empty
from adgrove.tables.options import fold_name
from adgrove.tables.table import Table
from adgrove.tables.types.convert import NUMBER, to_booleans, to_text

_ANY_VALUE = "*"


class RewardColumn(NamedTuple):
    name: str
    value: str | None = None  # For `COL=VALUE`: the value whose reward is 1.

    @classmethod
    def of(cls, given: str) -> Self:
        name, _, value = str(given).partition("=")
        return cls(name, value) if name.strip() and value.strip() else cls(str(given))

    def as_in(self, table: Table) -> Self:
        """A column's own name may hold an equals sign."""
        whole = f"{self.name}={self.value}"
        return type(self)(whole) if self.value is not None and table.find(whole) else self

    def read(self, table: Table) -> Floats:
        """Return each row's reward, or NaN where it is empty."""
        values = table.column(self.name)
        if self.value == _ANY_VALUE:
            return (~are_empty(values)).astype(float)
        if self.value is not None:
            return _matches(table, values, self.value)
        empty = are_empty(values)
        _refuse_labels(table, values, int(empty.argmin()))
        if not empty.any():
            return rewards_of(table, self.name)
        rewards, filled = np.full(len(empty), np.nan), np.flatnonzero(~empty)
        alone = replace(table, frame=values.to_frame())
        rewards[filled] = rewards_of(alone.take(filled), self.name)
        return rewards


def _matches(table: Table, values: pl.Series, value: str) -> Floats:
    spellings, codes = spellings_of(to_text(values).fill_null(""))
    wanted = fold_name(offer_name(value))
    found = [bool(own.strip()) and fold_name(offer_name(own)) == wanted for own in spellings]
    if not any(found):
        hint = suggest(value, sorted(filter(None, spellings)))
        raise AdgroveError(f"{table.name}: column {values.name!r} never holds {value!r}. {hint}")
    return np.take(np.array(found, float), codes.to_numpy())


def _refuse_labels(table: Table, values: pl.Series, first: int) -> None:
    """Say how to read a column of events' names, or of clicks' times or ids."""
    cell = values.slice(first, 1)
    is_word = cell.dtype == pl.String and not (NUMBER.match(cell[0] or "") or are_empty(cell)[0])
    if cell.dtype.is_temporal() or (is_word and to_booleans(cell).has_nulls()):
        raise AdgroveError(
            f"{table.where(first, values.name)}: {shown(cell[0])} is not a reward. A reward is 0 "
            "or 1, yes or no, true or false, or an amount. If one value means a click, give "
            f"--reward {values.name + '=VALUE'!r}, or {values.name + '=*'!r} if any does."
        )

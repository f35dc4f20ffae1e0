"""Typed columns that remember where they came from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from adgrove.errors import AdgroveError, suggest
from adgrove.tables.cells import shown
from adgrove.tables.options import ReadOptions, fold_name, underscored
from adgrove.tables.types.convert import UnclearValue, first_true, to_decimals, to_numbers, unread
from adgrove.tables.types.times import to_times

Converter = Callable[[pl.Series, ReadOptions], pl.Series]


class UnclearColumn(AdgroveError):
    """A column that can be read in two ways, unless more of its rows settle it."""

    column: str


@dataclass(frozen=True, eq=False)
class Table:
    frame: pl.DataFrame
    """Numbers, Boolean, String, Datetime, Date, List(String) or Null. NaN means missing too."""
    name: str
    """The file's name, for messages."""
    header: Sequence[str] = ()
    """Every column that the source has, read or not."""
    options: ReadOptions = field(default_factory=ReadOptions)
    """The caller's options, with what the file itself has settled."""
    lines: NDArray[np.int64] | None = None
    """Each row's line in a text file or a sheet."""
    notes: tuple[str, ...] = ()
    first_row: int = 0
    """How many of the source's rows come before these."""

    @cached_property
    def _spellings(self) -> dict[str, str]:
        names = self.frame.columns
        return {spell(name): name for spell in (underscored, fold_name, str) for name in names}

    def find(self, name: str) -> str | None:
        """Return the column's name as the source spells it."""
        return self._spellings.get(name) or self._spellings.get(fold_name(name))

    def column(self, name: str) -> pl.Series:
        found = self.find(name)
        if found is None:
            raise self.no_column(name)
        return self.frame.get_column(found)

    def no_column(self, name: str) -> AdgroveError:
        hint = suggest(name, self.header or self.frame.columns)
        if self.options.header is False:
            hint = f"It has no header row, so its columns are named 1 to {len(self.header)}."
        return AdgroveError(f"{self.name} has no column {name!r}. {hint}")

    def place(self, row: int) -> str:
        """Name a row, counted from 0, as its owner would find it."""
        if self.lines is None:
            return f"{self.name}, row {self.first_row + row + 1}"
        return f"{self.name}, line {self.lines[row]}"

    def take(self, rows: NDArray[np.integer]) -> "Table":
        """Return some of the rows, which messages still name by their places here."""
        frame = self.frame[rows] if self.frame.width else pl.DataFrame(height=len(rows))
        whole = replace(self, frame=self.frame.clear())
        known = self.name, self.header, self.options
        return _Taken(frame, *known, notes=self.notes, whole=whole, rows=rows)

    def where(self, row: int, column: str | None = None) -> str:
        cell = "" if column is None else f", column {self.find(column) or column!r}"
        return self.place(row) + cell

    def numbers(self, name: str) -> pl.Series:
        """Return a column as Float64, null where missing. Any other value is an error."""
        return self._all_converted(name, to_numbers, "a number")

    def decimals(self, name: str) -> pl.Series:
        """Like `numbers`, but as exact decimal text. Read the column as `text`."""
        return self._all_converted(name, to_decimals, "a number")

    def times(self, name: str) -> pl.Series:
        """Like `numbers`, for times."""
        return self._all_converted(name, to_times, "a date or time")

    def converted(self, values: pl.Series, convert: Converter) -> pl.Series:
        try:
            return convert(values, self.options)
        except UnclearValue as error:
            unclear = UnclearColumn(f"{self.where(error.row, values.name)}: {error.cause}")
            unclear.column = values.name
            raise unclear from None

    def _all_converted(self, name: str, convert: Converter, kind: str) -> pl.Series:
        values = self.column(name)
        if values.dtype.is_float():
            values = values.fill_nan(None)
        converted = self.converted(values, convert)
        row = first_true(unread(values, converted))
        if row is not None:
            raise AdgroveError(f"{self.where(row, name)}: {shown(values[row])} is not {kind}.")
        return converted


@dataclass(frozen=True, eq=False, kw_only=True)
class _Taken(Table):
    whole: Table
    rows: NDArray[np.integer]

    def place(self, row: int) -> str:
        return self.whole.place(int(self.rows[row]))

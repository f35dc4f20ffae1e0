"""The rows of several files, or of one large file, as one table that is read a part at a time."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import polars as pl

from adgrove.tables.large.pieces import CELLS_AT_ONCE, Pieces
from adgrove.tables.options import ReadOptions
from adgrove.tables.table import Table


@dataclass(frozen=True)
class Origins:
    """Where each row came from."""

    starts: list[int] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)  # Without their rows.


@dataclass(frozen=True, eq=False)
class _Stacked(Table):
    origins: Origins = field(default_factory=Origins)

    def place(self, row: int) -> str:
        at = bisect_right(self.origins.starts, self.first_row + row) - 1
        return self.origins.tables[at].place(self.first_row + row - self.origins.starts[at])


@dataclass(frozen=True, eq=False)
class Stack:
    name: str
    header: Sequence[str]
    options: ReadOptions
    notes: tuple[str, ...]
    origins: Origins
    pieces: Pieces
    types: dict[str, pl.DataType]
    """Of the pieces' columns."""
    names: dict[str, str]
    """Each column's name among the pieces."""
    converted: dict[str, pl.Series] = field(default_factory=dict)
    """Columns that the pieces hold as text, and that only as a whole proved to be more."""

    @property
    def columns(self) -> list[str]:
        return list(self.names)

    @property
    def schema(self) -> dict[str, pl.DataType]:
        types = self.types | {name: column.dtype for name, column in self.converted.items()}
        return {name: types[stored] for name, stored in self.names.items()}

    @property
    def height(self) -> int:
        return self.pieces.height

    def renamed(self, names: Mapping[str, str]) -> Self:
        """Keep only these columns, under their new names."""
        return replace(self, names={new: self.names[old] for old, new in names.items()})

    def get_column(self, name: str) -> pl.Series:
        return self.table([name]).frame.to_series()

    def table(self, names: Iterable[str] | None = None, rows: slice = slice(None)) -> Table:
        stored = {name: self.names[name] for name in (self.names if names is None else names)}
        start, stop, _ = rows.indices(self.height)
        plain = {own: self.types[own] for own in stored.values() if own not in self.converted}
        frame = self.pieces.read(plain, start, stop)
        if len(plain) < len(stored):
            found = frame.to_dict() | {n: own[start:stop] for n, own in self.converted.items()}
            frame = pl.DataFrame([found[own] for own in stored.values()])
        frame.columns = list(stored)
        known = self.name, self.header, self.options
        return _Stacked(frame, *known, notes=self.notes, first_row=start, origins=self.origins)

    def runs(self) -> Iterator[slice]:
        return self.pieces.runs(len(self.names))

    def column_groups(self) -> list[list[str]]:
        """Split the columns into groups that fit in memory whole."""
        names, step = self.columns, max(1, CELLS_AT_ONCE // max(self.height, 1))
        return [names[start : start + step] for start in range(0, len(names), step)]

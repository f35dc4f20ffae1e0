"""Reading a catalog's spreadsheet into checked cells."""

import re
from pathlib import Path
from typing import Any

import polars as pl
from msgspec import DecodeError, json

from adgrove.allocation.readers.bid_columns import ROLES, read_roles
from adgrove.allocation.readers.column_values import micros_in, refuse, spellings
from adgrove.money import format_micros
from adgrove.runtime.notes import note
from adgrove.store.bulk.sheet_columns import COLUMNS, NAMES, SETTINGS, Form
from adgrove.store.refusals import Refusal
from adgrove.tables import ReadOptions, to_booleans
from adgrove.tables.cells import listed
from adgrove.tables.types.convert import unread

MOST_ROWS = 2_000_000
_SPELLINGS = {name: spellings(name) for name in COLUMNS} | {
    "advertiser": spellings("advertiser", "advertiser id", "seller"),
    "campaign": spellings("campaign", "campaign id"),
    "placement": spellings("placement", "placements"),
    "offer": spellings("offer", "offer id"),
    "keyword": ROLES["keyword"],
    "match type": ROLES["match_type"],
    "bid": ROLES["bid"],
    "timezone": spellings("time zone"),
    "url": spellings("url", "final url"),
}
_ISO = re.compile(r"^[0-9]{4}-[0-9]{2}-[0-9]{2}(?:$|T)|^[0-9]{8}(?:$|T)|^[0-9]{4}-?W")


class Sheet:
    """`cells` has each column that the file has, as settings' values. A blank cell is None."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._table, self._headings = read_roles(path, _SPELLINGS, options)
        table = self._table
        if not self._headings.keys() & {"advertiser", "campaign", "offer"}:
            raise table.no_column("offer")
        if (rows := table.frame.height) > MOST_ROWS:
            raise Refusal(f"{table.name} has {rows:,} rows, and the limit is {MOST_ROWS:,}.")
        if unknown := [name for name in table.header if name not in self._headings.values()]:
            note(f"{table.name}: these columns are not read: {listed(map(repr, unknown), 20)}.")
        self.rows = rows
        self.cells = {name: self._values(name) for name in self._headings}

    def column(self, name: str) -> list[Any]:
        return self.cells.get(name) or [None] * self.rows

    def refusal(self, row: int, column: str, cause: object) -> Refusal:
        return Refusal(f"{self._table.where(row, self._headings.get(column, column))}: {cause}")

    def line(self, row: int) -> str:
        return self._table.place(row).rpartition(", ")[2]

    def _values(self, name: str) -> list[Any]:
        table, heading = self._table, self._headings[name]
        form: Form = "text" if name in NAMES else SETTINGS[name].form
        if form == "money":
            micros = micros_in(table, heading, name)
            amounts = {own: format_micros(own) for own in micros.drop_nulls().unique()}
            return list(map(amounts.get, micros))
        text = table.column(heading).cast(pl.String).replace("", None)
        if form == "flag":
            flags = to_booleans(text)
            refuse(table, unread(text, flags), heading, "'{}' is not yes or no.")
            return flags.to_list()
        if form == "moment":
            return self._moments(heading, text)
        if form == "json":
            return [cell and self._json(row, name, cell) for row, cell in enumerate(text)]
        return (text.str.to_lowercase() if form == "word" else text).to_list()

    def _moments(self, heading: str, text: pl.Series) -> list[str | None]:
        """A spreadsheet's date is a time at midnight. As an end, a date includes its day."""
        cells: list[str | None] = text.to_list()
        rows = (~text.str.contains(_ISO.pattern)).arg_true().to_numpy()
        if len(rows):
            for row, time in zip(rows, self._table.take(rows).times(heading), strict=True):
                cells[row] = time and time.isoformat().removesuffix("T00:00:00")
        return cells

    def _json(self, row: int, name: str, cell: str) -> Any:
        try:
            return json.decode(cell)
        except (DecodeError, RecursionError) as error:
            cause = f'It must be JSON, such as {{"color": "red"}}. {error}.'
            raise self.refusal(row, name, cause) from None

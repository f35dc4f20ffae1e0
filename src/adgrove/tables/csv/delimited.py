"""CSV and its relatives, read in blocks so that memory holds little more than the result."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from typing import cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from adgrove.errors import AdgroveError
from adgrove.tables.cells import listed
from adgrove.tables.csv.blocks import Block, OpenQuote, Types, parse_block, text_columns
from adgrove.tables.csv.footer import split_footer
from adgrove.tables.csv.layout import Layout, find_layout
from adgrove.tables.formats.frames import check_distinct
from adgrove.tables.options import MAX_CELL_CHARACTERS, ReadOptions, Wanted
from adgrove.tables.table import Table
from adgrove.tables.types.convert import first_true, unread
from adgrove.tables.types.infer import CODE, with_types
from adgrove.tables.types.narrow import Parts

_GAPS = {"", "NA", "NaN", "null", "NULL"}
_PLAIN: dict[type[pl.DataType], re.Pattern[str]] = {
    dtype: re.compile(cell)
    for dtype, cell in (
        (pl.Int64, r"-?(?:0|[1-9][0-9]{0,17})"),
        (pl.Float64, r"-?(?:0|[1-9][0-9]{0,17})(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,3})?"),
        (pl.Boolean, r"(?i:true|false)"),
    )
}
_SHORT_BLOCK_BYTES = 1 << 20
_WIDE_COLUMNS = 100

_Part = tuple[pl.DataFrame, NDArray[np.int64]]  # Rows, and the line of each.


def read_delimited(
    blocks: Iterable[bytes],
    name: str,
    wanted: Wanted,
    options: ReadOptions,
    separator: str | None = None,
) -> Table:
    reading, stream = _begin(blocks, name, wanted, options, separator)
    table = reading.whole(stream)
    if reading.lost_text:
        table = _Reading(reading.layout, name, wanted, reading.types).whole(iter(blocks))
    return with_types(table, wanted)


def delimited_batches(
    blocks: Iterable[bytes], name: str, wanted: Wanted, options: ReadOptions
) -> Iterator[Table]:
    """Yield each block as a table, typed by its own values."""
    reading, stream = _begin(blocks, name, wanted, options)
    for frame, lines in reading.parts(stream):
        yield with_types(reading.table(frame, lines), wanted)


def _begin(
    blocks: Iterable[bytes],
    name: str,
    wanted: Wanted,
    options: ReadOptions,
    separator: str | None = None,
) -> tuple["_Reading", Iterator[bytes]]:
    stream = iter(blocks)
    first = next(stream, b"")
    layout = find_layout(first, name, wanted.expected, options, separator)
    check_distinct(name, filter(wanted.keeps, layout.names))
    return _Reading(layout, name, wanted, _plain_types(layout, wanted)), chain([first], stream)


def _plain_types(layout: Layout, wanted: Wanted) -> Types:
    """Guess which columns Polars can convert as it parses. The rest are read as text."""
    types: Types = {str(position): pl.String for position in range(len(layout.names))}
    columns = zip(layout.names, zip(*layout.sample, strict=True), strict=False)
    for position, (name, cells) in enumerate(columns):
        if wanted.keeps(name) and not wanted.as_text(name):
            distinct = set(cells) - _GAPS
            fitting = (
                dtype for dtype, plain in _PLAIN.items() if all(map(plain.fullmatch, distinct))
            )
            dtype = next(fitting, pl.String)
            if distinct <= {"0", "1"} and len(types) >= _WIDE_COLUMNS:
                dtype = pl.Int8  # Less to write, where most of a file is flags.
            if dtype != pl.Float64 or layout.options.decimal == ".":
                types[str(position)] = dtype
    return types


class _Reading:
    """One pass over a file."""

    def __init__(self, layout: Layout, name: str, wanted: Wanted, types: Types) -> None:
        self.types = types
        self.lost_text = False
        """Whether a column proved to be text after some of it was converted."""
        self.layout, self._name = layout, name
        self._kept = {str(at): n for at, n in enumerate(layout.names) if wanted.keeps(n)}
        self._notes: tuple[str, ...] = ()
        if layout.options.row_labels:
            self._kept.pop("0", None)
        elif "0" in self._kept and layout.has_index and not wanted.names(layout.names[0]):
            del self._kept["0"]
            self._notes = ("Left out the first column, which has no name and numbers the rows.",)
        self._line = layout.first_line
        self._skipped: dict[str, list[int]] = {
            "title": layout.titles,
            "comment": [],
            "empty": [],
            "short or long": [],
            "total or note": [],
        }

    def whole(self, blocks: Iterator[bytes]) -> Table:
        frames, numbers = Parts(self._name), []
        for frame, lines in self.parts(blocks):
            if self._kept:
                frames.add(frame)
            numbers.append(lines)
        lines = np.concatenate(numbers)
        return self.table(frames.joined() if self._kept else pl.DataFrame(height=len(lines)), lines)

    def parts(self, blocks: Iterator[bytes]) -> Iterator[_Part]:
        """Yield at least one part."""
        data = next(blocks)[self.layout.first_byte :]
        for following in blocks:
            try:
                # The footer is sought in the last block, so that must not be a scrap.
                if data and len(following) >= _SHORT_BLOCK_BYTES:
                    part, data = self._parsed(data), b""
                    yield part
            except OpenQuote:
                if len(data) > 2 * len(following) + MAX_CELL_CHARACTERS:
                    raise
            data += following
        end, footer = split_footer(data, self.layout, self._name)
        nothing = pl.DataFrame(schema=list(self._kept)), np.zeros(0, np.int64)
        part = self._parsed(data[:end]) if end else nothing
        self._skipped["total or note"] = [self._line + offset for offset in footer]
        self._notes += tuple(
            f"{self._name}: skipped {_rows_at(lines, kind)}."
            for kind, lines in self._skipped.items()
            if lines
        )
        yield part

    def _parsed(self, data: bytes) -> _Part:
        block = parse_block(data, self._line, self.types, self.layout, self._name)
        frame, lines = self._without_empty_rows(block)
        self._check_cell_sizes(frame, lines)
        if len(self._kept) < frame.width:
            frame = frame[list(self._kept)] if self._kept else pl.DataFrame(height=len(lines))
        typed = [self._typed(c) for c in text_columns(frame) if self.types[c.name] != pl.String]
        self._skipped["comment"] += block.comments
        self._skipped["short or long"] += block.ragged
        self._line = block.next_line
        return frame.with_columns(typed) if typed else frame, lines

    def _without_empty_rows(self, block: Block) -> _Part:
        frame, lines = block.frame, block.lines
        if not all(column.has_nulls() for column in frame):
            return frame, lines
        empty = frame.select(pl.all_horizontal(pl.all().is_null())).to_series().to_numpy()
        self._skipped["empty"] += lines[empty].tolist()
        return frame.filter(~empty), lines[~empty]

    def _check_cell_sizes(self, frame: pl.DataFrame, lines: NDArray[np.int64]) -> None:
        for column in text_columns(frame):
            if _may_hold_a_long_cell(column):
                row = first_true(column.str.len_chars() > MAX_CELL_CHARACTERS)
                if row is not None:
                    raise AdgroveError(
                        f"{self._name}, line {lines[row]}, column "
                        f"{self.layout.names[int(column.name)]!r}: the cell has over "
                        f"{MAX_CELL_CHARACTERS:,} characters, which is the limit."
                    )

    def _typed(self, text: pl.Series) -> pl.Series:
        """Convert a column that was expected to be plain, or else give it up as text."""
        for values in self._conversions(text):
            if not unread(text, values).any() and (values.count() or not text.count()):
                self.types[text.name] = type(values.dtype)
                return values
        self.types[text.name] = pl.String
        self.lost_text |= self._line > self.layout.first_line
        return text

    def _conversions(self, text: pl.Series) -> Iterator[pl.Series]:
        if self.types[text.name] == pl.Boolean:
            words = {"true": True, "false": False}
            yield text.str.to_lowercase().replace_strict(
                words, default=None, return_dtype=pl.Boolean
            )
        elif not text.str.contains(CODE).any():
            if self.types[text.name] == pl.Int8:
                yield text.cast(pl.Int8, strict=False)
            if self.types[text.name].is_integer():
                yield text.cast(pl.Int64, strict=False)
            if self.layout.options.decimal == ".":
                yield text.cast(pl.Float64, strict=False)

    def table(self, frame: pl.DataFrame, lines: NDArray[np.int64]) -> Table:
        layout, frame.columns = self.layout, list(self._kept.values())
        padding = [n for n in layout.unnamed if n in frame and not frame[n].count()]
        header = [name for name in layout.names if name not in padding]
        frame = frame.drop(padding) if padding else frame
        return Table(frame, self._name, header, layout.options, lines, self._notes)


def _may_hold_a_long_cell(text: pl.Series) -> bool:
    if text.estimated_size() <= MAX_CELL_CHARACTERS:
        return False
    return cast(int, text.str.len_bytes().max() or 0) > MAX_CELL_CHARACTERS


def _rows_at(lines: list[int], kind: str) -> str:
    """Such as "3 title rows (lines 1-2, 4)"."""
    runs = [
        [line for _, line in run] for _, run in groupby(enumerate(lines), lambda p: p[1] - p[0])
    ]
    spans = [str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs]
    plural = "s" if len(lines) > 1 else ""
    return f"{len(lines):,} {kind} row{plural} (line{plural} {listed(spans)})"

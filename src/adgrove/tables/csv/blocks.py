"""One block of delimited text to a frame.

Polars parses a clean block quickly, but it pads short rows, reads 007 as 7 and knows no line
numbers. So its result counts only if it accounts for the block's bytes. Any other block goes
through the standard library's reader, which is slow and says where each row is.
"""

import re
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from adgrove.errors import AdgroveError
from adgrove.tables.cells import tidied
from adgrove.tables.csv.byte_scan import scan_bytes
from adgrove.tables.csv.layout import Layout, Row, split_rows
from adgrove.tables.csv.streams import count_byte

Types = dict[str, type[pl.DataType]]

_RETRIES = 4
_ZLIB_STARTS = (b"x^", b"x\x01", b"x\xda")  # Valid text, which Polars would try to unzip.
_FAILURE = re.compile(
    r"parse `(?P<fraction>-?\d*\.\d+`)?.*?\(column number (?P<column>\d+)\)", re.S
)


class Block(NamedTuple):
    frame: pl.DataFrame
    """Columns are named by position, since a header may repeat a name."""
    lines: NDArray[np.int64]
    next_line: int
    comments: list[int]
    ragged: list[int]
    """The lines of rows that were left out for having too few or too many cells."""


def parse_block(data: bytes, first_line: int, types: Types, layout: Layout, name: str) -> Block:
    """Each column comes back as its type in `types`, which may be widened, or as tidied text."""
    return _quickly(data, first_line, types, layout) or _carefully(data, first_line, layout, name)


def _quickly(data: bytes, first_line: int, types: Types, layout: Layout) -> Block | None:
    separator = layout.separator
    if not separator.isascii() or data.startswith(_ZLIB_STARTS):
        return None
    spaced = separator == " "
    if spaced and any(mark in data for mark in (b"#", b"%", b"\t")):
        return None
    if spaced and b'"' not in data:
        data = data.replace(b" \n", b"\n")
    scan, frame = scan_bytes(data, separator), _with_polars(data, types, layout)
    if frame is not None and not _zeros_are_in_text(frame, scan.zero_led, separator):
        frame = _with_polars(data, dict.fromkeys(types, pl.String), layout)
    if frame is None or (spaced and any(frame.null_count().row(0))):
        return None
    text = text_columns(frame)
    if frame.to_series(-1).has_nulls():  # Which may be the padding of a short row.
        inside_cells = count_byte(data, separator) - frame.height * (frame.width - 1)
        if inside_cells and inside_cells != sum(_occurrences(c, separator).sum() for c in text):
            return None
    lines, line_count = np.arange(first_line, first_line + frame.height), frame.height
    if b'"' in data:
        line_count = count_byte(data, "\n") + (not data.endswith(b"\n"))
    if line_count != frame.height:
        breaks = sum(_occurrences(column, "\n") for column in text)
        lines += np.cumsum(breaks) - breaks
    if b"\r" in data and any(column.str.contains("\r", literal=True).any() for column in text):
        return None
    if scan.untidy and text:
        if any(column.str.contains('^ +"').any() for column in text):
            return None
        frame = frame.with_columns(tidied(pl.col(column.name)) for column in text)
    return Block(frame, lines, first_line + line_count, [], [])


def text_columns(frame: pl.DataFrame) -> list[pl.Series]:
    return [frame.to_series(at) for at, dtype in enumerate(frame.dtypes) if dtype == pl.String]


def _occurrences(column: pl.Series, mark: str) -> NDArray[np.int64]:
    return column.str.count_matches(mark, literal=True).fill_null(0).cast(pl.Int64).to_numpy()


def _zeros_are_in_text(frame: pl.DataFrame, zero_led: int, separator: str) -> bool:
    """Return whether no cell such as 007 was read as a number."""
    if not zero_led:
        return True
    edge = f"\\x{ord(separator):02x}"
    counts = frame.select(pl.col(pl.String).str.count_matches(f'(?:^|[{edge}"\n])0[0-9]').sum())
    return counts.width > 0 and sum(counts.row(0)) == zero_led


def _with_polars(data: bytes, types: Types, layout: Layout) -> pl.DataFrame | None:
    """Parse, widening the columns whose values turn out not to fit their type."""
    schema = dict(types)
    for attempt in range(_RETRIES + 1):
        try:
            return pl.read_csv(data, has_header=False, separator=layout.separator, schema=schema)
        except pl.exceptions.PolarsError as error:
            failure = _FAILURE.search(str(error))
        if not failure or schema.get(key := str(int(failure["column"]) - 1)) in (None, pl.String):
            return None
        if attempt == _RETRIES - 1:
            schema = dict.fromkeys(schema, pl.String)
        elif failure["fraction"] and schema[key].is_integer() and layout.options.decimal == ".":
            schema[key] = types[key] = pl.Float64
        else:
            schema[key] = pl.String
    return None


def _carefully(data: bytes, first_line: int, layout: Layout, name: str) -> Block:
    width, rows, comments, ragged = len(layout.names), [], [], []
    # A last row of our own shows where the block ends, and whether a quote is still open there.
    text = data.decode() + ("\0" if data.endswith((b"\n", b"\r")) else "\n\0")
    *found, last = split_rows(text, layout.separator, name, first_line)
    if last.cells != ["\0"]:
        raise OpenQuote(f"{name}, line {last.line}: a quote is opened and never closed.")
    for row in found:
        fits = len(row.cells) == width or (
            len(row.cells) > width and not "".join(row.cells[width:]).strip()
        )
        if row.is_comment and (layout.separator == " " or not fits):
            comments.append(row.line)
        elif fits:
            rows.append(row)
        elif row.filled and len(row.cells) < width and layout.options.pad_short_rows:
            rows.append(Row(row.line, row.cells + [""] * (width - len(row.cells))))
        elif row.filled and layout.options.skip_bad_rows:
            ragged.append(row.line)
        elif row.filled:
            raise _ragged(row, layout, name)
    columns = zip(*(row.cells for row in rows), strict=False) if rows else [()] * width
    keys = [str(position) for position in range(width)]
    frame = pl.DataFrame([pl.Series(k, c, pl.String) for k, c in zip(keys, columns, strict=False)])
    lines = np.array([row.line for row in rows], np.int64)
    frame = frame.select(tidied(pl.col(key)) for key in keys)
    return Block(frame, lines, last.line, comments, ragged)


class OpenQuote(AdgroveError):
    """The block ends inside a quoted cell, which the next block may close."""


def _ragged(row: Row, layout: Layout, name: str) -> AdgroveError:
    cells, width = len(row.cells), len(layout.names)
    other = "the header" if layout.options.header else "the first row"
    message = f"{name}, line {row.line}: {other} has {width} cells and this row has {cells}."
    if cells == width + 1 and not layout.sample and layout.options.header:
        return AdgroveError(
            f"{message} So do the rows after it. If each starts with a label that the header "
            "leaves out, give --row-labels."
        )
    message += " To leave out such rows, give --skip-bad-rows."
    if cells > width:
        message += f" Text that holds {layout.separator!r} needs double quotes around it."
    else:
        message += " If only empty cells are missing from their ends, give --pad-short-rows."
    return AdgroveError(message)

"""JSON Lines, and a JSON array of objects."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from adgrove.errors import AdgroveError
from adgrove.tables.cells import listed
from adgrove.tables.csv.streams import TextBlocks, count_byte
from adgrove.tables.formats.frames import assemble, flattened, from_records
from adgrove.tables.options import ReadOptions, Wanted
from adgrove.tables.table import Table
from adgrove.tables.types.narrow import Parts

STARTS_AS_JSON = re.compile(rb'\s*(?:\{\s*["}]|\[\s*[{\]])')


def read_json(blocks: TextBlocks, name: str, wanted: Wanted, options: ReadOptions) -> Table:
    if blocks.first.lstrip().startswith(b"["):
        return from_records(_decode(b"".join(blocks), name), name, wanted, options)
    try:
        frame = _with_polars(blocks, name)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
        frame = None  # Such as a key that is a list in one row and a number in the next.
    if frame is not None:
        table = assemble(frame.get_columns(), frame.height, name, wanted, options)
        return replace(table, lines=np.arange(1, frame.height + 1))
    notes: list[str] = []
    lines, records = zip(*json_lines(blocks, name, options, notes), strict=True)
    table = from_records(records, name, wanted, options)
    return replace(table, lines=np.array(lines), notes=tuple(notes))


def _with_polars(blocks: Iterable[bytes], name: str) -> pl.DataFrame | None:
    """Give up on empty lines between rows, which would put line numbers out."""
    parts = Parts(name)
    ended = False
    for block in blocks:
        frame = pl.read_ndjson(block, infer_schema_length=None)
        trailing = block.count(b"\n", block.rfind(b"}"))
        newlines = count_byte(block, "\n") - trailing
        if ended or not frame.width or frame.height != newlines + 1:
            return None
        ended = trailing > 1
        columns = list(flattened(frame.get_columns()))
        if any(c.dtype == pl.String and c.str.starts_with('{"').any() for c in columns):
            return None  # Where a key holds objects and text, Polars makes text of the objects.
        parts.add(pl.DataFrame(columns))
    return parts.joined()


def json_lines(
    blocks: Iterable[bytes], name: str, options: ReadOptions, notes: list[str]
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each object with its line number."""
    lines = (line for block in blocks for line in block.splitlines())
    bad, has_rows = [], False
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = _decode(line, f"{name}, line {number}")
            if not isinstance(record, dict):
                raise AdgroveError(f"{name}, line {number}: expected a JSON object.")
        except AdgroveError as error:
            if not options.skip_bad_rows:
                raise AdgroveError(
                    f"{error} To leave out such rows, give --skip-bad-rows."
                ) from None
            bad.append(str(number))
        else:
            has_rows = True
            yield number, record
    if bad and not has_rows:
        raise AdgroveError(f"{name}: no line is a JSON object.")
    if bad:
        notes.append(f"{name}: skipped lines of broken JSON: {listed(bad)}.")


def _decode(text: bytes, place: str) -> Any:
    try:
        return json.loads(text)  # Unlike stricter parsers, it reads the NaN that Python writes.
    except json.JSONDecodeError as error:
        line = f", line {error.lineno}" if error.lineno > 1 else ""
        raise AdgroveError(f"{place}{line}: not valid JSON ({error.msg}).") from None
    except (RecursionError, ValueError):
        raise AdgroveError(
            f"{place}: the JSON is nested too deeply or has a huge number."
        ) from None

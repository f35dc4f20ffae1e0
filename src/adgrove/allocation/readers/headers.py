"""Bids, queries and edges may have no header, so their files are looked at before they are read."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from os import PathLike
from os.path import isfile
from pathlib import Path
from typing import Any

from adgrove.tables import Source, fold_name
from adgrove.tables.csv.streams import TextBlocks, opened
from adgrove.tables.formats.folders import is_pipe

TOP_LINES = 20  # A header is sought this far down.
SEPARATOR = r"[,;\t|]"


@contextmanager
def rereadable(source: Source) -> Iterator[Any]:
    """Yield the source or, for a pipe, a file of the same name that holds what it held."""
    if not (isinstance(source, str | PathLike) and is_pipe(Path(source))):
        yield source
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, Path(source).name)
        with opened(source) as pipe, path.open("wb") as copy:
            shutil.copyfileobj(pipe, copy)
        yield path


def _is_one_file(path: str | PathLike[str]) -> bool:
    return isfile(Path(path).expanduser())  # noqa: PTH113  # Unlike Path's, it never raises.


def names_its_columns(path: str | PathLike[str]) -> bool:
    return has_extension(path, "parquet|pq|jsonl?|ndjson")


def is_workbook(path: str | PathLike[str]) -> bool:
    return has_extension(path, "xls[xmb]?|ods")


def has_extension(path: str | PathLike[str], pattern: str) -> bool:
    return bool(re.search(rf"\.(?:{pattern})(?:\.gz)?$", str(path), re.IGNORECASE))


def top_lines(path: str | PathLike[str]) -> list[str] | None:
    """Return the first lines that hold text, or None for a source that is not one text file."""
    if is_workbook(path) or names_its_columns(path) or not _is_one_file(path):
        return None
    with opened(path) as file:
        lines = filter(bytes.strip, TextBlocks(file, str(path)).first.splitlines())
        return [line.decode().rstrip() for line in islice(lines, TOP_LINES)]


def names_in(line: str, separator: str = SEPARATOR) -> set[str]:
    """Return a line's cells, in the form in which the names of columns are compared."""
    return {fold_name(cell.strip("\"' ")) for cell in re.split(separator, line)} - {""}

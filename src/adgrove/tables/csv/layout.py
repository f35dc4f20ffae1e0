"""Finding the table in a text file: its separator, its header, and the rows around it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal, NamedTuple

from adgrove.errors import AdgroveError
from adgrove.tables.cells import MISSING_WORDS, unguarded
from adgrove.tables.options import (
    MAX_CELL_CHARACTERS,
    ReadOptions,
    check_size,
    fold_name,
    literal_name,
)
from adgrove.tables.types.convert import NUMBER, decimal_mark

_SEPARATORS = "\t;,| "  # The earlier wins a tie: "1,5;2,5" has two cells.
_SAMPLE_LINES = 100
_SAMPLE_BYTES = 1 << 18
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)
_YEAR = re.compile(r"(?:19|20)[0-9]{2}")


class Row(NamedTuple):
    line: int
    """Where the row starts, counted from 1."""
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [text for cell in self.cells if (text := cell.strip())]

    @property
    def is_comment(self) -> bool:
        return bool(self.cells) and self.cells[0].startswith(("#", "%"))


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]
    unnamed: frozenset[str]
    """Columns that have a number for a name because their header cell is empty."""
    first_line: int
    first_byte: int
    sample: list[list[str]]
    titles: list[int]
    options: ReadOptions

    @property
    def has_index(self) -> bool:
        """Whether the first column only numbers the rows, as pandas, Dask and R write it."""
        numbers = {row[0].strip() for row in self.sample if row[0].strip().isdecimal()}
        return self.names[0] in self.unnamed and 0 < len(numbers) == len(self.sample)


def split_rows(text: str, separator: str, name: str, first_line: int = 1) -> Iterator[Row]:
    """Yield every row, empty ones too. Runs of blanks are one separator, where that is a space."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    lines: Iterator[str] = io.StringIO(text, newline="")
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = first_line
    try:
        for cells in reader:
            yield Row(line, cells)
            line = first_line + reader.line_num
    except csv.Error:
        raise AdgroveError(
            f"{name}, line {line}: a cell has over {MAX_CELL_CHARACTERS:,} characters, which is "
            "the limit. Is a closing quote missing?"
        ) from None


def find_layout(
    block: bytes,
    name: str,
    expected: frozenset[str],
    options: ReadOptions,
    separator: str | None = None,
) -> Layout:
    """Work out the layout from the first block of a file."""
    lines = _first_lines(block)
    text = b"".join(lines).decode()
    declared = _SEP_LINE.fullmatch(lines[0].decode()) if lines else None
    separator = declared[1] if declared else separator
    separators = separator or [mark for mark in _SEPARATORS if mark in text]
    numbered = bool(expected) and all(map(str.isdecimal, expected))
    guesses = [
        _Guess(text, mark, name, bool(declared), frozenset() if numbered else expected)
        for mark in separators or ","
    ]
    headerless = numbered or options.header is False
    guess = max(guesses, key=lambda guess: guess.merit(headerless))
    if not separator and not guess.merit(headerless)[1]:  # One column.
        guess = _Guess(text, ",", name, False, expected)
        guess.width = 1
    if not guess.rows:
        raise AdgroveError(f"{name} is empty.")
    start = guess.header_position(options.header)
    has_header = options.header
    if has_header is None:
        has_header = bool(guess.matches) or _is_header(guess.rows[start:], numbered)
    if not has_header:
        start = guess.header_position(False)
    body = guess.rows[start + has_header :]
    names, unnamed = _names(guess.rows[start].cells, has_header, guess.width, options)
    check_size(name, columns=len(names))
    first_line = body[0].line if body else len(lines) + 1
    sample = [row.cells for row in body if len(row.cells) == len(names)]
    decimal = options.decimal or _decimal_mark(sample, guess.separator)
    return Layout(
        separator=guess.separator,
        names=names,
        unnamed=unnamed,
        first_line=first_line,
        first_byte=sum(map(len, lines[: first_line - 1])),
        sample=sample,
        titles=[row.line for row in guess.rows[:start]],
        options=replace(options, header=has_header, decimal=decimal),
    )


def _first_lines(block: bytes) -> list[bytes]:
    lines: list[bytes] = []
    size = 0
    for line in _LINE.finditer(block):
        lines.append(line[0])
        size += len(line[0])
        enough = len(lines) >= (_SAMPLE_LINES if size < _SAMPLE_BYTES else _SAMPLE_LINES // 5)
        if enough and line[0].strip()[:1] not in b"#%":
            break
    return lines


class _Guess:
    """The first rows of a file, split with one of the possible separators."""

    def __init__(
        self, text: str, separator: str, name: str, has_sep_line: bool, expected: frozenset[str]
    ) -> None:
        self.separator = separator
        rows = islice(split_rows(text, separator, name), has_sep_line, None)
        self.rows = [row for row in rows if any(map(str.strip, row.cells))]
        uncommented = [row for row in self.rows if not row.is_comment]
        self._table_rows = uncommented if len(uncommented) > 1 or separator == " " else self.rows
        widths = Counter(len(row.cells) for row in self._table_rows)
        # Titles can outnumber the rows of a short report, and have one cell.
        self.width = max(widths, key=lambda width: (width > 1, widths[width]), default=1)
        self._agreeing = widths[self.width] if self.width > 1 else 0
        self.matches, self._named_row = self._best_match(expected)

    def _best_match(self, expected: frozenset[str]) -> tuple[int, int]:
        """Return how many expected names one row holds at most, and the first such row."""
        best, position, after_full_row = (0, False), 0, False
        for index, row in enumerate(self.rows if expected else ()):
            count = len(expected.intersection(map(fold_name, map(unguarded, row.cells))))
            full = not self._is_title(row, True)
            # One name below a full row is a value that happens to be spelled like a column.
            if (count, full) > best and count > after_full_row:
                best, position = (count, full), index
            after_full_row |= full
            if best == (len(expected), True) or (after_full_row and index > _SAMPLE_LINES // 3):
                break
        return best[0], position

    def merit(self, headerless: bool) -> tuple[int, int]:
        if self.matches and len(self.rows[self._named_row].cells) == 1:
            return self.matches, 0
        if self.separator != " ":
            return self.matches, 2 * self._agreeing
        # Ordinary text has spaces, so they count for less, and only in a regular table.
        regular = 2 * self._agreeing > len(self._table_rows) and (
            headerless or self.matches or len(self._table_rows[0].cells) > 1
        )
        # They also split `Bid (USD)` into an expected name, so more matches prove nothing.
        return min(self.matches, 1), self._agreeing + 1 if regular else 0

    def header_position(self, header: bool | None) -> int:
        """Return the position of the table's first row, below any titles."""
        if self.matches and header is not False:
            return self._named_row
        rows = enumerate(self.rows)
        return next((at for at, row in rows if not self._is_title(row, header is not False)), 0)

    def _is_title(self, row: Row, above_header: bool) -> bool:
        filled = row.filled
        if row.is_comment and (self.separator == " " or len(filled) < max(self.width, 2)):
            return self.width > 1
        if self.width == 1 or NUMBER.match(filled[0]):
            return False
        if not above_header:
            return len(filled) == 1 and " " in filled[0] and bool(row.cells[0])
        unnamed_index = not row.cells[0].strip()
        return 2 * (len(filled) + unnamed_index) <= self.width and (
            len(filled) <= 2 or len(row.cells) < self.width
        )


def _is_header(rows: list[Row], numbered: bool) -> bool:
    """Judge a first row that holds none of the expected names by how it differs from the rest."""
    first = [cell.strip() for cell in rows[0].cells]
    if len(first) > 2 and [cell for cell in first if cell] == [
        str(position) for position in range(len(first) - (not first[0]))
    ]:
        return True  # As pandas writes a frame made from an array.
    words_over_numbers = numbers_over_numbers = False
    for position, cell in enumerate(first):
        below = [row.cells[position].strip() for row in rows[1:6] if position < len(row.cells)]
        if cell.lower() not in MISSING_WORDS and any(map(NUMBER.match, below)):
            numbers_over_numbers |= bool(NUMBER.match(cell))
            words_over_numbers |= not NUMBER.match(cell) and all(map(NUMBER.match, below))
    if words_over_numbers:
        return True
    has_years = len(set(first)) == len(first) and all(
        _YEAR.fullmatch(cell) for cell in first[1:] if NUMBER.match(cell)
    )
    return not numbered and (not numbers_over_numbers or (has_years and not NUMBER.match(first[0])))


def _names(
    cells: list[str], has_header: bool, width: int, options: ReadOptions
) -> tuple[list[str], frozenset[str]]:
    if not has_header:
        return [str(number + 1) for number in range(len(cells))], frozenset()
    names = [literal_name(unguarded(cell)) for cell in cells]
    if options.row_labels:
        names.insert(0, "")
    while len(names) > width and not names[-1]:
        names.pop()
    unnamed = {at: str(at + 1) for at, name in enumerate(names) if not name}
    unnamed = {at: f"column {n}" if n in names else n for at, n in unnamed.items()}
    return [unnamed.get(at, name) for at, name in enumerate(names)], frozenset(unnamed.values())


def _decimal_mark(sample: list[list[str]], separator: str) -> Literal[".", ","] | None:
    """Where commas separate cells, programs write points, unless the file shows otherwise."""
    if separator == "," and not any("," in "".join(cells) for cells in sample):
        return "."
    shown = decimal_mark({cell.strip() for cells in sample for cell in cells})
    return shown or ("." if separator == "," else None)

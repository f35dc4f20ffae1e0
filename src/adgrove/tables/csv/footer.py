"""Finding the totals and notes below a table."""

import re
from collections.abc import Iterator
from itertools import islice

from adgrove.tables.cells import BLANKS, MISSING_WORDS
from adgrove.tables.csv.layout import Layout, Row, split_rows
from adgrove.tables.options import MAX_CELL_CHARACTERS
from adgrove.tables.types.convert import NUMBER

_ROWS_ABOVE = 1000
_TOTAL = re.compile(
    r"(?i)(?:grand |sub-?)?(?:totals?|totale|totaal|sum|summe|gesamt)(?:$|(?P<of>\s*:)| - )"
)
_FOOTNOTE = re.compile(
    r"(?i)©|copyright|all rights reserved|^\(?\d+ rows?\b"
    r"|^(?:source|notes?|generated|exported|downloaded|end of)[: ]"
)


def split_footer(block: bytes, layout: Layout, name: str) -> tuple[int, list[int]]:
    """Return where the last block's rows end, and which lines after that hold text, from 0."""
    end, footer = len(block), []
    tail = _rows_backwards(block, layout.separator, name)
    for start, row in tail:
        above = islice(_rows_backwards(block, layout.separator, name, start), _ROWS_ABOVE)
        if row.filled and not _is_footer(row, (row for _, row in above), len(layout.names)):
            break
        end = start
        footer.append(bool(row.filled))
    return end, [offset for offset, has_text in enumerate(reversed(footer)) if has_text]


def _rows_backwards(
    block: bytes, separator: str, name: str, end: int | None = None
) -> Iterator[tuple[int, Row]]:
    end = len(block) if end is None else end
    while end:
        start = block.rfind(b"\n", 0, end - 1) + 1
        line = block[start:end]
        if line.count(b'"') % 2 or b"\r" in line.rstrip():  # Part of a longer row, or several.
            return
        if len(line) > MAX_CELL_CHARACTERS:  # No footer, and the parser knows its line number.
            return
        yield start, next(split_rows(line.decode(), separator, name))
        end = start


def _is_footer(row: Row, above: Iterator[Row], width: int) -> bool:
    if width == 1:
        return False
    if _has_total_label(row):
        return _is_total(row, list(above), width)
    filled = row.filled
    if len(row.cells) == width and (len(filled) > 1 or not row.cells[0].strip()):
        return False
    set_apart = " " in filled[0] and not NUMBER.match(filled[-1]) and not next(above, row).filled
    return set_apart or bool(_FOOTNOTE.search(" ".join(filled)))


def _has_total_label(row: Row) -> bool:
    """A report that is split by device or day has that in front of "Total: Account"."""
    labels = [_TOTAL.match(cell) for cell in row.filled[:3]]
    return any(label and (label["of"] or not at) for at, label in enumerate(labels))


def _is_total(row: Row, above: list[Row], width: int) -> bool:
    """An offer, an advertiser or a keyword may be called Total too."""
    if len(row.cells) != width:
        return True
    label, *figures = row.filled
    if _has_only_numbers(figures) and _TOTAL.match(label):
        return ":" in label or not any(label in earlier.filled for earlier in above)
    data = [
        r.cells for r in above if len(r.cells) == width and r.filled and not _has_total_label(r)
    ]
    blank = [position for position, cell in enumerate(row.cells) if cell.strip() in BLANKS]
    return any(all(cells[position].strip() not in BLANKS for cells in data) for position in blank)


def _has_only_numbers(cells: list[str]) -> bool:
    return all(NUMBER.match(cell) or cell.lower() in MISSING_WORDS for cell in cells)

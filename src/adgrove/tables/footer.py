"""Finding the totals and notes below a table."""

import re
from collections.abc import Iterator
from itertools import islice

from adgrove.tables.cells import BLANKS, MISSING_WORDS
from adgrove.tables.convert import NUMBER
from adgrove.tables.layout import Layout, Row, split_rows

_ROWS_ABOVE = 1000
_TOTAL = re.compile(
    r"(?i)(?:grand |sub-?)?(?:totals?|totale|totaal|sum|summe|gesamt)(?:$|(?P<of>\s*:| - ))"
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
        yield start, next(split_rows(line.decode(), separator, name))
        end = start


def _is_footer(row: Row, above: Iterator[Row], width: int) -> bool:
    filled = row.filled
    if width == 1:
        return False
    if len(filled) == 1 or len(row.cells) != width:
        text = " ".join(filled)
        if _FOOTNOTE.search(text) and (len(row.cells) != width or row.cells[0].strip()):
            return True
        if " " in filled[0] and not next(above, row).filled and not NUMBER.match(filled[-1]):
            return True
    # A report that is split by device or day has that in front of "Total: ...".
    if any((total := _TOTAL.match(cell)) and total["of"] for cell in filled[:3]):
        return (
            len(row.cells) != width
            or any(cell.strip() in BLANKS for cell in row.cells)
            or (_has_only_numbers(filled[1:]) and not any(filled[0] in r.filled for r in above))
        )
    if not _TOTAL.match(filled[0]) or not _has_only_numbers(filled[1:]):
        return False
    # An offer or an advertiser may be called Total.
    return not any(filled[0] in earlier.filled for earlier in above)


def _has_only_numbers(cells: list[str]) -> bool:
    return all(NUMBER.match(cell) or cell.lower() in MISSING_WORDS for cell in cells)

"""Reading the keywords of a table of bids, with their match types."""

from typing import NamedTuple

import numpy as np
import polars as pl

from adgrove.allocation.readers.column_values import numbered, required_text
from adgrove.budgets.keywords.syntax import MatchType, row_keyword
from adgrove.errors import AdgroveError
from adgrove.runtime.arrays import Ints
from adgrove.runtime.notes import note
from adgrove.tables import Table

_IS_NEGATIVE = -1
_JOINT = "\0"


class RowKeywords(NamedTuple):
    keywords: dict[str, int]  # Those that are bid on, each with its number.
    bid_rows: Ints  # The rows that are not negative.
    numbers: Ints  # For each of those rows.
    negatives: dict[int, list[str]]  # By advertiser.


def read_keywords(
    table: Table, column: str, match_type: str | None, advertiser: Ints
) -> RowKeywords:
    """`advertiser` has a number for each row."""
    cells = required_text(table, column, "keyword")
    types = table.column(match_type).cast(pl.String).fill_null("") if match_type else ""
    written, places = numbered(types + _JOINT + cells)
    keywords: dict[str, int] = {}
    texts, numbers, counts = [], [], dict.fromkeys(reversed(MatchType), 0)
    for place, joined in enumerate(written):
        stated, _, cell = joined.partition(_JOINT)
        try:
            keyword = row_keyword(cell, stated)
        except AdgroveError as error:
            row = int((places == place).argmax())
            raise AdgroveError(
                f"{table.where(row, match_type if stated else column)}: {error}"
            ) from None
        texts.append(text := keyword.text)
        if not keyword.is_negative and text not in keywords:
            keywords[text] = len(keywords)
            counts[keyword.match] += 1
        numbers.append(_IS_NEGATIVE if keyword.is_negative else keywords[text])
    number = np.array(numbers)[places]
    negatives: dict[int, list[str]] = {}
    for row in np.flatnonzero(number == _IS_NEGATIVE).tolist():
        negatives.setdefault(int(advertiser[row]), []).append(texts[places[row]])
    bid_rows = np.flatnonzero(number != _IS_NEGATIVE)
    if negatives or counts[MatchType.EXACT] < len(keywords):
        found = ", ".join(f"{count:,} {match.name.lower()}" for match, count in counts.items())
        note(f"{table.name} has {found} and {len(number) - len(bid_rows):,} negative keywords.")
    return RowKeywords(keywords, bid_rows, number[bid_rows], negatives)

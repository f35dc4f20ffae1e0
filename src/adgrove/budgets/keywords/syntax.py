"""How a keyword's match type is written: by marks, or in a spreadsheet's column."""

import re
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from adgrove.budgets.keywords.words import spelling_of, tidied
from adgrove.errors import AdgroveError

# Word processors curl the quotes.
_OPENING_QUOTES, _CLOSING_QUOTES = '"\u201c\u201e\u00ab', '"\u201d\u201c\u00bb'
_PLUS = re.compile(r"(?<!\S)\+(?=\S)")
_MATCH_TYPE = re.compile(
    r"(?:campaign|adgroup)?(?P<negative>negative)?(?:modified)?(?P<match>exact|phrase|broad)?"
    r"(?:match)?(?:modifier|closevariant)?(?P<negative_last>negative)?"
)


class MatchType(IntEnum):
    """From the least specific to the most."""

    BROAD = 0  # The query has all of the keyword's words, in any order.
    PHRASE = 1  # The query has them side by side, in order.
    EXACT = 2  # The query has them in order, and no others.


class Keyword(NamedTuple):
    match: MatchType
    spelling: str
    is_negative: bool = False

    @property
    def text(self) -> str:
        """The keyword as it is written in an offer's `bids`, or in its `negative`."""
        if self.match == MatchType.BROAD:
            return " ".join(f"+{word}" for word in self.spelling.split())
        if self.match == MatchType.PHRASE:
            return f'"{self.spelling}"'
        is_bare = self.spelling[0].isalnum() and not (
            self.is_negative or _PLUS.search(self.spelling)
        )
        return self.spelling if is_bare else f"[{self.spelling}]"


@lru_cache(1024)  # An upload reads each one several times in a row.
def bid_keyword(text: str) -> Keyword:
    """Read a key of an offer's `bids`. A bare one is exact."""
    keyword = _read(text, None, False)
    if keyword.is_negative:
        raise AdgroveError(
            f"The keyword {text[:60]!r} starts with a minus. To keep the offer from such queries, "
            "list the keyword in `negative`. To bid on this very query, put it in [brackets]."
        )
    return keyword


def negative_keyword(text: str) -> Keyword:
    """Read an item of `negative`. A bare one is broad, as on ad platforms."""
    return _read(text, None, True)


def row_keyword(text: str, match_type: str | None) -> Keyword:
    """Read a spreadsheet's keyword, with a match type such as `Phrase` or `Negative exact`.

    Where the match type is blank the marks decide, and a leading minus makes the keyword negative.
    """
    named = _MATCH_TYPE.fullmatch(re.sub(r"[\W_]", "", (match_type or "").lower()))
    if named is None:
        raise AdgroveError(
            f"The match type {str(match_type)[:60]!r} is not exact, phrase or broad, "
            "nor one of them after 'negative'."
        )
    match = MatchType[named["match"].upper()] if named["match"] else None
    return _read(text, match, bool(named["negative"] or named["negative_last"]))


def _read(text: str, stated: MatchType | None, is_negative: bool) -> Keyword:
    spelling = tidied(text)
    if spelling.startswith("-"):
        spelling, is_negative = spelling[1:].lstrip(), True
    match = stated
    if not spelling[:1].isalnum() or "+" in spelling:
        marked, spelling = _unmarked(spelling)
        if stated is None:
            match = marked
        elif marked not in (None, stated):
            raise AdgroveError(
                f"The keyword {text[:60]!r} has the marks of another match type than "
                f"{stated.name.lower()}."
            )
    if not spelling:
        raise AdgroveError(f"The keyword {text[:60]!r} is empty.")
    if match is None:
        match = MatchType.BROAD if is_negative else MatchType.EXACT
    return Keyword(match, spelling, is_negative)


def _unmarked(text: str) -> tuple[MatchType | None, str]:
    """Return the match type that a tidied keyword's marks give, if it has any, and its spelling."""
    if len(text) > 1 and text[0] + text[-1] == "[]":
        return MatchType.EXACT, spelling_of(text) if len(text) > 2 else ""
    if len(text) > 1 and text[0] in _OPENING_QUOTES and text[-1] in _CLOSING_QUOTES:
        return MatchType.PHRASE, _PLUS.sub("", text[1:-1].strip())
    spelling, marks = _PLUS.subn("", text)
    return MatchType.BROAD if marks else None, spelling

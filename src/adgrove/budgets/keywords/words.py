"""The two forms in which queries and keywords are compared.

A text's *spelling* drops its case and spacing. Its *words* also drop accents and punctuation.
"""

import re
import unicodedata
from functools import lru_cache

from adgrove.errors import AdgroveError

_BROAD_MARK = re.compile(r"(?<!\S)\+(?=\w)")
# Not `\w`, which would split Hindi and Thai words at their vowel signs.
_LETTER = r"[0-9a-z\x80-\U0010ffff]"
# Punctuation ends a word, except in such as `9.5`, `c++`, `c#` and `-5`.
_WORD = re.compile(rf"(?:(?<!\S)-)?{_LETTER}+(?:(?<=\d)[.,]\d{_LETTER}*)*(?:[+#]+(?!{_LETTER}))?")
# Accents of Latin, Greek and Cyrillic, points of Hebrew and Arabic, and the styles of emoji.
_ACCENT = re.compile(r"[\u0300-\u036f\u0591-\u06ed\ufe00-\ufe0f]")
# Where Unicode's decomposition is not what people type.
_TYPED_AS = dict(zip("øłđħ\u0131æœй", ["o", "l", "d", "h", "i", "ae", "oe", "й"], strict=True))
_FIRST_EMOJI = "\u2600"


def tidied(text: str) -> str:
    """Return the text in lower case, with single spaces."""
    if not isinstance(text, str):
        raise AdgroveError(f"A query or keyword must be text, not {text!r}.")
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def spelling_of(text: str) -> str:
    """Return the tidied text, less the marks in `[red shoes]`, `"red shoes"` and `+red +shoes`."""
    spelling = tidied(text)
    if len(spelling) > 2 and spelling[0] + spelling[-1] in ('""', "[]"):
        spelling = spelling[1:-1].strip()
    return _BROAD_MARK.sub("", spelling) if "+" in spelling else spelling


def words_of(spelling: str) -> str:
    """Return the words, with a space between them. Text that is all punctuation stays as it is."""
    letters = spelling if spelling.isascii() else "".join(map(_plain, spelling))
    if letters is spelling and spelling.replace(" ", "").isalnum():
        return spelling
    return " ".join(_WORD.findall(letters)) or spelling


@lru_cache(8192)
def _plain(character: str) -> str:
    """Return a character without its accent, or a space for punctuation outside ASCII."""
    if character.isascii() or character in _TYPED_AS:
        return _TYPED_AS.get(character, character)
    category = unicodedata.category(character)
    if category == "So" and character >= _FIRST_EMOJI:
        return f" {character} "
    if category[0] in "PSZ":
        return " "
    if category == "Cf" or (category == "Mn" and _ACCENT.match(character)):  # Cf is invisible.
        return ""
    parts = unicodedata.normalize("NFD", character)
    return character if parts == character else "".join(map(_plain, parts))

"""Matching queries to keywords."""

import re
import unicodedata

from adgrove.errors import AdgroveError

_MODIFIER = re.compile(r"(?<!\S)\+(?=\w)")


def keyword_key(text: str) -> str:
    """Return the form in which keywords and queries match, whatever their case and spacing.

    The marks of a match type are dropped: `[red shoes]`, `"red shoes"` and `+red +shoes`.
    """
    if not isinstance(text, str):
        raise AdgroveError(f"A query or keyword must be text, not {text!r}.")
    key = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    if len(key) > 2 and key[0] + key[-1] in ('""', "[]"):
        key = key[1:-1].strip()
    return _MODIFIER.sub("", key) if "+" in key else key

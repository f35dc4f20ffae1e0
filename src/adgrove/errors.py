"""The errors that adgrove raises on purpose."""

import difflib
from collections.abc import Iterable


class AdgroveError(ValueError):
    """Bad input. The message names the cause, and commands print it and exit with status 2."""


def suggest(name: str, known: Iterable[str], shown: int = 8) -> str:
    """Return a sentence with the known name nearest to `name`, or else the first few of them."""
    by_folded = {option.casefold(): option for option in known}
    if nearest := difflib.get_close_matches(name.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    listed = ", ".join(map(repr, list(by_folded.values())[:shown])) or "none"
    return f"Known: {listed}{' and more' if len(by_folded) > shown else ''}."

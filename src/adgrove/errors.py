"""The error that adgrove raises on purpose, and the commonest checks that raise it."""

import difflib
from collections.abc import Collection, Iterable


class AdgroveError(ValueError):
    """Bad input. The message names the cause, and commands print it and exit with status 2."""


def suggest(name: str, known: Iterable[str], shown: int = 8) -> str:
    """Return a sentence with the known name nearest to `name`, or else the first few of them."""
    by_folded = {option.casefold(): option for option in known}
    if nearest := difflib.get_close_matches(name.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    listed = ", ".join(map(repr, list(by_folded.values())[:shown])) or "none"
    return f"Known: {listed}{' and more' if len(by_folded) > shown else ''}."


def require_known(noun: str, name: object, known: Collection[str]) -> None:
    if name not in known:
        raise AdgroveError(f"There is no {noun} {name!r}. {suggest(str(name), known)}")


def require_count(noun: str, count: int, most: int) -> None:
    if not 1 <= count <= most:
        raise AdgroveError(f"The number of {noun} must be from 1 to {most:,}, not {count:,}.")

"""Joining what was typed in a field with what someone else saved while the form was open."""

from typing import Any, NamedTuple

from adgrove.errors import AdgroveError
from adgrove.service.dashboard.editing.notations import Notation

_MOST_QUOTED = 300  # Characters of the other person's text.


class Merged(NamedTuple):
    text: str
    clash: str = ""  # What the other person saved, where both changed the same thing.


def merged(notation: Notation, was: str, mine: str, theirs: str) -> Merged:
    """`was` is what the form first showed. In a clash the typing is kept.

    It raises if both changed the field and `mine` cannot be read.
    """
    if mine in (was, theirs):
        return Merged(theirs)
    if theirs == was:
        return Merged(mine)
    typed = _value(notation, mine)
    try:
        first, saved = _value(notation, was), _value(notation, theirs)
    except AdgroveError:  # The API takes a few keywords that a form refuses as ambiguous.
        return Merged(mine, _quoted(theirs))
    if typed == saved:
        return Merged(theirs)
    if not notation.has_lines:
        return Merged(mine, _quoted(theirs))
    return _merged_lines(*(_by_key(notation, own) for own in (first, typed, saved)))


def _merged_lines(was: dict[str, str], mine: dict[str, str], theirs: dict[str, str]) -> Merged:
    lines, clashes = dict(theirs), []
    for key in mine | was:
        if mine.get(key) == was.get(key):
            continue
        if theirs.get(key) not in (was.get(key), mine.get(key)):
            clashes.append(theirs.get(key, f"{key} removed"))
        lines[key] = mine.get(key, "")
    return Merged("\n".join(filter(None, lines.values())), _quoted("; ".join(clashes), ""))


def _value(notation: Notation, text: str) -> Any:
    return notation.parse(text) if text else None


def _by_key(notation: Notation, value: Any) -> dict[str, str]:
    """Return each line, by its keyword or name."""
    if isinstance(value, dict):
        return {key: notation.write({key: own}) for key, own in value.items()}
    return {key: notation.write([key]) for key in value or ()}


def _quoted(text: str, if_empty: str = "nothing") -> str:
    return f"“{text[:_MOST_QUOTED]}{'...' * (len(text) > _MOST_QUOTED)}”" if text else if_empty

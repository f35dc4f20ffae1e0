"""Single values: how they are spelled as text, and how text is kept from acting as a formula."""

import json
import re
import unicodedata
from collections.abc import Iterable
from datetime import date
from decimal import Decimal

import numpy as np
import polars as pl

from adgrove.errors import AdgroveError

BLANKS = ("", "--")
"""Missing in any column of a text file."""
MISSING_WORDS = frozenset(
    {*BLANKS, "-", "?", ".", "\u2013", "\u2014", "na", "n/a", "n.a.", "nan", "nat", "null", "none"}
    | {"<na>", "\\n", "#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
)
"""Missing, in lower case, among numbers, booleans or times. Among text they are text."""

_ZERO_FRACTION = re.compile(r"(-?(?:0|[1-9][0-9]*))[.,]0{1,2}")
_NEEDS_GUARD = r"'*[=+\-@\s\uff1d\uff0b\uff0d\uff20]|.*\s$"
_GUARDED = re.compile(f"(?s)^'(?:{_NEEDS_GUARD})")
_as_json = json.JSONEncoder(ensure_ascii=False, default=str).encode


def is_missing(value: object) -> bool:
    if isinstance(value, float | np.floating | np.datetime64 | Decimal):
        return bool(value != value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def spell(value: object) -> str | None:
    """Return a value as text, the same whichever library's type holds it."""
    if isinstance(value, str):
        return str.__str__(value)
    if type(value) is dict:
        return _as_json(value)
    if value is None or is_missing(value):
        return None
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, dict | list | tuple):
        return _as_json(value)
    return str(value)


def offer_name(value: object) -> str:
    """Return an offer's name. `1`, `1.0` and `"1.0"` are all `"1"`, and `"007"` stays."""
    name = unicodedata.normalize("NFC", spell(value) or "").strip()
    if not name:
        raise AdgroveError("An offer's name is missing.")
    whole = _ZERO_FRACTION.fullmatch(name)
    return whole[1] if whole else name


def shown(value: object) -> str:
    """Quote a value for a message."""
    text = spell(value) or ""
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


def listed(items: Iterable[str], most: int = 5) -> str:
    """Name the first few for a message, and count the rest."""
    every = list(items)
    return ", ".join(every[:most]) + f" and {len(every) - most:,} more" * (len(every) > most)


def guarded(text: pl.Expr) -> pl.Expr:
    """Put an apostrophe before text that a spreadsheet would run, or that `tidied` would trim."""
    return pl.when(text.str.contains(f"(?s)^(?:{_NEEDS_GUARD})")).then("'" + text).otherwise(text)


def unguarded(cell: str) -> str:
    """Trim one cell and undo `guarded`."""
    return cell[1:] if _GUARDED.match(cell) else cell.strip()


def tidied(text: pl.Expr) -> pl.Expr:
    """Trim the cells of a text file, turn blanks into nulls, and undo `guarded`."""
    trimmed = text.str.strip_chars()
    return (
        pl.when(text.str.contains(_GUARDED.pattern))
        .then(text.str.slice(1))
        .when(~trimmed.is_in(BLANKS))
        .then(trimmed)
    )


def natural_order(name: str) -> tuple[list[tuple[int, str]], str]:
    """Put `offer 2` before `offer 10`."""
    parts = re.split(r"([0-9]+)", name.casefold())
    keys = [(len(p.lstrip("0")), p.lstrip("0")) if i % 2 else (0, p) for i, p in enumerate(parts)]
    return keys, name

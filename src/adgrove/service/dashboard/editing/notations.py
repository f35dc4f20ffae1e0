"""How each kind of value is typed in a form, and written back into one."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import Any, Literal, NamedTuple

import msgspec

from adgrove.errors import AdgroveError
from adgrove.money import format_micros, to_micros
from adgrove.store.catalog.settings import CapSettings

_UNITS_S = {"day": 86_400, "hour": 3600, "minute": 60, "second": 1}
_SHORT_UNITS = {"d": "day", "h": "hour", "min": "minute", "s": "second", "": "second"}


class Notation(NamedTuple):
    control: Literal["line", "decimal", "area", "select", "checkboxes", "file"]
    parse: Callable[[str], Any] = str
    write: Callable[[Any], str] = str
    has_lines: bool = False  # Each line stands alone, so two people may edit different ones.


def _number(text: str) -> float:
    if not re.fullmatch(r"-?(\d+\.?\d*|\.\d+)(e[-+]?\d\d?)?", text):
        raise AdgroveError(f"{text[:40]!r} is not a number such as 1500 or 0.25.")
    return float(text)


def _percent(text: str) -> float:
    if not 0 <= (percent := _number(text.removesuffix("%").strip())) <= 100:
        raise AdgroveError("This must be from 0 to 100.")
    return float(Decimal(str(percent)) / 100)


def _seconds(text: str) -> float:
    count = text.lower().rstrip("abcdefghijklmnopqrstuvwxyz")
    unit = text.lower().removeprefix(count)
    if (unit := _SHORT_UNITS.get(unit, unit.removesuffix("s"))) not in _UNITS_S:
        raise AdgroveError(f"{text[:40]!r} is not a number of seconds, minutes, hours or days.")
    return _number(count.strip() or "1") * _UNITS_S[unit]


def _duration(seconds: float) -> str:
    whole = (unit for unit, size_s in _UNITS_S.items() if seconds and seconds % size_s == 0)
    unit = next(whole, "second")
    count = seconds / _UNITS_S[unit]
    return f"{count:.12g} {unit}{'s' * (count != 1)}"


def _cap(text: str) -> dict[str, float]:
    if not (parts := re.fullmatch(r"(\d{1,9}) *(?:per |in |a |/) *(.+)", text.lower())):
        raise AdgroveError("This must look like: 3 per day, or 10 per 12 hours.")
    return {"count": int(parts[1]), "per_s": _seconds(parts[2])}


def _cap_text(cap: CapSettings) -> str:
    return f"{cap.count} per {_duration(cap.per_s).removeprefix('1 ')}"


def _json(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise AdgroveError(f'This must be JSON, such as {{"country": "FR"}}. {error}.') from None


def _rows(text: str, columns: int, wanted: str) -> Iterable[tuple[int, list[str]]]:
    """Yield each line's number and cells. What is pasted from a spreadsheet has tabs."""
    for number, line in enumerate(text.split("\n"), 1):
        cells = [cell.strip() for cell in line.strip().split("\t")]
        if len(cells) > columns:
            raise AdgroveError(f"Line {number} has {len(cells)} columns. Paste only {wanted}.")
        if any(cells):
            yield number, cells


def _lines(text: str) -> list[str]:
    return [line for _, (line,) in _rows(text, 1, "one")]


def _bids(text: str) -> dict[str, str]:
    bids = {}
    for number, cells in _rows(text, 2, "two: the keyword, then its bid"):
        keyword, bid = cells if len(cells) == 2 else map(str.strip, cells[0].rpartition("=")[::2])
        if not keyword:
            raise AdgroveError(f"Line {number} must look like: running shoes = 0.40")
        if re.search(r"=\s*[\d.]+$", keyword):
            raise AdgroveError(
                f"Line {number} has two bids. If {keyword!r} is the keyword, put it in [brackets]."
            )
        if keyword in bids:
            raise AdgroveError(f"Line {number} repeats the keyword {keyword!r}.")
        to_micros(bid, f"The bid on line {number}")
        bids[keyword] = bid
    return bids


def _one_line(keyword: str) -> str:
    """A keyword may hold a tab or a line break, which matches as a space does."""
    return " ".join(keyword.split())


def _bid_lines(bids: Mapping[str, str]) -> str:
    return "\n".join(f"{_one_line(keyword)} = {bid}" for keyword, bid in bids.items())


def _candidates(text: str) -> list[Any]:
    if text.startswith("["):
        return list(_json(text))
    return [_json(line) if line.startswith("{") else line for line in _lines(text)]


TEXT = Notation("line")
MONEY = Notation("decimal", lambda text: format_micros(to_micros(text, "This")))
CHOICE = Notation("select")
FILE = Notation("file")  # Its text is the name of `PageVisit.file`.
YES_OR_NO = Notation("select", lambda text: text == "True")
NUMBER = Notation("decimal", _number, "{:.12g}".format)
PERCENT = Notation("decimal", _percent, lambda share: f"{100 * share:.12g}")
DURATION = Notation("line", _seconds, _duration)
CAP = Notation("line", _cap, _cap_text)
NUMBERS = Notation(
    "line",
    lambda text: [_number(part) for part in text.replace(",", " ").split()],
    lambda numbers: ", ".join(map(NUMBER.write, numbers)),
)
JSON = Notation("area", _json, lambda value: json.dumps(value, ensure_ascii=False))
BIDS = Notation("area", _bids, _bid_lines, True)
KEYWORDS = Notation("area", _lines, lambda keywords: "\n".join(map(_one_line, keywords)), True)
NAMES = Notation("area", _lines, lambda names: "\n".join(sorted(names)), True)
CHECKED_NAMES = NAMES._replace(control="checkboxes")
CANDIDATES = Notation("area", _candidates)

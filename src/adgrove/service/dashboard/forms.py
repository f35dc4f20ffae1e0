"""Form fields: settings as text, text as settings, and errors beside the field."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec

from adgrove.errors import AdgroveError
from adgrove.money import to_micros

_BOUND = re.compile(r"Expected `(?:int|float)` ([<>]=?) (\S+?)(?:\.0)? - at")
_LONGEST = re.compile(r"Expected `\w+` of length <= (\d+)")
_RELATIONS = {"<": "below", "<=": "at most", ">": "above", ">=": "at least"}


class Kind(NamedTuple):
    control: str  # line, decimal, area or select.
    parse: Callable[[str], Any] = str
    write: Callable[[Any], str] = str


class Field(NamedTuple):
    name: str
    label: str
    kind: Kind = Kind("line")
    help: str = ""
    choices: Mapping[str, str] = {}
    required: bool = False
    advanced: bool = False


def written(fields: Sequence[Field], values: Mapping[str, Any]) -> dict[str, str]:
    return {
        field.name: "" if values.get(field.name) is None else field.kind.write(values[field.name])
        for field in fields
    }


def fingerprints(texts: Mapping[str, str]) -> dict[str, str]:
    """Return the hidden fields by which `edited` knows what a form first showed."""
    return {f"was_{name}": _fingerprint(text) for name, text in texts.items()}


def edited(form: Mapping[str, str]) -> dict[str, str]:
    """Leave out the untouched fields, which would undo changes made while the form was open."""
    return {
        name: text for name, text in form.items() if form.get(f"was_{name}") != _fingerprint(text)
    }


def read(
    fields: Sequence[Field], form: Mapping[str, str], current: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the values, and each bad field's error. An emptied field returns to its default.

    What was not edited keeps its exact value, even where text cannot carry it.
    """
    values, errors, before = dict(current), {}, written(fields, current)
    for field in fields:
        text = _tidy(form.get(field.name, before[field.name]))
        if not text:
            values.pop(field.name, None)
            if field.required:
                errors[field.name] = "Fill this in."
        elif text != _tidy(before[field.name]):
            try:
                values[field.name] = field.kind.parse(text)
            except AdgroveError as error:
                errors[field.name] = str(error)
    return values, errors


def blame(fields: Sequence[Field], error: AdgroveError, otherwise: str = "") -> dict[str, str]:
    """Put a refusal beside its field, in the form's words. The key "" is the whole form."""
    name, message = getattr(error, "field", None) or otherwise, str(error)
    if (field := next((own for own in fields if own.name == name), None)) is None:
        return {"": message}
    if bound := _BOUND.match(message):
        message = f"This must be {_RELATIONS[bound[1]]} {Decimal(bound[2]):,}."
    elif longest := _LONGEST.match(message):
        message = f"This is too long: the limit is {int(longest[1]):,}."
    elif message.startswith("Expected `object`"):
        message = 'This must be a JSON object, such as {"country": "FR"}.'
    elif message.startswith("Expected `int`"):
        message = "This must be a whole number."
    return {field.name: re.sub(f"^{field.name} ", "This ", message)}


def _tidy(text: str) -> str:
    return text.replace("\r\n", "\n").strip()


def _fingerprint(text: str) -> str:
    return hashlib.sha256(_tidy(text).encode()).hexdigest()[:16]


def _number(text: str) -> float:
    if not re.fullmatch(r"-?(\d+\.?\d*|\.\d+)(e[-+]?\d\d?)?", text):
        raise AdgroveError(f"{text[:40]!r} is not a number such as 1500 or 0.25.")
    return float(text)


def _percent(text: str) -> float:
    if not 0 <= (percent := _number(text.removesuffix("%").strip())) <= 100:
        raise AdgroveError("This must be from 0 to 100.")
    return float(Decimal(str(percent)) / 100)


def _json(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise AdgroveError(f'This must be JSON, such as {{"country": "FR"}}. {error}.') from None


def _bids(text: str) -> dict[str, str]:
    bids = {}
    for number, line in enumerate(text.split("\n"), 1):
        keyword, _, bid = map(str.strip, line.rpartition("\t" if "\t" in line.strip() else "="))
        if line.strip() and not keyword:
            raise AdgroveError(f"Line {number} must look like: running shoes = 0.40")
        if keyword in bids:
            raise AdgroveError(f"Line {number} repeats the keyword {keyword!r}.")
        if keyword:
            to_micros(bid, f"The bid on line {number}")
            bids[keyword] = bid
    return bids


def _bid_lines(bids: Mapping[str, str]) -> str:
    """A keyword may hold a tab or a line break, which matches as a space does."""
    spaced = {" ".join(keyword.split()): bid for keyword, bid in bids.items()}
    return "\n".join(map(" = ".join, spaced.items()))


MONEY = Kind("decimal")
CHOICE = Kind("select")
YES_OR_NO = Kind("select", lambda text: text == "True")
NUMBER = Kind("decimal", _number, "{:.12g}".format)
PERCENT = Kind("decimal", _percent, lambda share: f"{100 * share:.12g}")
NUMBERS = Kind(
    "line",
    lambda text: [_number(part) for part in text.replace(",", " ").split()],
    lambda numbers: ", ".join(map(NUMBER.write, numbers)),
)
JSON = Kind("area", _json, lambda value: json.dumps(value, ensure_ascii=False))
BIDS = Kind("area", _bids, _bid_lines)
KEYWORDS = Kind(
    "area",
    lambda text: [line.strip() for line in text.split("\n") if line.strip()],
    lambda keywords: "\n".join(" ".join(keyword.split()) for keyword in keywords),
)

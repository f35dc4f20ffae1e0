"""Columns of text to numbers, booleans and lists.

Each converter gives null where a value is missing or isn't of its kind. `unread` tells
the two apart.
"""

import re
from collections.abc import Iterable
from typing import Literal

import msgspec
import polars as pl

from adgrove.errors import AdgroveError
from adgrove.tables.cells import MISSING_WORDS, shown, spell
from adgrove.tables.options import UNSETTLED, ReadOptions

BOOLEAN_WORDS = {
    **dict.fromkeys(("true", "yes", "y", "t"), True),
    **dict.fromkeys(("false", "no", "n", "f"), False),
}

_CODES = "USD|EUR|GBP|INR|JPY|CHF|CAD|AUD|NZD|BRL|MXN|CNY|SEK|NOK|DKK|PLN|CZK|ZAR|SGD|HKD"
_CURRENCY = rf"(?:(?:US|CA|AU|NZ|HK|MX|[ACRS])?\$|[€£¥₹₩₽₺₪]|{_CODES}|kr\.?|zł|Rs\.?)"
_GAPS = "[ '\u2019\u00a0\u202f]"
_DIGITS = rf"(?:[0-9]{{1,3}}(?:{_GAPS}[0-9]{{3}})+|[0-9]|[.,][0-9])[0-9.,]*(?:[eE][-+]?[0-9]+)?"
_AMOUNT = rf"(?:{_CURRENCY}\s*)?[-+\u2212]?{_DIGITS}(?:\s*(?:%|{_CURRENCY}))?"
NUMBER = re.compile(rf"^(?:[-+\u2212]?{_AMOUNT}|\({_AMOUNT}\)|{_AMOUNT}-)$")
"""The shape of a number as people write it, whichever its decimal mark."""

_WITH_POINT = re.compile(
    r"^(?:[0-9]*|[1-9][0-9]{0,2}(?:,[0-9]{3})+|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3})"
    r"(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?$"
)
_WITH_COMMA = re.compile(
    r"^(?:[0-9]*|[1-9][0-9]{0,2}(?:\.[0-9]{3})+)(?:,[0-9]*)?(?:[eE][-+]?[0-9]+)?$"
)
_DRESSING = re.compile(rf"{_CURRENCY}|{_GAPS}|^[-+\u2212(]+|[-)%]+$")
_SIGNS = "-+\u2212"


class UnclearValue(AdgroveError):
    """A value that can be read in two ways. Whoever knows the file adds the place."""

    def __init__(self, values: pl.Series, row: int, cause: str) -> None:
        self.row, self.cause = row, f"{shown(values[row])} {cause}"
        super().__init__(f"Column {values.name!r}: {self.cause}")


def first_true(mask: pl.Series) -> int | None:
    return int(mask.arg_true()[0]) if mask.any() else None


def unread(values: pl.Series, converted: pl.Series) -> pl.Series:
    """Mark the values that a converter gave up on, other than those that mean "missing"."""
    lost = converted.is_null() & values.is_not_null()
    if values.dtype != pl.String or not lost.any():
        return lost
    return lost & ~values.str.strip_chars().str.to_lowercase().is_in(MISSING_WORDS)


def decimal_mark(cells: Iterable[str]) -> Literal[".", ","] | None:
    """Return the decimal mark that these cells show, if they show just one."""
    marks = set()
    for cell in cells:
        if ("." in cell or "," in cell) and NUMBER.match(cell):
            digits = _DRESSING.sub("", cell).lstrip(_SIGNS)
            marks.add((bool(_WITH_POINT.match(digits)), bool(_WITH_COMMA.match(digits))))
    point, comma = (True, False) in marks, (False, True) in marks
    return None if point == comma else "." if point else ","


def _plain_numbers(values: pl.Series, options: ReadOptions) -> pl.DataFrame:
    """Return each `number` as a program would write it, and whether it is a `percent`."""
    text, digits = pl.col("text"), pl.col("digits")
    parts = (
        values.str.strip_chars()
        .to_frame("text")
        .select(
            digits=pl.when(text.str.contains(NUMBER.pattern)).then(
                text.str.replace_all(_DRESSING.pattern, "").str.strip_chars_start(_SIGNS)
            ),
            negative=text.str.contains(r"^[^0-9]*[-\u2212(]|-$"),
            percent=text.str.contains("%", literal=True),
        )
        .with_columns(
            point=digits.str.contains(_WITH_POINT.pattern),
            comma=digits.str.contains(_WITH_COMMA.pattern),
        )
    )
    if _column_mark(values, parts, options) == ".":
        plain = pl.when("point").then(digits.str.replace_all(",", "", literal=True))
    else:
        ungrouped = digits.str.replace_all(".", "", literal=True)
        plain = pl.when("comma").then(ungrouped.str.replace(",", ".", literal=True))
    return parts.select("percent", number=pl.when("negative").then("-" + plain).otherwise(plain))


def _column_mark(values: pl.Series, parts: pl.DataFrame, options: ReadOptions) -> str:
    point, comma = parts["point"], parts["comma"]
    for_point, for_comma = (point & ~comma).sum(), (comma & ~point).sum()
    if for_point or for_comma:
        return "." if for_point >= for_comma else ","
    row = first_true(point & parts["digits"].str.contains("[.,]"))
    if row is None or options.decimal:
        return options.decimal or "."
    raise UnclearValue(
        values,
        row,
        "could have a decimal mark or a thousands separator. Give --decimal point or "
        "--decimal comma to say which mark starts the decimals.",
    )


def to_numbers(values: pl.Series, options: ReadOptions = UNSETTLED) -> pl.Series:
    """Convert to Float64. `$1.00` is 1, `1.234,50` is 1234.5, `2.5%` is 0.025 and true is 1."""
    if values.dtype.is_numeric() or values.dtype in (pl.Boolean, pl.Null):
        return values.cast(pl.Float64).fill_nan(None)
    if values.dtype != pl.String:
        return pl.repeat(None, len(values), dtype=pl.Float64, eager=True).alias(values.name)
    direct = values.cast(pl.Float64, strict=False)
    if direct.null_count() == values.null_count() and _points_are_decimal(values, options):
        return direct.fill_nan(None)
    number = pl.col("number")
    scaled = pl.when("percent").then(number + "e-2").otherwise(number)
    numbers = _plain_numbers(values, options).select(scaled.cast(pl.Float64, strict=False))
    infinite = direct.set(~direct.is_infinite().fill_null(False), None)
    return numbers.to_series().fill_null(infinite).alias(values.name)


def _points_are_decimal(values: pl.Series, options: ReadOptions) -> bool:
    return options.decimal == "." or not values.str.contains(r"^[-+]?[1-9]\d{0,2}\.\d{3}$").any()


def to_decimals(values: pl.Series, options: ReadOptions = UNSETTLED) -> pl.Series:
    """Convert to exact decimal text, such as `1234.50` or `0.025`, that `Decimal` can read."""
    if values.dtype.is_numeric():
        values, options = values.cast(pl.String), ReadOptions(decimal=".")
    elif values.dtype != pl.String:
        return pl.repeat(None, len(values), dtype=pl.String, eager=True).alias(values.name)
    parts = _plain_numbers(values, options)
    numbers = parts["number"].alias(values.name)
    shifted = parts["percent"] | numbers.str.contains("[eE]")
    if not shifted.any():
        return numbers
    wide = numbers.cast(pl.Decimal(38, 18), strict=False)
    exact = (wide / 100).zip_with(parts["percent"].fill_null(False), wide).cast(pl.String)
    exact = exact.str.strip_chars_end("0").str.strip_chars_end(".")
    return exact.zip_with(shifted.fill_null(False), numbers)


def to_booleans(values: pl.Series) -> pl.Series:
    """Convert true/false, yes/no, T/F, Y/N and 1/0, in any case."""
    if values.dtype == pl.Boolean:
        return values
    words = {**BOOLEAN_WORDS, "1": True, "0": False, "1.0": True, "0.0": False}
    folded = to_text(values).str.strip_chars().str.to_lowercase()
    return folded.replace_strict(words, default=None, return_dtype=pl.Boolean)


def to_text(values: pl.Series) -> pl.Series:
    """Convert to text as `spell` does."""
    if values.dtype == pl.String:
        return values
    if values.dtype.is_integer() or values.dtype in (pl.Boolean, pl.Null):
        return values.cast(pl.String)
    if values.dtype.is_float():
        return values.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return pl.Series(values.name, [spell(value) for value in values.to_list()], pl.String)


def to_lists(values: pl.Series) -> pl.Series:
    """Convert JSON arrays, and lists as Python prints them, to lists of text."""
    if isinstance(values.dtype, pl.List):
        return values
    text = to_text(values)
    distinct = text.drop_nulls().unique()
    lists = pl.Series([_tags(cell) for cell in distinct], dtype=pl.List(pl.String))
    return lists.gather(text.cast(pl.Enum(distinct)).to_physical()).alias(values.name)


def _tags(cell: str) -> list[str | None] | None:
    try:
        items = msgspec.json.decode(cell if '"' in cell else cell.replace("'", '"'), type=list)
    except (msgspec.DecodeError, RecursionError):
        return None
    return [spell(item) for item in items]


def as_lists(values: pl.Series) -> pl.Series:
    """Like `to_lists`, except that a lone value is a list of one."""
    if isinstance(values.dtype, pl.List):
        return values
    parts = pl.DataFrame({"list": to_lists(values), "text": to_text(values)})
    lone = pl.when(pl.col("text").is_not_null()).then(pl.concat_list("text"))
    return parts.select(pl.coalesce("list", lone).alias(values.name)).to_series()

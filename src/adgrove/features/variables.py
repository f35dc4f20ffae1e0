"""The kinds of variable. Each encodes a whole column, and one value in the same way."""

import unicodedata
from collections import Counter
from datetime import date, datetime, time, timedelta
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
import polars as pl
from msgspec import Struct

from adgrove.features.occasional import Occasional
from adgrove.features.ranks import rank_column
from adgrove.runtime.arrays import Floats, Ints
from adgrove.runtime.forks import require_polars
from adgrove.tables import Table, to_booleans, to_numbers, to_times
from adgrove.tables.cells import MISSING_WORDS, is_missing, spell
from adgrove.tables.types.convert import BOOLEAN_WORDS, as_lists, to_text
from adgrove.tables.types.values import since_1970

NO_FLAG = -1
LARGEST_NUMBER = 3e38  # Near the limit of float32.
_THURSDAY = 4  # The weekday on which 1970 began.
_CURLY_APOSTROPHE = "\u2019"


class Unreadable(ValueError):
    """A value that is not of its variable's kind. The argument names the kind."""


class _OfColumn(Struct, frozen=True):
    """A variable that is the only one of its column, and so has its name."""

    column: str

    @property
    def name(self) -> str:
        return self.column


class Number(_OfColumn, frozen=True, tag="number"):
    def encode(self, table: Table) -> Floats:
        return np.asarray(np.clip(_numbers(table, self.column), -LARGEST_NUMBER, LARGEST_NUMBER))

    def encode_one(self, value: Any) -> float:
        return min(max(_number(value), -LARGEST_NUMBER), LARGEST_NUMBER)


class TimePart(Struct, frozen=True, tag="time"):
    """The hour, or the weekday from 1 for Monday. A time with a zone is read in UTC."""

    column: str
    part: Literal["hour", "weekday"]

    @property
    def name(self) -> str:
        return f"{self.column} ({self.part})"

    def encode(self, table: Table) -> Floats:
        times = in_utc(table.times(self.column)).dt
        return (times.hour() if self.part == "hour" else times.weekday()).cast(float).to_numpy()

    def encode_one(self, value: Any) -> float:
        if is_blank(value):
            return np.nan
        days, hour = divmod(_since_1970(value) // timedelta(hours=1), 24)
        return hour if self.part == "hour" else (days + _THURSDAY - 1) % 7 + 1


class Ranked(Struct, frozen=True, dict=True, tag="ranked"):
    """A number of an imported model, as how many of its `cuts` are below it.

    Rounding to float32 could take a number across a cut. Numbers above the first of `blank`, up to
    the second, count as missing.
    """

    column: str
    cuts: tuple[float, ...]
    blank: tuple[float, float] | None = None

    @property
    def name(self) -> str:
        if self.blank is None:
            return self.column
        return f"{self.column} ({round(sum(self.blank) / 2, 30) + 0:.6g} as missing)"

    @cached_property
    def ladder(self) -> Floats:
        return np.array([*(self.blank or (0, 0)), *self.cuts], float)

    def encode(self, table: Table) -> Floats:
        return rank_column(self.ladder, np.array(_numbers(table, self.column, np.float64), float))

    def encode_one(self, value: Any) -> float:
        """Read the number. A request's numbers are then ranked all at once."""
        return _number(value)


class Coded(_OfColumn, frozen=True, dict=True, tag="coded"):
    """Text of an imported model, as its place among `values`. Any other counts as missing."""

    values: tuple[str, ...]

    @cached_property
    def codes(self) -> dict[str | None, float]:
        return {None: np.nan} | {value: float(code) for code, value in enumerate(self.values)}

    @cached_property
    def aliases(self) -> dict[str, int]:
        return _aliases(self.values)

    def encode(self, table: Table) -> Floats:
        numbers = np.full(table.frame.height, np.nan, np.float32)
        rows, codes = _known(to_text(table.column(self.column)), self.values, self.aliases)
        numbers[rows] = codes
        return numbers

    def encode_one(self, value: Any) -> float:
        text = value if type(value) is str else spell(value)
        code = self.codes.get(text)
        return self.aliases.get(fold_value(text or ""), np.nan) if code is None else code


class Switch(_OfColumn, frozen=True, tag="switch"):
    """True or false, or 1 or 0. If it can be missing, false has a flag too."""

    can_be_missing: bool

    @property
    def labels(self) -> list[str]:
        return [self.column, f"not {self.column}"][: 1 + self.can_be_missing]

    def encode(self, table: Table) -> tuple[Ints, Ints]:
        values = _numbers(table, self.column)
        is_on = values if values.dtype == bool else values > 0.5
        rows = np.flatnonzero(values == values if self.can_be_missing else is_on)
        return rows.astype(np.int32), (~is_on[rows]).view(np.int8)


class Category(_OfColumn, frozen=True, dict=True, tag="category"):
    """Text. The last flag marks a missing value, and rare or unseen values have no flag."""

    values: tuple[str, ...]

    @property
    def labels(self) -> list[str]:
        return [*(f"{self.column} = {value}" for value in self.values), f"{self.column} is missing"]

    @cached_property
    def aliases(self) -> dict[str, int]:
        are_numbers = all(map(str.isdecimal, self.values))
        blanks = MISSING_WORDS if are_numbers else [""]
        return _aliases(self.values) | dict.fromkeys(blanks, len(self.values))

    def encode(self, table: Table) -> tuple[Ints, Ints]:
        text = to_text(table.column(self.column)).fill_null("")
        return _known(text, (*self.values, ""), self.aliases)


class Tags(_OfColumn, frozen=True, dict=True, tag="tags"):
    """A list of text, with a flag for each common tag. A lone value is a list of one."""

    values: tuple[str, ...]

    @property
    def labels(self) -> list[str]:
        return [f"{self.column} has {value}" for value in self.values]

    @cached_property
    def aliases(self) -> dict[str, int]:
        return _aliases(self.values)

    def encode(self, table: Table) -> tuple[Ints, Ints]:
        rows, tags = each_tag(table.column(self.column))
        kept, codes = _known(tags, self.values, self.aliases)
        pairs = np.sort(rows[kept].astype(np.int64) * len(self.values) + codes)
        pairs = pairs[np.diff(pairs, prepend=-1) > 0]  # A row may spell one tag in two ways.
        return (pairs // len(self.values)).astype(np.int32), pairs % len(self.values)

    def spellings(self, value: Any) -> set[str | None]:
        if isinstance(value, str) and value.startswith("["):
            require_polars()
            value = as_lists(pl.Series([value]))[0]
        is_many = isinstance(value, list | tuple | set | frozenset | np.ndarray | pl.Series)
        return {spell(tag) for tag in (value if is_many else [value])}


Dense: TypeAlias = Number | TimePart | Ranked | Coded
Sparse: TypeAlias = Switch | Category | Tags | Occasional
Variable: TypeAlias = Dense | Sparse


def in_utc(times: pl.Series) -> pl.Series:
    if getattr(times.dtype, "time_zone", None):
        return times.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    return times


def each_tag(values: pl.Series) -> tuple[Ints, pl.Series]:
    """Return the row and the text of every distinct tag in every row."""
    lists = as_lists(values).list.unique().to_frame("tag").with_row_index("row")
    tags = lists.explode("tag").drop_nulls()
    return tags["row"].to_numpy(), tags["tag"]


def fold_value(text: str) -> str:
    """Undo the ways to type one value: its case, outer spaces, apostrophes and Unicode form."""
    return unicodedata.normalize("NFKC", text).replace(_CURLY_APOSTROPHE, "'").strip().lower()


def _fold_values(text: pl.Series) -> pl.Series:
    plain = text.str.normalize("NFKC").str.replace_all(_CURLY_APOSTROPHE, "'", literal=True)
    return plain.str.strip_chars().str.to_lowercase()


def _aliases(values: tuple[str, ...]) -> dict[str, int]:
    """Map folded spellings to the one value that each can mean.

    `12.0` is among them, as pandas writes a code in a column with gaps.
    """
    folded = list(map(fold_value, values))
    counts = Counter(folded)
    codes = {text: code for code, text in enumerate(folded) if counts[text] == 1}
    return {f"{text}.0": code for text, code in codes.items() if text.isdecimal()} | codes


def _known(text: pl.Series, values: tuple[str, ...], aliases: dict[str, int]) -> tuple[Ints, Ints]:
    codes = text.cast(pl.Enum(values), strict=False).to_physical().cast(pl.Int32)
    if codes.has_nulls() and aliases:
        others = codes.is_null().arg_true()
        folded = _fold_values(text.gather(others))
        codes.scatter(others, folded.replace_strict(aliases, default=None, return_dtype=pl.Int32))
    positions = codes.fill_null(NO_FLAG).to_numpy()
    rows = np.flatnonzero(positions != NO_FLAG)
    return rows.astype(np.int32), positions[rows]


def _numbers(table: Table, column: str, kind: type = np.float32) -> Any:
    values = table.column(column)
    if values.dtype.is_integer() or values.dtype.is_float():
        array = values.to_numpy()
        return array if array.dtype == np.float64 else array.astype(kind, copy=False)
    if values.dtype == pl.String and to_booleans(values).null_count() == values.null_count():
        return to_booleans(values).cast(pl.Float32).to_numpy()
    is_plain = values.dtype == pl.Boolean and not values.has_nulls()
    return (values if is_plain else table.numbers(column)).to_numpy()


def is_blank(value: Any) -> bool:
    return value.strip().lower() in MISSING_WORDS if isinstance(value, str) else is_missing(value)


def _number(value: Any) -> float:
    if is_blank(value):
        return np.nan
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        if isinstance(value, timedelta):
            return value.total_seconds()
        word = BOOLEAN_WORDS.get(str(value).strip().lower())
        return float(_converted(value, to_numbers, "a number") if word is None else word)


def _since_1970(value: Any) -> timedelta:
    if isinstance(value, date):
        return since_1970(value if isinstance(value, datetime) else datetime.combine(value, time()))
    try:
        return since_1970(datetime.fromisoformat(str(value)))
    except ValueError:
        us = _converted(value, lambda text: to_times(text).dt.epoch("us"), "a date or time")
        return timedelta(microseconds=us)


def _converted(value: Any, convert: Any, kind: str) -> Any:
    """Read an unusual spelling as a file's reader would."""
    require_polars()
    try:
        converted = convert(pl.Series([spell(value)]))[0]
    except ValueError as error:
        raise Unreadable(f"clearly {kind}") from error
    if converted is None:
        raise Unreadable(kind)
    return converted

"""Checking a few rows without making a table, which takes milliseconds however short it is.

A row is plain if it could go under the remembered rows as it is: it adds no column, changes no
column's type, and has nothing to report. All other rows are left to `NewRows.read`, so every error
and every conversion still comes from there.
"""

import math
from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from adgrove.engine.offer_list import OFFER
from adgrove.tables.logs.checked_columns import LARGEST_AMOUNT, LEAST_PROPENSITY
from adgrove.tables.options import Wanted
from adgrove.tables.types.times import ISO_TIME

_MOST_ROWS = 32  # For more, a table is as quick.
_EXACT_INTEGERS = range(-(2**53), 2**53)  # A float holds these too.
_NUMPY_SCALARS = (np.number, np.bool_, np.str_)


class NotPlain(Exception):
    """The rows need the full reader. They may well be valid."""


class PlainRow(NamedTuple):
    cells: dict[str, Any]
    offer: str
    reward: float
    propensity: float  # NaN if unknown.
    starts_period: bool
    exposure: float
    values: dict[str, Any]  # The candidate's.


class PlainReader:
    def __init__(self, contexts: pl.DataFrame, text_columns: Iterable[str]) -> None:
        wanted = Wanted(text=text_columns)
        self._tests = {own.name: _test_for(own, wanted.as_text(own.name)) for own in contexts}

    def read(
        self,
        contexts: Any,
        offers: Any,
        rewards: Any,
        propensities: Any,
        exposures: Any,
        in_order: bool,
    ) -> list[PlainRow]:
        if type(contexts) is not list or not 0 < (size := len(contexts)) <= _MOST_ROWS:
            raise NotPlain
        names, values = zip(*map(_candidate, _items(offers, size)), strict=True)
        amounts = _numbers(rewards, size, -LARGEST_AMOUNT, LARGEST_AMOUNT)
        chances = [np.nan] * size
        if propensities is not None:
            chances = _numbers(propensities, size, LEAST_PROPENSITY, 1.0)
        shares = [1.0] * size if exposures is None else _numbers(exposures, size, math.ulp(0), 1.0)
        starts, cells = [True] + [in_order] * (size - 1), map(self._cells, contexts)
        return list(map(PlainRow, cells, names, amounts, chances, starts, shares, values))

    def _cells(self, context: Any) -> dict[str, Any]:
        """Return a flat copy, which the caller's later edits do not reach."""
        if type(context) is not dict:
            raise NotPlain
        cells: dict[str, Any] = {}
        for name, cell in context.items():
            if type(cell) is dict:
                for key, own in cell.items():
                    self._put(cells, f"{name}.{key}", own)
            else:
                self._put(cells, name, cell)
        return cells

    def _put(self, cells: dict[str, Any], name: str, cell: Any) -> None:
        fits = self._tests.get(name)
        if fits is None or name in cells:
            raise NotPlain
        if not (cell is None or fits(cell)):
            cell = _native(cell)
            if type(cell) is int and fits is _is_text and cell in _EXACT_INTEGERS:
                cell = str(cell)  # A code.
            if not fits(cell):
                raise NotPlain
        cells[name] = cell.copy() if type(cell) is list else cell


def _candidate(given: Any) -> tuple[str, dict[str, Any]]:
    """Return its offer, and a copy of its values."""
    values = {key: _native(own) for key, own in given.items()} if type(given) is dict else {}
    name = values.pop(OFFER, given)
    if type(name) not in (str, int) or not all(map(_is_value, values, values.values())):
        raise NotPlain
    return str(name), values


def _is_value(key: Any, value: Any) -> bool:
    is_number = _is_integer(value) or (type(value) is float and math.isfinite(value))
    return _is_text(key) and (is_number or _is_text(value) or value is None or type(value) is bool)


def _test_for(column: pl.Series, is_text: bool) -> Callable[[Any], bool]:
    """Return a test of whether a value can join the column unchanged."""
    dtype = column.dtype
    if column.null_count() == len(column):  # Its type is only a guess.
        return _never
    if is_text:
        return _is_text if dtype == pl.String else _never
    return _TESTS.get(dtype, _never)


def _never(_: Any) -> bool:
    return False


def _is_text(cell: Any) -> bool:
    """A lone surrogate, which Polars refuses, is not printable."""
    return type(cell) is str and cell.isprintable()


def _is_integer(cell: Any) -> bool:
    return type(cell) is int and cell in _EXACT_INTEGERS


_TESTS: dict[pl.DataType, Callable[[Any], bool]] = {
    pl.Boolean(): lambda cell: type(cell) is bool,
    pl.Int64(): _is_integer,
    pl.Float64(): lambda cell: type(cell) is float or _is_integer(cell),
    pl.String(): lambda cell: _is_text(cell) and not ISO_TIME.match(cell),
    pl.List(pl.String): lambda cell: type(cell) is list and all(map(_is_text, cell)),
    pl.Date(): lambda cell: type(cell) is date,
    pl.Datetime("us"): lambda cell: type(cell) is datetime and cell.tzinfo is None,
    pl.Datetime("us", "UTC"): lambda cell: type(cell) is datetime and cell.tzinfo is UTC,
}


def _native(value: Any) -> Any:
    is_scalar = isinstance(value, _NUMPY_SCALARS) and not isinstance(value, np.timedelta64)
    return value.item() if is_scalar else value


def _items(values: Any, size: int) -> list[Any]:
    is_sequence = type(values) in (list, tuple) or (type(values) is np.ndarray and values.ndim == 1)
    if not is_sequence or len(values) != size:
        raise NotPlain
    return list(map(_native, values))


def _numbers(values: Any, size: int, least: float, most: float) -> list[float]:
    numbers = _items(values, size)
    kinds = (int, float, bool) if least < 0 else (int, float)  # Only a reward may be true or false.
    if not all(type(own) in kinds and least <= own <= most for own in numbers):
        raise NotPlain
    return list(map(float, numbers))

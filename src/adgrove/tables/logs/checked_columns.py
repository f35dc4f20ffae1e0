"""Checking a log's offers, rewards and propensities, from a table or a loose sequence."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from adgrove.errors import AdgroveError
from adgrove.tables.cells import natural_order, offer_name, shown
from adgrove.tables.table import Table
from adgrove.tables.types.convert import first_true, to_booleans, to_numbers, to_text
from adgrove.tables.types.values import to_series

_SINGLE_PRECISION = 1e-6
LEAST_PROPENSITY = 1e-15  # No offer is ever drawn at such odds, and its weight would overflow.
LARGEST_AMOUNT = 1e18  # Models hold variances in single precision.


class _Loose(Table):
    """A sequence on its own, whose values are named by position."""

    def where(self, row: int, column: str | None = None) -> str:
        return f"{self.name}, row {row + 1}"


def _loose(values: Iterable[Any], name: str, as_text: bool = False) -> Table:
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise AdgroveError(f"The {name} must be a sequence with one value for each row.")
    if getattr(values, "ndim", 1) != 1 or isinstance(values, pl.DataFrame):
        raise AdgroveError(f"The {name} must have one dimension, with one value for each row.")
    if isinstance(values, pl.Series):
        column = values.cast(pl.String) if values.dtype in (pl.Categorical, pl.Enum) else values
    elif isinstance(dtype := getattr(values, "dtype", None), np.dtype) and dtype.kind in "biuf":
        column = pl.Series(np.asarray(values))
    else:
        cells = values.tolist() if hasattr(values, "tolist") else list(values)
        column = to_series(name, cells, as_text)
    return _Loose(column.to_frame(name), f"The {name}")


def as_rewards(values: Iterable[Any]) -> NDArray[np.float64]:
    return rewards_of(_loose(values, "rewards"), "rewards")


def as_propensities(values: Iterable[Any]) -> NDArray[np.float64]:
    return propensities_of(_loose(values, "propensities"), "propensities")


def as_offer_names(values: Iterable[Any]) -> list[str]:
    """Return each row's offer as `offer_name` spells it."""
    names, codes = offers_of(_loose(values, "offers", as_text=True), "offers")
    return [names[code] for code in codes.tolist()]


def rewards_of(table: Table, name: str) -> NDArray[np.float64]:
    values = table.column(name)
    if values.dtype == pl.String:
        words = to_booleans(values).cast(pl.Float64)
        numbers = (
            words.fill_null(table.converted(values, to_numbers)) if words.has_nulls() else words
        )
        rewards = _floats(table, numbers)
    else:
        rewards = _floats(table, values)
    rule = "A reward is 0 or 1, yes or no, true or false, or an amount."
    _require(np.isfinite(rewards), table, values, "reward", rule)
    rule = f"An amount is at most {LARGEST_AMOUNT:g} in size."
    _require(np.abs(rewards) <= LARGEST_AMOUNT, table, values, "reward", rule)
    return rewards


def propensities_of(table: Table, name: str) -> NDArray[np.float64]:
    values = table.column(name)
    numbers = _floats(table, values)
    valid = (numbers > 0) & (numbers <= 1 + _SINGLE_PRECISION)
    _require(valid, table, values, "propensity", "A propensity is above 0 and at most 1.")
    rule = f"An offer with a chance below {LEAST_PROPENSITY:g} would not have been shown."
    _require(numbers >= LEAST_PROPENSITY, table, values, "propensity", rule)
    return np.minimum(numbers, 1.0)


def _floats(table: Table, values: pl.Series) -> NDArray[np.float64]:
    numbers = values if values.dtype.is_numeric() else table.converted(values, to_numbers)
    return numbers.cast(pl.Float64).to_numpy(writable=True)


def _require(
    valid: NDArray[np.bool_], table: Table, values: pl.Series, noun: str, rule: str
) -> None:
    if not valid.all():
        row = int(valid.argmin())
        value = shown(values.slice(row, 1).to_list()[0])
        fault = f"the {noun} is missing" if value == "''" else f"{value} is not a {noun}"
        raise AdgroveError(f"{table.where(row, values.name)}: {fault}. {rule}")


def offers_of(table: Table, name: str) -> tuple[tuple[str, ...], NDArray[np.int32]]:
    """Return the offers' names in natural order, and each row's position among them."""
    values = table.column(name)
    if values.dtype.is_nested():
        raise AdgroveError(f"{table.where(0, name)}: expected one offer, and found a list.")
    spellings, codes = spellings_of(to_text(values))
    blank = [code for code, spelling in enumerate(spellings) if not spelling.strip()]
    if blank or codes.has_nulls():
        row = first_true(codes.is_null() | codes.is_in(blank)) or 0
        raise AdgroveError(f"{table.where(row, name)}: the offer is missing.")
    named = [offer_name(spelling) for spelling in spellings]
    names = tuple(sorted(set(named), key=natural_order))
    positions = {offer: position for position, offer in enumerate(names)}
    return names, np.array([positions[offer] for offer in named], np.int32)[codes.to_numpy()]


def spellings_of(text: pl.Series) -> tuple[list[str], pl.Series]:
    """Return the distinct texts, and each row's position among them."""
    distinct = text.unique().drop_nulls()
    return distinct.to_list(), text.cast(pl.Enum(distinct)).to_physical()


def group_numbers(ids: pl.Series) -> NDArray[np.int64]:
    """Number the ids from 0, in order of first appearance. A row with none is a group alone."""
    key, row = pl.col("id"), pl.col("row")
    rows = to_text(ids).to_frame("id").with_row_index("row")
    first_row = pl.when(key != "").then(row.first().over(key)).otherwise(row)
    return rows.select(first_row.rank("dense").cast(pl.Int64) - 1).to_series().to_numpy()

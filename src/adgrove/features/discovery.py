"""Deciding from a column's values what kind of variable it is, if it is one."""

import re

import numpy as np
import polars as pl

from adgrove.features.occasional import PACKED, Occasional, unpacked
from adgrove.features.variables import Category, Number, Switch, Tags, TimePart, Variable, each_tag
from adgrove.tables import Table
from adgrove.tables.types.convert import to_text, unread

CONSTANT = "constant"
ID = "id"

_MOST_VALUES = 50_000  # Of a category or a list of tags. Rarer values count as unseen.
_FEW_VALUES = 64
_FEWEST_ROWS_FOR_ID = 20
_ROWS_TO_GLANCE_AT = 20
_ID_NAME = re.compile(r"(?i:(?:^|[\W_])(?:id|uid|uuid|guid)$|^id[\W_])|[a-z]I[Dd]$")


def discover(table: Table, column: str) -> list[Variable] | str:
    """Return the column's variables, or why it is left out."""
    values = table.frame.get_column(column)
    if isinstance(values.dtype, pl.List):
        if column == PACKED:
            keys = sorted(unpacked(values).items())
            return [Occasional.fit(key, own["text"].to_list()) for key, own in keys]
        tags = _common(_counts(each_tag(values)[1]), len(values))
        return [Tags(column, tags)] if tags and values.n_unique() > 1 else CONSTANT
    if values.dtype in (pl.Date, pl.Datetime):
        parts = [TimePart(column, "hour"), TimePart(column, "weekday")]
        return [part for part in parts if len(np.unique(part.encode(table))) > 1] or CONSTANT
    if values.dtype.is_numeric() or values.dtype == pl.Boolean:
        return _numeric(values.fill_nan(None) if values.dtype.is_float() else values)
    if _are_measurements(text := to_text(values)):
        return [Number(column)]
    return _text(text)


def _are_measurements(text: pl.Series) -> bool:
    """Whether text holds many different fractions, as from `csv.DictReader` or a web form.

    Whole numbers written as text may be codes, and a few fractions may be versions.
    """
    start = text.head(_ROWS_TO_GLANCE_AT)
    if unread(start, start.cast(pl.Float64, strict=False)).any():
        return False
    numbers = text.cast(pl.Float64, strict=False).fill_nan(None)
    is_varied = numbers.n_unique() > _FEW_VALUES and not _is_whole(numbers)
    return is_varied and not unread(text, numbers).any()


def _numeric(values: pl.Series) -> list[Variable] | str:
    if values.null_count() == len(values):
        return CONSTANT
    low, high = float(values.min()), float(values.max())  # type: ignore[arg-type]
    if low == high and not values.has_nulls():
        return CONSTANT
    in_unit_range = low in (0, 1) and high in (0, 1)
    named_as_id = bool(_ID_NAME.search(values.name))
    present = len(values) - values.null_count()
    could_count_rows = present >= _FEWEST_ROWS_FOR_ID and present - 1 <= high - low < 2 * present
    if (in_unit_range or named_as_id or could_count_rows) and _is_whole(values):
        if in_unit_range:
            return [Switch(values.name, values.has_nulls())]
        if named_as_id:  # Such as store_id: a code, whose order means nothing.
            return _text(to_text(values))
        if values.drop_nulls().n_unique() == present:
            return ID
    return [Number(values.name)]


def _is_whole(values: pl.Series) -> bool:
    return not values.dtype.is_float() or bool((values == values.floor()).all())


def _text(values: pl.Series) -> list[Variable] | str:
    counts = _counts(values)
    present = int(counts["rows"].sum())
    if len(counts) + (present < len(values)) < 2:
        return CONSTANT
    hardly_repeats = len(counts) > 0.8 * present and bool((counts["rows"] < 5).all())
    if hardly_repeats and present >= _FEWEST_ROWS_FOR_ID:
        return ID
    common = _common(counts, len(values))
    return [Category(values.name, common)] if common else ID


def _counts(text: pl.Series) -> pl.DataFrame:
    counts = text.rename("value").value_counts(name="rows").filter(pl.col("value") != "")
    if counts["value"].str.len_bytes().sum() == counts["value"].str.len_chars().sum():
        return counts
    # An accent may be stored with its letter or after it. The commoner form stands for both.
    alike = counts.sort("rows", "value").group_by(form=pl.col("value").str.normalize("NFC"))
    return alike.agg(pl.col("value").last(), pl.col("rows").sum()).drop("form")


def _common(counts: pl.DataFrame, rows: int) -> tuple[str, ...]:
    # Never 1: a value that one visitor alone has teaches nothing, and would be saved in the model.
    fewest = 2 if len(counts) <= _FEW_VALUES or rows < 10_000 else 4
    common = counts.filter(pl.col("rows") >= fewest)
    return tuple(common.sort("rows", "value", descending=[True, False])["value"][:_MOST_VALUES])

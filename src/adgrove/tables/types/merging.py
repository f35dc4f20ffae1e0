"""One type for a column that arrives in parts, each typed by its own values."""

from collections.abc import Sequence
from functools import cache

import polars as pl

from adgrove.tables.types.convert import as_lists, to_text


@cache
def common_type(dtypes: frozenset[pl.DataType]) -> pl.DataType:
    """Return the narrowest type that holds them all. Values of different kinds become text."""
    kinds = dtypes - {pl.Null()}
    if len(kinds) < 2:
        return next(iter(kinds), pl.Null())
    if any(kind.is_nested() for kind in kinds):
        return pl.List(pl.String)
    if all(kind.is_temporal() for kind in kinds):
        has_zone = any(getattr(kind, "time_zone", None) for kind in kinds)
        return pl.Datetime("us", "UTC" if has_zone else None)
    if not all(kind.is_numeric() or kind == pl.Boolean for kind in kinds):
        return pl.String()
    empty = [pl.DataFrame(schema={"column": kind}) for kind in kinds]
    common = pl.concat(empty, how="vertical_relaxed").dtypes[0]
    return pl.Float64() if common == pl.Int128 else common


def alike(parts: Sequence[pl.Series]) -> list[pl.Series]:
    """Give the parts their common type. The type of a part with no values is only a guess."""
    known = frozenset(part.dtype for part in parts if part.null_count() < len(part))
    common = common_type(known) if known else parts[-1].dtype
    return [part if part.dtype == common else _as_type(part, common) for part in parts]


def _as_type(part: pl.Series, dtype: pl.DataType) -> pl.Series:
    if part.null_count() == len(part):
        return pl.Series(part.name, dtype=dtype).clear(len(part))
    if dtype.is_nested():
        return as_lists(part)
    return to_text(part) if dtype == pl.String else part.cast(dtype)

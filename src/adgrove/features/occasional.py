"""Keys that few rows have, at a cost that follows the values present and not rows x keys.

A table holds all such keys in one column, `PACKED`, as a list of `entries` for each row.
Each key is still a variable of its own. Its numbers become bands, so that an absent key costs
nothing in the encoded rows either.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from math import isfinite
from typing import Any, Self

import numpy as np
import polars as pl
from msgspec import Struct

from adgrove.runtime.arrays import Ints
from adgrove.tables import Table
from adgrove.tables.cells import spell

_SEPARATOR = "\x1f"  # White space to `fold_name`, so a key can do without it.
PACKED = f"occasional{_SEPARATOR}keys"
_MOST_BANDS, _ROWS_IN_BAND = 8, 100
_MOST_VALUES, _FEWEST_ROWS = 20, 4
_MOSTLY = 0.9


class Occasional(Struct, frozen=True, dict=True, tag="occasional"):
    """One flag says that the key is given. Others give a number's band, or a common value."""

    column: str
    cuts: tuple[float, ...]
    values: tuple[str, ...]

    @classmethod
    def fit(cls, column: str, texts: list[str]) -> Self:
        numbers = [number for number in map(_number, texts) if number is not None]
        if len(numbers) >= _MOSTLY * len(texts) and len(set(numbers)) > 2:
            bands = min(max(len(numbers) // _ROWS_IN_BAND, 2), _MOST_BANDS)
            cuts = np.quantile(numbers, np.arange(1, bands) / bands, method="lower")
            return cls(column, tuple(np.unique(cuts).tolist()), ())
        counts = Counter(texts).most_common(_MOST_VALUES)
        common = [text for text, rows in counts if _FEWEST_ROWS <= rows < len(texts)]
        return cls(column, (), tuple(common))

    @property
    def name(self) -> str:
        return self.column

    @cached_property
    def labels(self) -> list[str]:
        bands = [f"up to {cut:g}" for cut in self.cuts[:1]]
        bands += [
            f"{low:g} to {high:g}" for low, high in zip(self.cuts, self.cuts[1:], strict=False)
        ]
        bands += [f"over {cut:g}" for cut in self.cuts[-1:]]
        return [f"{self.column} is {words}" for words in ("given", *bands, *self.values)]

    def codes(self, value: Any) -> set[int]:
        """Return the flags of a value, or of each value in a list."""
        own = {self._code(text) for text in spellings(value)}
        return own and own | {0}

    def encode(self, table: Table) -> tuple[Ints, Ints]:
        """Read a table in which the key has a column of its own, or is left out."""
        cells = table.column(self.column).to_list() if table.find(self.column) else []
        return self.encode_cells(range(len(cells)), cells)

    def encode_cells(self, rows: Sequence[int], cells: list[Any]) -> tuple[Ints, Ints]:
        codes = list(map(self.codes, cells))
        width = len(self.labels)
        starts = np.repeat(np.array(rows, np.int64) * width, list(map(len, codes)))
        pairs = np.unique(starts + np.fromiter(chain.from_iterable(codes), np.int64))
        return (pairs // width).astype(np.int32), (pairs % width).astype(np.int32)

    def _code(self, text: str) -> int:
        if not self.cuts:
            return 1 + self.values.index(text) if text in self.values else 0
        number = _number(text)
        return 0 if number is None else 1 + bisect_left(self.cuts, number)


def entries(key: str, value: Any) -> list[str]:
    """Spell a key's value for the `PACKED` column."""
    prefix = key.replace(_SEPARATOR, " ") + _SEPARATOR
    return [prefix + text for text in spellings(value)]


def unpacked(column: pl.Series) -> dict[str, pl.DataFrame]:
    """Return the `row` and the `text` of each key's entries."""
    each = column.to_frame("entry").with_row_index("row").explode("entry").drop_nulls()
    parts = pl.col("entry").str.splitn(_SEPARATOR, 2).struct.rename_fields(["key", "text"])
    by_key = each.select("row", parts.struct.unnest()).partition_by(
        "key", as_dict=True, include_key=False
    )
    return {str(key): own for (key,), own in by_key.items()}


def spellings(value: Any) -> list[str]:
    texts = map(spell, value if isinstance(value, list | tuple) else [value])
    return [text for text in texts if text is not None]


def _number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if isfinite(number) else None

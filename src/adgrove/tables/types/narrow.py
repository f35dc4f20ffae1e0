"""Holding a large table in the narrowest types that lose nothing."""

import polars as pl
import polars.selectors as cs

from adgrove.tables.options import check_size

LARGE_BYTES = 128 << 20
_RANGES = {pl.Boolean: (0, 1), pl.Int8: (-128, 127), pl.Int16: (-32768, 32767)}


def narrowed(frame: pl.DataFrame) -> pl.DataFrame:
    """Turn columns of 0 and 1 into Boolean, and other small whole numbers into short integers."""
    numbers = frame.select(cs.integer() | cs.float())
    if not numbers.width:
        return frame
    floats = cs.float()
    # Polars holds NaN equal to itself, and the casts below make it null.
    fractions = frame.select((floats != floats.floor()).any()).to_dicts() or [{}]
    groups: dict[type[pl.DataType], list[str]] = {}
    bounds = zip(numbers.columns, numbers.min().row(0), numbers.max().row(0), strict=True)
    for name, low, high in bounds:
        if not fractions[0].get(name):
            for dtype, (lowest, highest) in _RANGES.items():
                if low is None or low != low or lowest <= low <= high <= highest:
                    groups.setdefault(dtype, []).append(name)
                    break
    casts = [
        cs.by_name(names).cast(pl.Int8, strict=False).cast(dtype)
        if dtype == pl.Boolean
        else cs.by_name(names).cast(dtype, strict=False)
        for dtype, names in groups.items()
    ]
    return frame.with_columns(casts).rechunk()


class Parts:
    """Consecutive rows of one table, narrowed as soon as the table proves to be large."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._frames: list[pl.DataFrame] = []
        self._rows = self._bytes = self._narrowed = 0

    def add(self, frame: pl.DataFrame) -> None:
        self._frames.append(frame)
        self._rows += frame.height
        self._bytes += int(frame.estimated_size())
        check_size(self._name, self._rows, frame.width)
        while self._bytes > LARGE_BYTES and self._narrowed < len(self._frames):
            self._frames[self._narrowed] = narrowed(self._frames[self._narrowed])
            self._narrowed += 1

    def joined(self) -> pl.DataFrame:
        if len(self._frames) == 1:
            return self._frames[0]
        return pl.concat(self._frames, how="diagonal_relaxed")

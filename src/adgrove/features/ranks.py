"""Numbers as their rank among a model's thresholds, which float32 holds exactly.

A ladder is the two ends of a span of numbers that count as missing, and then the ascending cuts.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from adgrove.runtime.arrays import Floats, Ints
from adgrove.runtime.jit import inlined, kernel, undispatched


class Ladders(NamedTuple):
    positions: Ints  # In a row of numbers.
    starts: Ints
    rungs: Floats

    @classmethod
    def of(cls, ladders: Mapping[int, Floats]) -> Self:
        starts = np.cumsum([0, *map(len, ladders.values())])
        return cls(np.array(list(ladders)), starts, np.concatenate(list(ladders.values())))


@kernel
def rank_column(ladder: Floats, values: Floats) -> Floats:
    ranks = np.empty(len(values), np.float32)
    for row, value in enumerate(values):
        ranks[row] = _rank(ladder, 0, len(ladder), value)
    return ranks


@undispatched
@kernel
def rank_row(ladders: Ladders, values: Any, numbers: Any) -> None:
    """Write the ranks of float64 `values` to float32 `numbers`. Both are `array.array`."""
    for place, position in enumerate(ladders.positions):
        start, stop = ladders.starts[place], ladders.starts[place + 1]
        numbers[position] = _rank(ladders.rungs, start, stop, values[position])


@inlined
def _rank(rungs: Floats, start: int, stop: int, value: float) -> float:
    """Count the cuts below a value, by a search that does not branch on it."""
    low, size = np.uint64(start + 1), np.uint64(stop - start - 1)
    while size > 1:
        half = size >> np.uint64(1)
        low += half * np.uint64(rungs[low + half] < value)
        size -= half
    is_missing = (value != value) | ((value > rungs[start]) & (value <= rungs[start + 1]))
    return np.nan if is_missing else float(low) - (start + 1)

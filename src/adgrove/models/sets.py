"""Splits on sets of categories, for trees that test only single flags.

Each distinct set is a flag, and a row gets the flags of all the sets that hold its categories. A
categorical column holds codes from 0. Its entries in the table are for a missing value, and then
for each code.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from adgrove.features import Rows
from adgrove.runtime.arrays import Floats, Ints
from adgrove.runtime.jit import inlined, kernel, undispatched
from adgrove.trees.ensemble import ascends


class Sets(NamedTuple):
    columns: Ints
    column_starts: Ints  # Each column's first entry, then the number of entries.
    entry_starts: Ints  # Where each entry's flags start, then their number.
    flags: Ints

    def flagged(self, rows: Rows) -> Rows:
        """Return the rows as the trees read them."""
        starts, flags = flags_of_rows(self, rows.numbers)
        return replace(rows, starts=starts, flags=flags)

    def are_sound(self, number_count: int, flag_count: int) -> bool:
        return (
            [(str(part.dtype), part.ndim) for part in self] == [("int64", 1)] * 3 + [("int32", 1)]
            and len(self.column_starts) == len(self.columns) + 1
            and ascends(self.column_starts, len(self.entry_starts) - 1, 1)
            and ascends(self.entry_starts, len(self.flags), 0)
            and bool(((self.columns >= 0) & (self.columns < number_count)).all())
            and bool(((self.flags >= 0) & (self.flags < flag_count)).all())
        )


@undispatched
@kernel
def flags_of_rows(sets: Sets, numbers: Floats) -> tuple[Ints, Ints]:
    starts = np.zeros(len(numbers) + 1, np.int64)
    for row in range(len(numbers)):
        starts[row + 1] = starts[row] + _count(sets, numbers[row])
    flags = np.empty(starts[-1], np.int32)
    for row in range(len(numbers)):
        _write(sets, numbers[row], flags[starts[row] :])
    return starts, flags


@inlined
def _flags(sets: Sets, place: int, numbers: Floats) -> Ints:
    code, entry = numbers[sets.columns[place]], sets.column_starts[place]
    if 0 <= code < sets.column_starts[place + 1] - entry - 1:
        entry += 1 + int(code)
    return sets.flags[sets.entry_starts[entry] : sets.entry_starts[entry + 1]]


@inlined
def _count(sets: Sets, numbers: Floats) -> int:
    count = 0
    for place in range(len(sets.columns)):
        count += len(_flags(sets, place, numbers))
    return count


@inlined
def _write(sets: Sets, numbers: Floats, flags: Ints) -> None:
    size = np.uint64(0)
    for place in range(len(sets.columns)):
        for flag in _flags(sets, place, numbers):
            flags[size] = flag
            size += np.uint64(1)

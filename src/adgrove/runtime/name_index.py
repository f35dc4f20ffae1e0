"""From many names to their places, in one trip to memory each. A large dict takes four.

It is a hash table with linear probing, and keeps only each name's 64-bit hash. Among a million
names, the chance that two share one is 3 in 100 million.
"""

from collections.abc import Sequence

import numpy as np

from adgrove.runtime.arrays import Ints
from adgrove.runtime.jit import inlined, kernel

UNKNOWN = -1  # In place of a place.
_EMPTY = -1  # In place of a hash. Python never gives this one.
_HASH, _PLACE = range(2)


class NameIndex:
    def __init__(self) -> None:
        self._cells, self._used = np.full((16, 2), _EMPTY), 0

    def put(self, name: str, place: int) -> None:
        if 2 * self._used >= len(self._cells):
            old, self._cells = self._cells, np.full((2 * len(self._cells), 2), _EMPTY)
            _copy(old, self._cells)
        self._used += _put(self._cells, hash(name), place)

    def find(self, names: Sequence[str]) -> tuple[Ints, bool]:
        """Return their places, and say whether all are known."""
        found = np.fromiter(map(hash, names), np.int64, len(names))
        return found, _replace_by_places(self._cells, found)


@inlined
def _cell(cells: Ints, key: int) -> int:
    cell = key & (len(cells) - 1)
    while cells[cell, _HASH] != key and cells[cell, _HASH] != _EMPTY:
        cell = (cell + 1) & (len(cells) - 1)
    return cell


@kernel
def _put(cells: Ints, key: int, place: int) -> bool:
    """Say whether it took an empty cell."""
    cell = _cell(cells, key)
    was_empty = cells[cell, _HASH] == _EMPTY
    cells[cell, _HASH], cells[cell, _PLACE] = key, place
    return bool(was_empty)


@kernel
def _copy(old: Ints, cells: Ints) -> None:
    for cell in range(len(old)):
        if old[cell, _HASH] != _EMPTY:
            _put(cells, old[cell, _HASH], old[cell, _PLACE])


@kernel
def _replace_by_places(cells: Ints, keys: Ints) -> bool:
    """Most names are in their first cell. With no branch for those, their trips overlap."""
    firsts = np.empty(len(keys), np.int64)
    for at, key in enumerate(keys):
        firsts[at] = cells[key & (len(cells) - 1), _HASH]
    are_known = True
    for at, key in enumerate(keys):
        keys[at] = UNKNOWN if firsts[at] == _EMPTY else cells[_cell(cells, key), _PLACE]
        are_known &= keys[at] != UNKNOWN
    return are_known

"""What each visitor has done with each offer, for a policy that holds its rows.

A visitor is known by their context. One that many rows share is a crowd, and has no history. All
of this is worked out from the rows, so it is as bounded as they are, and no model file holds it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from adgrove.features import AnyRows
from adgrove.models.pairs.pair_scoring import Pairs
from adgrove.runtime.arrays import Array, Floats, Ints
from adgrove.runtime.jit import kernel

# A context is a crowd if it has more than this share of the rows, and more than this many.
_CROWD_SHARE, _CROWD_ROWS = 0.005, 30


@dataclass(frozen=True)
class Encounters:
    """The (visitor, offer) pairs of some rows."""

    before_each_row: Floats  # The history columns, as they stood when the row was decided.
    keys: Array  # Each pair's, ascending.
    latest: Floats  # Each pair's history columns after all the rows.

    @classmethod
    def of(cls, rows: AnyRows, outputs: Ints, rewards: Floats) -> Self | None:
        """Return None if no visitor met an offer twice, which leaves nothing to learn from."""
        parts = (_visitors(part.numbers, part.starts, part.flags) for _, part in rows.parts())
        visitors = np.concatenate(list(parts))
        _, of_row, sizes = np.unique(visitors, return_inverse=True, return_counts=True)
        index = np.flatnonzero(sizes[of_row] <= max(_CROWD_SHARE * len(rows), _CROWD_ROWS))
        keys = _pair_keys(visitors[index], outputs[index])
        order = np.argsort(keys, kind="stable")
        index, keys = index[order], keys[order]
        is_first = np.append(True, keys[1:] != keys[:-1])
        if is_first.all():
            return None
        firsts = np.maximum.accumulate(np.arange(len(keys)) * is_first)
        is_hit, is_last = (rewards[index] > 0).astype(int), np.append(is_first[1:], True)
        earlier_hits = np.cumsum(is_hit) - is_hit
        hits = earlier_hits - earlier_hits[firsts]
        misses = np.arange(len(keys)) - firsts - hits
        before = np.zeros((len(rows), 2))
        before[index] = _columns(hits, misses)
        return cls(before, keys[is_last], _columns(hits + is_hit, misses + 1 - is_hit)[is_last])


class Familiarity:
    def __init__(self, encounters: Encounters, pairs: Pairs) -> None:
        self._keys, self._usual = encounters.keys, pairs.usual_history
        self._effects = encounters.latest @ pairs.history_effects

    def tilts(self, contexts: tuple[Floats, Ints, Ints], starts: Ints, outputs: Ints) -> Floats:
        """Return how each candidate's margin departs from that of a visitor who is not known."""
        keys = _pair_keys(np.repeat(_visitors(*contexts), np.diff(starts)), outputs)
        places = np.minimum(np.searchsorted(self._keys, keys), len(self._keys) - 1)
        return np.asarray(
            self._effects[places] * (self._keys[places] == keys) - self._usual[outputs]
        )


def _columns(hits: Ints, misses: Ints) -> Floats:
    return np.column_stack([hits > 0, np.log1p(misses)])


def _pair_keys(visitors: Array, outputs: Ints) -> Array:
    """One visitor's keys lie together, which keeps a request's searches in the cache."""
    return np.asarray(visitors + outputs.astype(np.uint64))


@kernel
def _visitors(numbers: Floats, starts: Ints, flags: Ints) -> Array:
    """Hash each context."""
    hashes, odd = np.empty(len(numbers), np.uint64), np.uint64(0x9E3779B97F4A7C15)
    for row in range(len(numbers)):
        own = odd
        for value in numbers[row]:
            bits = 1 if np.isnan(value) else np.float32(value + 0).view(np.uint32)
            own = (own ^ (own >> np.uint64(29)) ^ np.uint64(bits)) * odd
        for flag in flags[starts[row] : starts[row + 1]]:
            own = (own ^ (own >> np.uint64(29)) ^ np.uint64(flag)) * odd
        hashes[row] = (own ^ (own >> np.uint64(29))) * odd
    return hashes

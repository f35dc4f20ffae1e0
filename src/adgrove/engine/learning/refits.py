"""When new rows are worth a refit. A fit reads every row, so one for each call is quadratic."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from adgrove.engine.learning.memory import Memory

_ENOUGH = 0.05  # As a share of all rows.
_ENOUGH_IF_SURPRISING = 0.01
_STANDARD_ERRORS = 3.5
_FEWEST_ROWS_OF_OFFER = 20


class Refits:
    """Sums up a memory once, and can then judge a few more rows without reading it again."""

    def __init__(self, memory: Memory) -> None:
        self._unfitted, self._fitted = memory.unfitted, len(memory) - memory.unfitted
        old, new = (
            np.bincount(offers, minlength=len(memory.offer_names))
            for offers in np.split(memory.offers, [self._fitted])
        )
        lacking = np.maximum(old, _FEWEST_ROWS_OF_OFFER) - new
        self._rows_to_double = dict(zip(memory.offer_names, lacking.tolist(), strict=True))
        self._has_doubled = bool((lacking <= 0).any())
        # Rewards are measured from one of them, so that a large mean costs no precision.
        self._origin = float(memory.rewards[-1]) if len(memory) else 0.0
        first = int(self._fitted * (1 - 2 * _ENOUGH))
        before, after = np.split(memory.rewards[first:] - self._origin, [self._fitted - first])
        self._sum, self._squares = float(after.sum()), float((after**2).sum())
        # Over the last 1, 2, 3... fitted rows.
        self._sums_before = np.cumsum(before[::-1])
        self._squares_before = np.cumsum(before[::-1] ** 2)

    def is_due(self, offers: Sequence[str] = (), rewards: Sequence[float] = ()) -> bool:
        """Whether a refit is due, once rows with these offers and rewards are added."""
        unfitted = self._unfitted + len(offers)
        rows = self._fitted + unfitted
        if unfitted >= _ENOUGH * rows or self._has_doubled:
            return True
        if unfitted >= _ENOUGH_IF_SURPRISING * rows and self._has_shifted(rows, rewards):
            return True
        return any(
            count >= self._rows_to_double.get(name, _FEWEST_ROWS_OF_OFFER)
            for name, count in Counter(offers).items()
        )

    def _has_shifted(self, rows: int, rewards: Sequence[float]) -> bool:
        """Whether the new rows' mean reward stands apart from that of the rows just before."""
        added = np.array(rewards) - self._origin
        old, new = int(_ENOUGH * rows), rows - self._fitted
        old_sum, new_sum = self._sums_before[old - 1], self._sum + added.sum()
        squares = self._squares_before[old - 1] + self._squares + added @ added
        variance = max(squares / (old + new) - ((old_sum + new_sum) / (old + new)) ** 2, 0)
        error = math.sqrt(variance * (1 / old + 1 / new))
        return bool(abs(new_sum / new - old_sum / old) > _STANDARD_ERRORS * error)

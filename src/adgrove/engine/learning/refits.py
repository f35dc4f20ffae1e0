"""When new rows are worth a refit. A fit reads every row, so one for each call is quadratic."""

import numpy as np

from adgrove.engine.learning.memory import Memory

_ENOUGH = 0.05  # As a share of all rows.
_ENOUGH_IF_SURPRISING = 0.01
_STANDARD_ERRORS = 3.5
_FEWEST_ROWS_OF_OFFER = 20


def is_due(memory: Memory) -> bool:
    if memory.unfitted >= _ENOUGH * len(memory):
        return True
    if memory.unfitted >= _ENOUGH_IF_SURPRISING * len(memory) and _has_shifted(memory):
        return True
    return _has_doubled_an_offer(memory)


def _has_shifted(memory: Memory) -> bool:
    """Whether the new rows' mean reward stands apart from that of the rows just before."""
    recent = memory.rewards[-memory.unfitted - int(_ENOUGH * len(memory)) :]
    before, new = recent[: -memory.unfitted], recent[-memory.unfitted :]
    error = recent.std() * np.sqrt(1 / len(before) + 1 / len(new))
    return bool(abs(new.mean() - before.mean()) > _STANDARD_ERRORS * error)


def _has_doubled_an_offer(memory: Memory) -> bool:
    new = np.bincount(memory.offers[-memory.unfitted :], minlength=len(memory.offer_names))
    rows = np.bincount(memory.offers, minlength=len(new))
    return bool(((new >= _FEWEST_ROWS_OF_OFFER) & (2 * new >= rows)).any())

"""Noticing that tastes have changed, so that the rows from before can be forgotten.

A window alone is too slow: an offer that was once poor is hardly shown again until its old rows
have left. But a change shows in the offers that are shown. While tastes hold, a model's errors
average zero in every stretch of time, and after a change they step.
"""

import numpy as np

from adgrove.models import Observations
from adgrove.runtime.arrays import Bools, Floats, Ints

_STANDARD_ERRORS = 5.5  # High, since every offer and every moment is tried, on every refit.
_SMALLEST_STEP = 0.35  # As a share of the offer's mean reward.
_FEWEST_EVENTS = 10  # Expected on each side of the step.
_MUCH_TRAFFIC = 0.3


def still_current(data: Observations, predictions: Floats, starts_period: Bools) -> Bools:
    """Mark the rows to keep: each changed offer's rows since its step.

    If the changed offers took much of the traffic since, the others may have changed unseen, and
    the older rows of every offer go.
    """
    periods = np.cumsum(starts_period, dtype=np.int64)
    firsts = np.zeros(data.offer_count, np.int64)
    for offer, index in enumerate(data.by_offer):
        if step := _step(data, index, predictions[index], periods[index]):
            firsts[offer] = np.searchsorted(periods, periods[index[step]])
    if firsts.any():
        earliest = firsts[firsts > 0].min()
        if np.mean(firsts[data.offers[earliest:]] > 0) >= _MUCH_TRAFFIC:
            firsts = np.maximum(firsts, earliest)
    return np.asarray(np.arange(len(data)) >= firsts[data.offers])


def _step(data: Observations, index: Ints, predictions: Floats, periods: Ints) -> int:
    """Return how many of an offer's rows precede a clear step in its errors, or 0."""
    before = np.flatnonzero(np.diff(periods)) + 1
    if not len(before):
        return 0
    rewards = data.rewards[index]
    fewest = _FEWEST_EVENTS * len(index) / max(data.events(index), 1)
    before = before[(before >= fewest) & (len(index) - before >= fewest)]
    if not len(before):
        return 0
    errors = np.nan_to_num(rewards - predictions)
    errors -= errors.mean()
    after = len(index) - before
    sums, squares = np.cumsum(errors)[before - 1], np.cumsum(errors**2)[before - 1]
    steps = np.abs(sums) * len(index) / (before * after)
    # Each side counts as at least as noisy as the whole, or a lucky quiet stretch would pass.
    noise, total = errors.var() + 1e-300, errors @ errors
    variances = np.maximum(squares / before, noise) / before
    variances += np.maximum((total - squares) / after, noise) / after
    scores = steps / np.sqrt(variances) * (steps >= _SMALLEST_STEP * np.abs(rewards).mean())
    return int(before[scores.argmax()]) if scores.max() >= _STANDARD_ERRORS else 0

"""Noticing that tastes have changed, so that the rows from before can be forgotten.

A window alone is too slow: an offer that was once poor is hardly shown again until its old rows
have left. But a change shows in the offers that are shown. While tastes hold, a model's errors
average zero in every stretch of time, and after a change they step.

They also step at a burst of clicks, or at one odd call of `learn`. A change differs from those in
that it lasts, so a step counts only if it holds throughout the rows on both of its sides.
"""

from itertools import pairwise

import numpy as np

from adgrove.models import Observations
from adgrove.runtime.arrays import Bools, Floats, Ints

_STANDARD_ERRORS = 5.5  # High, since every offer and every moment is tried, on every refit.
_SMALLEST_STEP = 0.35  # As a share of the offer's mean reward.
_FEWEST_EVENTS = 10  # Expected on each side of the step.
_MUCH_TRAFFIC = 0.3
_SHORTEST_RISE = 0.05  # As a share of all rows. One visitor's clicks can fill a shorter time.
_STRETCHES = 3  # On each side. A burst that reaches into all three fills the middle one.
_SHARE_OF_STEP = 0.4  # What each stretch must show of it.


def still_current(data: Observations, predictions: Floats, starts_period: Bools) -> Bools:
    """Mark the rows to keep: each changed offer's rows since its step.

    If offers that fell took much of the traffic since, the others may have changed unseen, and
    the older rows of every offer go.
    """
    periods = np.cumsum(starts_period, dtype=np.int64)
    firsts, has_fallen = np.zeros(data.offer_count, np.int64), np.zeros(data.offer_count, bool)
    earnings = np.bincount(data.offers, data.rewards != 0, data.offer_count)
    for offer in np.flatnonzero(earnings >= 2 * _FEWEST_EVENTS):  # No other can show a step.
        index = data.by_offer[offer]
        starts = np.flatnonzero(np.diff(periods[index])) + 1
        if len(starts) and (step := _step(data, index, predictions[index], starts)):
            place, has_fallen[offer] = step
            firsts[offer] = np.searchsorted(periods, periods[index[place]])
    if has_fallen.any():
        earliest = firsts[has_fallen].min()
        if has_fallen[data.offers[earliest:]].mean() >= _MUCH_TRAFFIC:
            firsts = np.maximum(firsts, earliest)
    return np.asarray(np.arange(len(data)) >= firsts[data.offers])


def _step(
    data: Observations, index: Ints, predictions: Floats, starts: Ints
) -> tuple[int, bool] | None:
    """Return how many of an offer's rows precede a lasting step, and whether it is a fall.

    `starts` are the places among those rows at which a period starts.
    """
    rewards = data.rewards[index]
    fewest = _FEWEST_EVENTS * len(index) / max(data.events(index), 1)
    before = starts[(starts >= fewest) & (len(index) - starts >= fewest)]
    if not len(before):
        return None
    errors = np.nan_to_num(rewards - predictions)
    errors -= errors.mean()
    after = len(index) - before
    sums, squares = np.cumsum(errors)[before - 1], np.cumsum(errors**2)[before - 1]
    falls = sums * len(index) / (before * after)
    # Each side counts as at least as noisy as the whole, or a lucky quiet stretch would pass.
    noise, total = errors.var() + 1e-300, errors @ errors
    variances = np.maximum(squares / before, noise) / before
    variances += np.maximum((total - squares) / after, noise) / after
    is_large = np.abs(falls) >= _SMALLEST_STEP * np.abs(rewards).mean()
    is_long = (falls > 0) | (len(data) - index[before] >= _SHORTEST_RISE * len(data))
    scores = falls / np.sqrt(variances) * (is_large & is_long)
    for best in (scores.argmax(), scores.argmin()):  # The clearest fall, then the clearest rise.
        place = int(before[best])
        if abs(scores[best]) >= _STANDARD_ERRORS and _lasts(rewards, errors, starts, place, fewest):
            return place, bool(falls[best] > 0)
    return None


def _lasts(rewards: Floats, errors: Floats, starts: Ints, place: int, fewest: float) -> bool:
    """Whether each stretch since the step shows it, and each of as many rows just before it."""
    shortest, bounds = fewest / _STRETCHES, np.append(0, starts)
    last_period = bounds[bounds <= place - shortest].max()
    first = bounds[bounds <= max(min(2 * place - len(errors), last_period - shortest), 0)].max()
    earlier = _stretches(starts, int(first), place, shortest)
    later = _stretches(starts, place, len(errors), shortest)
    if len(later) < 2:
        return False
    # Clicks with no miss among them are a burst, or were passed apart from their misses, unless
    # this offer has long been clicked more often than not.
    is_usually_clicked = len(earlier) > 1 and np.count_nonzero(rewards[:place]) > place / 2
    has_misses = [not rewards[own].all() for own in (*earlier, *later)]
    if any(has_misses) and not all(has_misses) and not is_usually_clicked:
        return False
    old, new = errors[:place].mean(), errors[place:].mean()
    shown = [new - errors[own].mean() for own in earlier]
    shown += [errors[own].mean() - old for own in later]
    return bool(min(np.array(shown) / (new - old)) >= _SHARE_OF_STEP)


def _stretches(starts: Ints, first: int, end: int, shortest: float) -> list[slice]:
    """Cut a run of rows into about equal stretches of whole periods."""
    cuts = [first]
    for wanted in np.linspace(first, end, _STRETCHES + 1)[1:-1]:
        possible = starts[(starts >= cuts[-1] + shortest) & (starts <= end - shortest)]
        if len(possible):
            cuts.append(int(possible[np.abs(possible - wanted).argmin()]))
    return [slice(*ends) for ends in pairwise([*cuts, end])]

"""Finding columns that were recorded after the outcome.

Predicting the reward well is no fault. A column is a leak if some of its values

- settle the reward, whichever offer was shown, or
- depend on the offer in a randomized log, as nothing known beforehand can, and either do so only
  through the reward or are a step that every reward passes.

A column of the first kind is cleared if it is spread evenly over offers whose rewards differ so
much that an effect of the reward could not be. A loose leak, such as the length of a call, can look
just like strong context. That gets a note.
"""

from collections.abc import Collection, Sequence

import numpy as np
from scipy.special import bdtrc, chdtrc, xlogy

from adgrove.errors import AdgroveError
from adgrove.evaluation.estimates.off_policy import is_binary
from adgrove.evaluation.guards.regions import Regions
from adgrove.evaluation.traffic import MOST_OFFERS_APART, are_fixed_shares
from adgrove.runtime.arrays import Bools, Floats
from adgrove.tables import Log, Stack, fold_name

_FEWEST_EVENTS = 20
_POOLS = 50  # A catalog's offers are tested in this many pools, since each has too few rows.
_LEAST_RECALL = 0.02
_MOST_MISSES = 0.02  # As a share of the misses that as many ordinary rows would have.
_SEPARATION = 0.95
_NOTABLE_SEPARATION = 0.4
_GATE_RECALL = 0.995
_WIDEST_GATE = 0.6
_LEAST_CORRELATION = 0.2
_FALSE_ALARMS = 1e-4  # For all the regions together.


def check_leaks(log: Log, regions: Regions, keep: Sequence[str] = ()) -> list[str]:
    """Stop, naming every column that seems to know the outcome, apart from those to `keep`.

    Otherwise return a note on the strongest column, if it is strong enough to be a loose leak.
    """
    kept = set(map(fold_name, keep))
    leaks, strong = (
        {column: reason for column, reason in found.items() if fold_name(column) not in kept}
        for found in _suspects(log, regions)
    )
    if leaks:
        found = " ".join(f"Column {column!r} {reason}." for column, reason in leaks.items())
        raise AdgroveError(
            f"{log.name} seems to hold what was recorded after the outcome. {found} "
            f"Leave such a column out with {' '.join(f'--ignore {name!r}' for name in leaks)}, "
            "or use --keep COL if it really was known before the offer was chosen."
            + _advice_on_totals(log, leaks)
        )
    return [
        f"Column {column!r} {reason}. If it was recorded after the offer was chosen, leave it "
        f"out with --ignore {column!r}."
        for column, reason in list(strong.items())[:1]
    ]


def _advice_on_totals(log: Log, leaks: Collection[str]) -> str:
    """A row's count of showings foretells its total, and ignoring it gives a wrong verdict."""
    if is_binary(log.rewards) or isinstance(log.contexts, Stack):
        return ""
    counts = (own.name for own in log.contexts if own.name in leaks and own.dtype.is_numeric())
    if (name := next(counts, None)) is None:
        return ""
    return (
        f" But if a row stands for as many showings as {name!r} says, give --impressions {name!r}."
    )


def _suspects(log: Log, regions: Regions) -> tuple[dict[str, str], dict[str, str]]:
    """Return the evidence against the leaks, and on the strong columns from the strongest down."""
    events, count = regions.events, len(log.offer_names)
    if not len(regions.columns) or min(events.sum(), (~events).sum()) < _FEWEST_EVENTS:
        return {}, {}
    count = count if count <= MOST_OFFERS_APART else _POOLS
    groups = events * count + log.offers % count
    inside = regions.sums(groups, 2 * count).reshape(-1, 2, count)
    totals = np.bincount(groups, minlength=2 * count).reshape(2, count).astype(float)
    sizes, hits = inside.sum(axis=(1, 2)), inside[:, 1].sum(axis=1)
    level = _FALSE_ALARMS / len(sizes)
    base, recall = float(events.mean()), hits / events.sum()
    by_chance = bdtrc(hits.astype(int) - 1, sizes.astype(int), base)
    is_telling = (hits >= _FEWEST_EVENTS) & (recall >= _LEAST_RECALL) & (by_chance < level / 100)
    separation = recall - (sizes - hits) / (~events).sum()
    # Where every row earns something, honest context can put a group wholly above the median.
    is_certain = regions.has_misses & (sizes - hits <= _MOST_MISSES * (1 - base) * sizes)

    overall = _dependence(inside.sum(axis=1), totals.sum(axis=0))
    given_reward = _dependence(inside[:, 0], totals[0]) + _dependence(inside[:, 1], totals[1])
    p_overall = chdtrc(max(count - 1, 1), overall)
    p_given = chdtrc(max(2 * count - 2, 1), given_reward)
    is_cleared = (p_overall > 0.01) & (p_given < 1e-3)
    settles = is_telling & (is_certain | (separation >= _SEPARATION)) & ~is_cleared

    share = np.clip(sizes / len(events), 1e-12, 1 - 1e-12)
    correlation = separation * np.sqrt(base * (1 - base) / (share * (1 - share)))
    is_moved = is_telling & (p_overall < level)
    is_gate = is_moved & (recall >= _GATE_RECALL) & (share <= _WIDEST_GATE)
    follows = is_moved & (correlation >= _LEAST_CORRELATION)
    follows &= (p_given > 1e-3) & (given_reward < overall / 2)
    innocent = ~np.isin(regions.columns, regions.columns[settles | is_gate | follows])
    is_even = log.propensities is None or are_fixed_shares(log.offers, log.propensities)
    is_random = is_even and not (innocent & (p_overall < level)).any()

    def evidence(suspects: Bools, words: str) -> dict[str, str]:
        found: dict[str, str] = {}
        for at in sorted(np.flatnonzero(suspects), key=lambda at: -correlation[at]):
            reason = words.format(size=sizes[at], hits=hits[at], base=base)
            found.setdefault(regions.columns[at], reason)
        return found

    good = "rewarded" if regions.has_misses else "above the median reward"
    rewarded = (
        f"picks out {{size:,.0f}} rows with {{hits:,.0f}} {good}, against {{base:.1%}} overall"
    )
    moved = evidence((is_gate | follows) & is_random, f"changes with the offer, and {rewarded}")
    is_strong = is_telling & (separation >= _NOTABLE_SEPARATION) & ~is_cleared
    leaks = dict(sorted((moved | evidence(settles, rewarded)).items()))
    return leaks, evidence(is_strong, rewarded)


def _dependence(inside: Floats, totals: Floats) -> Floats:
    """The G statistic for whether each region holds the same share of every offer's rows."""

    def log_likelihood(part: Floats, whole: Floats) -> Floats:
        rest = np.maximum(whole - part, 0)
        return np.asarray(xlogy(part, part) + xlogy(rest, rest) - xlogy(whole, whole))

    pooled = log_likelihood(inside.sum(axis=1), np.asarray(totals.sum()))
    return np.asarray(np.maximum(2 * (log_likelihood(inside, totals).sum(axis=1) - pooled), 0))

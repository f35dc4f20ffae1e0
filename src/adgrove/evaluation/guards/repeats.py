"""Finding copied rows and returning visitors in a log that names no visitors.

If a row's twin is in the training folds, a model that memorizes seems to predict. Equal contexts
alone prove nothing, since coarse ones are often equal. But strangers get their offers
independently, and twins share theirs.
"""

from dataclasses import replace

import numpy as np

from adgrove.evaluation.guards.clocks import clocks_of
from adgrove.evaluation.guards.targeting import blind_chances, shares_of
from adgrove.evaluation.traffic import Traffic
from adgrove.features import AnyRows, Rows, Schema
from adgrove.runtime.arrays import Array, Bools, Floats, Ints
from adgrove.runtime.jit import lean_kernel
from adgrove.tables import Log

_MOST_TWINS = 20  # A context that is commoner is a kind of visitor, which models must get to see.
_FEWEST_COPIES = 10
_STANDARD_ERRORS = 5.0
_MATERIAL_SHARE = 0.002  # Of the rows.
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def twins_of(log: Log, schema: Schema, rows: AnyRows) -> Ints | None:
    """Return a visitor code for each row, if equal contexts share their offer beyond chance."""
    _, contexts, sizes = np.unique(_all_fingerprints(rows), return_inverse=True, return_counts=True)
    groups = np.where(sizes[contexts] <= _MOST_TWINS, contexts, len(sizes) + np.arange(len(rows)))
    order = np.argsort(groups, kind="stable")
    is_pair = np.diff(groups[order]) == 0
    firsts, seconds = order[:-1][is_pair], order[1:][is_pair]
    if len(firsts) < _MATERIAL_SHARE * len(rows):
        return None
    blind = Traffic(len(log.offer_names), log.offers, log.rewards, np.ones(len(rows)), log.eligible)
    shares = _shares(log, schema, blind) if log.propensities is None else log.propensities
    chances = shares[firsts]
    excess = np.sum(log.offers[firsts] == log.offers[seconds]) - chances.sum()
    error = np.sqrt(chances @ (1 - chances) + 1)
    if excess < max(_STANDARD_ERRORS * error, _MATERIAL_SHARE * len(rows)):
        return None
    return np.unique(groups, return_inverse=True)[1]


def without_copies(traffic: Traffic, rows: AnyRows, seed: int) -> Bools | None:
    """Mark the rows to fit on, unless that is all. A model would take copies for more evidence.

    Of m rows with one visitor, context and offer, m / (1 + (m - 1) x correlation) are kept, where
    that is the correlation of their rewards: one of exact copies, and all of independent visits.
    """
    if traffic.visitors is None:
        return None
    keys = np.stack([traffic.offers, _all_fingerprints(rows), traffic.visitors])
    order = np.lexsort((np.random.default_rng(seed).random(len(rows)), *keys))
    repeats = (np.diff(keys[:, order]) == 0).all(axis=0)
    if repeats.sum() < max(_FEWEST_COPIES, _MATERIAL_SHARE * len(rows)):
        return None
    rates = traffic.by_offer(traffic.rewards) / np.maximum(traffic.by_offer(), 1)
    misses = (traffic.rewards - rates[traffic.offers])[order]
    firsts, seconds = misses[:-1][repeats], misses[1:][repeats]
    correlation = max(0, 2 * (firsts @ seconds) / (firsts @ firsts + seconds @ seconds or 1))
    starts = np.flatnonzero(np.append(True, ~repeats))
    sizes = np.diff(starts, append=len(rows))
    worth = np.round(sizes / (1 + (sizes - 1) * correlation))
    kept = np.empty(len(rows), bool)
    kept[order] = np.arange(len(rows)) < np.repeat(starts + worth, sizes)
    return None if kept.all() else kept


def _shares(log: Log, schema: Schema, blind: Traffic) -> Floats:
    """Rows of one hour look alike, and share their offer whenever the split has changed."""
    blind = replace(blind, propensities=shares_of(blind))
    return clocks_of(log, schema, blind, blind_chances(blind)).shares(blind)


def _all_fingerprints(rows: AnyRows) -> Ints:
    return np.concatenate([_fingerprints(part) for _, part in rows.parts()])


def _fingerprints(rows: Rows) -> Ints:
    """Hash each row as the models see it, so that an id or a second's delay hides no copy."""
    weights = np.random.default_rng(0).random((rows.flag_count, 2), np.float32)
    hashes = np.ascontiguousarray(rows.flag_matrix() @ weights).view(np.uint64)[:, 0]
    _mix_in(rows.numbers.view(np.uint32), hashes)
    return hashes.view(np.int64)


@lean_kernel
def _mix_in(words: Array, hashes: Array) -> None:
    for row in range(len(words)):
        mixed = hashes[row]
        for word in words[row]:
            mixed = mixed * _MIXER + word
        hashes[row] = mixed

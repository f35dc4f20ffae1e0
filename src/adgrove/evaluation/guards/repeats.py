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
from adgrove.runtime.arrays import Array, Floats, Ints
from adgrove.runtime.jit import lean_kernel
from adgrove.tables import Log

_MOST_TWINS = 20  # A context that is commoner is a kind of visitor, which models must get to see.
_STANDARD_ERRORS = 5.0
_MATERIAL_SHARE = 0.002  # Of the rows.
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def twins_of(log: Log, schema: Schema, rows: AnyRows) -> Ints | None:
    """Return a visitor code for each row, if equal contexts share their offer beyond chance."""
    fingerprints = np.concatenate([_fingerprints(part) for _, part in rows.parts()])
    _, contexts, sizes = np.unique(fingerprints, return_inverse=True, return_counts=True)
    groups = np.where(sizes[contexts] <= _MOST_TWINS, contexts, len(sizes) + np.arange(len(rows)))
    order = np.argsort(groups, kind="stable")
    is_pair = np.diff(groups[order]) == 0
    firsts, seconds = order[:-1][is_pair], order[1:][is_pair]
    if len(firsts) < _MATERIAL_SHARE * len(rows):
        return None
    blind = Traffic(len(log.offer_names), log.offers, log.rewards, np.ones(len(rows)), log.eligible)
    chances = (_shares(log, schema, blind) if log.propensities is None else log.propensities)[
        firsts
    ]
    excess = np.sum(log.offers[firsts] == log.offers[seconds]) - chances.sum()
    error = np.sqrt(chances @ (1 - chances) + 1)
    if excess < max(_STANDARD_ERRORS * error, _MATERIAL_SHARE * len(rows)):
        return None
    return np.unique(groups, return_inverse=True)[1]


def _shares(log: Log, schema: Schema, blind: Traffic) -> Floats:
    """Rows of one hour look alike, and share their offer whenever the split has changed."""
    blind = replace(blind, propensities=shares_of(blind))
    return clocks_of(log, schema, blind, blind_chances(blind)).shares(blind)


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

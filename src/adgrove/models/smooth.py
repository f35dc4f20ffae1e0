"""The smooth model: one Bayesian regression over all offers, on the visitor's description.

It is what tells exploration how unsure each estimate is, and it shares strength across offers.
Offer a's weights are w_a = Σ_j z_aj u_j + d_a. The directions z_j are orthonormal over the offers:
the first is what all offers have in common, and the others follow their attributes. Each direction,
and what is left of each offer, has a prior variance for each kind of entry, learned from the
evidence. So where context is useless, or moves every offer alike, the differences between offers
shrink to their rates. A direction's variance may be below the rest's, which says that what raises
one offer lowers the others.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.special import expit

from adgrove.models.basis import CONSTANT, Basis, fit_basis, groups_of, standardized
from adgrove.models.describing import Describer, describe_rows
from adgrove.models.observations import Observations
from adgrove.models.rates import PRIOR_OFFERS, USUAL_DIFFERENCE, Rates, evidence_variance
from adgrove.runtime.arrays import Floats, Ints

# Prior standard deviations of the constant, the linear part and the bumps, in effect sizes, and how
# many weights' worth of evidence each counts for.
_USUAL_SIZES = np.array([USUAL_DIFFERENCE, 0.25, 0.5])
_STRENGTHS = np.array([PRIOR_OFFERS, 1.0, 1.0])
_ROUNDS = 3
_LOG_ODDS_OF_CONTEXT = 3.0  # That it matters, before any evidence. Faint tastes show only late.
_LEAST_BELIEF = 0.01
_WIDEST = 160
_COVARIANCE_CELLS = 1_200_000  # Over all offers. With very many, the description gets shorter.
_LEADING = np.array([1, 20, 36])
_SHARED_WEIGHTS = 1_000
_CHUNK_ROWS = 2_048
_ROWS_FOR_MEAN_LEVERAGE = 10_000  # Of an offer. Then no row has much leverage.


@dataclass(frozen=True)
class Smooth:
    basis: Basis
    weights: Floats  # offers x entries
    # Serving reads every offer's covariance, so only the leading entries keep their covariances
    # with each other, and the others keep their variance alone.
    leading: Ints
    covariances: Floats  # For each offer: the diagonal, then twice the leading lower triangle.


class _Posterior(NamedTuple):
    weights: Floats
    covariances: Floats
    along: Floats  # directions x entries: the weights projected on each direction.
    along_variances: Floats


def fit_smooth(data: Observations, rates: Rates, seed: int, checked: Ints) -> tuple[Smooth, Floats]:
    """Also return leave-one-out predictions for the `checked` rows."""
    width = min(_WIDEST, max(3, int((_COVARIANCE_CELLS / data.offer_count) ** 0.5)))
    basis = fit_basis(data, width, seed)
    describer, groups, tried = Describer.of(basis), groups_of(basis), np.flatnonzero(rates.rows)
    # In units of the effect size, so that the algebra is the same for clicks and for amounts.
    targets = (data.rewards - rates.prior[data.offers]) / data.effect_size
    grams, moments = (
        np.zeros((len(tried), len(groups), len(groups))),
        np.zeros((len(tried), len(groups))),
    )
    trust = data.variance / data.offer_variances  # The weight of each offer's rows.
    for place, offer in enumerate(tried):
        for index, described in _described(describer, data, data.by_offer[offer]):
            grams[place] += trust[offer] * (described.T @ described)
            moments[place] += trust[offer] * (described.T @ targets[index])
    directions = _directions(data, tried, _SHARED_WEIGHTS // len(groups))
    usual_noise = data.variance / data.effect_size**2
    weighted = targets * np.sqrt(trust)[data.offers]
    found, own, along, noise = _learn_variances(
        grams, moments, directions[tried], groups, weighted, usual_noise
    )
    # An offer with no rows has what is common, and as much of its attributes' part as is not noise.
    credit = np.vstack([np.ones(len(groups)), np.maximum(1 - own / along[1:], 0)[:, groups]])
    weights = directions @ (credit * found.along)
    covariances = np.tile(np.diag(own[groups]), (data.offer_count, 1, 1))
    weights[tried], covariances[tried] = found.weights, found.covariances
    held_out = np.full(len(data), np.nan)
    is_checked = np.isin(np.arange(len(data)), checked, kind="table")
    for offer, gram in zip(tried, grams, strict=True):
        own_rows, covariance = data.by_offer[offer], covariances[offer] / noise
        leverage = np.vdot(covariance, gram) / len(own_rows)
        for index, described in _described(describer, data, own_rows[is_checked[own_rows]]):
            if len(own_rows) < _ROWS_FOR_MEAN_LEVERAGE:
                leverage = trust[offer] * (described @ covariance * described).sum(axis=1)
            missed = (targets[index] - described @ weights[offer]) / np.maximum(1 - leverage, 0.05)
            held_out[index] = data.rewards[index] - data.effect_size * missed
    weights *= data.effect_size
    weights[:, 0] += rates.prior
    return Smooth(basis, weights, *_packed(covariances * data.effect_size**2, groups)), held_out


def _packed(covariances: Floats, groups: Ints) -> tuple[Ints, Floats]:
    ranks = np.arange(len(groups)) - np.searchsorted(groups, groups)
    leading = np.flatnonzero(ranks < _LEADING[groups])
    rows, columns = leading[np.array(np.tril_indices(len(leading), -1))]
    parts = [np.einsum("aii->ai", covariances), 2 * covariances[:, rows, columns]]
    return leading, np.array(np.hstack(parts), np.float32, order="C")


def _described(
    describer: Describer, data: Observations, index: Ints
) -> Iterator[tuple[Ints, Floats]]:
    for start in range(0, len(index), _CHUNK_ROWS):
        chunk = index[start : start + _CHUNK_ROWS]
        rows = data.rows.take(chunk).in_memory()
        yield chunk, describe_rows(describer, rows.numbers, rows.starts, rows.flags)


def _directions(data: Observations, tried: Ints, most: int) -> Floats:
    """Return offers x directions, orthonormal over the tried offers."""
    common = np.full((data.offer_count, 1), len(tried) ** -0.5)
    if data.attributes is None:
        return common
    columns = standardized(data.attributes)
    columns -= columns[tried].mean(axis=0)
    _, sizes, axes = np.linalg.svd(columns[tried], full_matrices=False)
    kept = np.flatnonzero(sizes > 0.1 * sizes.max(initial=1e-6))[: most - 1]
    return np.hstack([common, columns @ axes[kept].T / sizes[kept]])


def _learn_variances(
    grams: Floats, moments: Floats, z: Floats, groups: Ints, targets: Floats, usual_noise: float
) -> tuple[_Posterior, Floats, Floats, float]:
    """Return the posterior, the prior variances of offers and of directions, and the noise."""
    kinds = np.eye(len(_USUAL_SIZES))[groups]
    usual = _USUAL_SIZES**2
    own, noise = usual, usual_noise
    along = np.tile(usual * np.sqrt(len(z) / z.shape[1]), (z.shape[1], 1))
    along[0], along[0, 0] = usual, 4 * len(z)
    for _ in range(_ROUNDS - 1):
        found = _posterior(grams / noise, moments / noise, z, own[groups], along[:, groups])
        left = (found.weights**2).sum(axis=0) - (found.along**2).sum(axis=0)
        variances = np.einsum("aii->i", found.covariances) - found.along_variances.sum(axis=0)
        determined = (len(z) - z.shape[1] - variances / own[groups]) @ kinds
        own = evidence_variance(left @ kinds, determined, usual, _STRENGTHS)
        squares = found.along**2 @ kinds
        settled = (1 - found.along_variances / along[:, groups]) @ kinds
        along[0, 1:] = evidence_variance(squares[0], settled[0], own, 1.0)[1:]
        along[1:] = evidence_variance(squares[1:].sum(0), settled[1:].sum(0), own, 1.0)
        explained = 2 * moments - np.einsum("aij,aj->ai", grams, found.weights)
        missed = max(targets @ targets - np.vdot(explained, found.weights), 0)
        freedom = max(len(targets) - determined.sum() - settled.sum(), 1)
        noise = evidence_variance(missed, freedom, usual_noise, 10.0)
    belief = _belief_in_context(grams / noise, moments / noise, own[groups])
    own, along = (
        np.where(np.arange(len(usual)) == CONSTANT, part, belief * part) for part in (own, along)
    )
    found = _posterior(grams / noise, moments / noise, z, own[groups], along[:, groups])
    return found, own, along, noise


def _belief_in_context(grams: Floats, moments: Floats, variances: Floats) -> float:
    """Return the chance that the context matters at all, from the Bayes factor.

    A learned variance nears zero only slowly, and until then exploration would look for tastes
    that are not there. The constant comes first, so the other entries of Cholesky's factor give
    what the context adds to the evidence.
    """
    evidence = 0.0
    for gram, moment in zip(grams, moments, strict=True):
        factor, _ = lapack.dpotrf(gram + np.diag(1 / variances), lower=1)
        solved, _ = lapack.dtrtrs(factor, moment, lower=1)
        evidence += np.sum((solved**2 / 2 - np.log(factor.diagonal() * np.sqrt(variances)))[1:])
    return max(float(expit(evidence + _LOG_ODDS_OF_CONTEXT)), _LEAST_BELIEF)


def _posterior(grams: Floats, moments: Floats, z: Floats, own: Floats, along: Floats) -> _Posterior:
    """Solve each offer alone, then for the shared weights u with the own parts summed out."""
    directions, entries = along.shape
    size = directions * entries
    alone = np.array([_inverse(gram + np.diag(1 / own)) for gram in grams])
    alone_weights = np.einsum("aij,aj->ai", alone, moments)
    follows = alone / own  # How an offer's weights move with their prior mean.
    pairs = (z[:, :, None] * z[:, None, :]).reshape(len(z), -1)
    blocks = (pairs.T @ follows.reshape(len(z), -1)).reshape(directions, directions, entries, -1)
    coupling = blocks.transpose(0, 2, 1, 3).reshape(size, size)
    extra, precision = (along - own).ravel(), np.tile(1 / own, directions)
    system = np.eye(size) + (extra * precision)[:, None] * (np.eye(size) - coupling)
    shared_covariance = np.linalg.solve(system, np.diag(extra))
    shared = shared_covariance @ (precision * (z.T @ alone_weights).ravel())
    weights = alone_weights + np.einsum("aij,aj->ai", follows, z @ shared.reshape(along.shape))
    by_pair = shared_covariance.reshape(directions, entries, directions, -1).transpose(0, 2, 1, 3)
    inherited = (pairs @ by_pair.reshape(directions**2, -1)).reshape(alone.shape)
    through_shared = (coupling @ shared_covariance * coupling).sum(axis=1).reshape(along.shape)
    return _Posterior(
        weights,
        alone + follows @ inherited @ follows.transpose(0, 2, 1),
        z.T @ weights,
        z.T**2 @ np.einsum("aii->ai", alone) + through_shared,
    )


def _inverse(positive_definite: Floats) -> Floats:
    """Invert through Cholesky's factor, which is three times as fast as a general inverse."""
    factor, _ = lapack.dpotrf(positive_definite, lower=1)
    inverse, _ = lapack.dtrtri(factor, lower=1)
    return np.asarray(inverse.T @ inverse)

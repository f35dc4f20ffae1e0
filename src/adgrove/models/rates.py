"""Each offer's mean reward, shrunk toward that of offers like it by empirical Bayes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from adgrove.models.basis import standardized
from adgrove.models.observations import Observations
from adgrove.runtime.arrays import Floats, Ints

# Before any evidence, offers differ by this share of the effect size. It counts as two offers.
USUAL_DIFFERENCE = 0.3
PRIOR_OFFERS = 2.0

_ROUNDS = 12
_HEAVIEST_WEIGHT = 50.0


@dataclass(frozen=True)
class Rates:
    mean: Floats
    spread: Floats  # The posterior standard deviation.
    prior: Floats  # What the offer's attributes alone suggest.
    rows: Ints


def fit_rates(data: Observations, weighted: bool = False) -> Rates:
    """With `weighted`, use the propensities to undo the log's targeting."""
    count = data.offer_count
    weights = _weights(data) if weighted else np.ones(len(data))
    exposures = weights * data.exposure_of_rows
    total = np.bincount(data.offers, exposures, count) + 1e-300
    gaps = np.bincount(data.offers, weights * data.rewards - exposures * data.mean, count) / total
    effective_rows = total**2 / (np.bincount(data.offers, weights * exposures, count) + 1e-300)
    precision = effective_rows / data.offer_variances
    design = _design(data)
    usual = (USUAL_DIFFERENCE * data.effect_size) ** 2
    own_variance = attribute_variance = usual
    for _ in range(_ROUNDS):
        trust = precision / (1 + precision * own_variance)
        penalty = np.append(1 / (40 * usual), np.full(design.shape[1] - 1, 1 / attribute_variance))
        covariance = np.linalg.inv(design.T * trust @ design + np.diag(penalty))
        effects = covariance @ (design.T @ (trust * gaps))
        prior, prior_variance = design @ effects, (design @ covariance * design).sum(axis=1)
        kept = trust * own_variance
        own = kept * (gaps - prior)
        variance = (1 - kept) * (own_variance + (1 - kept) * prior_variance)
        own_variance = evidence_variance(
            own @ own, kept @ (1 - trust * prior_variance), usual, PRIOR_OFFERS
        )
        determined = (1 - penalty * covariance.diagonal())[1:].sum()
        attribute_variance = evidence_variance(effects[1:] @ effects[1:], determined, usual, 1.0)
    mean = data.mean + prior + own
    if data.are_clicks:
        margin = 0.02 * data.variance
        mean = np.clip(mean, margin, 1 - margin)
    rows = np.bincount(data.offers, minlength=count)
    return Rates(mean, np.sqrt(variance), data.mean + prior, rows)


def evidence_variance(squares: Any, determined: Any, usual: Any, strength: Any) -> Any:
    """MacKay's update of a prior variance, pulled toward the `usual` one.

    `squares` sums the squared posterior means, and `determined` is how many the data determine.
    """
    return (squares + strength * usual) / (determined + strength)


def held_out_rates(rates: Rates, data: Observations) -> Floats:
    """Return each row's offer's rate as it would be without that row."""
    leverage = np.minimum(rates.spread**2 / data.offer_variances, 0.9)[data.offers]
    mean = rates.mean[data.offers]
    return np.asarray(
        mean - leverage / (1 - leverage) * (data.rewards - data.exposure_of_rows * mean)
    )


def _weights(data: Observations) -> Floats:
    if data.propensities is None:
        return np.ones(len(data))
    shares = np.bincount(data.offers, minlength=data.offer_count)[data.offers] / len(data)
    return np.minimum(np.nan_to_num(shares / data.propensities, nan=1.0), _HEAVIEST_WEIGHT)


def _design(data: Observations) -> Floats:
    ones = np.ones((data.offer_count, 1))
    if data.attributes is None:
        return ones
    return np.hstack([ones, standardized(data.attributes)])

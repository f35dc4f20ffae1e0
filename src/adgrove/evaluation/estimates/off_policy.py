"""Off-policy estimators. Each gives a score for every row, and the estimate is their mean.

A weight is the policy's probability of the logged offer over its propensity. All three need a
policy that was not chosen on these rows, and a log that can show whatever the policy picks.
"""

import numpy as np

from adgrove.runtime.arrays import Floats, Ints

ESTIMATORS = ("dr", "snips", "ips")


def inverse_propensity(weights: Floats, rewards: Floats) -> Floats:
    """Unbiased when the propensities are right."""
    return weights * rewards


def self_normalized(weights: Floats, rewards: Floats, sizes: Floats | float = 1.0) -> Floats:
    """Consistent when the propensities are right, and never outside the range of the rewards.

    Rows of totals count by their `sizes`, whose mean is 1.
    """
    total = float((sizes * weights).sum()) or 1.0
    value = float((sizes * weights) @ rewards) / total
    return value + weights * (rewards - value) * (len(weights) / total)


def doubly_robust(weights: Floats, rewards: Floats, fitted: Floats, direct: Floats) -> Floats:
    """Unbiased when either the propensities or the model are right.

    A model fitted on other rows expects `fitted` of the logged offer and `direct` of the policy.
    """
    return direct + weights * (rewards - fitted)


def is_binary(rewards: Floats) -> bool:
    return bool(((rewards == 0) | (rewards == 1)).all())


def unseen_noise(rewards: Floats, counts: Ints) -> Floats:
    """The variance that each offer would gain from two more rewards, as in Agresti and Coull.

    It keeps an offer with no clicks from seeming certain. A reward's size is 1 for clicks, and for
    amounts leans to the large ones, which a sample is the likeliest to have missed.
    """
    squares = np.square(rewards - np.median(rewards))
    size = float(squares @ squares / squares.sum()) if squares.any() else rewards[0] ** 2 or 1.0
    return np.asarray(2 * size / (counts + 4))


def reward_noise(offers: Ints, rewards: Floats, fitted: Floats | None = None) -> Floats:
    """Return the variance to expect of each row's reward."""
    counts = np.bincount(offers)
    if fitted is None:
        fitted = (np.bincount(offers, rewards) / np.maximum(counts, 1))[offers]
    if is_binary(rewards):
        noise = np.maximum(fitted * (1 - fitted), 0)
    else:
        noise = (np.bincount(offers, np.square(rewards - fitted)) / np.maximum(counts, 1))[offers]
    return np.asarray(noise + unseen_noise(rewards, counts)[offers])

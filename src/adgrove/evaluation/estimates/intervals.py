"""95% intervals for a policy's value, and for its gain and lift over another policy.

A plain standard error is too small in four ways, and each has its remedy here:

- Clicks are rare and weights are uneven, so the rows that carry the error may hold no click. The
  variance is at least what the rows' expected noise implies.
- A returning visitor's rows are summed before they are squared.
- Each fold's rewards choose the other folds' policies, which correlates the folds. By the
  Efron-Stein inequality the excess is bounded by how much the policy changes from fold to fold.
  It is largest at a pure tie, where the choice is the sign of noise. Only the part of a sign that
  is linear in the noise adds to the variance, and that is 2/π of it.
- Weights that add up to too little show that the policy goes where the log did not. That share of
  the value rests on a model alone, and is allowed to be wrong by a typical reward.
"""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy.special import stdtrit

from adgrove.runtime.arrays import Floats, Ints

Z = 1.959964
_MOST_UNSEEN = 0.75
_MATERIAL_UNSEEN = 0.1
_LOG_ODDS_OF_CHANCE = 9.0


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval."""

    value: float
    low: float
    high: float

    def clipped(self, least: float, most: float) -> Self:
        return type(self)(*(min(max(x, least), most) for x in (self.value, self.low, self.high)))


@dataclass(frozen=True)
class Scores:
    """One score for each row, whose mean estimates a policy's value or a difference of two."""

    values: Floats
    weights: Floats  # What each row's reward is multiplied by.
    # Folds x some visitors x offers: the probabilities under each fold's policy.
    choices: Floats = field(default_factory=lambda: np.zeros((1, 1, 1)))
    expected_weight: float = 1.0
    run_variance: float = 0.0

    def __sub__(self, other: Self) -> Self:
        return type(self)(
            self.values - other.values,
            self.weights - other.weights,
            self.choices - other.choices,
            self.expected_weight - other.expected_weight,
            self.run_variance + other.run_variance,
        )

    @property
    def fold_inflation(self) -> float:
        folds, size = len(self.choices), float(np.square(self.choices).mean())
        if folds < 2 or size == 0:
            return 1.0
        change = (folds - 1) * float(self.choices.var(axis=0, ddof=1).mean()) / size
        return 1 + 2 / math.pi * min(1.0, change)

    @property
    def unseen(self) -> float:
        """The share of the weight that is missing, beyond what chance explains."""
        chance = 3 * self.weights.std() / math.sqrt(len(self.weights))
        missing = self.expected_weight - float(self.weights.mean())
        return max(0.0, (missing if self.expected_weight else abs(missing)) - float(chance))


@dataclass(frozen=True)
class Sampling:
    """What is known of the rows' randomness, whichever policy is scored on them."""

    noise: Floats  # The expected variance of each row's reward.
    typical_reward: float
    least_propensity: float
    visitors: Ints | None = None
    unevenness: float = 1.0  # How much rows of different sizes inflate a variance.

    def supports(self, policy: Scores) -> bool:
        """Whether the log shows enough of what the policy picks."""
        rows = len(policy.values) / design_effect(self.visitors) / self.unevenness
        beyond_chance = is_shortfall(1 - float(policy.weights.mean()), rows, self.least_propensity)
        return not beyond_chance and policy.unseen < _MOST_UNSEEN

    def estimate(self, scores: Scores) -> Estimate:
        mean, margin = float(scores.values.mean()), self._margin(scores)
        return Estimate(mean, mean - margin, mean + margin)

    def lift(self, policy: Scores, baseline: Scores) -> Estimate | None:
        """Fieller's interval for the gain as a share of the baseline's size.

        It is above zero exactly when the gain's interval is. A baseline that may be 0 has none.
        """
        difference = policy - baseline
        gain, base = float(difference.values.mean()), float(baseline.values.mean())
        gain_margin, base_margin = self._margin(difference), self._margin(baseline)
        if abs(base) <= base_margin:
            return None
        gains, bases = self._deviations(difference), self._deviations(baseline)
        correlation = float(gains @ bases) / (math.sqrt((gains @ gains) * (bases @ bases)) or 1.0)
        square = base**2 - base_margin**2
        middle = math.copysign(1, base) * (gain * base - correlation * gain_margin * base_margin)
        reach = math.sqrt(max(0.0, middle**2 - square * (gain**2 - gain_margin**2)))
        return Estimate(gain / abs(base), (middle - reach) / square, (middle + reach) / square)

    def _deviations(self, scores: Scores) -> Floats:
        deviations: Floats = scores.values - scores.values.mean()
        if self.visitors is None:
            return deviations
        return np.asarray(np.bincount(self.visitors, deviations), float)

    def _margin(self, scores: Scores) -> float:
        deviations = self._deviations(scores)
        freedom = max(1, len(deviations) - 1)
        seen = float(deviations @ deviations) * (freedom + 1) / freedom
        expected = float(np.square(scores.weights) @ self.noise)
        variance = scores.fold_inflation * max(seen, expected) / len(scores.values) ** 2
        margin = float(stdtrit(freedom, 0.975)) * math.sqrt(variance + scores.run_variance)
        return math.hypot(margin, scores.unseen * self.typical_reward)


def is_shortfall(missing: float, rows: float, least_propensity: float) -> bool:
    """Whether chance cannot explain weights whose mean is `missing` short of 1.

    Weights are positive and their mean square is at most 1/p, which bounds their lower tail.
    """
    exponent = rows * missing**2 * least_propensity / 2
    return missing > _MATERIAL_UNSEEN and exponent > _LOG_ODDS_OF_CHANCE


def design_effect(visitors: Ints | None) -> float:
    """How much repeated visits can inflate a variance."""
    if visitors is None:
        return 1.0
    return float(np.square(np.bincount(visitors)).sum() / len(visitors))

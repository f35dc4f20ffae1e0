"""From what policies did on held-out rows to their values and lifts."""

from dataclasses import replace

import numpy as np

from adgrove.evaluation.estimates import off_policy
from adgrove.evaluation.estimates.crossfit import HeldOut
from adgrove.evaluation.estimates.intervals import Estimate, Sampling, Scores
from adgrove.evaluation.estimates.profit import Profit
from adgrove.evaluation.results import PolicyResult
from adgrove.evaluation.traffic import Traffic
from adgrove.runtime.arrays import Bools, Floats, Ints


def sampling_of(traffic: Traffic, fitted: Floats | None = None, value: float = 1.0) -> Sampling:
    if traffic.weighing:
        noise = traffic.weighing.noise
    else:
        noise = off_policy.reward_noise(traffic.offers, traffic.rewards, fitted)
    return Sampling(
        noise=value**2 * noise,
        typical_reward=value * traffic.typical_reward,
        least_propensity=traffic.least_propensity(),
        visitors=traffic.visitors,
        unevenness=float(np.square(traffic.relative_sizes).mean()),
    )


def _per_showing(scores: Scores, traffic: Traffic) -> Scores:
    """Rescale the scores of rows of totals, so that their plain mean is that of the showings."""
    if not traffic.weighing:
        return scores
    sizes = traffic.relative_sizes
    mean = (sizes * scores.values).mean()
    return replace(
        scores, values=mean + sizes * (scores.values - mean), weights=sizes * scores.weights
    )


def reach_of(traffic: Traffic) -> tuple[float, float]:
    """The bounds that their kind puts on a mean of rewards."""
    return 0.0 if traffic.rewards.min() >= 0 else -np.inf, 1.0 if traffic.are_clicks else np.inf


def possible_lift(lift: Estimate | None, rewards: Floats) -> Estimate | None:
    """Where no reward is negative, a policy can lose no more than everything."""
    return lift.clipped(-1.0, np.inf) if lift and rewards.min() >= 0 else lift


class Scoreboard:
    """Every policy's scores on the held-out rows."""

    def __init__(
        self, traffic: Traffic, held: HeldOut, profit: Profit, estimator: str, by_time: bool
    ) -> None:
        self.traffic = traffic.take(held.tested)
        self._held, self._profit, self._estimator, self._by_time = held, profit, estimator, by_time
        self._fitted = held.fitted["auto"][held.tested]
        self._sampling = sampling_of(self.traffic, self._fitted, profit.value)
        self._random, self._best = self._scores("random"), self._scores("best_offer")
        self._baseline = self._scores("baseline") if "baseline" in held.policies else None

    def result(self, name: str) -> PolicyResult:
        sampling, scores = self._sampling, self._scores(name)
        if not sampling.supports(scores):
            return PolicyResult(None, None, None, None)
        reward = sampling.estimate(scores)
        if self._profit.is_plain:
            reward = reward.clipped(*reach_of(self.traffic))
        return PolicyResult(
            reward,
            lift_over_random=self._lift(scores, self._random),
            lift_over_best_offer=self._lift(scores, self._best),
            gain_over_best_offer=self._gain(scores, self._best),
            lift_over_baseline=self._lift(scores, self._baseline),
            gain_over_baseline=self._gain(scores, self._baseline),
        )

    def gain_among(self, members: Bools) -> Estimate:
        """The default policy's gain over the best single offer, on some of the held-out rows."""
        index: Ints = np.flatnonzero(members)
        gain, own = self._of_rows("auto") - self._of_rows("best_offer"), self.traffic.take(index)
        sampling = sampling_of(own, self._fitted[index], self._profit.value)
        part = replace(gain, values=gain.values[index], weights=gain.weights[index])
        return sampling.estimate(_per_showing(part, own))

    def _gain(self, scores: Scores, rival: Scores | None) -> Estimate | None:
        if not (rival and self._sampling.supports(rival)):
            return None
        return self._sampling.estimate(scores - rival)

    def _lift(self, scores: Scores, rival: Scores | None) -> Estimate | None:
        if not (rival and self._sampling.supports(rival)):
            return None
        lift = self._sampling.lift(scores, rival)
        return lift if self._profit.costs.any() else possible_lift(lift, self.traffic.rewards)

    def _scores(self, name: str) -> Scores:
        return _per_showing(self._of_rows(name), self.traffic)

    def _of_rows(self, name: str) -> Scores:
        behavior, tested = self._held.policies[name], self._held.tested
        rewards = self.traffic.rewards
        weights = behavior.shown[tested] / self.traffic.propensities
        if self._estimator == "dr":
            values = off_policy.doubly_robust(
                weights, rewards, self._fitted, behavior.direct[tested]
            )
        elif self._estimator == "snips":
            values = off_policy.self_normalized(weights, rewards, self.traffic.relative_sizes)
        else:
            values = off_policy.inverse_propensity(weights, rewards)
        scores = Scores(self._profit.value * values - behavior.cost[tested], weights)
        # Periods in order are uncorrelated, since none has a say in the policy of an earlier one.
        return scores if self._by_time else replace(scores, choices=behavior.choices)

import numpy as np
import pytest
from scipy import stats

from adgrove.evaluation.estimates import off_policy
from adgrove.evaluation.estimates.intervals import Sampling, Scores


def sampling(rows, noise=0.0, visitors=None):
    return Sampling(np.full(rows, noise), 0.1, 0.25, visitors)


def scores(values, **others):
    return Scores(np.asarray(values, float), np.ones(len(values)), **others)


def test_a_plain_mean_gets_students_interval():
    values = np.random.default_rng(0).normal(3, 2, 40)
    estimate = sampling(40).estimate(scores(values))
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert (estimate.low, estimate.high) == pytest.approx(tuple(expected))


def test_copies_of_a_visitors_row_add_no_certainty():
    values = np.random.default_rng(0).normal(size=50)
    once = sampling(50).estimate(scores(values))
    repeated = sampling(500, visitors=np.arange(500) // 10).estimate(scores(values.repeat(10)))
    assert (repeated.low, repeated.high) == pytest.approx((once.low, once.high))


def test_no_clicks_still_leave_doubt():
    rewards = np.zeros(300)
    noise = off_policy.reward_noise(np.zeros(300, int), rewards)
    high = Sampling(noise, 0.0, 1.0).estimate(scores(rewards)).high
    assert high == pytest.approx(3 / 300, rel=0.15)  # The rule of three.


@pytest.mark.parametrize("sign", [1, -1])
def test_a_lifts_bounds_are_where_a_paired_test_turns(sign):
    rng = np.random.default_rng(1)
    base = sign * rng.normal(2, 1, 200)
    better = base + rng.normal(0.3, 1, 200)
    lift = sampling(200).lift(scores(better), scores(base))
    assert lift.value == pytest.approx((better - base).mean() / abs(base.mean()))
    for bound in (lift.low, lift.high):
        assert stats.ttest_1samp(better - base - bound * sign * base, 0).pvalue == pytest.approx(
            0.05
        )


def test_a_baseline_that_may_be_zero_gives_no_lift():
    assert sampling(4).lift(scores([1, 2, 1, 2]), scores([-1, 1, -1, 1.1])) is None


def test_policies_that_change_between_folds_widen_the_interval():
    steady = np.tile([1.0, 0.0], (5, 10, 1))
    flipping = steady.copy()
    flipping[::2] = [0.0, 1.0]
    assert scores([0, 1], choices=steady).fold_inflation == 1
    assert scores([0, 1], choices=flipping).fold_inflation == pytest.approx(1 + 2 / np.pi)


def test_estimators_recover_a_known_value_and_a_good_model_lowers_the_error():
    rng, errors = np.random.default_rng(2), []
    for _ in range(300):
        keen = rng.random(1000) < 0.5
        rate = np.where(keen, 0.9, 0.1)  # Of the policy's offer. The other is never clicked.
        propensity = np.where(keen, 0.8, 0.2)
        shown = rng.random(1000) < propensity
        rewards, weights = shown * (rng.random(1000) < rate), shown / propensity
        wrong = np.full(1000, 0.2)
        estimates = [
            off_policy.inverse_propensity(weights, rewards),
            off_policy.self_normalized(weights, rewards),
            off_policy.doubly_robust(weights, rewards, wrong, wrong),
            off_policy.doubly_robust(2.0 * shown, rewards, shown * rate, rate),  # Wrong weights.
        ]
        errors.append(np.mean(estimates, axis=1) - 0.5)
    assert np.abs(np.mean(errors, axis=0)).max() < 0.005
    assert np.std(errors, axis=0).argmin() == 3

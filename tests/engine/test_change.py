import numpy as np
import pytest

from adgrove import Policy

OFFERS = ["best", "poor", "worst"]
RATES = np.array([0.11, 0.03, 0.03])


def honest(count, rng, rates=RATES):
    shown = rng.choice(3, count, p=[0.8, 0.1, 0.1])
    return np.array(OFFERS)[shown], rng.random(count) < rates[shown]


def teach(policy, offers, rewards, **options):
    policy.learn([{}] * len(rewards), offers, rewards, **options)


def taught(rng):
    policy = Policy(OFFERS, seed=0)
    for _ in range(4):
        teach(policy, *honest(3000, rng))
    return policy


def rows_learned(policy):
    return policy.model.rates.rows.sum()


@pytest.mark.parametrize(
    ("order", "calls"),
    [((0, 1), (1, 1)), ((1, 0), (1, 1)), ((0, 1), (1, 4)), ((1, 0), (1, 4)), ((0, 1), (4, 1))],
)
def test_clicks_and_misses_may_come_in_calls_of_their_own(order, calls):
    rng, policy = np.random.default_rng(0), Policy(OFFERS, seed=0)
    offers, rewards = honest(12_000, rng)
    for reward, count in zip(order, calls, strict=True):
        for part in np.array_split(offers[rewards == reward], count):
            teach(policy, part, [reward] * len(part))
    assert rows_learned(policy) > 11_500
    assert policy.predict([{}])[0] == pytest.approx(RATES, abs=0.03)


def test_rows_set_aside_for_misses_return_with_the_clicks():
    policy = taught(rng := np.random.default_rng(0))
    offers, rewards = honest(6000, rng)
    for part in np.array_split(offers[~rewards], 3):
        teach(policy, part, [0] * len(part))
    teach(policy, offers[rewards], rewards[rewards])
    assert rows_learned(policy) == 18_000


@pytest.mark.parametrize("rate", [0, 0.5, 1])
@pytest.mark.parametrize("size", [200, 3000])
def test_one_odd_call_forgets_nothing_then_or_later(size, rate):
    policy = taught(rng := np.random.default_rng(0))
    teach(policy, ["best"] * size, rng.random(size) < rate)
    for calls in range(1, 5):
        teach(policy, *honest(1000, rng))
        assert rows_learned(policy) == 12_000 + size + 1000 * calls


@pytest.mark.parametrize("since", [0, 30, 100, 1000])
@pytest.mark.parametrize("clicks", [60, 600])
def test_a_burst_of_clicks_within_a_call_forgets_nothing(clicks, since):
    rng, policy = np.random.default_rng(0), Policy(OFFERS, seed=0)
    parts = [honest(12_000, rng), (["best"] * clicks, [True] * clicks), honest(since, rng)]
    teach(policy, *map(np.concatenate, zip(*parts, strict=True)), in_order=True)
    assert rows_learned(policy) == 12_000 + clicks + since


@pytest.mark.parametrize("seed", range(5))
def test_a_change_that_lasts_two_calls_is_followed(seed):
    policy = taught(rng := np.random.default_rng(seed))
    for _ in range(2):
        teach(policy, *honest(1000, rng, RATES[::-1]))
    assert rows_learned(policy) == 2000
    assert policy.predict([{}])[0, 0] < 0.045


def test_an_offer_that_rises_leaves_the_others_their_rows():
    policy = taught(rng := np.random.default_rng(0))
    for _ in range(2):
        teach(policy, *honest(1000, rng, np.array([0.3, 0.03, 0.03])))
    assert policy.predict([{}])[0, 0] == pytest.approx(0.3, abs=0.03)
    assert policy.model.rates.rows[1] > 1300


def test_a_change_in_certain_rewards_is_followed():
    policy = Policy(OFFERS, seed=0)
    for liked in ["best"] * 6 + ["poor"] * 6:
        shown = policy.choose([{}] * 300).offer
        teach(policy, shown, shown == liked)
    assert policy.choose_one({}).offer == "poor"

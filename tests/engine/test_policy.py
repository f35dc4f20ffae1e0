import logging

import numpy as np
import pandas as pd
import polars as pl
import pytest

from adgrove import AdgroveError, Policy
from adgrove.explore import EXPLORERS
from adgrove.models import MODELS

OFFERS = ["shoes", "hats", "bags"]


def visitors(count, rng):
    return pl.DataFrame(
        {"country": rng.choice(["FR", "DE"], count), "visits": rng.poisson(3, count)}
    )


def tastes(frame, french="shoes", german="hats"):
    liked = np.where(frame["country"].to_numpy() == "FR", french, german)
    return lambda offers: np.where(offers == liked, 0.2, 0.05)


def play(policy, batches, rng, size=500, **liked):
    """Serve and learn. Return the mean true rate of each batch."""
    earned = []
    for _ in range(batches):
        frame = visitors(size, rng)
        choices = policy.choose(frame)
        rates = tastes(frame, **liked)(choices.offer)
        policy.learn(frame, choices.offer, rng.random(size) < rates, choices.probability)
        earned.append(rates.mean())
    return earned


def taught(model="auto", explore="auto", **settings):
    rng = np.random.default_rng(0)
    frame, offers = visitors(4000, rng), rng.choice(OFFERS, 4000)
    policy = Policy(OFFERS, model, explore, seed=0, **settings)
    policy.learn(frame, offers, rng.random(4000) < tastes(frame)(offers))
    return policy


@pytest.mark.parametrize("explore", EXPLORERS)
def test_chooses_evenly_before_any_rows(explore):
    policy = Policy(OFFERS, explore=explore, seed=0)
    assert policy.choose_one({"country": "FR"}).probability == pytest.approx(1 / 3)
    choices = policy.choose(visitors(3000, np.random.default_rng(0)))
    assert np.unique(choices.offer, return_counts=True)[1] == pytest.approx([1000] * 3, abs=90)


@pytest.mark.parametrize("explore", ["auto", "epsilon", "adaptive-softmax", "ucb", "thompson"])
def test_learns_while_it_serves(explore):
    earned = play(Policy(OFFERS, explore=explore, seed=0), 8, np.random.default_rng(0))
    assert earned[0] < 0.11
    assert earned[-1] > 0.18


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("reward", [0, 1, 12.5])
@pytest.mark.parametrize(("offers", "rows"), [(OFFERS, 1), (OFFERS, 300), (["only"], 300)])
def test_logs_that_teach_nothing(model, reward, offers, rows):
    rng, policy = np.random.default_rng(0), Policy(offers, model)
    frame = visitors(rows, rng)
    policy.learn(frame, rng.choice(offers, rows), [reward] * rows)
    assert policy.predict(frame) == pytest.approx(reward, abs=0.3 if rows == 1 else 0.01)
    assert policy.probabilities(frame).sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize("model", ["forest", "boosted"])
def test_values_too_rare_for_a_leaf_leave_each_offer_its_rate(model):
    policy, pages = Policy(["a", "b"], model), [{"page": f"p{row // 6}"} for row in range(3000)]
    policy.learn(pages, ["a", "b"] * 1500, [1, 1, 0, 1, 0, 0] * 500)
    assert policy.predict(pages[:1])[0] == pytest.approx([1 / 3, 2 / 3], abs=0.02)


def test_contexts_may_be_empty():
    policy = Policy(OFFERS, seed=0)
    policy.learn([], [], [])
    policy.learn([{}] * 600, OFFERS * 200, [0, 1, 0] * 200)
    assert policy.choose_one({}).offer == "hats"
    assert policy.choose([{}, {}]).offer.tolist() == ["hats", "hats"]
    assert policy.predict([]).shape == (0, 3)
    assert len(policy.choose([])) == 0


def test_single_and_batch_choices_agree_with_the_stated_probabilities():
    frame = visitors(200, np.random.default_rng(1))
    one, many = (
        taught(explore="softmax", temperature=0.1),
        taught(explore="softmax", temperature=0.1),
    )
    singles = [one.choose_one(context) for context in frame.to_dicts()]
    choices = many.choose(pd.DataFrame(frame.to_dict(as_series=False))[["visits", "country"]])
    assert [choice.offer for choice in singles] == choices.offer.tolist()
    assert [choice.probability for choice in singles] == choices.probability.tolist()
    stated = many.probabilities(frame)[range(200), [OFFERS.index(o) for o in choices.offer]]
    assert (stated == choices.probability).all()


def test_eligible_narrows_the_offers():
    policy, french = taught(), {"country": "FR"}
    assert policy.choose_one(french).offer == "shoes"
    assert policy.choose_one(french, eligible=["bags"]) == ("bags", 1.0)
    assert set(policy.choose([french] * 50, eligible={"hats", "bags"}).offer) <= {"hats", "bags"}
    assert policy.choose([french] * 2, [["hats"], ["bags"]]).offer.tolist() == ["hats", "bags"]
    assert policy.probabilities([french], [["hats"]]).tolist() == [[0, 1, 0]]
    for eligible, message in [([], "No offer is"), (["hat"], "mean 'hats'"), ("hats", "a list")]:
        with pytest.raises(AdgroveError, match=message):
            policy.choose([french], eligible)


def test_numbered_offers_come_back_as_numbers():
    policy = Policy(np.array([7, 8]), explore="greedy")
    policy.learn([{}] * 40, [7.0, "8"] * 20, ["no", "yes"] * 20)
    assert policy.choose_one({}).offer == 8


def test_a_new_offer_gets_a_prior_and_a_fair_share():
    policy = taught()
    policy.add_offer("socks")
    assert policy.predict([{"country": "FR"}])[0, 3] == pytest.approx(0.1, abs=0.03)
    assert policy.probabilities([{"country": "FR"}])[0, 3] == 0.25
    assert play(policy, 4, np.random.default_rng(0), french="socks", german="socks")[-1] > 0.15


def test_a_removed_offer_is_not_chosen_but_its_late_outcomes_count():
    policy, french = taught(), [{"country": "FR"}] * 300
    policy.remove_offer("shoes")
    assert policy.predict(french).shape == (300, 2)
    assert "shoes" not in policy.choose(french).offer
    policy.learn(french, ["shoes"] * 300, [1, 0, 0, 0] * 75)
    policy.add_offer("shoes")
    assert policy.choose_one(french[0]).offer == "shoes"


def test_attributes_share_strength_across_many_offers():
    rng = np.random.default_rng(0)
    names = np.array([f"item{number}" for number in range(300)])
    kinds = rng.choice(["FR", "DE"], 300)
    frame, shown = visitors(9000, rng), rng.integers(300, size=9000)
    clicks = rng.random(9000) < np.where(kinds[shown] == frame["country"].to_numpy(), 0.12, 0.03)
    attributes = {name: {"made_in": kind} for name, kind in zip(names, kinds, strict=True)}
    policy = Policy(names, attributes=attributes)
    policy.learn(frame, names[shown], clicks)
    policy.add_offer("new", {"made_in": "FR"})
    french, german = policy.predict([{"country": "FR"}, {"country": "DE"}])
    assert ((french > german)[:300] == (kinds == "FR")).mean() > 0.98
    assert (french[300], german[300]) == pytest.approx((0.12, 0.03), abs=0.025)


@pytest.mark.parametrize("model", ["auto", "forest"])
def test_follows_a_change_in_taste(model):
    rng, policy = np.random.default_rng(0), Policy(OFFERS, model, seed=0)
    assert play(policy, 6, rng, size=3000)[-1] > 0.19
    assert play(policy, 6, rng, size=1000, french="bags", german="shoes")[-1] > 0.18


def test_forgets_nothing_while_tastes_hold(caplog):
    caplog.set_level(logging.INFO, "adgrove")
    policy = Policy(OFFERS, seed=0)
    play(policy, 15, np.random.default_rng(1))
    assert policy.model.rates.rows.sum() == 7500
    assert "forgotten" not in caplog.text


def test_a_log_sorted_by_reward_is_not_a_change_in_taste():
    policy = Policy(["only"])
    policy.learn([{}] * 5000, ["only"] * 5000, [1] * 1000 + [0] * 4000)
    assert policy.predict([{}]) == pytest.approx(0.2, abs=0.001)


def teach(policy, offer, rewards):
    """Return how many rows the model has seen."""
    policy.learn([{"country": "FR"}] * len(rewards), [offer] * len(rewards), rewards)
    return policy.model.rates.rows.sum()


def test_small_calls_wait_for_a_twentieth_of_the_rows_and_none_is_lost():
    policy = taught("rates")
    seen = [teach(policy, "hats", [row % 10 == 5]) for row in range(211)]
    assert seen == [4000] * 210 + [4211]


def test_surprising_rewards_are_learned_at_once():
    assert teach(taught("rates"), "hats", [1, 0] * 25) == 4050


def test_a_new_offers_first_rows_are_learned_at_once():
    policy = taught("rates")
    policy.add_offer("socks")
    assert teach(policy, "socks", [1] + [0] * 19) == 4020


def test_the_window_bounds_memory():
    policy = Policy(OFFERS, "rates", seed=0, window=1200)
    play(policy, 5, np.random.default_rng(0))
    assert policy.model.rates.rows.sum() == 1200


def test_columns_may_come_go_and_change_type():
    policy = Policy(["a", "b"], "logistic")
    policy.learn([{"n": 1, "zip": "A1", "gone": None}] * 40, ["a", "b"] * 20, [1, 0] * 20)
    policy.learn([{"N": 2.5, "zip": 75, "new": ["x"]}] * 40, ["a", "b"] * 20, [0, 1] * 20)
    assert policy.schema.names == ["n", "new", "zip"]
    assert policy.predict([{"n": 1, "zip": "A1"}, {"n": 2.5, "zip": "75"}]).argmax(1).tolist() == [
        0,
        1,
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"offers": ["shoes", "hat"]}, "There is no offer 'hat'. Did you mean 'hats'"),
        ({"rewards": [1, "maybe"]}, "row 2: 'maybe' is not a reward"),
        ({"rewards": [1, float("nan")]}, "row 2: the reward is missing"),
        ({"rewards": [1]}, "2 contexts but 1 rewards"),
        ({"propensities": [0.5, 0]}, "row 2: '0' is not a propensity"),
        ({"contexts": [{"visits": 1}, {"visits": "many"}]}, "row 2, column 'visits'"),
    ],
)
def test_bad_rows_are_refused_and_change_nothing(change, message):
    policy = taught("rates")
    before = policy.to_bytes(include_rows=True)
    good = {"contexts": [{"visits": 1}] * 2, "offers": OFFERS[:2], "rewards": [1, 0]}
    with pytest.raises(AdgroveError, match=message):
        policy.learn(**good | change)
    assert policy.to_bytes(include_rows=True) == before


def test_keeps_its_own_copy_of_the_callers_arrays():
    rng = np.random.default_rng(0)
    x, offers = rng.normal(size=2000), rng.choice(["a", "b"], 2000)
    rewards = 1.0 * ((x > 0) == (offers == "a"))
    originals, policy = (x.copy(), rewards.copy()), Policy(["a", "b"], "logistic")
    policy.learn(pl.DataFrame({"x": x}), offers, rewards)
    np.testing.assert_array_equal((x, rewards), originals)
    saved = policy.to_bytes(include_rows=True)
    x[:], rewards[:] = 0, 0
    assert policy.to_bytes(include_rows=True) == saved


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"offers": []}, "needs 1 to"),
        ({"offers": "shoes"}, "must be a list"),
        ({"offers": ["a", "a"]}, "'a' is listed twice"),
        ({"model": "forrest"}, "Did you mean 'forest'"),
        ({"seed": -1}, "seed must be"),
        ({"trees": 0}, "trees must be"),
        ({"attributes": {"socks": {}}}, "no offer 'socks'"),
    ],
)
def test_bad_settings(arguments, message):
    with pytest.raises(AdgroveError, match=message):
        Policy(**{"offers": OFFERS} | arguments)


@pytest.mark.parametrize("model", ["auto", "forest", "boosted"])
def test_amounts_work_up_to_their_limit_and_are_refused_past_it(model):
    contexts, offers = [{"n": n % 3} for n in range(600)], ["a", "b"] * 300
    policy = Policy(["a", "b"], model)
    policy.learn(contexts, offers, [1e18 * (n % 3 == 0) for n in range(600)])
    assert policy.predict([{"n": 0}]) == pytest.approx(1e18, rel=0.1)
    assert policy.probabilities(contexts).sum(axis=1) == pytest.approx(1)
    with pytest.raises(AdgroveError, match=r"row 1: .* at most 1e\+18"):
        policy.learn(contexts[:1], ["a"], [1e300])


def test_attributes_as_a_table_are_refused():
    with pytest.raises(AdgroveError, match="map each offer to a dict"):
        Policy(["a"], attributes=pl.DataFrame({"offer": ["a"]}))


def test_an_offer_is_the_same_however_its_accents_are_encoded():
    policy = Policy(["caf\u00e9", "tea"])
    policy.learn([{}], ["cafe\u0301"], [1])
    assert policy.untried.tolist() == [False, True]

import json
from collections import defaultdict

import numpy as np
import polars as pl
import pytest

import adgrove
from adgrove.errors import AdgroveError
from adgrove.evaluation.estimates.intervals import Estimate
from adgrove.evaluation.estimates.profit import Profit
from adgrove.evaluation.estimates.standings import standings_of
from adgrove.evaluation.guards.checks import check_log
from adgrove.evaluation.results import PolicyResult
from adgrove.evaluation.study import evaluate_log
from adgrove.evaluation.verdict import decide
from adgrove.explore import draw
from adgrove.simulation.campaign import Campaign
from adgrove.tables import LogColumns, read_log

ROWS = 4_000
PHONE = np.random.default_rng(0).random(ROWS) < 0.4
TASTES = np.where(PHONE[:, None], [0.4, 0.1], [0.1, 0.3])


def served(rates, table=(0.5, 0.5), seed=1):
    rng, rows = np.random.default_rng(seed), np.arange(ROWS)
    table = np.array(np.broadcast_to(table, (ROWS, np.shape(table)[-1])))
    shown = draw(table, rng)
    clicks = rng.random(ROWS) < np.broadcast_to(rates, table.shape)[rows, shown]
    columns = {"offer": np.array(list("abc"))[shown], "reward": clicks, "p": table[rows, shown]}
    context = {"device": np.where(PHONE, "phone", "desktop"), "noise": rng.normal(size=ROWS)}
    return pl.DataFrame(columns | context)


def evaluated(frame, **options):
    return adgrove.evaluate(frame, propensity="p", threads=1, **options)


def holds(estimate, truth):
    """Allow half as much again, so that a fixed seed passes by right and not by luck."""
    return abs(estimate.value - truth) <= 0.75 * (estimate.high - estimate.low)


@pytest.mark.parametrize("estimator", ["dr", "snips", "ips"])
def test_estimates_agree_with_the_truth_on_a_targeted_log(estimator):
    table = np.where(PHONE[:, None], [0.8, 0.2], [0.3, 0.7])
    log, values = read_log(served(TASTES, table), LogColumns(propensity="p")), defaultdict(float)

    def watch(rows, choices):
        for name, probabilities in choices.items():
            values[name] += (probabilities * TASTES[rows]).sum() / ROWS

    result = evaluate_log(log, estimator=estimator, threads=1, watch=watch)
    assert values["auto"] == pytest.approx(0.34, abs=0.01)
    for name, policy in result.policies.items():
        assert holds(policy.reward, values[name])
        assert holds(policy.lift_over_best_offer, values[name] / values["best_offer"] - 1)
        assert policy.reward.high - policy.reward.low < 0.08
    assert holds(result.offers["a"].reward, TASTES[:, 0].mean())


def test_personalize_names_what_drives_the_gain():
    result = evaluated(served(TASTES + np.array([0, 0.1])))
    assert (result.verdict, result.best_offer) == ("personalize", "b")
    assert result.drivers[0].variable == "device"
    assert result.segments[0].offer == "a"
    assert result.segments[0].rule.startswith(("device = phone", "device != desktop"))
    assert holds(result.segments[0].gain, 0.2)
    assert sum(segment.share for segment in result.segments) == pytest.approx(1)
    assert result.auc_by_trees[-1].auc > 0.6


def test_best_offer_names_ties_and_the_gain_not_ruled_out():
    result = evaluated(served([0.3, 0.3, 0.0], [0.4, 0.4, 0.2]))
    assert result.verdict == "best_offer"
    assert {result.best_offer, *result.tied_offers} == {"a", "b"}
    assert "not ruled out" in result.summary
    assert result.offers["c"].reward.low == 0 < result.offers["c"].reward.high
    assert result.offers["c"].auc["forest"] is None


def test_too_little_data_says_how_much_is_needed():
    result = evaluated(served(0.01))
    assert result.verdict == "too_little_data"
    assert result.rows_needed == pytest.approx(2 * 1.96**2 * 0.99 / 0.01 / 0.1**2, rel=0.4)
    assert f"{result.rows_needed:,} rows" in result.summary


def test_noise_that_models_can_memorize_earns_nothing_held_out():
    noise = pl.DataFrame(np.random.default_rng(3).normal(size=(ROWS, 10)))
    result = evaluated(served(0.5).hstack(noise))
    assert result.verdict == "best_offer"
    assert holds(result.policies["forest"].reward, 0.5)


def test_costs_change_the_question():
    frame = served(np.where(PHONE[:, None], [0.1, 0.5], [0.1, 0.15]))
    assert evaluated(frame).best_offer == "b"
    result = evaluated(frame, value=10, cost={"b": 2.5})
    assert (result.verdict, result.best_offer, result.measure) == ("personalize", "a", "profit")
    assert holds(result.policies["auto"].reward, 0.4 * 2.5 + 0.6 * 1)


def test_eligible_sets_confine_every_policy():
    table = np.where(PHONE[:, None], [0.5, 0.5, 0], 1 / 3)
    frame = served(np.where(PHONE[:, None], [0.1, 0.2, 0], [0.1, 0.2, 0.5]), table)
    result = evaluated(frame.with_columns(e=np.where(PHONE, "a|b", "a|b|c")), eligible="e")
    assert (result.verdict, result.best_offer) == ("best_offer", "c")
    assert holds(result.policies["best_offer"].reward, 0.4 * 0.2 + 0.6 * 0.5)
    assert holds(result.policies["random"].reward, 0.4 * 0.15 + 0.6 * 0.8 / 3)
    unconfined = evaluated(frame)
    assert unconfined.policies["best_offer"].reward is None
    assert any("--eligible" in note for note in unconfined.notes)


def test_targeting_that_only_two_columns_together_show_is_caught_by_the_policy():
    coin = np.random.default_rng(5).random(ROWS) < 0.5
    favors_a = (PHONE ^ coin)[:, None]
    frame = served(
        np.where(favors_a, [0.5, 0.1], [0.1, 0.5]), np.where(favors_a, [0.8, 0.2], [0.2, 0.8])
    )
    balanced = (
        frame.with_columns(coin=coin).group_by("device", "coin", maintain_order=True).head(700)
    )
    with pytest.raises(AdgroveError, match=r"picks the logged offer 1\.6 times"):
        evaluated(balanced.sample(fraction=1, shuffle=True, seed=0).with_columns(p=0.5))


def test_a_time_split_does_not_learn_from_the_future():
    late = np.arange(ROWS) >= ROWS * 0.8
    frame = served(np.where(late[:, None], [0.0, 1.0], [0.2, 0.1])).with_row_index("at")
    result = evaluated(frame.sample(fraction=1, shuffle=True, seed=0), time="at")
    assert result.best_offer == "b"
    assert holds(result.policies["best_offer"].reward, 0.75 * 0.2)  # Always a, as was best so far.


def test_repeated_visitors_are_neither_memorized_nor_counted_twice():
    once = served(0.3)[:400].with_row_index("who")
    result = evaluated(pl.concat([once] * 10), visitor="who")
    assert result.verdict == "too_little_data"
    assert result.offers["a"].auc["forest"] < 0.62
    reward = result.policies["random"].reward
    assert reward.high - reward.low == pytest.approx(2 * 1.96 * (0.21 / 400) ** 0.5, rel=0.2)


def test_one_lucky_row_of_a_stray_offer_decides_nothing():
    frame = served(TASTES).drop("p")
    stray = frame[:1].with_columns(offer=pl.lit("test"), reward=True)
    result = adgrove.evaluate(pl.concat([frame, stray]), threads=1)
    assert (result.verdict, result.offers["test"].rows) == ("personalize", 1)
    assert "test" not in (result.best_offer, *result.tied_offers)
    assert holds(result.policies["random"].reward, TASTES.mean())
    assert any("Too few rows show 'test'" in note for note in result.notes)


def test_with_no_context_every_auc_is_that_of_chance():
    result = evaluated(served(0.02).drop("device", "noise"))
    assert {auc for offer in result.offers.values() for auc in offer.auc.values()} == {0.5}


def test_a_propensity_too_small_to_have_been_drawn_is_refused():
    def with_first(chance):
        return served(TASTES).with_columns(p=pl.Series([chance] + [0.5] * (ROWS - 1)))

    with pytest.raises(AdgroveError, match=r"row 1, column 'p'.*would not have been shown"):
        evaluated(with_first(1e-300))
    assert evaluated(with_first(1e-15)).verdict != "personalize"


def test_amounts_have_no_auc():
    amounts = pl.col("reward") * pl.Series(np.random.default_rng(0).exponential(50, ROWS))
    result = evaluated(served(TASTES).with_columns(reward=amounts))
    assert (result.verdict, result.measure, result.auc_by_trees) == ("personalize", "amount", [])
    assert holds(result.policies["random"].reward, 50 * TASTES.mean())


@pytest.mark.parametrize(
    "rewards", [[0, 1], [0] * 30, [1] * 30, [2.5] * 30, [-1, 0, 0] * 9], ids=lambda r: str(r[:2])
)
def test_tiny_and_flat_logs_with_no_context_claim_nothing(rewards):
    rows = [{"offer": "ab"[row % 2], "reward": reward} for row, reward in enumerate(rewards)]
    result = adgrove.evaluate(rows)
    assert result.verdict == "too_little_data"
    assert all(offer.reward.low < offer.reward.high for offer in result.offers.values())
    json.dumps(result.to_dict(), allow_nan=False)


def test_the_seed_alone_fixes_the_result():
    frame = Campaign(variables=8, click_rate=0.2).log(1_500)
    first = adgrove.evaluate(frame, reward="click", threads=1).to_dict()
    assert adgrove.evaluate(frame.to_dicts(), reward="click", threads=2).to_dict() == first
    assert adgrove.evaluate(frame, reward="click", seed=1).to_dict() != first


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"cost": {"z": 1}}, "never shows"),
        ({"cost": {"a": float("nan")}}, "cost of 'a'"),
        ({"value": 0}, "above 0"),
        ({"estimator": "sips"}, "Did you mean"),
        ({"seed": -1}, "seed"),
        ({"offer": "one"}, "only one offer"),
        ({"offer": "noise"}, "Is the offer column an id"),
        ({"time": "one"}, "same time"),
        ({"visitor": "one"}, "only one visitor"),
    ],
)
def test_bad_requests_are_refused(options, words):
    with pytest.raises(AdgroveError, match=words):
        evaluated(served(0.1).with_columns(one=1), **options)


def test_hillstrom_has_a_best_offer(public_data):
    path = public_data / "logs/hillstrom.csv.gz"
    result = adgrove.evaluate(path, "segment", "visit", ignore=["conversion", "spend"])
    assert (result.verdict, result.best_offer) == ("best_offer", "Mens E-Mail")
    rates = sorted(offer.rate for offer in result.offers.values())
    assert rates == pytest.approx([0.1062, 0.1514, 0.1828], abs=5e-5)
    assert abs(result.policies["auto"].lift_over_best_offer.value) < 0.015


def test_information_pays_to_personalize(public_data):
    path = public_data / "logs/information_valid.csv.gz"
    result = adgrove.evaluate(path, "TREATMENT", "PURCHASE")
    assert result.verdict == "personalize"
    assert holds(result.policies["forest"].lift_over_best_offer, 0.21)


def test_open_bandit_has_too_little_data(public_data):
    path = public_data / "logs/obd_bts_men.csv.gz"
    assert (
        adgrove.evaluate(path, "item_id", "click", "propensity_score").verdict == "too_little_data"
    )


def test_a_log_that_hardly_explores_is_told_what_would_help():
    result = evaluated(served(0.1, np.where(PHONE[:, None], [0.999, 0.001], [0.001, 0.999])))
    assert result.verdict == "too_little_data"
    assert any("explores little" in note for note in result.notes)
    at_random = int(result.summary.split(" or ")[-1].split()[0].replace(",", ""))
    assert at_random == pytest.approx(2 * 1.96**2 * 0.09 / 0.01**2, rel=0.15)
    assert not any("explores little" in note for note in evaluated(served(0.1, (0.8, 0.2))).notes)


def test_the_sentence_does_not_deny_a_gain_that_the_table_shows():
    def gaining(low):
        estimate = Estimate(0.1, low, 0.3)
        return PolicyResult(estimate, estimate, estimate, estimate)

    traffic = check_log(read_log(served((0.3, 0.1)), LogColumns(propensity="p"))).traffic
    policies = {"auto": gaining(-0.01), "forest": gaining(0.01)}
    verdict = decide("ab", standings_of(traffic, Profit()), policies, traffic)
    assert verdict.name == "best_offer"
    assert "but forest does, and one of up to 30.0%" in verdict.summary


@pytest.mark.parametrize("option", [{"value": 1e300}, {"cost": {"a": -1e300}}])
def test_absurd_money_is_refused(option):
    with pytest.raises(AdgroveError, match=r"at most 1e\+18"):
        evaluated(served(0.1), **option)


def test_copied_rows_do_not_turn_noise_into_a_gain():
    once = served(0.2)
    twice = evaluated(pl.concat([once[:1_500]] * 2).with_row_index("event"))
    assert twice.verdict != "personalize"
    assert holds(twice.policies["forest"].reward, 0.2)
    assert any(note.startswith("1,500 rows repeat") for note in twice.notes)
    coarse = once.with_columns(pl.col("noise").round(2))
    assert check_log(read_log(coarse, LogColumns(propensity="p"))).traffic.visitors is None


def test_no_lift_says_that_more_than_every_click_is_lost():
    rng = np.random.default_rng(0)
    columns = {"offer": rng.integers(40, size=600), "reward": rng.random(600) < 0.1, "p": 1 / 40}
    result = evaluated(pl.DataFrame(columns | {"noise": rng.normal(size=600)}))
    lows = [lift.low for policy in result.policies.values() if (lift := policy.lift_over_random)]
    assert min(lows) == -1

import numpy as np
import polars as pl
import pytest

import adgrove
from adgrove.errors import AdgroveError
from adgrove.evaluation.estimates.crossfit import FoldPolicies
from adgrove.evaluation.estimates.profit import Profit
from adgrove.evaluation.estimates.standings import standings_of
from adgrove.evaluation.guards.checks import check_log
from adgrove.models import ModelSettings
from adgrove.tables import LogColumns, read_log

ROWS = 8_000
ROW = np.arange(ROWS)
SALE = ROW >= ROWS / 2
TIMES = pl.Series(np.datetime64("2025-01-06", "ms") + ROW * np.timedelta64(5, "m"))


def served(share_of_new):
    """Over the whole log, old earns 25% and new 20%. Everyone buys more in the sale."""
    rng = np.random.default_rng(1)
    is_new = rng.random(ROWS) < share_of_new
    rates = np.where(is_new, 0.8, 1) * np.where(SALE, 0.4, 0.1)
    return pl.DataFrame(
        {"offer": np.where(is_new, "new", "old"), "reward": rng.random(ROWS) < rates}
    )


RAMP, STEADY = served(np.where(SALE, 0.8, 0.2)), served(0.5)


def judged(frame, **columns):
    checked = check_log(read_log(frame, LogColumns(**columns)))
    assert checked.log.visitors is None  # Rows of one hour are no copies.
    return standings_of(checked.traffic, Profit()).rates, checked.notes[-1]


@pytest.mark.parametrize(
    "clock",
    [
        ROW,
        np.char.add("event-", ROW.astype(str)),
        TIMES.dt.strftime("%F %T PST"),
        TIMES.dt.strftime("%d/%b/%Y:%T +0100"),
        TIMES.dt.strftime("%a %b %e %T %Y"),
    ],
)
def test_a_changed_split_shows_along_any_clock_of_a_shuffled_log(clock):
    frame = RAMP.with_columns(at=pl.Series(clock)).sample(fraction=1, shuffle=True, seed=0)
    rates, note = judged(frame)
    assert rates == pytest.approx([0.2, 0.25], abs=0.02)
    assert "depends on 'at'" in note


@pytest.mark.parametrize("frame", [RAMP, RAMP.reverse()])
@pytest.mark.parametrize("eligible", [None, "sets"])
def test_it_shows_along_the_rows_alone(frame, eligible):
    rates, note = judged(frame.with_columns(sets=pl.lit("new|old")), eligible=eligible)
    assert rates == pytest.approx([0.2, 0.25], abs=0.02)
    assert "the rows' order" in note


@pytest.mark.parametrize("shares", [(0.2, 0.8), (0.03, 0.5)])
@pytest.mark.parametrize("propensity", [None, "p"])
def test_a_model_trained_through_the_change_prefers_the_better_offer(shares, propensity):
    of_new = np.where(SALE, shares[1], shares[0])
    frame = served(of_new)
    if propensity:
        frame = frame.with_columns(p=np.where(frame["offer"] == "new", of_new, 1 - of_new))
    new, old = adgrove.train(frame, propensity=propensity, seed=0).predict([{}])[0]
    assert new / old == pytest.approx(0.8, abs=0.15)


def test_a_stated_split_that_the_rows_belie_is_refused():
    with pytest.raises(AdgroveError, match="never change, but the offers' shares do"):
        check_log(read_log(RAMP.with_columns(p=0.5), LogColumns(propensity="p")))


def test_visitors_who_keep_their_offer_do_not_blur_the_split():
    frame = RAMP.with_columns(offer=RAMP["offer"][ROW // 8 * 8], user_id=ROW // 8)
    truth = np.where((frame["offer"] == "new").to_numpy() == SALE, 0.8, 0.2)
    found = check_log(read_log(frame)).traffic.propensities
    assert np.abs(found - truth).mean() < 0.1


@pytest.mark.parametrize("by", [["offer"], ["reward"], ["reward", "offer"], ["week", "offer"]])
def test_a_sorted_log_is_not_taken_for_a_changed_split(by):
    frame = STEADY.with_columns(
        week=ROW // 1000, reward=pl.col("reward") & (pl.col("offer") == "old")
    )
    rates, note = judged(frame.sort(by).with_row_index("number"))
    assert rates == pytest.approx([0, 0.25], abs=0.02)
    assert "served at random" in note


@pytest.mark.parametrize(
    ("shares", "step", "eligible"),
    [((0.2, 0.8), 1, "sets"), ((0.05, 0.95), 1, None), ((0.2, 0.8), 16, None)],
    ids=["eligible sets", "a steep ramp", "few rows"],
)
def test_no_ramp_makes_a_model_credit_the_sale_to_an_offer(shares, step, eligible):
    of_new = np.where(SALE, shares[1], shares[0])
    frame = served(of_new).with_columns(sets=pl.lit("new|old"))
    frame = frame.with_columns(p=np.where(frame["offer"] == "new", of_new, 1 - of_new))
    plain = frame.group_by("offer").agg(pl.col("reward").mean()).sort("offer")["reward"]
    logs = (frame[first::step] for first in range(step))  # One small log alone is too noisy.
    policies = (adgrove.train(log, propensity="p", eligible=eligible, seed=0) for log in logs)
    new, old = np.mean([policy.predict([{}])[0] for policy in policies], axis=0)
    assert plain[0] / plain[1] > 1.4
    assert new / old < 1.1


def test_offers_in_blocks_get_a_warning_unless_a_time_clears_them():
    timed = STEADY.with_columns(at=TIMES).sort("offer")
    for frame, is_warned in ((timed.drop("at"), True), (timed, False), (STEADY, False)):
        assert any("in blocks" in note for note in check_log(read_log(frame)).notes) == is_warned


@pytest.mark.parametrize(
    "clock",
    [
        TIMES.alias("created_at"),
        TIMES.dt.strftime("%F %T PST").alias("Time"),
        TIMES.dt.epoch("s").alias("ts"),
        pl.Series("eventId", ROW),
    ],
)
def test_an_ignored_clock_still_shows_a_changed_split(clock):
    frame = RAMP.with_columns(clock).sample(fraction=1, shuffle=True, seed=0)
    rates, note = judged(frame, ignore=[clock.name])
    assert rates == pytest.approx([0.2, 0.25], abs=0.02)
    assert f"depends on {clock.name!r}" in note


def test_ignored_times_that_follow_from_the_offer_are_no_clock():
    seconds = np.random.default_rng(2).poisson(np.where(STEADY["offer"] == "new", 30, 25))
    frame = STEADY.with_columns(time_on_page=seconds, click_time=pl.when("reward").then(TIMES))
    assert "served at random" in judged(frame, ignore=["time_on_page", "click_time"])[1]


@pytest.mark.parametrize("amount", [1, 20])
def test_a_model_trained_on_a_bandits_log_does_not_credit_the_sale_to_an_offer(amount):
    of_new = np.where(SALE, 0.96, 0.04) + np.random.default_rng(3).uniform(-0.01, 0.01, ROWS)
    frame = served(of_new).with_columns(pl.col("reward") * amount)
    frame = frame.with_columns(p=np.where(frame["offer"] == "new", of_new, 1 - of_new))
    new, old = adgrove.train(frame, propensity="p", seed=0).predict([{}])[0]
    assert new / old == pytest.approx(0.8, abs=0.25)


@pytest.mark.parametrize("cost", [0, 30])
def test_nor_does_one_where_every_row_earns_an_amount(cost):
    """Over the whole log, new earns 20 and old 25, before the cost."""
    rng = np.random.default_rng(4)
    of_new = np.where(SALE, 0.96, 0.04) + rng.uniform(-0.01, 0.01, ROWS)
    is_new = rng.random(ROWS) < of_new
    amounts = np.where(is_new, 0.8, 1) * np.where(SALE, 40, 10) * rng.gamma(9, 1 / 9, ROWS)
    frame = {"offer": np.where(is_new, "new", "old"), "reward": amounts - cost}
    frame["p"] = np.where(is_new, of_new, 1 - of_new)
    new, old = adgrove.train(pl.DataFrame(frame), propensity="p", seed=0).predict([{}])[0]
    assert old - new == pytest.approx(5, abs=1)


@pytest.mark.parametrize("amount", [1, 20])
def test_held_out_rewards_have_no_say_in_leveling_the_rows_that_a_fold_is_fitted_on(amount):
    of_new = np.where(SALE, 0.96, 0.04) + np.random.default_rng(3).uniform(-0.01, 0.01, ROWS)
    frame = served(of_new)
    frame = frame.with_columns(p=np.where(frame["offer"] == "new", of_new, 1 - of_new))
    train, test, estimates = ROW[ROW % 5 > 0], ROW[ROW % 5 == 0], []
    for rewards in (frame["reward"].to_numpy(), frame["reward"].to_numpy() & (ROW % 10 > 0)):
        log = read_log(frame.with_columns(reward=rewards * amount), LogColumns(propensity="p"))
        checked = check_log(log)
        assert any("one level" in note or "same chance" in note for note in checked.notes)
        estimates.append(FoldPolicies(checked, train, Profit(), ModelSettings()).act(test).means)
    np.testing.assert_array_equal(estimates[0]["auto"], estimates[1]["auto"])

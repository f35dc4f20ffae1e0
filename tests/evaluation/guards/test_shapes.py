import numpy as np
import polars as pl
import pytest

from adgrove import AdgroveError
from adgrove.evaluation.guards.checks import check_log
from adgrove.evaluation.guards.shapes import check_shape
from adgrove.tables import LogColumns, read_log


def check(rows, keep=(), **columns):
    check_shape(read_log(pl.DataFrame(rows), LogColumns(**columns)), keep)


@pytest.mark.parametrize(
    ("name", "rows", "reward"),
    [
        ("Impr.", 60, "clicks"),
        ("metrics.impressions", 60, "rate"),
        ("Total Recipients", 2, "clicks"),
        ("Items viewed", 60, "amount"),
        ("Sessions", 60, "amount"),
        ("Vertoningen", 60, "clicks"),
        ("Vertoningen", 2, "clicks"),
    ],
)
def test_totals_are_refused_with_the_option_that_reads_them(name, rows, reward):
    rng = np.random.default_rng(0)
    shown = rng.integers(500, 9_000, rows)
    clicks = rng.binomial(shown, 0.03)
    earned = {"clicks": clicks, "rate": clicks / shown, "amount": clicks * 1.25}[reward]
    table = {"offer": np.arange(rows) % 2, name: shown, "reward": earned}
    with pytest.raises(AdgroveError, match=f"--impressions '{name}'"):
        check(table)
    check(table, keep=[name])


@pytest.mark.parametrize("rows", [12, 60, 1_000])
@pytest.mark.parametrize("reward", ["revenue", "whole revenue", "rate", "percent"])
def test_totals_of_revenue_and_rates_are_refused_under_any_name(rows, reward):
    rng = np.random.default_rng(3)
    shown, offers = rng.integers(500, 9_000, rows), np.arange(rows) % 2
    clicks = rng.binomial(shown, 0.03 + 0.005 * offers)
    revenue = rng.gamma(clicks, 60).round(2)
    earned = {"revenue": revenue, "whole revenue": revenue.round(), "rate": clicks / shown}
    earned["percent"] = (100 * clicks / shown).round(2 if rows > 500 else 6)
    table = {"offer": offers, "Reichweite": shown, "reward": earned[reward]}
    with pytest.raises(AdgroveError, match="--impressions 'Reichweite'"):
        check(table)
    check(table, keep=["Reichweite"])


def test_rounded_rates_that_vary_beyond_chance_are_refused_too():
    rng = np.random.default_rng(5)
    shown = rng.integers(500, 9_000, 120)
    rates = rng.binomial(shown, rng.lognormal(-3.5, 0.5, 120)) / shown
    with pytest.raises(AdgroveError, match="--impressions 'audience'"):
        check({"offer": np.arange(120) % 3, "audience": shown, "reward": rates.round(4)})


def test_a_few_rounded_click_rates_are_told_by_their_name():
    table = {"offer": [*"ABAB"], "audience": [900, 52_311, 1_204, 48_007]}
    with pytest.raises(AdgroveError, match="--impressions 'audience'"):
        check(table | {"CTR": [4.1, 2.3, 1.2, 2.4]}, reward="CTR")


@pytest.mark.parametrize("worth", [1, 7.5])
def test_small_counts_under_any_name_are_refused_with_the_option_that_reads_them(worth):
    rng = np.random.default_rng(4)
    loads = np.where(rng.random(3_000) < 0.7, 1, rng.integers(2, 16, 3_000))
    table = {"offer": np.arange(3_000) % 2, "loads": loads}
    table["reward"] = worth * rng.binomial(loads, 0.3)
    with pytest.raises(AdgroveError, match="--impressions 'loads'"):
        check_log(read_log(pl.DataFrame(table), LogColumns()))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("most", "rate"), [(15, 0.015), (80, 0.002)])
def test_rare_clicks_out_of_small_counts_are_refused_under_any_name(most, rate, seed):
    rng = np.random.default_rng(seed)
    loads = np.where(rng.random(3_000) < 0.4, 1, rng.integers(2, most, 3_000))
    table = {"offer": np.arange(3_000) % 2, "loads": loads}
    with pytest.raises(AdgroveError, match="--impressions 'loads'"):
        check(table | {"reward": rng.binomial(loads, rate)})
    check(table | {"reward": rng.binomial(2, 0.03, 3_000) * (loads > 1)[rng.permutation(3_000)]})
    items = rng.integers(1, 4, 3_000) * (rng.random(3_000) < rate * loads)
    check(table | {"loads": loads + 2, "reward": items})


@pytest.mark.parametrize("rows", [150, 5_000])
@pytest.mark.parametrize("seed", range(5))
def test_ordinary_logs_of_amounts_are_no_totals(rows, seed):
    rng = np.random.default_rng(seed)
    age, income = rng.integers(18, 80, rows), rng.integers(20, 200, rows) * 1_000
    tenure, noise = rng.integers(1, 2_000, rows), rng.lognormal(0, 0.3, rows)
    table = {"offer": np.arange(rows) % 2, "age": age, "income": income, "tenure": tenure}
    amounts = [
        noise * income / 2_000,
        noise * age,
        (rng.random(rows) < 0.1) * noise * tenure,
        50 + tenure / 100 + rng.normal(0, 2, rows),
        rng.integers(1, 11, rows) / 2,
        rng.random(rows),
        noise * 20,
    ]
    if rows > 1_000:
        amounts += [noise * tenure, tenure + rng.normal(0, 50, rows)]
    for amount in amounts:
        check(table | {"reward": amount.round(2)})


def test_returning_visitors_with_counts_for_context_are_neither_totals_nor_events():
    rng = np.random.default_rng(1)
    users = rng.zipf(1.2, 4_000) % 5_000
    table = {"offer": users % 2, "user": users, "age": rng.integers(18, 80, len(users))}
    table |= {"sessions": rng.poisson(4, len(users))}
    check(table | {"reward": rng.poisson(0.4, len(users))})
    check(table | {"reward": rng.random(len(users)) < 0.1, "impressions": table["sessions"]})


@pytest.mark.parametrize("reward", ["clicked", "value", "event=click"])
def test_events_are_refused_with_the_id_that_joins_them(reward):
    rng = np.random.default_rng(2)
    ids = np.append(np.arange(1_000), rng.choice(1_000, 80))
    is_click = np.arange(len(ids)) >= 1_000
    own = {
        "clicked": is_click,
        "value": is_click * 9.5,
        "event": np.where(is_click, "click", "view"),
    }
    name = reward.partition("=")[0]
    table = {"offer": ids % 2, "row": np.arange(len(ids)), "ref": ids + 10**9, name: own[name]}
    for wrong in ((), "row"):
        with pytest.raises(AdgroveError, match="--id 'ref'"):
            check(table, reward=reward, id=wrong)
    check(table, reward=reward, id="ref")


def test_events_with_no_shared_id_are_refused_too():
    table = {"offer": [*"AABB"], "event_name": ["page_view", "click", "page_view", "page_view"]}
    with pytest.raises(AdgroveError, match=r"'page_view' row.*--id"):
        check(table, reward="event_name=click")
    check(table, ["event_name"], reward="event_name=click")


def test_a_column_of_events_beside_the_reward_is_no_leak_to_ignore():
    table = {"offer": [*"AB"] * 30, "se_action": ["impression"] * 45 + ["purchase"] * 15}
    with pytest.raises(AdgroveError, match=r"'impression' row.*--id"):
        check(table | {"reward": [0] * 45 + [20] * 15})
    check(table | {"reward": [0, 0, 1] * 20})


def test_a_mark_on_the_views_is_no_leak_to_ignore():
    clicks = np.arange(60) >= 45
    with pytest.raises(AdgroveError, match=r"'impression' row.*--id"):
        check({"offer": [*"AB"] * 30, "impression": 1 - clicks, "reward": clicks})


def test_ignoring_the_id_does_not_hide_events():
    ids = np.append(np.arange(1_000), np.arange(0, 1_000, 9))
    table = {"offer": ids % 2, "request_id": ids, "reward": np.arange(len(ids)) >= 1_000}
    with pytest.raises(AdgroveError, match="--id 'request_id' in place of --ignore"):
        check(table, ignore=["request_id"])


@pytest.mark.parametrize(("name", "days"), [("n", 1), ("Freq", 1), ("Anzahl", 5)])
def test_a_frequency_table_is_refused_and_then_read_as_its_totals(name, days):
    rows = [
        {"day": day, "offer": offer, "reward": reward, name: count + day}
        for reward, counts in ((1, (20, 30)), (0, (980, 970)))
        for day in range(days)
        for offer, count in zip("AB", counts, strict=True)
    ]
    with pytest.raises(AdgroveError, match=f"--impressions '{name}'"):
        check(rows)
    check(rows, keep=[name])
    log = read_log(pl.DataFrame(rows), LogColumns(impressions=name))
    assert log.totals.impressions.tolist() == [1_000 + 2 * day for day in log.contexts["day"]]
    assert log.rewards[:2] == pytest.approx([0.02, 0.03])


def test_totals_with_at_most_one_click_each_are_no_frequency_table():
    rows = {"offer": [*"AB"] * 4, "n": 100, "reward": [0, 1, 1, 0, 0, 0, 1, 0]}
    log = read_log(pl.DataFrame(rows), LogColumns(impressions="n"))
    assert log.rewards @ log.totals.impressions == pytest.approx(3)

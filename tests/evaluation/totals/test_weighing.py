"""Tables of totals, simulated with known rates."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from scipy import stats

import adgrove
from adgrove.evaluation.estimates.profit import Profit
from adgrove.evaluation.estimates.standings import standings_of
from adgrove.evaluation.guards.checks import check_log
from adgrove.evaluation.replaying import replay_log
from adgrove.tables import LogColumns, read_log

EQUAL = {"phone": (0.02, 0.02), "laptop": (0.02, 0.02)}
B_WINS = {"phone": (0.02, 0.03), "laptop": (0.02, 0.03)}
CROSSED = {"phone": (0.02, 0.03), "laptop": (0.03, 0.02)}
COLUMNS = LogColumns(impressions="shown")


def report(rates, days=20, size=5_000, luck=0.0, seed=0, level=None, share=None):
    """`level` multiplies a day's rates, and `share` gives a row's part of the traffic."""
    rng, rows = np.random.default_rng(seed), []
    for day in range(days):
        for device, own in rates.items():
            for offer, rate in zip("AB", own, strict=True):
                shown = int(size * (share(day, device, offer) if share else rng.lognormal()))
                rate *= (level(day) if level else 1) * rng.lognormal(-(luck**2) / 2, luck)
                when = date(2025, 5, 1) + timedelta(day)
                rows.append((when, device, offer, shown, rng.binomial(shown, rate)))
    return pl.DataFrame(rows, ["day", "device", "offer", "shown", "reward"], orient="row")


def evaluate(table, **options):
    return adgrove.evaluate(table, impressions="shown", threads=1, **options)


def standings(table):
    return standings_of(check_log(read_log(table, COLUMNS)).traffic, Profit())


@pytest.mark.parametrize("size", [5_000, 5e10])
@pytest.mark.parametrize("estimator", ["dr", "snips"])
def test_a_rate_is_the_clicks_over_the_impressions(size, estimator):
    table = report(B_WINS, size=size)
    result = evaluate(table, estimator=estimator)
    assert (result.verdict, result.best_offer, result.measure) == ("best_offer", "B", "rate")
    assert result.rows == table["shown"].sum()
    for name, own in table.group_by("offer"):
        offer = result.offers[name[0]]
        assert offer.rate == pytest.approx(own["reward"].sum() / own["shown"].sum())
        assert offer.rows == own["shown"].sum()
    assert result.policies["auto"].reward.value == pytest.approx(0.03, rel=0.03)


def test_one_row_for_each_offer_gives_the_intervals_of_its_showings():
    totals = pl.DataFrame({"offer": ["A", "B"], "shown": [3_000, 2_000], "reward": [90, 100]})
    showings = totals.select("offer", reward=pl.int_ranges("shown") - pl.col("reward")).explode(
        "reward"
    )
    plain = adgrove.evaluate(showings.with_columns(pl.col("reward") < 0), threads=1)
    result = evaluate(totals)
    assert (result.verdict, result.best_offer) == (plain.verdict, "B")
    for name, offer in result.offers.items():
        assert vars(offer.reward) == pytest.approx(vars(plain.offers[name].reward), rel=0.01)


@pytest.mark.parametrize("days", [1, 20])
def test_offers_that_suit_different_devices_are_personalized(days):
    table = report(CROSSED, days, size=400_000 / days, share=lambda *_: 0.25)
    result = evaluate(table)
    assert (result.verdict, result.drivers[0].variable) == ("personalize", "device")
    assert result.policies["auto"].lift_over_best_offer.value == pytest.approx(0.2, abs=0.06)


@pytest.mark.parametrize(("luck", "most_width"), [(0, 0.06), (0.3, 0.4)])
def test_intervals_cover_the_rate_however_much_rows_vary(luck, most_width):
    found = [standings(report(EQUAL, luck=luck, seed=seed)) for seed in range(30)]
    assert np.mean([(own.lows < 0.02) & (own.highs > 0.02) for own in found]) >= 0.85
    assert np.mean([own.highs - own.lows for own in found]) < most_width * 0.02


def false_winners(runs=150, **shape):
    tables = (report({"all": (0.02, 0.02)}, seed=seed, **shape) for seed in range(runs))
    return np.mean([not standings(own.filter(pl.col("shown") > 0)).tied().all() for own in tables])


def test_three_noisy_rows_for_each_offer_give_about_one_false_winner_in_twenty():
    assert false_winners(500, days=3, luck=0.3) < 0.05


def test_a_few_rows_that_seem_to_vary_by_chance_alone_get_students_interval():
    clicks = np.array([380, 400, 420])
    table = pl.DataFrame({"offer": [*"AAABBB"], "shown": 20_000, "reward": [*clicks, *clicks]})
    margin = stats.t.ppf(0.975, 4) * stats.sem(clicks / 20_000)
    found = standings(table)
    assert (found.highs - found.lows) / 2 == pytest.approx(margin, rel=0.03)


@pytest.mark.parametrize(("days", "sale_days"), [(20, 5), (90, 3)])
def test_an_offer_that_ran_only_in_a_short_sale_is_seldom_a_false_winner(days, sale_days):
    sale = range(days - sale_days, days)
    shape = {
        "level": lambda day: 1 + (day in sale),
        "share": lambda day, device, offer: float(offer == "A" or day in sale),
    }
    assert false_winners(days=days, luck=0.15, **shape) < 0.09


def test_lucky_rows_give_no_false_gain():
    assert evaluate(report(EQUAL, days=7, size=1e6, luck=0.3)).verdict != "personalize"


@pytest.mark.parametrize(
    "delivery",
    [
        lambda day, device, offer: 0.9 if (day >= 10) == (offer == "A") else 0.1,
        lambda day, device, offer: 0.9 if (device == "phone") == (offer == "A") else 0.1,
        lambda day, device, offer: float(day >= 10 or offer == "B"),
    ],
    ids=["during a sale", "on keen devices", "only in the sale"],
)
def test_an_offer_gets_no_credit_for_when_and_where_it_was_shown(delivery):
    rates = {"phone": (0.04, 0.048), "laptop": (0.01, 0.012)}
    table = report(rates, size=20_000, level=lambda day: 1 + (day >= 10), share=delivery)
    pooled = table.group_by("offer").agg(pl.sum("reward") / pl.sum("shown")).sort("offer")
    assert pooled["reward"][0] > pooled["reward"][1]
    result = evaluate(table)
    assert (result.verdict, result.best_offer) == ("best_offer", "B")
    assert result.offers["B"].rate / result.offers["A"].rate == pytest.approx(1.2, abs=0.06)


def test_other_totals_and_the_offers_own_columns_are_no_context():
    table = report(B_WINS).with_columns(
        pl.format("{} ads", "offer").alias("Campaign"),
        (pl.col("reward") * 0.4).alias("Amount spent (USD)"),
        (pl.col("reward") / pl.col("shown")).alias("Klickrate"),
        (pl.col("reward") // 40).alias("Bestellungen"),
        hour=pl.int_range(pl.len()) // 4 % 5,
    )
    checked = check_log(read_log(table, COLUMNS))
    assert checked.schema.names == ["day (weekday)", "device", "hour"]
    assert "Campaign" in check_log(read_log(table, COLUMNS), ["campaign"]).schema.names


def test_totals_of_amounts():
    table = report(B_WINS).with_columns(pl.col("reward") * 12.5)
    result = evaluate(table)
    assert (result.measure, result.best_offer, result.tied_offers) == ("amount", "B", [])
    assert result.offers["B"].reward.low < 0.375 < result.offers["B"].reward.high
    with pytest.raises(adgrove.AdgroveError, match="a row for each day"):
        evaluate(table.head(2))


@pytest.mark.parametrize("seed", [0, 1])
def test_replay_weighs_rows_by_their_impressions(seed):
    table = report(B_WINS, seed=seed)
    result = replay_log(read_log(table, COLUMNS), runs=1, threads=1)
    assert result.rows == table["shown"].sum()
    assert result.policies["random"].reward.value == pytest.approx(0.025, rel=0.03)
    assert result.policies["auto"].reward.value > 0.028


@pytest.mark.parametrize(
    ("change", "columns", "message"),
    [
        ({"shown": -3}, COLUMNS, "row 1.*not a number of impressions"),
        ({"shown": 0}, COLUMNS, "0 in every row"),
        ({"shown": None}, COLUMNS, "--skip-empty"),
        ({"CTR": 0.02}, LogColumns(reward="ctr", impressions="shown"), "named as a rate"),
        ({"Impr": 10**6}, LogColumns(reward="impr", impressions="reward"), "swapped"),
        ({"p": 0.1}, LogColumns(propensity="p", impressions="shown"), "propensities disagree"),
    ],
)
def test_bad_totals_are_refused(change, columns, message):
    with pytest.raises(adgrove.AdgroveError, match=message):
        check_log(read_log(report(EQUAL).with_columns(**change), columns))

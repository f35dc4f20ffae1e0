import numpy as np
import pytest

from adgrove import simulate_market
from adgrove.errors import AdgroveError


def rows(*bids):
    names = ("advertiser", "keyword", "bid", "budget", "click rate")
    return [dict(zip(names, bid, strict=True)) for bid in bids]


def test_opposite_best_ads_are_learned_for_each_keyword():
    bids = rows(
        *[("A", "x", 1, 10**5, 0.3), ("A", "y", 1, 10**5, 0.05)],
        *[("B", "x", 1, 10**5, 0.05), ("B", "y", 1, 10**5, 0.3)],
    )
    # Always showing A would earn 0.72 of the optimum.
    assert simulate_market(bids, days=1, visitors=6000, model="logistic").ratio > 0.9


@pytest.mark.parametrize("rival_budget", [0, 10**5])
def test_even_pacing_spreads_a_budget_and_survives_a_fall_in_traffic(rival_budget):
    bids = rows(("A", "x", 1, 600, 0.3), ("B", "x", 0.5, rival_budget, 0.3))
    day = {"days": 2, "visitors": 8000, "traffic": [1] * 22 + [0.2] * 2, "model": "rates"}
    even = simulate_market(bids, **day)
    used = even.billed_micros[0].cumsum(axis=1) / 600e6
    assert ((used[:, 11] > 0.35) & (used[:, 11] < 0.65)).all()
    assert ((used[:, -1] >= 0.97) & (used[:, -1] <= 1)).all()
    assert even.waived_micros.sum() <= 0.05 * even.revenue_micros
    asap = simulate_market(bids, pacing="asap", **day)
    assert (asap.billed_micros[0, :, :12].sum(axis=1) >= 0.97 * 600e6).all()


def test_exploration_does_not_drain_a_small_budget():
    bids = rows(("A", "x", 1, 100, 0.3), ("B", "x", 1.1, 10**5, 0.3))
    result = simulate_market(bids, days=1, visitors=4000, model="rates", explore="random")
    assert 35e6 < result.billed_micros[0, 0, :12].sum() < 65e6


def test_very_late_clicks_are_waived_and_never_billed():
    bids = rows(("A", "x", 1, 20, 0.3))
    result = simulate_market(bids, days=1, visitors=3000, click_delay_s=7200, pacing="asap")
    assert result.revenue_micros == 20e6
    assert result.waived_clicks == result.clicks - 20 > 0
    assert result.waived_micros.sum() == result.waived_clicks * 1e6


def test_the_command_is_repeatable_and_adds_up(run):
    command = ("simulate-market", "--days", 1, "--visitors", 800, "--slots", 2)
    result = run(*command, "--json").json()
    assert result == run(*command, "--json").json()
    by_hour = [own["billed_by_hour"] for own in result["advertisers"].values()]
    assert np.sum(by_hour) == pytest.approx(result["revenue"])
    assert f"Revenue is {result['revenue']:.2f}" in run(*command).out


@pytest.mark.parametrize(
    "settings", [{"days": 0}, {"visitors": 10**9}, {"traffic": [1]}, {"click_delay_s": -1}]
)
def test_bad_settings(settings):
    with pytest.raises(AdgroveError):
        simulate_market(**settings)


def test_the_command_reads_bids_as_allocate_does(run, tmp_path):
    (tmp_path / "report.csv").write_text("Campaign,Keyword,Max. CPC\nA,x, --\n")
    options = ("--days", 1, "--visitors", 100, "--default-bid", 2, "--default-budget", 6, "--json")
    result = run("simulate-market", tmp_path / "report.csv", *options, "--pacing", "asap").json()
    assert result["revenue"] == 6
    assert "need a BIDS file" in run("simulate-market", *options).err


def test_match_types_and_negative_keywords_reach_the_live_pipeline():
    def billed(*more):
        rows = [("a", "red shoes", 0.1), ("b", "+shoes", 0.9), *more]
        bids = [
            {"advertiser": name, "keyword": text, "bid": bid, "budget": 9000}
            for name, text, bid in rows
        ]
        result = simulate_market(bids, days=1, visitors=3000, pacing="asap")
        assert 0.9 < result.ratio <= 1
        return result.billed_micros.sum(axis=(1, 2))

    assert billed()[1] > 0.9 * 3000 * 900_000
    assert billed(("b", "-red", None))[0] > 1500 * 100_000

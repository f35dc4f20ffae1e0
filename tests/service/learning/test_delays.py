import numpy as np
import polars as pl
import pytest
from scipy import stats

from adgrove.service.learning import exporting
from adgrove.service.learning.delays import Delays
from adgrove.store.log.records import DAY_S, US
from adgrove.store.maintenance import tidying

TRUTHS = {"quick": stats.expon(scale=30), "slow": stats.lognorm(0.8, scale=3600)}


def shares(delays, offer, ages_s):
    rows = pl.DataFrame({"time_us": [-age_s * US for age_s in ages_s], "offer": offer})
    return delays.share(rows, 0.0)


def test_each_offer_s_delay_is_recovered_though_most_slow_outcomes_are_still_to_come():
    rng = np.random.default_rng(0)
    offers = np.repeat(list(TRUTHS), 40_000)
    ages_s = rng.exponential(5000, len(offers))  # Traffic that is growing fast.
    delays_s = np.concatenate([own.rvs(40_000, random_state=rng) for own in TRUTHS.values()])
    seen = delays_s < ages_s
    assert seen[offers == "slow"].mean() < 0.5
    delays = Delays.fit(pl.Series(offers[seen]), delays_s[seen], ages_s[seen])
    asked = [0, 10, 60, 1000, 3600, 10_000, 100_000]
    for offer, truth in TRUTHS.items():
        assert shares(delays, offer, asked) == pytest.approx(truth.cdf(asked), abs=0.04)
    assert 0.9 < TRUTHS["slow"].cdf(delays.settled_s) < 0.98
    assert TRUTHS["slow"].cdf(1000) + 0.2 < shares(delays, "new", [1000])[0] < 0.8


def test_with_no_outcomes_a_row_is_whole_at_once():
    delays = Delays.fit(pl.Series([], dtype=pl.String), np.zeros(0), np.zeros(0))
    assert shares(delays, "any", [-5, 0, 1, 10**9]).tolist() == [0, 0, 1, 1]


def reward(site, token, name="order"):
    return site.ok("POST", "rewards", {"token": token, "amount": 5, "id": name})["status"]


def test_amounts_count_for_a_week_even_once_archived_and_later_ones_are_shown(site):
    site.place("a", goal="amount")
    token = site.token()
    site.wait(7 * DAY_S - 1)
    list(tidying.tidy(site.store, site.clock()))
    with site.store.read() as db:
        assert db.one("SELECT count(*) FROM decisions") == (0,)
    assert [reward(site, token), reward(site, token)] == ["recorded", "duplicate"]
    assert site.click(token) == ("expired", "0")
    site.wait(1)
    assert [reward(site, token, name) for name in "xy"] == ["expired"] * 2
    totals = site.ok("GET", "placements/p/stats")
    assert totals["offers"]["a"]["amount"] == 5
    assert (totals["expired_clicks"], totals["expired_rewards"]) == (1, 2)
    assert b'adgrove_expired_rewards_total{placement="p"} 2' in site.call("GET", "/metrics").content


def test_the_reward_window_is_never_less_than_the_click_window(site):
    site.place("a", goal="amount", click_window_s=100, reward_window_s=10)
    token = site.token()
    site.wait(99)
    assert reward(site, token) == "recorded"
    site.wait(1)
    assert reward(site, token, "next") == "expired"


def test_an_export_of_amounts_leaves_out_rows_whose_orders_are_still_to_come(site, tmp_path):
    site.place("a", goal="amount")
    waiting = []
    for _ in range(8):
        waiting.append([site.token() for _ in range(20)])
        site.wait(3600)
        for token in waiting.pop(0) if len(waiting) == 3 else ():
            reward(site, token)
    exporting.export(site.store, "p", tmp_path / "log.parquet", site.clock())
    assert pl.read_parquet(tmp_path / "log.parquet")["reward"].to_list() == [5] * 100

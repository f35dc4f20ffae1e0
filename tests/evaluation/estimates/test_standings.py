import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from adgrove.evaluation.estimates.accuracy import auc
from adgrove.evaluation.estimates.profit import Profit
from adgrove.evaluation.estimates.standings import standings_of
from adgrove.evaluation.traffic import Traffic, random_folds
from adgrove.explore import draw
from adgrove.tables.logs.eligible_lists import Eligible


def even(*clicks, rows=400):
    offers = np.arange(len(clicks)).repeat(rows)
    rewards = np.concatenate([np.arange(rows) < count for count in clicks]).astype(float)
    return Traffic(len(clicks), offers, rewards, np.full(len(offers), 1 / len(clicks)))


def test_rates_get_wilsons_interval_even_with_no_clicks():
    standings = standings_of(even(0, 30, 400), Profit())
    for offer, clicks in enumerate((0, 30, 400)):
        expected = stats.binomtest(clicks, 400).proportion_ci(method="wilson")
        found = standings.lows[offer], standings.highs[offer]
        assert found == pytest.approx(tuple(expected), abs=1e-6)


def test_ties_and_costs():
    traffic = even(20, 80, 75)
    assert standings_of(traffic, Profit()).tied().tolist() == [False, True, True]
    assert standings_of(traffic, Profit()).best == 1
    assert standings_of(traffic, Profit(10, np.array([0, 2.0, 2.0]))).best == 0


def test_an_offer_is_not_best_for_being_eligible_only_for_keen_visitors():
    rng = np.random.default_rng(0)
    keen = rng.random(20_000) < 0.3
    eligible = np.column_stack([keen, np.ones((20_000, 2), bool)])
    table = eligible / eligible.sum(axis=1, keepdims=True)
    offers = draw(table, rng)
    rewards = rng.random(20_000) < 0.4 * keen + np.array([0.02, 0.15, 0.08])[offers]
    standings = standings_of(
        Traffic(3, offers, 1.0 * rewards, table[:, 1], Eligible.from_table(eligible)), Profit()
    )
    assert standings.rates.argmax() == 0
    assert standings.strengths[1] - standings.strengths[[0, 2]] == pytest.approx(
        [0.13, 0.07], abs=0.03
    )


def test_auc_agrees_with_scikit_learn_under_ties():
    rng = np.random.default_rng(0)
    clicks = rng.integers(2, size=500)
    scores = clicks + rng.integers(4, size=500)
    assert auc(clicks, scores) == pytest.approx(roc_auc_score(clicks, scores))
    assert auc(0 * clicks, scores) is None


def test_folds_hold_out_every_row_once_and_keep_visitors_whole():
    visitors = np.arange(300) % 40
    folds = random_folds(300, visitors, 5, seed=0)
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(300))
    assert all(not set(visitors[fold.train]) & set(visitors[fold.test]) for fold in folds)

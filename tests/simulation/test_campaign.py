import numpy as np
import polars as pl
import pytest

from adgrove.errors import AdgroveError
from adgrove.simulation.campaign import Campaign


def test_clicks_follow_the_true_rates():
    campaign = Campaign(seed=1)
    log = campaign.log(120_000)
    shown = log["offer"].replace_strict(campaign.offer_names, range(4)).to_numpy()
    chance = campaign.rates(log)[np.arange(len(log)), shown]
    assert chance.mean() == pytest.approx(0.03, rel=0.03)
    for group in np.array_split(np.argsort(chance), 5):
        expected = chance[group].sum()
        assert abs(log["click"].gather(group).sum() - expected) < 4 * np.sqrt(expected)


def test_pages_are_sparse_and_correlated_within_a_topic():
    pages = Campaign(variables=300).log(20_000).select("^page_.*$").to_numpy()
    assert pages.shape[1] == 295
    assert 0.01 < pages.mean() < 0.05
    assert np.corrcoef(pages[:, 0], pages[:, 6])[0, 1] > 0.3


@pytest.mark.parametrize(("personal", "winners"), [(0, 1), (1, 4)])
def test_tastes_decide_whether_one_offer_suits_all(personal, winners):
    campaign = Campaign(personal=personal)
    best = campaign.rates(campaign.log(5_000)).argmax(axis=1)
    assert len(set(best)) == winners


@pytest.mark.parametrize("settings", [{"offers": 0}, {"variables": 10**6}, {"click_rate": 1.0}])
def test_refuses_impossible_campaigns(settings):
    with pytest.raises(AdgroveError):
        Campaign(**settings)


@pytest.mark.parametrize(
    ("name", "read"), [("log.csv", pl.read_csv), ("l.parquet", pl.read_parquet)]
)
def test_the_file_holds_no_truth_but_the_library_recovers_it(run, tmp_path, name, read):
    path = tmp_path / name
    result = run("simulate", "--rows", 500, "--seed", 3, "--output", path, "--json").json()
    campaign, written = Campaign(seed=3), read(path)
    assert written.columns == ["offer", "click", *campaign.variables]
    assert result["clicks"] == written["click"].sum()
    np.testing.assert_allclose(campaign.rates(written), campaign.rates(campaign.log(500)))

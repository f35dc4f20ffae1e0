import numpy as np
import polars as pl
import pytest

import adgrove
from adgrove.allocation import counted

BIDS = [
    {"advertiser": "Tea", "keyword": "green tea", "bid": 2, "click rate": 0.1, "budget": 10_000},
    {"advertiser": "Mugs", "keyword": "mug", "bid": 1, "click rate": 0.5, "budget": 3_000},
    {"advertiser": "Shop", "keyword": "mug", "bid": 0.2, "click rate": 0.5, "budget": 10_000},
]


@pytest.mark.parametrize(
    ("column", "named"), [("Impr.", None), ("count", None), ("Anzahl", "anzahl")]
)
def test_a_report_of_search_terms_counts_its_queries(tmp_path, column, named):
    path = tmp_path / "terms.csv"
    path.write_text(
        f'Search terms report\nDay,Search term,{column}\n2025-05-02,green tea,"1,200"\n'
        "2025-05-01,mug,300\n2025-05-01,spoon,50\n2025-05-02,mug,0\nTotal: Account,,1550\n"
    )
    result = adgrove.allocate(BIDS, path, impressions=named, assignments=True)
    assert (result.queries, result.without_bidder) == (1_550, 50)
    assert result.optimum == result.algorithms["greedy"].revenue == 1_200 * 0.2 + 300 * 0.5
    first_day = result.algorithms["greedy"].assignments["query"][:350]
    assert set(first_day) == set(first_day[:100]) == {"mug", "spoon"}


def test_past_the_limit_a_sample_gives_nearly_the_same_result(monkeypatch):
    terms = pl.DataFrame({"query": ["green tea", "mug"], "impressions": [30_000, 20_000]})
    whole = adgrove.allocate(BIDS, terms)
    monkeypatch.setattr(counted, "MOST_SERVED", 2_000)
    sampled = adgrove.allocate(BIDS, terms)
    assert (sampled.queries, sampled.optimum) == (50_000, whole.optimum)
    for name, rule in sampled.algorithms.items():
        assert np.allclose(rule.spend_micros, whole.algorithms[name].spend_micros, rtol=0.03)
        assert (rule.spend_micros <= sampled.budget_micros).all()
    assert adgrove.allocate(BIDS, terms.with_columns(impressions=10**12)).queries == 2 * 10**12
    with pytest.raises(adgrove.AdgroveError, match="Assignments can be listed"):
        adgrove.allocate(BIDS, terms, assignments=True)


@pytest.mark.parametrize(("count", "message"), [(-1, "row 1.*not a number of"), (0, "no queries")])
def test_bad_counts_are_refused(count, message):
    with pytest.raises(adgrove.AdgroveError, match=message):
        adgrove.allocate(BIDS, [{"query": "mug", "impressions": count}])

import numpy as np
import pytest

from adgrove.allocation.comparison import allocate
from adgrove.allocation.readers.query_file import Queries
from adgrove.budgets.auction import Auction
from adgrove.simulation.market_instances import random_instance, triangular_instance


def shortfalls(instances, **options):
    results = [allocate(*instance, ["msvv", "paced"], **options) for instance in instances]
    return [np.mean([1 - r.algorithms[name].ratio for r in results]) for name in ("msvv", "paced")]


def test_the_public_instance_to_the_cent(public_data):
    result = allocate(public_data / "adwords/bids.csv", public_data / "adwords/queries.txt")
    revenues = {name: rule.revenue for name, rule in result.algorithms.items()}
    assert revenues.pop("paced") >= 17_757.62
    assert revenues == {"greedy": 16_734.60, "balance": 12_314.90, "msvv": 17_671.40}
    assert round(result.optimum, 2) == 17_843.83


@pytest.mark.parametrize("weights", [[1], [1, 0.6, 0.3]])
def test_paced_loses_at_most_half_of_what_msvv_loses(weights):
    instances = [
        random_instance(funding=funding * sum(weights), seed=seed)
        for funding in (0.5, 1, 2)
        for seed in range(3)
    ]
    msvv, paced = shortfalls(instances, slots=len(weights), auction=Auction(weights))
    assert paced <= msvv / 2


@pytest.mark.parametrize("order", ["sorted", "drifting"])
def test_paced_stays_near_msvv_when_the_past_misleads(order):
    instances = [random_instance(funding=f, order=order, seed=3) for f in (0.5, 1, 2)]
    msvv, paced = shortfalls(instances)
    assert paced <= msvv + 0.02


@pytest.mark.parametrize(("advertisers", "budget"), [(3, 2000), (10, 1000), (100, 120)])
def test_paced_is_safe_on_the_triangular_instance(advertisers, budget):
    result = allocate(*triangular_instance(advertisers, budget), "paced")
    assert result.algorithms["paced"].ratio >= 0.6


def test_paced_matches_msvv_where_budgets_are_too_small_for_its_guarantee():
    msvv, paced = shortfalls([triangular_instance(300, 5)])
    assert paced <= msvv


@pytest.mark.parametrize("rival_budget", [0, 10**6])
@pytest.mark.parametrize("budget", [500, 8000, 17_000])
def test_spend_is_spread_and_survives_a_fall_in_traffic(bids_of, budget, rival_budget):
    rng = np.random.default_rng(0)
    keywords = [f"k{number}" for number in range(20)]
    bids = bids_of(
        *[("tight", keyword, 1, budget) for keyword in keywords],
        *[("rival", keyword, rng.integers(10, 95) / 100, rival_budget) for keyword in keywords],
    )
    hours = np.sort(rng.uniform(0, 22.4, 20_000))
    hours = np.where(hours < 22, hours, 22 + (hours - 22) * 5)
    queries = Queries(keywords, rng.integers(20, size=len(hours)), hours * 3600)
    result = allocate(bids, queries, "paced", period_s=86_400, assignments=True)
    won = (result.algorithms["paced"].assignments["advertiser"] == "tight").fill_null(False)
    assert 0.97 * budget <= won.sum() <= budget
    assert 0.4 * budget <= won.to_numpy()[hours < 12].sum() <= 0.65 * budget


def test_tight_budgets_end_with_small_remainders():
    msvv, paced = shortfalls([random_instance(funding=0.5, seed=seed) for seed in range(4)])
    assert paced <= 0.6 * msvv


def test_a_fall_in_traffic_strands_little_when_nearly_every_budget_binds():
    shares = []
    for seed in range(4):
        bids, queries = random_instance(funding=0.92, seed=seed)
        hours = np.linspace(0, 22.4, len(queries.places))
        hours = np.where(hours < 22, hours, 22 + (hours - 22) * 5)
        result = allocate(bids, queries._replace(seconds=hours * 3600), "paced")
        shares.append(result.algorithms["paced"].ratio)
    assert np.mean(shares) >= 0.99

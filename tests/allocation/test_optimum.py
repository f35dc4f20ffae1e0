import itertools

import numpy as np
import pytest
from scipy.optimize import linprog

from adgrove.allocation import optimum
from adgrove.allocation.comparison import allocate
from adgrove.budgets.auction import Auction
from adgrove.simulation.market_instances import random_instance


def best_mix_of_pages(bids, counts, weights):
    """The same optimum, with a variable for each ordered page of ads."""
    spends, keywords = [], []
    for keyword in range(len(counts)):
        entries = range(bids.starts[keyword], bids.starts[keyword + 1])
        for page in itertools.permutations([*entries, *[None] * len(weights)], len(weights)):
            spend = np.zeros(len(bids.advertisers))
            for entry, weight in zip(page, weights, strict=True):
                if entry is not None:
                    spend[bids.advertiser[entry]] = bids.bid_micros[entry] * weight / 1e6
            spends.append(spend)
            keywords.append(np.arange(len(counts)) == keyword)
    limits = np.vstack([np.transpose(spends), np.transpose(keywords)])
    return -linprog(-np.sum(spends, axis=1), limits, [*bids.budget_micros / 1e6, *counts]).fun


@pytest.mark.parametrize("weights", [[1], [1, 1], [0.9, 0.5, 0.2]])
def test_the_bound_equals_an_independent_program(weights):
    bids, queries = random_instance(advertisers=6, keywords=4, queries=900, bidders=4, funding=1.4)
    result = allocate(bids, queries, [], slots=len(weights), auction=Auction(weights))
    expected = best_mix_of_pages(bids, np.bincount(queries.places), weights)
    assert result.optimum == pytest.approx(expected, abs=1e-4)
    assert result.optimum_exact


@pytest.mark.parametrize("funding", [0.5, 1, 2])
def test_the_cheaper_bound_is_labeled_and_close_above(monkeypatch, funding):
    instance = random_instance(funding=funding)
    exact = allocate(*instance, []).optimum
    monkeypatch.setattr(optimum, "_MAX_EXACT_VARIABLES", 0)
    rough = allocate(*instance, []).to_dict()
    assert rough["optimum_kind"] == "cheaper_bound"
    assert exact <= rough["optimum"] <= 1.02 * exact


def test_a_bid_above_its_own_budget_adds_nothing(bids_of):
    result = allocate(bids_of(("A", "q", 5, 4)), ["q"] * 100)
    assert (result.optimum, result.algorithms["paced"].ratio) == (0, 1)

"""The worked examples are from the lecture "Advertising on the Web" of Stanford's CS246."""

import math
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

from adgrove.allocation.allocator import ALGORITHMS, Allocator
from adgrove.allocation.comparison import allocate
from adgrove.budgets.auction import Auction
from adgrove.errors import AdgroveError
from adgrove.simulation.market_instances import random_instance, triangular_instance

A_ON_X, B_ON_X, B_ON_Y = ("A", "x", 1, 4), ("B", "x", 1, 4), ("B", "y", 1, 4)
THREE = [("A", "q", "$1.00", 9, "1%"), ("B", "q", "$0.75", 9, "2%"), ("C", "q", "$0.50", 9, "2.5%")]


def winners(bids, algorithm, queries):
    shown = Allocator(bids, algorithm).assign(list(queries))
    return "".join(ads[0].advertiser if ads else "_" for ads in shown)


def test_ads_are_ordered_by_bid_times_click_rate(bids_of):
    ads = Allocator(bids_of(*THREE), "greedy", slots=3).assign_one("q")
    costs = [("B", "0.015"), ("C", "0.0125"), ("A", "0.01")]
    assert [(ad.advertiser, str(ad.cost)) for ad in ads] == costs


@pytest.mark.parametrize(
    ("rows", "algorithm", "shown", "ratio"),
    [
        ((B_ON_X, B_ON_Y, A_ON_X), "greedy", "BBBB____", 1 / 2),
        ((A_ON_X, B_ON_X, B_ON_Y), "balance", "ABABBB__", 3 / 4),
    ],
)
def test_two_advertisers(bids_of, rows, algorithm, shown, ratio):
    assert winners(bids_of(*rows), algorithm, "xxxxyyyy") == shown
    assert allocate(bids_of(*rows), list("xxxxyyyy")).algorithms[algorithm].ratio == ratio


def test_balance_tends_to_its_limit_on_the_triangular_instance():
    results = [allocate(*triangular_instance(n, 5 * n), "balance") for n in (4, 20, 100)]
    gaps = [result.algorithms["balance"].ratio - (1 - 1 / math.e) for result in results]
    assert gaps[0] > gaps[1] > gaps[2] > 0
    assert gaps[2] < 0.005


def test_msvv_mends_balance_on_unequal_bids(bids_of):
    result = allocate(bids_of(("A1", "q", 1, 110), ("A2", "q", 10, 100)), ["q"] * 10)
    assert result.optimum == 100
    assert result.algorithms["balance"].revenue == 10
    # The tenth query is close: 10 x (1 - e^-0.1) is 0.95, and 1 x (1 - e^-1) is 0.63.
    assert result.algorithms["msvv"].revenue == 100


def test_equal_worths_tie_whatever_floats_make_of_them(bids_of):
    rows = [("A", "q", 1, 9, 0.07), ("B", "q", 0.7, 9, 0.1), ("C", "q", 0.25, 9, 0.28)]
    for first in range(3):
        assert winners(bids_of(*rows[first:], *rows[:first]), "greedy", "q") == "ABC"[first]


@pytest.mark.parametrize(
    ("reserve", "prices"),
    [(0, ["0.625", "0.40", "0.01"]), (450_000, ["0.625", "0.45", "0.45"]), (600_000, ["0.60"] * 2)],
)
def test_second_prices(bids_of, reserve, prices):
    auction = Auction((1, 0.5), "second", reserve)
    ads = Allocator(bids_of(*THREE), "greedy", slots=3, auction=auction).assign_one("q")
    assert [str(ad.price) for ad in ads] == prices
    assert ads[0].cost == ads[0].price * Decimal("0.02")


def test_a_winner_with_a_stronger_rival_pays_no_more_than_its_bid(bids_of):
    bids = bids_of(("A", "q", 1, 110), ("B", "q", 10, 100))
    (ad,) = Allocator(bids, "balance", auction=Auction(pricing="second")).assign_one("q")
    assert ad == ("A", 1, 1)


def test_drawn_clicks_cost_the_whole_price_as_often_as_they_should(bids_of):
    bids, auction = bids_of(("A", "q", 2, 10**6, 0.3)), Auction([0.5])
    shown = Allocator(bids, "msvv", auction=auction, draw_clicks=True, seed=1).assign(["q"] * 5000)
    costs = [ad.cost for (ad,) in shown]
    assert set(costs) == {0, 2}
    assert costs.count(2) / 5000 == pytest.approx(0.15, abs=0.015)


def random_rows(rng):
    budgets = rng.integers(0, 3000, 6) / 100
    return [
        (f"a{a}", f"k{k}", rng.integers(1, 200) / 100, budgets[a], rng.integers(1, 9) / 8)
        for a in range(6)
        for k in range(5)
        if k == 0 or rng.random() < 0.5
    ]


def naive_spend(rows, queries, algorithm, weights):
    """The rules as the lecture states them, in exact fractions."""
    budget = {row[0]: Fraction(str(row[3])) for row in rows}
    left = dict(budget)
    for query in queries:
        able = [
            (a, Fraction(str(bid)), Fraction(rate)) for a, k, bid, _, rate in rows if k == query
        ]
        able = [(a, bid * rate) for a, bid, rate in able if left[a] >= bid]
        score = {
            "greedy": lambda a, worth: worth,
            "balance": lambda a, worth: left[a],
            "msvv": lambda a, worth: worth * (1 - math.exp(-left[a] / budget[a])),
        }[algorithm]
        ranked = sorted(able, key=lambda entry: -score(*entry))
        for (a, worth), weight in zip(ranked, weights, strict=False):
            left[a] -= worth * Fraction(weight)
    return {a: budget[a] - left[a] for a in budget}


@pytest.mark.parametrize("seed", range(12))
def test_random_instances(bids_of, seed):
    rng = np.random.default_rng(seed)
    rows, queries = random_rows(rng), [f"k{k}" for k in rng.integers(6, size=150)]
    bids, weights = bids_of(*rows), [1, 0.5, 0.5][: 1 + seed % 3]
    for algorithm in ("greedy", "balance", "msvv"):
        allocator = Allocator(bids, algorithm, slots=len(weights), auction=Auction(weights))
        allocator.assign(queries)
        assert allocator.spend == naive_spend(rows, queries, algorithm, weights)
    for pricing, drawn in [("bid", False), ("second", False), ("bid", True)]:
        auction = Auction(weights, pricing, 50_000)
        result = allocate(bids, queries, slots=len(weights), auction=auction, draw_clicks=drawn)
        for rule in result.algorithms.values():
            assert (rule.spend_micros <= bids.budget_micros).all()
            assert drawn or 0 < rule.revenue_micros <= result.optimum_micros


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_choices_depend_on_neither_later_queries_nor_batching(algorithm):
    bids, stream = random_instance(queries=1500, funding=0.8)
    queries = [stream.texts[place] for place in stream.places]

    def fresh():
        return Allocator(bids, algorithm, horizon=1500, slots=2)

    whole, single = fresh().assign(queries), fresh()
    assert [single.assign_one(query) for query in queries] == whole
    for cut in (40, 700, 1300):
        assert fresh().assign(queries[:cut] + ["keyword 3"] * 999)[:cut] == whole[:cut]


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda bids: Allocator(bids, "msv"), "Did you mean 'msvv'"),
        (lambda bids: Allocator(bids).assign_one("x"), "needs a clock"),
        (lambda bids: Allocator(bids).assign_one("x", math.nan), "from 0 to 1"),
        (lambda bids: Allocator(bids, "msvv").assign_one(None), "must be text"),
        (lambda bids: Allocator(bids, horizon=0), "at least 1"),
        (lambda bids: Allocator(bids, slots=0), "from 1 to 100"),
        (lambda bids: Auction([0.5, 1]), "must not rise"),
    ],
)
def test_misuse(bids_of, attempt, message):
    with pytest.raises(AdgroveError, match=message):
        attempt(bids_of(A_ON_X))

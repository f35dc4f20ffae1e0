import operator
import random

import numpy as np
import pytest

from adgrove.budgets.accounts import Accounts
from adgrove.engine.decision import Request
from adgrove.engine.market import Market
from adgrove.engine.offer_book import Listing, OfferBook
from adgrove.engine.offer_rules import condition_index, conditions
from adgrove.engine.offer_rules.condition_index import ConditionIndex
from adgrove.engine.policy import Policy
from adgrove.errors import AdgroveError


def market_of(whens):
    offers = [Listing(f"o{n}", when=conditions.parse(when)) for n, when in enumerate(whens)]
    return Market(OfferBook(offers, Accounts()), Policy(["any"]))


def met(market, context):
    return market.candidates([Request(context)], 0.0).places.tolist()


@pytest.mark.parametrize(
    ("when", "holds", "fails"),
    [
        ({"c": "FR"}, ["FR", " fr ", "\uff26R", ["de", "fr"]], ["DE", None, ..., [], [["fr"]]]),
        ({"c": 1}, [1, 1.0, [2, 1]], [True, "1", 2, ...]),
        ({"c": True}, [True], [1, "true", False]),
        ({"c": None}, [None, ..., [1, None]], [0, "", False, []]),
        ({"c": ["a", "b"]}, [["a", "B"], [["a", "b"], 1]], [["b", "a"], "a", ["a", "b", "c"]]),
        ({"c": {"x": 1}}, [{"x": 1}, [{"x": 1}]], [{"x": 1, "y": 2}, 1]),
        ({"c": {"$ne": "a"}}, ["b", ..., None, [], 1], ["A", ["b", "a"]]),
        ({"c": {"$ne": None}}, [0, []], [None, ...]),
        ({"c": {"$in": []}}, [], ["a", ..., []]),
        ({"c": {"$nin": ["a", None]}}, ["b", ["b"]], ["a", ..., ["a", "b"]]),
        ({"c": {"$gt": 5}}, [5.5, 10**30, [1, 6]], [5, "6", True, None, ..., []]),
        ({"c": {"$gt": 5, "$lte": 7}}, [7, [1, 9]], [5, 7.5, [1, 2], 10**30]),
        ({"c": {"$gte": "2030-01", "$lt": "2031"}}, ["2030-06-01"], ["2031", 2030, "2029"]),
        ({"c": {"$exists": True}}, [None, 0, []], [...]),
        ({"c": {"$exists": False}}, [...], [None]),
        ({"c": {"$not": {"$gt": 5}}}, [5, ..., "9"], [6, [1, 6]]),
        ({"c.x": 1}, [{"X": 1}, [{"x": 2}, {"x": 1}], {"x": [1]}], [1, {"y": 1}, [1]]),
        ({"c.x": None}, [{}, 1, [{"x": 1}, {}]], [{"x": 1}, [{"x": 1}]]),
        ({"c.1": "b"}, [["a", "b"], {"1": "b"}], [["b", "a"]]),
        ({"$or": [{"c": 1}, {"$and": [{"c": 2}, {"c": 3}]}]}, [1, [3, 2]], [2, 3]),
        ({}, [1, ...], []),
    ],
)
def test_operators_mean_what_they_do_in_mongodb(when, holds, fails):
    """`...` stands for a missing field. Only the later of the 40 offers are found by the index."""
    market = market_of([when] * 40)
    for values, wanted in ((holds, list(range(40))), (fails, [])):
        for value in values:
            assert met(market, {} if value is ... else {"C": value}) == wanted, value


def test_a_key_that_no_condition_named_counts_once_one_does():
    market, context = market_of([{"a": 1}]), {"b.c": 1}
    assert met(market, context) == []
    market.change([Listing("new", when=conditions.parse(context))])
    assert met(market, context) == [1]


def test_a_dotted_key_is_a_nested_one():
    assert met(market_of([{"user.age": 3}]), {"User.Age": 3}) == [0]


def naive(when, context):
    def passes(name, sign, bound):
        value = context.get(name)
        items = value if type(value) is list else [value]
        if sign in ("$ne", "$nin"):
            return not passes(name, {"$ne": "$eq", "$nin": "$in"}[sign], bound)
        if sign == "$not":
            return not all(passes(name, *own) for own in bound.items())
        if sign == "$exists":
            return (name in context) == bound
        if sign == "$in":
            return any(passes(name, "$eq", own) for own in bound)
        compare = getattr(operator, sign[1:].replace("te", "e"))
        kinds = (int, float) if type(bound) in (int, float) else (type(bound),)
        return any(type(own) in kinds and compare(own, bound) for own in items)

    return all(
        {"$and": all, "$or": any}[name](naive(part, context) for part in value)
        if name[0] == "$"
        else all(passes(name, *own) for own in value.items())
        for name, value in when.items()
    )


def test_the_index_agrees_with_testing_each_offer(monkeypatch):
    monkeypatch.setattr(condition_index, "_FEW_PLACES_BY_BOUNDS", 200)
    draws = random.Random(0)
    ordered = [-3, -0.5, 0, 1, 2, 2.25, 8, 100, "a", "b", "c"]
    values = [*ordered, None, True, False]

    def operators(depth):
        bounds = dict.fromkeys(("$lt", "$lte", "$gt", "$gte"), lambda: draws.choice(ordered))
        bounds |= dict.fromkeys(("$eq", "$ne"), lambda: draws.choice(values))
        bounds |= dict.fromkeys(("$in", "$nin"), lambda: draws.sample(values, 3))
        bounds["$exists"] = lambda: draws.random() < 0.5
        bounds |= {"$not": lambda: operators(depth - 1)} if depth else {}
        return {sign: bounds[sign]() for sign in draws.sample(list(bounds), draws.randint(1, 2))}

    def document(depth):
        names = draws.sample([*"xyz", *["$and", "$or"] * bool(depth)], draws.randint(1, 2))
        return {
            name: [document(depth - 1) for _ in "ab"] if name[0] == "$" else operators(depth)
            for name in names
        }

    whens = [document(draws.randint(0, 2)) for _ in range(500)]
    market, total = market_of(whens), 0
    for _ in range(100):
        context = {
            name: draws.choice(values) if draws.random() < 0.7 else draws.sample(values, 2)
            for name in draws.sample("xyz", draws.randint(1, 3))
        }
        wanted = [n for n, when in enumerate(whens) if naive(when, context)]
        assert met(market, context) == wanted
        total += len(wanted)
    assert 0.1 < total / 50_000 < 0.9


@pytest.mark.parametrize(
    "when_of",
    [
        lambda n: {"country": "FR", "zip": n, "plan": {"$ne": "free"}},
        lambda n: {"$or": [{"zip": {"$in": [n, -n]}}, {f"segment{n}": True}]},
        lambda n: {"zip": {"$gte": n, "$lt": n + 1}},
    ],
)
def test_few_of_many_targeted_offers_are_checked(when_of, monkeypatch):
    market, checked, failing = market_of(map(when_of, range(3_000))), [], ConditionIndex.failing
    monkeypatch.setattr(ConditionIndex, "failing", lambda *a: checked.extend(a[4]) or failing(*a))
    assert met(market, {"country": "fr", "zip": 777}) == [777]
    assert len(checked) < 40


def test_offers_with_a_bound_on_one_side_are_found_by_it(monkeypatch):
    whens = ({"plan": {"$ne": "free"}, "score": {"$lt": n}} for n in range(3_000))
    market, checked, failing = market_of(whens), [], ConditionIndex.failing
    monkeypatch.setattr(ConditionIndex, "failing", lambda *a: checked.extend(a[4]) or failing(*a))
    assert met(market, {"score": 2_997}) == [2_998, 2_999]
    assert len(checked) == 1_002


def test_changed_offers_follow_their_new_conditions():
    market = market_of([{"n": n} for n in range(50)])
    market.change(
        [Listing("o40", when=conditions.parse({"n": 41})), Listing("o42")], removed=[("o41", None)]
    )
    shown = market.decide(Request({"n": 41}, slots=5), 0.0, np.random.default_rng(0)).shown
    assert sorted(ad.offer for ad in shown) == ["o40", "o42"]
    assert [market.book.ids[place] for place in met(market, {"n": 40})] == ["o42"]


def nested(depth):
    return {"$and": [nested(depth - 1)]} if depth else {"a": 1}


@pytest.mark.parametrize(
    ("when", "cause"),
    [
        ({"a": {"$regex": "x"}}, r"no operator '\$regex'"),
        ({"$nor": [{"a": 1}]}, r"no operator '\$nor'"),
        ({"a": {"$gt": 1, "lt": 2}}, "no operator 'lt'"),
        ({"$not": {"a": 1}}, "inside a field"),
        ({"a": {"$or": [1]}}, "whole conditions"),
        ({"a": {"$not": 5}}, "takes operators"),
        ({"a": {"$in": "FR"}}, "list of values"),
        ({"a": {"$in": [{"$gt": 1}]}}, "list of values"),
        ({"a": {"$gt": None}}, "number or text, not null"),
        ({"a": {"$exists": "no"}}, "true or false"),
        ({"$or": []}, "one or more"),
        ({"a..b": 1}, "name of a field"),
        ({"a": "x" * 2**20}, "at most 1,048,576 bytes"),
        (nested(8), "at most 16 deep"),
        ({"a": {"$in": list(range(10_001))}}, "at most 10,000 values"),
        ({"$or": [{"a": n} for n in range(201)]}, "at most 200 tests"),
    ],
)
def test_a_wrong_condition_is_refused_with_the_cause(when, cause):
    with pytest.raises(AdgroveError, match=cause):
        conditions.parse(when)


def test_a_condition_may_reach_the_limits():
    for when in (nested(7), {"a": {"$in": list(range(10_000))}}):
        assert met(market_of([when]), {"a": 1}) == [0]

import numpy as np
import polars as pl
import pytest

from adgrove.service.lift.best_offer import best_offer

NAMES = np.array(list("abc"))
SETS = ["abc", "bc"]
TASTES = np.array([[0.3, 0.05, 0.05], [0.1, 0.25, 0.05], [0.1, 0.1, 0.25]])  # By kind of visitor.
ONE_BEST = np.array([[0.1, 0.05, 0.05], [0.2, 0.1, 0.05], [0.3, 0.1, 0.1]])


def served(rates, count, rng, control=0.1):
    """Visitors return, and `a` is not eligible in a third of the decisions."""
    visitor, without_a = rng.integers(count // 3, size=count), rng.random(count) < 1 / 3
    kind, is_control = visitor % 3, (rng.random(count) < control)[visitor]
    eligible = np.column_stack([~without_a, np.ones((count, 2), bool)])
    even = eligible / eligible.sum(1, keepdims=True)
    model = 0.99 * np.eye(3)[(rates[kind] * eligible).argmax(1)] + 0.01 * even
    shown = (np.where(is_control[:, None], even, model).cumsum(1) < rng.random((count, 1))).sum(1)
    rows = {
        "offer": NAMES[shown],
        "reward": 1.0 * (rng.random(count) < rates[kind, shown]),
        "propensity": ((1 - control) * model + control * even)[np.arange(count), shown],
        "group_code": is_control * 1,
        "visitor": visitor,
        "set": without_a * 1,
    }
    best = rates[kind, without_a * 1].mean()  # It is `a`, or else `b`.
    return pl.DataFrame(rows), (model * rates[kind]).sum(1).mean() / best - 1


@pytest.mark.parametrize("rates", [TASTES, ONE_BEST], ids=["tastes", "one best"])
def test_the_interval_holds_the_true_lift_over_the_best_offer(rates):
    rng, errors = np.random.default_rng(0), []
    for _ in range(10):
        rows, truth = served(rates, 30_000, rng)
        found = best_offer(rows, SETS)
        assert found.lift.low < truth < found.lift.high
        assert (found.lift.low > 0) == (rates is TASTES)
        errors.append(found.lift.value - truth)
    assert abs(np.mean(errors)) < 0.06


def test_it_waits_until_the_control_group_has_seen_the_offers():
    rng = np.random.default_rng(0)
    assert best_offer(served(TASTES, 30_000, rng, control=0)[0], SETS) is None
    assert best_offer(served(TASTES, 300, rng)[0], SETS) is None
    assert best_offer(served(TASTES, 300, rng)[0].clear(), SETS) is None


@pytest.mark.parametrize("eligible", [None, ["a", {"offer": "b", "stock": 3}]])
def test_a_model_that_only_found_the_best_offer_is_headed_by_no_gain(site, eligible):
    site.place("ab", control=0.2, model="logistic")
    rng, request = np.random.default_rng(0), {"eligible": eligible}
    for count in (200, 2500):
        site.visit([request] * count, lambda _, offer, __: {"a": 0.6, "b": 0.02}[offer], rng)
        site.train()
    lift = site.ok("GET", "placements/p/stats")["lift"]
    assert lift["lift_over_control"]["low"] > 0.3
    assert (lift["headline"], lift["best_offer"]) == ("best_offer", "a")
    assert lift["lift_over_best_offer"]["low"] < -0.04 < lift["lift_over_best_offer"]["high"] < 0.2

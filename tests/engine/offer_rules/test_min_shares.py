import numpy as np
import pytest
from scipy.optimize import brentq

from adgrove.budgets.accounts import Accounts
from adgrove.engine.decision import Request
from adgrove.engine.market import Market
from adgrove.engine.offer_book import Listing, OfferBook
from adgrove.engine.offer_rules.min_shares import raised
from adgrove.engine.policy import Policy


@pytest.mark.parametrize(
    ("chances", "least", "wanted"),
    [
        ([0.6, 0.4], [0.5, 0.1], [0.6, 0.4]),
        ([0.6, 0.3, 0.1], [0, 0, 0.4], [0.4, 0.2, 0.4]),
        ([0.7, 0.3, 0.0], [0, 0.25, 0.5], [0.25, 0.25, 0.5]),
        ([1.0, 0.0, 0.0], [0, 0.3, 0.7], [0, 0.3, 0.7]),
        ([0.5, 0.5], [0.9, 0.6], [0.6, 0.4]),
    ],
)
def test_only_what_is_below_its_share_is_raised(chances, least, wanted):
    assert raised(np.array(chances), np.array(least, float)) == pytest.approx(wanted)


def test_it_agrees_with_solving_for_the_scale():
    rng = np.random.default_rng(0)
    for _ in range(200):
        chances, least = rng.dirichlet([0.3] * 8), rng.dirichlet([0.3] * 9)[:8] * 0.999
        scale = brentq(lambda c, p, m: np.maximum(c * p, m).sum() - 1, 0, 1.01, (chances, least))
        assert raised(chances, least) == pytest.approx(np.maximum(scale * chances, least), abs=1e-9)


def test_slates_are_drawn_as_often_as_their_propensities_say():
    policy, rng = Policy(["a", "b", "c"], "rates", explore="greedy"), np.random.default_rng(0)
    policy.learn([{}] * 300, ["a", "b", "c"] * 100, [1, 0, 0] * 100)
    offers = [Listing("a"), Listing("b", min_share=0.4), Listing("c", min_share=0.1)]
    market, slates, stated = Market(OfferBook(offers, Accounts()), policy), [], {}
    for is_control in rng.random(6_000) < 0.3:
        request = Request(slots=2, control=bool(is_control), control_share=0.3)
        first, second = market.decide(request, 0.0, rng).shown
        slates.append(first.offer + second.offer)
        stated[slates[-1]] = first.propensity * second.propensity
    assert sum(stated.values()) == pytest.approx(1)
    assert stated["ba"] + stated["bc"] == pytest.approx(0.4)
    assert {own: slates.count(own) / 6_000 for own in stated} == pytest.approx(stated, abs=0.02)

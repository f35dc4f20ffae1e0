from collections import Counter

import numpy as np
import pytest

from adgrove import Auction, Policy
from adgrove.engine.decision import Request
from adgrove.engine.offer_book import Listing
from adgrove.engine.steps import slots
from adgrove.explore import EXPLORERS

from .test_market import DOLLAR, NOON, market_of, taught

CENT = DOLLAR // 100


def rich(offers, policy=None, auction=None):
    budgets = {offer.advertiser: 10**15 for offer in offers if offer.advertiser}
    return market_of(offers, budgets, policy, auction)


def trial(market, seed=0, **asked):
    request = Request(explain=True, is_trial=True, **asked)
    return market.decide(request, NOON, np.random.default_rng(seed))


def chances(market, **asked):
    return {name: own.probability for name, own in trial(market, **asked).scores.items()}


def seen(counts):
    """A policy that has seen each offer's (showings, clicks)."""
    policy = Policy(list(counts), seed=0)
    clicks = np.concatenate([np.arange(shown) < hits for shown, hits in counts.values()])
    offers = np.repeat(list(counts), [shown for shown, _ in counts.values()])
    policy.learn([{}] * len(clicks), offers, clicks)
    return policy


@pytest.mark.parametrize("control", [False, True])
@pytest.mark.parametrize("explore", EXPLORERS)
def test_untried_one_cent_ads_get_nothing_beside_five_dollars(explore, control):
    offers = [Listing("big", "a", 5 * DOLLAR), *(Listing(f"c{n}", "b", CENT) for n in range(9))]
    market = rich(offers, Policy(["any"], explore=explore))
    decision = trial(market, control=control, control_share=0.05)
    (ad,) = decision.shown
    assert (ad.offer, ad.eligible, decision.had_choice) == ("big", b"\x80\0", False)
    assert (ad.probability, ad.propensity) == pytest.approx((1, 1))
    assert set(decision.lost.values()) == {"outbid"}
    assert trial(market, slots=2).shown[1].price_micros == CENT


@pytest.mark.parametrize("control", [False, True])
@pytest.mark.parametrize("explore", EXPLORERS)
def test_nine_listings_get_what_one_does(explore, control):
    offers = [Listing("one", "a", DOLLAR), *(Listing(f"c{n}", "b", DOLLAR) for n in range(9))]
    found = chances(rich(offers, Policy(["any"], explore=explore)), control=control)
    assert list(found.values()) == pytest.approx([1 / 2] + [1 / 18] * 9)


def test_a_fresh_listing_earns_a_bonus_only_for_a_fresh_seller():
    policy = seen({"good": (4000, 240), "poor": (4000, 160)})

    def share_of_new(seller):
        offers = [Listing("good", "a", DOLLAR), Listing("poor", "b", DOLLAR)]
        return chances(rich([*offers, Listing("new", seller, DOLLAR)], policy))["new"]

    assert share_of_new("c") > 0.9
    assert 0 < share_of_new("b") < 0.01


def test_a_poor_ad_with_a_like_bid_stays_in_the_draw():
    offers = [Listing("good", "a", DOLLAR), Listing("poor", "b", 90 * CENT)]
    market = rich(offers, seen({"good": (4000, 400), "poor": (4000, 20)}))
    assert trial(market).lost == {"poor": "outranked"}
    assert chances(market)["poor"] == pytest.approx(0.001)
    assert chances(market, control=True)["poor"] == pytest.approx(0.9**8 / (1 + 0.9**8))


def test_propensities_are_those_of_both_groups_together():
    bids = {"a1": 100, "a2": 80, "b1": 90, "c1": 70, "d1": 1}
    offers = [Listing(name, name[0], bid * CENT) for name, bid in bids.items()]
    market = rich(offers, taught(dict.fromkeys(bids, 0.1), "softmax"))
    rng, pages, logged = np.random.default_rng(0), Counter(), {}
    for control in (rng.random(8000) < 0.4).tolist():
        request = Request(slots=2, control=control, control_share=0.4)
        first, second = market.decide(request, NOON, rng).shown
        pages[first.offer, second.offer] += 1 / 8000
        logged[first.offer, second.offer] = first.propensity * second.propensity
    assert sum(logged.values()) == pytest.approx(1)
    assert dict(pages) == pytest.approx(logged, abs=0.015)


@pytest.mark.parametrize("mine", ["known", "new"])
def test_a_second_price_is_the_least_bid_that_ranks_first(mine):
    policy = seen({"known": (3000, 150), "rival": (100, 6), "twin": (500, 10)})
    others = [Listing("rival", "r", DOLLAR), Listing("twin", "me", 10 * CENT)]

    def market(bid):
        return rich([Listing(mine, "me", bid), *others], policy, Auction(pricing="second"))

    wins = [trial(market(bid * DOLLAR)).shown[0] for bid in (3, 10, 500)]
    assert {ad.offer for ad in wins} == {mine}
    (price,) = {ad.price_micros for ad in wins}
    above, below = chances(market(price + 100)), chances(market(price - 100))
    assert above[mine] > above["rival"]
    assert below[mine] < below["rival"]


def test_a_house_offers_value_competes_and_sets_a_price_but_is_not_billed():
    policy = taught(dict.fromkeys(["ad", "own", "filler"], 0.1))

    def page(bid):
        offers = [
            Listing("ad", "a", bid),
            Listing("own", value_micros=40 * CENT),
            Listing("filler"),
        ]
        shown = trial(rich(offers, policy, Auction(pricing="second")), slots=3).shown
        return [(ad.offer, ad.price_micros, ad.advertiser) for ad in shown]

    assert page(CENT) == [("own", 0, None), ("ad", CENT, "a"), ("filler", 0, None)]
    assert page(DOLLAR) == [("ad", 40 * CENT, "a"), ("own", 0, None), ("filler", 0, None)]


@pytest.mark.parametrize(("count", "rows"), [(1, [2]), (2, [1, 2]), (4, [0, 1, 2])])
def test_a_plan_expects_no_slot_that_house_offers_take(count, rows):
    accounts = np.array([-1, -1, -1, 0, 1, 2], np.int32)
    bids, reasons = np.array([40, 60, 20, 10, 50, 70]), np.zeros(6, np.uint8)
    assert slots.bidders(accounts, bids, np.full(6, 0.1), reasons, count)[0].tolist() == rows

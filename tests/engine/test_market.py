import heapq
from collections import Counter

import numpy as np
import pytest

from adgrove import Allocator, Auction, Policy, read_bids
from adgrove.budgets.accounts import Accounts, AdvertiserTerms
from adgrove.budgets.auction import split_charge
from adgrove.budgets.keywords.keys import Keywords
from adgrove.engine.decision import Request
from adgrove.engine.market import Market, warm_up, with_query
from adgrove.engine.offer_book import Listing, OfferBook
from adgrove.errors import AdgroveError

DOLLAR, TODAY, NOON = 1_000_000, "1970-01-01", 43_200.0


def taught(rates, explore="greedy", rows=2000):
    policy = Policy(list(rates), model="rates", explore=explore, seed=0)
    clicks = np.concatenate([np.arange(rows) < rate * rows for rate in rates.values()])
    policy.learn([{}] * len(clicks), np.repeat(list(rates), rows), clicks)
    return policy


def market_of(offers, budgets, policy=None, auction=None, pacing="asap"):
    accounts = Accounts()
    for name, budget in budgets.items():
        accounts.put(AdvertiserTerms(name, budget, pacing=pacing), 0)
    policy = policy or Policy([offer.id for offer in offers], seed=0)
    return Market(OfferBook(offers, accounts, auction), policy)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("pacing", ["even", "asap"])
@pytest.mark.parametrize(
    ("at_once", "charges"), [(4, [(30, 0), (30, 0), (30, 0), (10, 20)]), (1, [(30, 0)] * 3)]
)
def test_a_dollar_of_thirty_cent_clicks(rng, at_once, charges, pacing):
    market = market_of([Listing("ad", "a", 300_000)], {"a": DOLLAR}, pacing=pacing)
    billed, seen = 0, []
    for _ in range(6):
        for ad in [ad for _ in range(at_once) for ad in market.decide(Request(), 60, rng).shown]:
            charged, waived = split_charge(ad.price_micros, DOLLAR - billed)
            billed += charged
            market.book.accounts.set_billed("a", ad.date, billed)
            seen.append((charged // 10_000, waived // 10_000))
    assert seen == charges


@pytest.mark.parametrize(("dollars", "clicks"), [(1, 3), (10, 5), (150, 11)])
def test_even_pacing_allows_a_few_clicks_just_after_midnight(rng, dollars, clicks):
    offers, policy = [Listing("ad", "a", 300_000)], taught({"ad": 0.001})
    market = market_of(offers, {"a": dollars * DOLLAR}, policy, pacing="even")
    billed = 0
    for request in range(1, 601):
        if market.decide(Request(), request / 10, rng).shown and request % 40 == 0:
            billed += 300_000
            market.book.accounts.set_billed("a", TODAY, billed)
            market.book.accounts.replan(request / 10)
    assert billed == clicks * 300_000


def test_every_reason_for_losing(rng):
    offers = [
        Listing("best", "rich", 9 * DOLLAR),
        Listing("twin", "rich", 2 * DOLLAR),
        Listing("weak", "other", DOLLAR),
        Listing("house"),
        Listing("barred"),
        Listing("elsewhere", "other", keywords=Keywords({"hats": DOLLAR})),
        Listing("cheap", "other", 9 * DOLLAR, Keywords({"Red  Shoes": 10})),
        *(Listing(name, name, DOLLAR) for name in ("gone", "spent", "held")),
    ]
    budgets = dict.fromkeys(["rich", "other", "gone", "spent", "held"], 10 * DOLLAR)
    policy = taught({offer.id: 0.1 for offer in reversed(offers)})
    market = market_of(offers, budgets, policy, Auction(reserve_micros=100))
    market.book.accounts.remove("gone")
    market.book.accounts.set_billed("spent", TODAY, 9 * DOLLAR + 1)
    market.book.accounts.set_held_elsewhere({("held", TODAY): 10 * DOLLAR}, NOON)
    eligible = [offer.id for offer in offers if offer.id != "barred"]
    asked = {"query": " RED shoes", "eligible": eligible, "explain": True, "is_trial": True}
    decision = market.decide(Request({"age": 3}, **asked), NOON, rng)
    keyword = market.candidates([Request(**asked)], NOON).lookups[0].query
    assert with_query({"age": 3}, keyword) == {"age": 3, "query": "red shoes"}
    assert decision.lost == {
        "twin": "advertiser_already_shown",
        "weak": "outbid",
        "house": "behind_paid_offers",
        "barred": "not_eligible",
        "elsewhere": "no_bid",
        "cheap": "below_reserve",
        "gone": "advertiser_inactive",
        "spent": "budget_spent",
        "held": "budget_held",
    }
    assert decision.scores["best"][:4] == pytest.approx((0.1, 9 * DOLLAR, 0.9, 1), rel=0.01)
    assert [decision.scores[name].keyword for name in ("best", "cheap")] == [None, "Red  Shoes"]
    assert market.book.accounts.holds(NOON) == {}
    page = market.decide(Request(slots=5, **asked), NOON, rng).shown
    assert [(ad.offer, ad.price_micros) for ad in page] == [
        *[("best", 9 * DOLLAR), ("weak", DOLLAR), ("house", 0)]
    ]
    assert market.decide(Request(eligible=[]), NOON, rng).shown == []


@pytest.mark.parametrize("control", [False, True])
def test_logged_probabilities_are_the_true_ones(rng, control):
    offers = [Listing(name, name, DOLLAR) for name in "abc"]
    policy = taught({"a": 0.10, "b": 0.11, "c": 0.09}, "softmax")
    market = market_of(offers, dict.fromkeys("abc", 10**15), policy)
    pages, chances = Counter(), {}
    for _ in range(4000):
        first, second = market.decide(Request(slots=2, control=control), NOON, rng).shown
        assert [int.from_bytes(ad.eligible).bit_count() for ad in (first, second)] == [3, 2]
        pages[first.offer, second.offer] += 1 / 4000
        chances[first.offer, second.offer] = first.probability * second.probability
    assert dict(pages) == pytest.approx(chances, abs=0.025)
    assert (max(chances.values()) == pytest.approx(1 / 6)) == control


def test_house_offers_get_the_policys_own_probabilities(rng):
    policy = taught({"a": 0.10, "b": 0.11, "c": 0.09}, "thompson")
    market = market_of([Listing(name) for name in "abc"], {}, policy)
    decision = market.decide(Request(explain=True), NOON, rng)
    chances = [score.probability for score in decision.scores.values()]
    assert chances == pytest.approx(policy.probabilities([{}])[0])
    assert set(decision.lost.values()) == {"outranked"}


def test_live_ranks_and_prices_are_those_of_the_offline_rule(rng):
    bids = {"a": 1.0, "b": 0.75, "c": 0.5}
    policy = taught({"a": 0.1, "b": 0.2, "c": 0.25})
    rates, auction = policy.estimate_one({})[0], Auction((1, 0.5), "second", 50_000)
    rows = [
        {"advertiser": name, "keyword": "q", "bid": bid, "budget": 100, "click rate": rate}
        for (name, bid), rate in zip(bids.items(), rates.tolist(), strict=True)
    ]
    offline = Allocator(read_bids(rows), "msvv", slots=2, auction=auction)
    offers = [Listing(name, name, int(bid * DOLLAR)) for name, bid in bids.items()]
    market = market_of(offers, dict.fromkeys(bids, 100 * DOLLAR), policy, auction, "even")
    leaders = set()
    for ads in offline.assign(["q"] * 500):
        live = market.decide(Request(slots=2), NOON, rng).shown
        assert [(ad.offer, ad.price_micros) for ad in live] == [
            (ad.advertiser, ad.price * DOLLAR) for ad in ads
        ]
        leaders.add(live[0].offer)
    assert len(leaders) > 1


@pytest.mark.parametrize("explore", ["auto", "thompson", "epsilon"])
def test_the_library_and_the_live_path_choose_alike_on_one_stream(rng, explore):
    names, contexts = list("abcde"), [{"n": n} for n in rng.integers(0, 5, 3000).tolist()]
    shown = rng.integers(0, 4, 3000)
    clicks = rng.random(3000) < 0.1 + 0.1 * (shown == [own["n"] for own in contexts])
    policy = Policy(names, "logistic", explore, seed=7)
    policy.learn(contexts, [names[place] for place in shown], clicks)
    market, draws = (
        market_of([Listing(name) for name in names], {}, policy),
        np.random.default_rng(7),
    )
    lists = [sorted(rng.choice(names, 3, replace=False).tolist()) for _ in range(300)]
    choices = policy.choose(contexts[:300], lists)
    live = [
        market.decide(Request(context, eligible=own), NOON, draws).shown[0]
        for context, own in zip(contexts, lists, strict=False)
    ]
    assert [ad.offer for ad in live] == list(choices.offer)
    assert [ad.probability for ad in live] == pytest.approx(choices.probability)


@pytest.mark.parametrize("bid", [900_000, 700_000, 500_000, 300_000])
def test_a_second_price_is_the_rivals_shaded_score_whatever_the_bid(rng, bid):
    offers = [Listing("mine", "me", bid), Listing("rival", "rival", DOLLAR)]
    budgets, policy = (
        {"me": 100 * DOLLAR, "rival": 100 * DOLLAR},
        taught({"mine": 0.1, "rival": 0.1}),
    )
    market = market_of(offers, budgets, policy, Auction(pricing="second"), "even")
    market.book.accounts.set_billed("rival", TODAY, 85 * DOLLAR)
    (ad,) = market.decide(Request(), NOON, rng).shown
    shade = (1 - np.exp(-0.15)) / (1 - np.exp(-1))
    assert (ad.offer, ad.price_micros) == ("mine", pytest.approx(shade * DOLLAR, abs=1))


@pytest.mark.parametrize(("bid", "reserve", "price"), [(50, 0, 1), (0.4, 0, 0.4), (50, 20, 20)])
def test_a_lone_bidder_pays_the_least_price_live_and_offline(rng, bid, reserve, price):
    cent = DOLLAR // 100
    auction = Auction(pricing="second", reserve_micros=reserve * cent)
    market = market_of([Listing("ad", "a", int(bid * cent))], {"a": DOLLAR}, auction=auction)
    assert market.decide(Request(), NOON, rng).shown[0].price_micros == price * cent
    bids = read_bids([{"advertiser": "a", "keyword": "q", "bid": bid / 100, "budget": 1}])
    (ad,) = Allocator(bids, "msvv", auction=auction).assign_one("q")
    assert ad.price * DOLLAR == price * cent


def test_holds_stop_delivery_survive_a_restart_and_end_with_the_day(rng):
    def start():
        return market_of([Listing("ad", "a", DOLLAR)], {"a": 5 * DOLLAR}, taught({"ad": 0.125}))

    first, second = start(), start()
    ads = [ad for _ in range(100) for ad in first.decide(Request(), 86_390, rng).shown]
    assert len(ads) == pytest.approx(40, abs=1)
    for ad in ads:
        second.book.accounts.add_hold("a", ad.date, ad.hold_micros, 86_390, 86_395)
    assert second.book.accounts.holds(86_395) == first.book.accounts.holds(86_395)
    (ad,) = first.decide(Request(), 86_400, rng).shown
    assert first.book.accounts.holds(86_400) == {("a", "1970-01-02"): ad.hold_micros}


def test_a_budget_lowered_below_the_bill_stops_delivery(rng):
    market = market_of([Listing("ad", "a", DOLLAR)], {"a": 50 * DOLLAR})
    market.book.accounts.set_billed("a", TODAY, 20 * DOLLAR)
    for budget, shown in [(10, 0), (30, 1)]:
        market.book.accounts.put(AdvertiserTerms("a", budget * DOLLAR), NOON)
        market.book.accounts.replan(NOON)
        assert len(market.decide(Request(), NOON, rng).shown) == shown


@pytest.mark.parametrize(("workers", "delay_s"), [(1, 2), (1, 60), (3, 20)])
def test_a_small_busy_budget_is_billed_and_little_is_given_away(rng, workers, delay_s):
    policy, budget, billed, waived = taught({"ad": 0.2}), 100 * DOLLAR, [], 0
    for _ in range(4):
        offers = [Listing("ad", "a", DOLLAR)]
        markets = [market_of(offers, {"a": budget}, policy) for _ in range(workers)]
        ledgers, clicks, bill = [market.book.accounts for market in markets], [], 0
        for step in range(12_000):
            now = step / 20
            for ad in markets[step % workers].decide(Request(), now, rng).shown:
                if rng.random() < 0.2:
                    heapq.heappush(clicks, (now + rng.exponential(delay_s), now, ad.price_micros))
            while clicks and clicks[0][0] <= (now if step < 11_999 else np.inf):
                clicked, shown, price = heapq.heappop(clicks)
                charged, lost = split_charge(price, budget - bill)
                bill, waived = bill + charged, waived + lost
                for accounts in ledgers:
                    accounts.set_billed("a", TODAY, bill)
                    accounts.note_click_delay(clicked - shown)
            if step % 20 == 0:
                own = [accounts.holds(now).get(("a", TODAY), 0) for accounts in ledgers]
                for accounts, held in zip(ledgers, own, strict=True):
                    accounts.set_held_elsewhere({("a", TODAY): sum(own) - held}, now)
        billed.append(bill)
    assert np.mean(billed) >= 0.97 * budget
    assert waived <= 0.05 * sum(billed)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"eligible": ["add"]}, "Did you mean 'ad'"),
        ({"eligible": "ad"}, "must be a list"),
        ({"slots": 0}, "from 1 to 100"),
        ({"query": 5}, "must be text"),
    ],
)
def test_bad_requests_hold_nothing(rng, asked, message):
    warm_up()
    market = market_of([Listing("ad", "a", DOLLAR)], {"a": DOLLAR})
    with pytest.raises(AdgroveError, match=message):
        market.decide(Request(**asked), NOON, rng)
    assert market.book.accounts.holds(NOON) == {}

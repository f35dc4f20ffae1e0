import random

import numpy as np
import pytest
from msgspec import structs

from adgrove import Auction
from adgrove.budgets.campaign_table import CampaignTerms
from adgrove.budgets.keywords.keys import Keywords
from adgrove.engine.decision import Request
from adgrove.engine.offer_book import Listing
from adgrove.engine.offer_rules import conditions
from adgrove.engine.offer_rules.frequency import Cap, History

from .test_market import DOLLAR, NOON, market_of, taught

NAMES = [f"o{n}" for n in range(12)]


def random_market(seed):
    """Budgets are so small that each request's holds change what the next may show."""
    rng, listings = random.Random(seed), []
    for name in NAMES:
        rules = {
            "paused": rng.random() < 0.1,
            "when": conditions.parse({"n": {"$gt": 0}}) if rng.random() < 0.2 else None,
            "cap": Cap(1, 10**9) if rng.random() < 0.2 else None,
            "min_share": 0.05 * (rng.random() < 0.1),
        }
        if rng.random() < 0.3:
            listings.append(Listing(name, value_micros=rng.choice([0, DOLLAR // 2]), **rules))
            continue
        for campaign in rng.sample([None, "clicks", "thousand"], rng.choice([1, 1, 2])):
            seller = {"clicks": "a", "thousand": "b"}.get(campaign) or rng.choice("abc")
            bid = rng.randrange(DOLLAR // 2, DOLLAR) * (100 if campaign == "thousand" else 1)
            keywords = Keywords({"+red": 2 * bid} if rng.random() < 0.3 else {})
            terms = {"campaign": campaign, "per_thousand": campaign == "thousand"}
            listings.append(Listing(name, seller, bid, keywords, **terms, **rules))
    policy = taught({name: rng.uniform(0.05, 0.15) for name in NAMES[2:]})
    auction = Auction((1.0, 0.5), rng.choice(["bid", "second"]))
    market = market_of(listings, dict.fromkeys("abc", 3 * DOLLAR), policy, auction)
    market.book.accounts.put_campaign(CampaignTerms("clicks", "a", 2 * DOLLAR), NOON)
    market.book.accounts.put_campaign(CampaignTerms("thousand", "b"), NOON)
    return market


def random_request(rng):
    history, baseline = History(), rng.sample([*NAMES, "unlisted"], rng.choice([0, 0, 1, 2]))
    history.showings[rng.choice(NAMES)] = {(int(NOON * 1e6), 0)}
    held_out = bool(baseline) and rng.random() < 0.5
    return Request(
        context={"n": rng.randrange(3)},
        query=rng.choice([None, "red hats", "boots"]),
        slots=rng.choice([2, 2, 3] if baseline else [1, 1, 3]),
        eligible=rng.choice([None, rng.sample(NAMES, rng.randrange(6))]),
        history=rng.choice([None, history]),
        control=not held_out and rng.random() < 0.2,
        control_share=0.2,
        baseline=baseline,
        held_out=held_out,
        explain=rng.random() < 0.3,
    )


def comparable(decision):
    return structs.replace(decision, listed=None), np.asarray(decision.listed).tolist()


@pytest.mark.parametrize("seed", range(8))
def test_a_group_gets_what_its_requests_would_one_by_one(seed):
    rng = random.Random(seed)
    requests = [random_request(rng) for _ in range(60)]
    alone, draws = random_market(seed), np.random.default_rng(seed)
    expected = [alone.decide(request, NOON, draws) for request in requests]

    market, found = random_market(seed), []
    candidates = market.candidates(requests, NOON)
    market.estimate(candidates, None)
    while len(found) < len(requests):  # It stops whenever it has held much of a budget.
        draws = np.random.default_rng(seed)
        draws.random(sum(request.slots for request in requests[: len(found)]))
        found += market.draw(candidates.part(len(found), len(requests)), NOON, draws)
        market.book.accounts.set_held_elsewhere({}, NOON)
    assert list(map(comparable, found)) == list(map(comparable, expected))
    assert market.book.accounts.holds(NOON) == alone.book.accounts.holds(NOON) != {}

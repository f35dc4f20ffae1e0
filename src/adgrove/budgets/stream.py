"""The loop that gives a stream of queries to advertisers."""

import numpy as np

from adgrove.budgets.rules import (
    FIRST_PRICE,
    Record,
    expected_cost,
    is_ahead,
    msvv_shade,
    second_price,
)
from adgrove.runtime.arrays import Array, Floats, Ints
from adgrove.runtime.jit import inlined, kernel

GREEDY, BALANCE, MSVV, PACED = range(4)
NOBODY = -1
# The columns of the result, for each query and slot.
ADVERTISER, PRICE, COST = range(3)


@kernel
def serve(
    starts: Ints,
    bidder: Ints,
    worth: Floats,
    bid: Ints,
    rate: Floats,
    accounts: Array,
    rule: int,
    weights: Floats,
    reserve: int,
    keywords: Ints,
    progress: Floats,
    luck: Floats,
    seen: Floats,
    placed_at: Ints,
    served: int,
    shown: Ints,
) -> None:
    """Fill `shown` for each of `keywords`, charge `accounts`, and count the keywords in `seen`.

    `reserve` is `FIRST_PRICE` where winners pay their bids. `luck` holds a uniform number for each
    query and slot to draw clicks with, or nothing to charge expected costs. `placed_at` holds the
    number of the last query that showed each advertiser, and `served` that of the first one here.
    """
    for query in range(len(keywords)):
        keyword = keywords[query]
        for slot in range(len(weights)):
            shown[query, slot, ADVERTISER] = NOBODY
            shown[query, slot, PRICE] = shown[query, slot, COST] = 0
        if keyword == NOBODY:
            continue
        seen[keyword] += 1
        for slot in range(len(weights)):
            winner, best, top_worth, next_worth = NOBODY, -1.0, 0.0, 0.0
            for entry in range(np.uint64(starts[keyword]), np.uint64(starts[keyword + 1])):
                account = accounts[np.uint64(bidder[entry])]
                able = account["left"] >= bid[entry]
                if slot:
                    able &= placed_at[bidder[entry]] != served + query
                if account["throttled"]:
                    able &= not is_ahead(account["left"], account["budget"], progress[query])
                score = account["left"] if rule == BALANCE else worth[entry] * account["shade"]
                score = score if able else -1.0
                winner = int(np.int64(entry)) if score > best else winner
                best = max(best, score)
                offered = worth[entry] if able else 0.0
                next_worth = max(next_worth, min(top_worth, offered))
                top_worth = max(top_worth, offered)
            if winner == NOBODY:
                break
            price, chance = bid[winner], rate[winner] * weights[slot]
            if reserve != FIRST_PRICE:
                rival = next_worth if worth[winner] == top_worth else top_worth
                price = second_price(price, rate[winner], rival, reserve)
            cost = (
                price * (luck[query, slot] < chance) if len(luck) else expected_cost(price, chance)
            )
            _charge(accounts[bidder[winner]], rule, cost, bid[winner] * chance, price * chance)
            if len(weights) > 1:
                placed_at[bidder[winner]] = served + query
            shown[query, slot, ADVERTISER] = bidder[winner]
            shown[query, slot, PRICE] = price
            shown[query, slot, COST] = cost


@inlined
def _charge(account: Record, rule: int, cost: int, won: float, paid: float) -> None:
    account["left"] -= cost
    account["won"] += won
    account["paid"] += paid
    if rule >= MSVV:
        account["shade"] = account["correction"] * msvv_shade(account["left"], account["budget"])

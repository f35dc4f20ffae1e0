"""The loop that gives a stream of queries to advertisers."""

import numpy as np

from adgrove.budgets.auction import (
    FIRST_PRICE,
    Record,
    expected_cost,
    is_ahead,
    msvv_shade,
    second_price,
)
from adgrove.runtime.arrays import Array, Floats, Ints
from adgrove.runtime.jit import inlined, lean_kernel

GREEDY, BALANCE, MSVV, PACED = range(4)
NOBODY = -1
# The columns of the result, for each query and slot.
ADVERTISER, PRICE, COST = range(3)
# The end of a budget, in its `coin`, over which bids are chosen to leave little remainder.
LAST_COINS = 24
# Beyond this many bids, waiting for memory takes longer than choosing.
_CACHED_BIDS = 50_000
_FETCHED_QUERIES = 64


@lean_kernel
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
) -> float:
    """Fill `shown` for each of `keywords`, charge `accounts`, and count the keywords in `seen`.

    `reserve` is `FIRST_PRICE` where winners pay their bids. `luck` holds a uniform number for each
    query and slot to draw clicks with, or nothing to charge expected costs. `placed_at` holds the
    number of the last query that showed each advertiser, and `served` that of the first one here.
    The result means nothing: it keeps the compiler from dropping the reads of `_fetch`.
    """
    fetched = 0.0
    for query in range(len(keywords)):
        if len(bid) > _CACHED_BIDS and query % _FETCHED_QUERIES == 0:
            coming = keywords[query : query + _FETCHED_QUERIES]
            fetched += _fetch(starts, bidder, worth, bid, rate, accounts, coming)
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
                    able &= not _sits_out(account, bid[entry], progress[query])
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
    return fetched


@inlined
def _sits_out(account: Record, bid: int, progress: float) -> bool:
    """Say whether an advertiser with traffic to spare waits: for the schedule, or a better fit."""
    left, coin = account["left"], account["coin"]
    if is_ahead(left, account["budget"], bid, progress):
        return True
    return bool(left < LAST_COINS * coin and (left - bid) % coin > left % coin)


@inlined
def _fetch(
    starts: Ints,
    bidder: Ints,
    worth: Floats,
    bid: Ints,
    rate: Floats,
    accounts: Array,
    keywords: Ints,
) -> float:
    """Read what these queries will need. No read waits for a choice, so cache misses overlap."""
    total = 0.0
    for keyword in keywords:
        first, last = starts[max(keyword, 0)], starts[keyword + 1] - 1
        if first <= last:
            total += worth[first] + worth[last] + rate[first] + rate[last]
            total += bid[first] + bid[last] + bidder[first] + bidder[last]
    left = 0
    for keyword in keywords:
        for entry in range(np.uint64(starts[max(keyword, 0)]), np.uint64(starts[keyword + 1])):
            left += accounts[np.uint64(bidder[entry])]["left"]
    return total + left


@inlined
def _charge(account: Record, rule: int, cost: int, won: float, paid: float) -> None:
    account["left"] -= cost
    account["won"] += won
    account["paid"] += paid
    if rule >= MSVV:
        account["shade"] = account["correction"] * msvv_shade(account["left"], account["budget"])

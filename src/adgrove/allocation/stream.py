"""The loop that gives a stream of queries to advertisers.

It stands apart from `engine.market` for speed, and shares its rules through `budgets.auction`.
"""

import numpy as np

from adgrove.budgets.auction import (
    FIRST_PRICE,
    Record,
    can_pay,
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
# Once a budget pays for fewer clicks than this at its `closing_bid`, bids are chosen to fit it.
CLOSING_CLICKS = 24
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
    price_floor: int,
    kinds: Ints,
    progress: Floats,
    uniforms: Floats,
    seen: Floats,
    placed_at: Ints,
    served: int,
    shown: Ints,
) -> float:
    """Fill `shown` for queries of these `kinds`, charge `accounts`, and count the kinds in `seen`.

    `price_floor` is `FIRST_PRICE` where winners pay their bids. `uniforms` holds a number for each
    query and slot to draw clicks with, or nothing to charge expected costs. `placed_at` holds the
    number of the last query that showed each advertiser, and `served` that of the first one here.
    The result means nothing: it keeps the compiler from dropping the reads of `_fetch`.
    """
    fetched = 0.0
    for query in range(len(kinds)):
        if len(bid) > _CACHED_BIDS and query % _FETCHED_QUERIES == 0:
            coming = kinds[query : query + _FETCHED_QUERIES]
            fetched += _fetch(starts, bidder, worth, bid, rate, accounts, coming)
        kind = kinds[query]
        for slot in range(len(weights)):
            shown[query, slot, ADVERTISER] = NOBODY
            shown[query, slot, PRICE] = shown[query, slot, COST] = 0
        if kind == NOBODY:
            continue
        seen[kind] += 1
        for slot in range(len(weights)):
            winner, best, top_score, next_score = NOBODY, -1.0, 0.0, 0.0
            for entry in range(np.uint64(starts[kind]), np.uint64(starts[kind + 1])):
                account = accounts[np.uint64(bidder[entry])]
                able = can_pay(account["left"], bid[entry])
                if slot:
                    able &= placed_at[bidder[entry]] != served + query
                if account["throttled"]:
                    able &= not _sits_out(account, bid[entry], progress[query])
                score = worth[entry] * account["shade"] if able else -1.0
                rank = account["left"] if rule == BALANCE and able else score
                winner = int(np.int64(entry)) if rank > best else winner
                best = max(best, rank)
                next_score = max(next_score, min(top_score, score))
                top_score = max(top_score, score)
            if winner == NOBODY:
                break
            price, chance = bid[winner], rate[winner] * weights[slot]
            account = accounts[bidder[winner]]
            if price_floor != FIRST_PRICE:
                rival = next_score if worth[winner] * account["shade"] == top_score else top_score
                price = second_price(price, rate[winner] * account["shade"], rival, price_floor)
            cost = expected_cost(price, chance)
            if len(uniforms):
                cost = price * (uniforms[query, slot] < chance)
            account["won"] += bid[winner] * chance
            account["paid"] += price * chance
            _charge(account, rule, cost)
            if len(weights) > 1:
                placed_at[bidder[winner]] = served + query
            shown[query, slot, ADVERTISER] = bidder[winner]
            shown[query, slot, PRICE] = price
            shown[query, slot, COST] = cost
    return fetched


@inlined
def _sits_out(account: Record, bid: int, progress: float) -> bool:
    """Say whether an advertiser with traffic to spare waits: for the schedule, or a better fit."""
    left, closing = account["left"], account["closing_bid"]
    if is_ahead(left, account["budget"], bid, progress):
        return True
    return bool(left < CLOSING_CLICKS * closing and (left - bid) % closing > left % closing)


@inlined
def _fetch(
    starts: Ints,
    bidder: Ints,
    worth: Floats,
    bid: Ints,
    rate: Floats,
    accounts: Array,
    kinds: Ints,
) -> float:
    """Read what these queries will need. No read waits for a choice, so cache misses overlap."""
    total = 0.0
    for kind in kinds:
        first, last = starts[max(kind, 0)], starts[kind + 1] - 1
        if first <= last:
            total += worth[first] + worth[last] + rate[first] + rate[last]
            total += bid[first] + bid[last] + bidder[first] + bidder[last]
    left = 0
    for kind in kinds:
        for entry in range(np.uint64(starts[max(kind, 0)]), np.uint64(starts[kind + 1])):
            left += accounts[np.uint64(bidder[entry])]["left"]
    return total + left


@inlined
def _charge(account: Record, rule: int, cost: int) -> None:
    account["left"] -= cost
    if rule >= MSVV:
        account["shade"] = account["correction"] * msvv_shade(account["left"], account["budget"])

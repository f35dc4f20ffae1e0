"""Selling one slot: who is in its draw, and what the winner pays.

`table` is `Accounts.table`. The other arrays have an entry for each candidate.
"""

import numpy as np

from adgrove.budgets.auction import FIRST_PRICE, expected_cost, second_price
from adgrove.budgets.delivery import HOUSE, live_shade
from adgrove.engine.reasons import IN_THE_RUNNING, Reason
from adgrove.money import MICROS
from adgrove.runtime.arrays import Array, Bools, Floats, Ints
from adgrove.runtime.jit import inlined, kernel


@kernel
def contenders(
    table: Array, accounts: Ints, bids: Ints, reasons: Ints, in_draw: Bools, worth: Floats
) -> tuple[int, bool]:
    """Mark who is in the draw, with what a click is worth there. Count them, and say if they bid.

    A house offer's value is its bid. Those with none take part only when no bidder is left.
    """
    is_auction = False
    for candidate, bid in enumerate(bids):
        is_auction |= bid > 0 and reasons[candidate] == IN_THE_RUNNING
    count = 0
    for candidate, bid in enumerate(bids):
        in_draw[candidate] = reasons[candidate] == IN_THE_RUNNING and (bid > 0) == is_auction
        count += in_draw[candidate]
        worth[candidate] = in_draw[candidate]
        if in_draw[candidate] and is_auction:
            worth[candidate] = bid / MICROS * _shade(table, accounts[candidate])
    return count, is_auction


@kernel
def settle(
    table: Array,
    accounts: Ints,
    bids: Ints,
    ranked_rates: Floats,
    reasons: Ints,
    winner: int,
    rate: float,
    weight: float,
    price_floor: int,
) -> tuple[int, int]:
    """Take the winner out of the running. Return its price, and the expected cost now held.

    The price follows the `ranked_rates`, which include the bonus. The hold follows the `rate`.
    """
    reasons[winner] = Reason.SHOWN
    if accounts[winner] == HOUSE:
        return 0, 0
    rival_score = 0.0
    for candidate, row in enumerate(accounts):
        if reasons[candidate] != IN_THE_RUNNING:
            continue
        if row == accounts[winner]:
            reasons[candidate] = Reason.ADVERTISER_ALREADY_SHOWN
        elif price_floor != FIRST_PRICE:
            score = bids[candidate] * ranked_rates[candidate] * _shade(table, row)
            rival_score = max(rival_score, score)
    account, price, chance = table[accounts[winner]], bids[winner], _chance(rate) * weight
    if price_floor != FIRST_PRICE:
        shaded_rate = ranked_rates[winner] * live_shade(account)
        price = second_price(price, shaded_rate, rival_score, price_floor)
    hold = expected_cost(price, chance)
    account["held"] += hold
    account["won"] += bids[winner] * chance
    account["paid"] += price * chance
    return price, hold


@kernel
def hold_for(table: Array, campaigns: Array, number: int, hold: int) -> None:
    """Hold in a campaign's two budgets what `settle` held in its advertiser's."""
    table[campaigns[number]["daily"]]["held"] += hold
    table[campaigns[number]["total"]]["held"] += hold


@kernel
def bidders(
    accounts: Ints, bids: Ints, rates: Floats, reasons: Ints, slots: int
) -> tuple[Ints, Floats]:
    """Return the account and the bid x click rate of each paid offer in the running.

    Those that house offers would keep out of all the `slots` are left out.
    """
    house = np.zeros(slots)  # The best house offers' value x click rate, the lowest first.
    for candidate, row in enumerate(accounts):
        if row == HOUSE and reasons[candidate] == IN_THE_RUNNING:
            _keep_best(house, bids[candidate] * _chance(rates[candidate]))
    rows, worth, count = np.empty(len(accounts), np.int32), np.empty(len(accounts)), 0
    for candidate, row in enumerate(accounts):
        if row != HOUSE and reasons[candidate] == IN_THE_RUNNING:
            rows[count], worth[count] = row, bids[candidate] * _chance(rates[candidate])
            count += worth[count] >= house[0]
    return rows[:count], worth[:count]


@inlined
def _keep_best(rising: Floats, score: float) -> None:
    for at in range(len(rising)):
        if score > rising[at]:
            rising[at] = min(score, rising[at + 1]) if at + 1 < len(rising) else score


@inlined
def _shade(table: Array, row: int) -> float:
    return 1.0 if row == HOUSE else live_shade(table[row])


@inlined
def _chance(rate: float) -> float:
    return min(max(rate, 0.0), 1.0)

"""Selling one slot: who is in its draw, and what the winner pays.

`table` is `Accounts.table`. The other arrays have an entry for each candidate.
"""

import numpy as np

from adgrove.budgets.auction import FIRST_PRICE, expected_cost, note_win, second_price
from adgrove.budgets.delivery import HOUSE, live_shade
from adgrove.engine.eligibility import IN_THE_RUNNING, Reason
from adgrove.money import MICROS
from adgrove.runtime.arrays import Array, Bools, Floats, Ints
from adgrove.runtime.jit import inlined, kernel


@kernel
def contenders(
    table: Array, accounts: Ints, bids: Ints, reasons: Ints, in_draw: Bools, worth: Floats
) -> int:
    """Mark who is in the draw, with what a click is worth there, and count them.

    House offers take part only when no paid offer is left.
    """
    has_paid = False
    for candidate, row in enumerate(accounts):
        has_paid |= row != HOUSE and reasons[candidate] == IN_THE_RUNNING
    count = 0
    for candidate, row in enumerate(accounts):
        in_draw[candidate] = reasons[candidate] == IN_THE_RUNNING and (row != HOUSE) == has_paid
        count += in_draw[candidate]
        worth[candidate] = 1.0
        if in_draw[candidate] and has_paid:
            worth[candidate] = bids[candidate] / MICROS * live_shade(table[row])
    return count


@kernel
def settle(
    table: Array,
    accounts: Ints,
    bids: Ints,
    rates: Floats,
    reasons: Ints,
    winner: int,
    weight: float,
    price_floor: int,
) -> tuple[int, int]:
    """Take the winner out of the running. Return its price, and the expected cost now held."""
    reasons[winner] = Reason.SHOWN
    if accounts[winner] == HOUSE:
        return 0, 0
    rival_score = 0.0
    for candidate, row in enumerate(accounts):
        if row == HOUSE or reasons[candidate] != IN_THE_RUNNING:
            continue
        if row == accounts[winner]:
            reasons[candidate] = Reason.ADVERTISER_ALREADY_SHOWN
        elif price_floor != FIRST_PRICE:
            score = bids[candidate] * _chance(rates[candidate]) * live_shade(table[row])
            rival_score = max(rival_score, score)
    account, price, rate = table[accounts[winner]], bids[winner], _chance(rates[winner])
    if price_floor != FIRST_PRICE:
        price = second_price(price, rate * live_shade(account), rival_score, price_floor)
    hold = expected_cost(price, rate * weight)
    account["held"] += hold
    note_win(account, bids[winner], price, rate * weight)
    return price, hold


@kernel
def bidders(accounts: Ints, bids: Ints, rates: Floats, reasons: Ints) -> tuple[Ints, Floats]:
    """Return the account and the bid x click rate of each paid offer in the running."""
    rows, worth, count = np.empty(len(accounts), np.int32), np.empty(len(accounts)), 0
    for candidate, row in enumerate(accounts):
        if row != HOUSE and reasons[candidate] == IN_THE_RUNNING:
            rows[count], worth[count] = row, bids[candidate] * _chance(rates[candidate])
            count += 1
    return rows[:count], worth[:count]


@inlined
def _chance(rate: float) -> float:
    return min(max(rate, 0.0), 1.0)

"""The budget steps of a live decision: who may be shown, at what shade, and at what price."""

import numpy as np

from adgrove.budgets.auction import (
    ACCOUNT,
    FIRST_PRICE,
    Record,
    expected_cost,
    is_ahead,
    msvv_shade,
    second_price,
)
from adgrove.money import MICROS
from adgrove.runtime.arrays import Array, Bools, Floats, Ints
from adgrove.runtime.jit import inlined, kernel

LIVE_ACCOUNT = np.dtype(
    [
        *ACCOUNT.descr,
        ("held", np.float64),  # Micros that clicks still to come are expected to cost.
        ("held_elsewhere", np.float64),  # The same, for ads that other workers showed.
        ("day_start_s", np.float64),
        ("day_end_s", np.float64),
        ("active", np.int32),
        ("asap", np.int32),
    ]
)
HOUSE = -1  # In place of an account's row.

# Where each offer stands. The first two are still in the running, and the rest are out.
STANDINGS = (
    "outranked",
    "behind_paid_offers",
    "shown",
    "not_eligible",
    "no_bid",
    "below_reserve",
    "advertiser_inactive",
    "budget_spent",
    "budget_held",
    "ahead_of_pace",
    "advertiser_already_shown",
)
PAID, FREE, SHOWN, _BARRED, _NO_BID, _LOW, _INACTIVE, _SPENT, _HELD, _AHEAD, _TWICE = range(11)


@kernel
def admit(
    accounts: Array,
    rows: Ints,
    bids: Ints,
    allowed: Bools,
    least_bid: int,
    now_s: float,
    standing: Ints,
) -> None:
    """Set each offer's standing. `rows` holds its account, and `bids` its bid on this request."""
    for offer in range(len(rows)):
        if not allowed[offer]:
            standing[offer] = _BARRED
        elif rows[offer] == HOUSE:
            standing[offer] = FREE
        elif bids[offer] < least_bid:
            standing[offer] = _LOW if bids[offer] else _NO_BID
        else:
            standing[offer] = _paid_standing(accounts[rows[offer]], bids[offer], now_s)


@inlined
def _paid_standing(account: Record, bid: int, now_s: float) -> int:
    if not account["active"]:
        return _INACTIVE
    if account["left"] < bid:
        return _SPENT
    if _unclaimed(account) <= 0:
        return _HELD
    progress = (now_s - account["day_start_s"]) / (account["day_end_s"] - account["day_start_s"])
    ahead = is_ahead(_unclaimed(account), account["budget"], bid, progress)
    return _AHEAD if ahead and account["throttled"] and not account["asap"] else PAID


@inlined
def _unclaimed(account: Record) -> float:
    return float(account["left"] - account["held"] - account["held_elsewhere"])


@kernel
def contenders(
    accounts: Array, rows: Ints, bids: Ints, standing: Ints, drawn: Bools, worth: Floats
) -> int:
    """Mark who is in the next slot's draw, with what a click is worth there, and count them."""
    tier = FREE
    for offer in range(len(rows)):
        tier = min(tier, standing[offer])
    count = 0
    for offer in range(len(rows)):
        drawn[offer] = standing[offer] == tier
        count += drawn[offer]
        worth[offer] = 1.0
        if drawn[offer] and tier == PAID:
            account = accounts[rows[offer]]
            shade = account["correction"] * msvv_shade(_unclaimed(account), account["budget"])
            worth[offer] = bids[offer] / MICROS * (1.0 if account["asap"] else shade)
    return count


@kernel
def settle(
    accounts: Array,
    rows: Ints,
    bids: Ints,
    rates: Floats,
    standing: Ints,
    winner: int,
    weight: float,
    reserve: int,
) -> tuple[int, int]:
    """Take the winner out of the running. Return its price, and the expected cost now held."""
    standing[winner] = SHOWN
    if rows[winner] == HOUSE:
        return 0, 0
    rival_worth = 0.0
    for offer in range(len(rows)):
        if standing[offer] == PAID and rows[offer] == rows[winner]:
            standing[offer] = _TWICE
        elif standing[offer] == PAID:
            rival_worth = max(rival_worth, bids[offer] * _chance(rates[offer]))
    price, rate = bids[winner], _chance(rates[winner])
    if reserve != FIRST_PRICE:
        price = second_price(price, rate, rival_worth, reserve)
    hold = expected_cost(price, rate * weight)
    account = accounts[rows[winner]]
    account["held"] += hold
    account["won"] += bids[winner] * rate * weight
    account["paid"] += hold
    return price, hold


@inlined
def _chance(rate: float) -> float:
    return min(max(rate, 0.0), 1.0)


@kernel
def fade_holds(accounts: Array, kept: float) -> None:
    """Keep this share of every hold. Less than a micro expires."""
    for row in range(len(accounts)):
        account = accounts[row]
        held, elsewhere = account["held"] * kept, account["held_elsewhere"] * kept
        account["held"] = held if held >= 1 else 0.0
        account["held_elsewhere"] = elsewhere if elsewhere >= 1 else 0.0


@kernel
def bidders(
    rows: Ints, bids: Ints, allowed: Bools, least_bid: int, rates: Floats
) -> tuple[Ints, Floats]:
    """Return the account and the worth of each offer that bids, whatever its budget."""
    accounts, worth, count = np.empty(len(rows), np.int32), np.empty(len(rows)), 0
    for offer in range(len(rows)):
        if allowed[offer] and bids[offer] >= least_bid:
            accounts[count], worth[count] = rows[offer], bids[offer] * _chance(rates[offer])
            count += 1
    return accounts[:count], worth[:count]

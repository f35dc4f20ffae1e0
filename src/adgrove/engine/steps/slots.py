"""Selling one slot: who is in its draw, with what chances, and what the winner pays."""

import numpy as np

from adgrove.budgets.auction import FIRST_PRICE, Record, expected_cost, second_price
from adgrove.budgets.campaign_table import NO_CAMPAIGN
from adgrove.budgets.delivery import HOUSE, add_hold, live_shade
from adgrove.engine.campaigns.thousands import as_click_bids
from adgrove.engine.offer_rules.min_shares import raised
from adgrove.engine.reasons import IN_THE_RUNNING, Reason
from adgrove.engine.steps.kernel_views import Bidders, BookView, Draw
from adgrove.explore.rules import probabilities_of_row
from adgrove.explore.sellers import BLIND, FAVORED, RANKED_RATE, auction_odds
from adgrove.money import MICROS
from adgrove.runtime.arrays import Array, Bools, Floats, Ints
from adgrove.runtime.jit import inlined, kernel, lean_part, part


@lean_part
def open_slot(book: BookView, rule: Floats, own: Bidders, weight: float, draw: Draw) -> int:
    """Fill `draw`, and return how many are in it.

    Offers with a bid or a value come first. The others take part only when none is left.
    """
    as_click_bids(book, own, weight, draw)
    mean, spread, worth, in_draw = draw.mean, draw.spread, draw.worth, draw.in_draw
    size, is_auction = _contenders(
        book.accounts, own.accounts, draw.bids_micros, own.reasons, in_draw, worth
    )
    if is_auction:
        size = auction_odds(rule, mean, spread, worth, own.accounts, in_draw, draw.odds)
    else:
        _house_odds(rule, mean, spread, worth, in_draw, own.untried, size, draw.odds)
    if book.has_min_shares:
        size += _give_min_shares(book, own, draw.odds, in_draw)
    return size


@part
def _house_odds(
    rule: Floats,
    mean: Floats,
    spread: Floats,
    worth: Floats,
    in_draw: Bools,
    untried: Bools,
    size: int,
    odds: Floats,
) -> None:
    for at, chance in enumerate(probabilities_of_row(rule, mean, spread, worth, in_draw, untried)):
        odds[FAVORED, at], odds[RANKED_RATE, at] = chance, mean[at]
        odds[BLIND, at] = worth[at] / max(size, 1)


@inlined
def _contenders(
    table: Array, accounts: Ints, bids: Ints, reasons: Ints, in_draw: Bools, worth: Floats
) -> tuple[int, bool]:
    """Mark who is in the draw, with what a click is worth there. Count them, and say if they bid.

    A house offer's value is its bid.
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


@part
def _give_min_shares(book: BookView, own: Bidders, odds: Floats, in_draw: Bools) -> int:
    """Both groups owe them, even to an offer that is outbid or has no bid. Count who joins."""
    least, is_any_owed, joined = np.zeros(len(in_draw)), False, 0
    for at, place in enumerate(own.places):
        if own.reasons[at] == IN_THE_RUNNING:
            least[at] = book.listings[place]["min_share"]
            is_any_owed |= least[at] > 0
    if is_any_owed:
        favored, blind = (
            raised(odds[FAVORED, : len(least)], least),
            raised(odds[BLIND, : len(least)], least),
        )
        for at, was_in in enumerate(in_draw):
            odds[FAVORED, at], odds[BLIND, at] = favored[at], blind[at]
            in_draw[at] = favored[at] + blind[at] > 0
            joined += int(in_draw[at]) - int(was_in)
    return joined


@lean_part
def settle(book: BookView, own: Bidders, draw: Draw, winner: int, sold: Record) -> bool:
    """Take the winner out of the running, and give `sold` its price and the expected cost now held.

    The price follows the ranked rates, which include the bonus. The hold follows the plain rate.
    Say if the worker should now read the other workers' holds.
    """
    table, bids, ranked, reasons = book.accounts, draw.bids_micros, draw.odds, own.reasons
    reasons[winner] = Reason.SHOWN
    if own.accounts[winner] == HOUSE:
        return False
    rival_score = 0.0
    for candidate, row in enumerate(own.accounts):
        if reasons[candidate] != IN_THE_RUNNING:
            continue
        if row == own.accounts[winner]:
            reasons[candidate] = Reason.ADVERTISER_ALREADY_SHOWN
        elif book.price_floor != FIRST_PRICE:
            score = bids[candidate] * ranked[RANKED_RATE, candidate] * _shade(table, row)
            rival_score = max(rival_score, score)
    account, listing = table[own.accounts[winner]], book.listings[own.places[winner]]
    rate = draw.mean[winner] if listing["per_thousand"] else own.mean[winner]
    price, chance = bids[winner], _chance(rate) * sold["position_weight"]
    if book.price_floor != FIRST_PRICE:
        shaded_rate = ranked[RANKED_RATE, winner] * live_shade(account)
        price = second_price(price, shaded_rate, rival_score, book.price_floor)
    hold = sold["hold_micros"] = expected_cost(price, chance)
    sold["price_micros"], sold["click_bid_micros"] = price, bids[winner]
    account["won"] += bids[winner] * chance
    account["paid"] += price * chance
    event_price = hold if listing["per_thousand"] else price
    is_overdrawn = add_hold(account, hold, event_price)
    if listing["campaign"] != NO_CAMPAIGN:
        campaign = book.campaigns[listing["campaign"]]
        is_overdrawn |= add_hold(table[campaign["daily"]], hold, event_price)
        is_overdrawn |= add_hold(table[campaign["total"]], hold, event_price)
    return is_overdrawn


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

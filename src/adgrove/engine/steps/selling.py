"""The kernel that fills a run of requests' slots: the probabilities, draw, price and hold.

It takes the requests in order, so each sees the holds of those before it. `sale` prepares its
arrays, and reads its results.
"""

from typing import NamedTuple

import numpy as np

from adgrove.budgets.auction import Record
from adgrove.budgets.delivery import HOUSE
from adgrove.engine.reasons import IN_THE_RUNNING, Reason
from adgrove.engine.steps import baseline, funding
from adgrove.engine.steps.kernel_views import (
    Bidders,
    BookView,
    Draw,
    bidders_between,
    narrowed,
    room_for,
)
from adgrove.engine.steps.slots import open_slot, settle
from adgrove.explore.drawing import pick
from adgrove.explore.sellers import BLIND, FAVORED
from adgrove.runtime.arrays import Array, Bools, Floats, Ints
from adgrove.runtime.jit import inlined, kernel, lean_part, undispatched
from adgrove.runtime.name_index import UNKNOWN

_NAME_BITS = 100  # About what the log takes to list a candidate by name.

# The columns of `orders`, which has a row for each request. `ANY_OFFER` means no `eligible` list.
SLOTS, CONTROL, CONTROL_SHARE, HELD_OUT, EXPLAIN, BASELINE_SIZE, WITHHELD, ANY_OFFER = range(8)
# The rows of `Sales.first_slots`: what showing a candidate is worth, and its probability.
EXPECTED, CHANCE = range(2)

_DECISION = np.dtype(
    [
        ("first_sold", np.int64),
        ("end_sold", np.int64),
        ("mask_bytes", np.int64),  # Of each slot.
        ("is_by_place", np.bool_),  # Whether a mask has a bit for each place, or each candidate.
        ("had_choice", np.bool_),
        ("is_comparable", np.bool_),
        ("is_overdrawn", np.bool_),
    ],
    align=True,
)
_SOLD = np.dtype(
    [
        # For a baseline's offer that the book lacks, `~place` is its row among the wanted offers.
        ("place", np.int64),
        ("candidate", np.int64),  # Among those of all the requests.
        *((name, np.int64) for name in ("price_micros", "hold_micros", "click_bid_micros")),
        *((name, np.int64) for name in ("account", "mask_start", "mask_end")),
        *((name, np.float64) for name in ("probability", "propensity", "position_weight")),
        *((name, np.float64) for name in ("rate", "model_rate", "down", "up")),
    ]
)


class Sales(NamedTuple):
    decisions: Array
    sold: Array  # A row for each slot that is filled.
    masks: Array  # Bytes. Each slot's has a bit for each offer in its draw, the first the highest.
    first_slots: Floats  # By candidate. Only requests with `explain` fill it.


class Terms(NamedTuple):
    """What is the same for all of the requests."""

    rule: Floats  # The explorer's.
    weights: Floats  # Of each slot.
    place_count: int  # In the book.


class _Turn(NamedTuple):
    """What one request works with."""

    order: Floats
    decision: Record
    first_candidate: int
    first_wanted: int
    draw: Draw
    sales: Sales


@undispatched
@kernel
def sell(
    book: BookView,
    terms: Terms,
    orders: Floats,
    starts: Ints,
    everyone: Bidders,
    wanted: Array,
    uniforms: Floats,
) -> Sales:
    """Stop early, after a request whose hold calls for reading the other workers'."""
    decisions, sold = np.zeros(len(orders), _DECISION), np.zeros(len(uniforms), _SOLD)
    masks = np.zeros(_plan_masks(orders, starts, terms.place_count, decisions), np.uint8)
    sales, most = Sales(decisions, sold, masks, np.zeros((2, len(everyone.places)))), 0
    for request in range(len(orders)):
        most = max(most, starts[request + 1] - starts[request])
    room = room_for(most)
    done = _sell_each(book, terms, orders, starts, everyone, wanted, uniforms, room, sales)
    filled = decisions[done - 1]["end_sold"]
    return Sales(decisions[:done], sold[:filled], masks, sales.first_slots)


@lean_part
def _sell_each(
    book: BookView,
    terms: Terms,
    orders: Floats,
    starts: Ints,
    everyone: Bidders,
    wanted: Array,
    uniforms: Floats,
    room: Draw,
    sales: Sales,
) -> int:
    done = filled = asked = named = mask_end = 0
    for order in orders:
        decision, slots = sales.decisions[done], int(order[SLOTS])
        own = bidders_between(everyone, starts[done], starts[done + 1])
        turn = _Turn(order, decision, starts[done], named, narrowed(room, len(own.places)), sales)
        offers = wanted[named : named + int(order[BASELINE_SIZE])]
        decision["first_sold"] = decision["end_sold"] = filled
        for slot, row in enumerate(sales.sold[filled : filled + slots]):
            row["mask_start"], mask_end = mask_end, mask_end + decision["mask_bytes"]
            row["mask_end"], row["position_weight"] = mask_end, terms.weights[slot]
        funding.rule_out(book, own)
        if len(offers):
            decision["is_comparable"] = baseline.find(
                book.listings, own.places, own.reasons, offers, int(order[WITHHELD])
            )
        if len(offers) and order[HELD_OUT]:
            _show_baseline(book, terms, turn, own, offers[:slots])
        else:
            _draw(book, terms, turn, own, uniforms[asked : asked + slots])
        done, filled = done + 1, decision["end_sold"]
        asked, named = asked + slots, named + len(offers)
        if decision["is_overdrawn"]:
            break
    return done


@inlined
def _plan_masks(orders: Floats, starts: Ints, place_count: int, decisions: Array) -> int:
    """Choose each request's kind of mask, and return the size of all."""
    size = 0
    for request, decision in enumerate(decisions):
        count = starts[request + 1] - starts[request]
        decision["is_by_place"] = orders[request, ANY_OFFER] and count * _NAME_BITS >= place_count
        decision["mask_bytes"] = ((place_count if decision["is_by_place"] else count) + 7) // 8
        size += int(orders[request, SLOTS]) * decision["mask_bytes"]
    return size


@lean_part
def _draw(book: BookView, terms: Terms, turn: _Turn, own: Bidders, uniforms: Floats) -> None:
    order, decision, draw = turn.order, turn.decision, turn.draw
    control_share, group = order[CONTROL_SHARE], BLIND if order[CONTROL] else FAVORED
    chances = draw.odds[group, : len(own.places)]
    for slot, uniform in enumerate(uniforms):
        size = open_slot(book, terms.rule, own, terms.weights[slot], draw)
        if order[EXPLAIN] and not slot:
            _note_first_slot(book, turn, own, draw, chances)
        decision["had_choice"] |= size + order[WITHHELD] > 1
        if not size:
            break
        winner, sold = pick(chances, uniform), turn.sales.sold[decision["end_sold"]]
        sold["probability"] = sold["propensity"] = chances[winner]
        if control_share:
            as_control = control_share * draw.odds[BLIND, winner]
            sold["propensity"] = (1 - control_share) * draw.odds[FAVORED, winner] + as_control
            control_share = as_control / sold["propensity"]  # By Bayes' rule, given these slots.
        sold["down"] = 1 - _chance_of_seller(own.accounts, chances, winner)
        sold["up"] = draw.above[winner] / chances[winner] if slot else 0.0
        for at, is_in in enumerate(draw.in_draw):
            draw.above[at] = chances[at]
            draw.was_in_draw[at] = is_in or (slot > 0 and draw.was_in_draw[at])
            if is_in:
                _set_bit(turn, sold, own.places[at], at)
        _sell_to(book, turn, own, winner)
    if order[EXPLAIN] and decision["end_sold"] > decision["first_sold"]:
        _mark_left_out(own, draw.was_in_draw)


@lean_part
def _show_baseline(book: BookView, terms: Terms, turn: _Turn, own: Bidders, offers: Array) -> None:
    """A paid offer is priced against the other candidates, as if it had won the draw."""
    decision = turn.decision
    for at, offer in enumerate(offers):
        winner, sold = offer["candidate"], turn.sales.sold[decision["end_sold"]]
        sold["probability"] = sold["propensity"] = 1.0
        if offer["place"] == UNKNOWN:
            sold["place"], sold["account"] = ~(turn.first_wanted + at), HOUSE
            decision["end_sold"] += 1
        elif winner != baseline.RULED_OUT:
            if decision["end_sold"] == decision["first_sold"]:
                turn.sales.first_slots[EXPECTED, turn.first_candidate + winner] = own.mean[winner]
                turn.sales.first_slots[CHANCE, turn.first_candidate + winner] = 1.0
            _set_bit(turn, sold, own.places[winner], winner)
            open_slot(book, terms.rule, own, sold["position_weight"], turn.draw)
            _sell_to(book, turn, own, winner)
    for candidate, reason in enumerate(own.reasons):
        if reason == IN_THE_RUNNING:
            own.reasons[candidate] = Reason.HELD_OUT


@inlined
def _sell_to(book: BookView, turn: _Turn, own: Bidders, winner: int) -> None:
    decision = turn.decision
    sold = turn.sales.sold[decision["end_sold"]]
    sold["place"], sold["candidate"] = own.places[winner], turn.first_candidate + winner
    sold["account"], sold["rate"] = own.accounts[winner], own.mean[winner]
    sold["model_rate"] = own.model_mean[winner]
    decision["is_overdrawn"] |= settle(book, own, turn.draw, winner, sold)
    decision["end_sold"] += 1


@inlined
def _chance_of_seller(accounts: Ints, chances: Floats, winner: int) -> float:
    """An ad also misses the next slot if another of its advertiser's wins this one."""
    total = 0.0
    for at, row in enumerate(accounts):
        total += chances[at] * (at == winner or (row != HOUSE and row == accounts[winner]))
    return total


@inlined
def _set_bit(turn: _Turn, sold: Record, place: int, candidate: int) -> None:
    bit = place if turn.decision["is_by_place"] else candidate
    turn.sales.masks[sold["mask_start"] + (bit >> 3)] |= 128 >> (bit & 7)


@inlined
def _note_first_slot(
    book: BookView, turn: _Turn, own: Bidders, draw: Draw, chances: Floats
) -> None:
    for at, place in enumerate(own.places):
        rate = draw.mean[at] if book.listings[place]["per_thousand"] else own.mean[at]
        turn.sales.first_slots[EXPECTED, turn.first_candidate + at] = draw.worth[at] * rate
        turn.sales.first_slots[CHANCE, turn.first_candidate + at] = chances[at]


@inlined
def _mark_left_out(own: Bidders, was_in_draw: Bools) -> None:
    for at, bid in enumerate(own.bids_micros):
        if own.reasons[at] == IN_THE_RUNNING and not was_in_draw[at]:
            own.reasons[at] = Reason.OUTBID if bid > 0 else Reason.BEHIND_PAID_OFFERS

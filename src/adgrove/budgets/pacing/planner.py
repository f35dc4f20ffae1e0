"""What each budget is worth: the dual of the allocation's linear program, solved by scaling.

The dual gives each advertiser a shade from 0 to 1. Every query goes to the highest bid x click
rate x shade, and a shade is below 1 only where the budget is used up. Here "the highest" is
softened to shares in proportion to a high power of that score. That splits ties, as the linear
program does, and lets Sinkhorn's iteration find the shades: scale each by allowance over spend,
and repeat. A round is one pass over the bids, and a solve starts from the last one's answer.
"""

import math
from typing import NamedTuple

import numpy as np

from adgrove.runtime.arrays import Floats, Ints
from adgrove.runtime.jit import inlined, kernel

# An empty slot competes as a bid of this share of the best one.
_EMPTY_SLOT = 0.01
# Below this shade an advertiser competes with empty slots alone.
UNWANTED = 3 * _EMPTY_SLOT
_SHARPNESS = 32
_EMPTY_SCORE = _EMPTY_SLOT**_SHARPNESS
_LEAST_LOG_SHADE = math.log(_EMPTY_SLOT / 10)
_MOMENTUM = 0.85


class Demand(NamedTuple):
    """Who wants which traffic. Queries that draw the same bids are of one *kind*.

    The bids on kind k are at `starts[k]:starts[k + 1]`.
    """

    starts: Ints
    advertiser: Ints
    worth: Floats  # Bid x click rate, in micros.


@kernel
def sharpened(starts: Ints, worth: Floats) -> Floats:
    """Return each bid's worth over the best on its kind of query, to a high power."""
    sharp_worth = np.zeros(len(worth))
    for kind in range(len(starts) - 1):
        best = 1e-300
        for bid in range(starts[kind], starts[kind + 1]):
            best = max(best, worth[bid])
        for bid in range(starts[kind], starts[kind + 1]):
            sharp_worth[bid] = (worth[bid] / best) ** _SHARPNESS
    return sharp_worth


@kernel
def solve_shades(
    starts: Ints,
    bidder: Ints,
    worth: Floats,
    sharp_worth: Floats,
    traffic: Floats,
    weights: Floats,
    allowance: Floats,
    log_shade: Floats,
    rounds: int,
) -> Floats:
    """Move `log_shade` toward the dual's solution, and return each advertiser's planned spend.

    `sharp_worth` is from `sharpened`. `traffic` counts each kind's queries in a period, and
    `allowance` is the worth that each advertiser can afford to win in one.
    """
    advertisers = len(allowance)
    sharp_shade, spend, velocity = (
        np.zeros(advertisers),
        np.zeros(advertisers),
        np.zeros(advertisers),
    )
    for _ in range(rounds):
        for advertiser in range(advertisers):
            funded = allowance[advertiser] > 0
            sharp_shade[advertiser] = (
                math.exp(_SHARPNESS * log_shade[advertiser]) if funded else 0.0
            )
            spend[advertiser] = 0.0
        if len(weights) == 1:
            _share_one_slot(
                starts, bidder, worth, sharp_worth, traffic, weights[0], sharp_shade, spend
            )
        else:
            _share_slots(starts, bidder, worth, sharp_worth, traffic, weights, sharp_shade, spend)
        for advertiser in range(advertisers):
            room = (allowance[advertiser] + 1e-9) / (spend[advertiser] + 1e-9)
            step = min(max(math.log(room), -3.0), 3.0) / _SHARPNESS
            velocity[advertiser] = _MOMENTUM * velocity[advertiser] + step
            moved = log_shade[advertiser] + _MOMENTUM * velocity[advertiser] + step
            log_shade[advertiser] = min(max(moved, _LEAST_LOG_SHADE), 0.0)
            if log_shade[advertiser] != moved:
                velocity[advertiser] = 0.0
    return spend


@inlined
def _share_one_slot(
    starts: Ints,
    bidder: Ints,
    worth: Floats,
    sharp_worth: Floats,
    traffic: Floats,
    weight: float,
    sharp_shade: Floats,
    spend: Floats,
) -> None:
    """Add up spend, where each bid gets a share of the slot in proportion to its score."""
    for kind in range(len(traffic)):
        if traffic[kind] == 0:
            continue
        bids = range(np.uint64(starts[kind]), np.uint64(starts[kind + 1]))
        total = _EMPTY_SCORE
        for bid in bids:
            total += sharp_worth[bid] * sharp_shade[np.uint64(bidder[bid])]
        scale = traffic[kind] * weight / total
        for bid in bids:
            advertiser = np.uint64(bidder[bid])
            spend[advertiser] += sharp_worth[bid] * sharp_shade[advertiser] * scale * worth[bid]


@inlined
def _share_slots(
    starts: Ints,
    bidder: Ints,
    worth: Floats,
    sharp_worth: Floats,
    traffic: Floats,
    weights: Floats,
    sharp_shade: Floats,
    spend: Floats,
) -> None:
    """Add up spend. Being among the top j pays the drop in weight from slot j to the next.

    The top j are shared in proportion to the scores, except that no bid gets more than one place.
    A bid that fills a whole place among the top j does so for every later j too.
    """
    slots, scores = len(weights), np.empty(len(sharp_worth))
    best, below = np.empty(slots, np.int64), np.empty(slots + 1)
    for kind in range(len(traffic)):
        if traffic[kind] == 0:
            continue
        first, stop = starts[kind], starts[kind + 1]
        for bid in range(first, stop):
            scores[bid] = sharp_worth[bid] * sharp_shade[bidder[bid]]
        ranked = _rank(scores, first, stop, best, below)
        whole, per_score = 0, 0.0
        for top in range(1, slots + 1):
            while whole < ranked and scores[best[whole]] * (top - whole) > below[whole]:
                bid = best[whole]
                share = scores[bid] * per_score + weights[top - 1]
                spend[bidder[bid]] += share * traffic[kind] * worth[bid]
                scores[bid], whole = 0.0, whole + 1
            drop = weights[top - 1] - (weights[top] if top < slots else 0.0)
            per_score += drop * (top - whole) / below[whole]
        for bid in range(first, stop):
            spend[bidder[bid]] += scores[bid] * per_score * traffic[kind] * worth[bid]


@inlined
def _rank(scores: Floats, first: int, stop: int, best: Ints, below: Floats) -> int:
    """Put the highest bids in `best`, and in `below` the sum of the scores from each rank down."""
    ranked, rest = 0, _EMPTY_SCORE
    for bid in range(first, stop):
        if ranked == len(best):
            rest += min(scores[bid], scores[best[ranked - 1]])
            if scores[bid] <= scores[best[ranked - 1]]:
                continue
            ranked -= 1
        place = ranked
        while place and scores[best[place - 1]] < scores[bid]:
            best[place] = best[place - 1]
            place -= 1
        best[place], ranked = bid, ranked + 1
    below[ranked] = rest
    for place in range(ranked - 1, -1, -1):
        below[place] = below[place + 1] + scores[best[place]]
    return ranked

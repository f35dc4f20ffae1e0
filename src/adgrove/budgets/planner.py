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

# An empty slot competes as a bid of this share of the keyword's best one.
_EMPTY_SLOT = 0.01
# Below this shade an advertiser competes with empty slots alone.
UNWANTED = 3 * _EMPTY_SLOT
_SHARPNESS = 32
_LEAST_LOG_SHADE = math.log(_EMPTY_SLOT / 10)
_MOMENTUM = 0.85


class Demand(NamedTuple):
    """Who wants which traffic. Keyword k's bids are at `starts[k]:starts[k + 1]`."""

    starts: Ints
    advertiser: Ints
    worth: Floats  # Bid x click rate, in micros.


@kernel
def sharpened(starts: Ints, worth: Floats) -> Floats:
    """Return each bid's pull: its worth over the keyword's best, to a high power."""
    pull = np.zeros(len(worth))
    for keyword in range(len(starts) - 1):
        best = 1e-300
        for bid in range(starts[keyword], starts[keyword + 1]):
            best = max(best, worth[bid])
        for bid in range(starts[keyword], starts[keyword + 1]):
            pull[bid] = (worth[bid] / best) ** _SHARPNESS
    return pull


@kernel
def solve_shades(
    starts: Ints,
    bidder: Ints,
    worth: Floats,
    pull: Floats,
    traffic: Floats,
    weights: Floats,
    allowance: Floats,
    log_shade: Floats,
    rounds: int,
) -> Floats:
    """Move `log_shade` toward the dual's solution, and return each advertiser's planned spend."""
    advertisers = len(allowance)
    strength, spend, velocity = np.zeros(advertisers), np.zeros(advertisers), np.zeros(advertisers)
    for _ in range(rounds):
        for advertiser in range(advertisers):
            funded = allowance[advertiser] > 0
            strength[advertiser] = math.exp(_SHARPNESS * log_shade[advertiser]) if funded else 0.0
            spend[advertiser] = 0.0
        _share_traffic(starts, bidder, worth, pull, traffic, weights, strength, spend)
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
def _share_traffic(
    starts: Ints,
    bidder: Ints,
    worth: Floats,
    pull: Floats,
    traffic: Floats,
    weights: Floats,
    strength: Floats,
    spend: Floats,
) -> None:
    """Add up spend. Being among the top j pays the drop in weight from slot j to the next."""
    for top in range(1, len(weights) + 1):
        drop = weights[top - 1] - (weights[top] if top < len(weights) else 0.0)
        if drop == 0:
            continue
        for keyword in range(len(traffic)):
            if traffic[keyword] == 0:
                continue
            bids = range(np.uint64(starts[keyword]), np.uint64(starts[keyword + 1]))
            # Bids above `level` fill a whole slot each, and the others share the slots left.
            level, filled = math.inf, -1
            for _ in range(top):
                whole, rest = 0, _EMPTY_SLOT**_SHARPNESS
                for bid in bids:
                    score = pull[bid] * strength[np.uint64(bidder[bid])]
                    whole += score > level
                    rest += 0.0 if score > level else score
                if whole == filled or whole >= top:
                    break
                level, filled = rest / (top - whole), whole
            scale = traffic[keyword] * drop / level
            for bid in bids:
                advertiser = np.uint64(bidder[bid])
                spend[advertiser] += (
                    min(pull[bid] * strength[advertiser], level) * scale * worth[bid]
                )

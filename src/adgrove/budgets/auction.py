"""The bid rule and the prices, shared by the offline study and by live decisions.

Each advertiser is one `ACCOUNT` record, so that a bidder costs one trip to memory.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from adgrove.errors import AdgroveError, require_count, require_known
from adgrove.runtime.jit import inlined

PRICINGS = ("bid", "second")
MAX_SLOTS = 100
FIRST_PRICE = -1  # In place of a price floor, tells a kernel that winners pay their bids.
_LEAST_SECOND_PRICE_MICROS = 10_000  # Or a lone bidder's clicks would be free.

ACCOUNT = np.dtype(
    [
        ("budget", np.int64),  # Micros.
        ("left", np.int64),  # Micros not yet billed.
        ("shade", np.float64),  # What multiplies bid x click rate in the ranking.
        ("correction", np.float64),  # What the plan makes of MSVV's shade. 1 without a plan.
        ("throttled", np.int64),  # 1 if it sits out while it is ahead of the even schedule.
        ("closing_bid", np.int64),  # The bid that should use up the last of the budget, or 0.
        ("won", np.float64),  # Bid x click rate of the ads shown, in micros.
        ("paid", np.float64),  # Price x click rate of the same ads.
    ]
)
Record: TypeAlias = Any  # One row of an array of accounts.

# An even schedule ends here, so that a quiet end of the period does not strand the budget.
FINISH = 0.9
_HEAD_START = 0.02
# So that the first few clicks of a small budget do not stop it for hours.
_HEAD_START_CLICKS = 5


@dataclass(frozen=True)
class Auction:
    """How slots are sold.

    `position_weights` holds each slot's click rate relative to the first slot's. Slots past its
    end share its last weight. `pricing` is `bid`, or `second` for a generalized second price.
    Bids below the reserve take no part.
    """

    position_weights: Sequence[float] = (1.0,)
    pricing: str = "bid"
    reserve_micros: int = 0

    def __post_init__(self) -> None:
        require_known("pricing", self.pricing, PRICINGS)
        weights = list(self.position_weights)
        if not weights or not all(a >= b > 0 for a, b in pairwise([1, *weights])):
            raise AdgroveError(
                "Position weights must be above 0 and at most 1, and must not rise from one slot "
                f"to the next. Got {weights}."
            )
        if self.reserve_micros < 0:
            raise AdgroveError("The reserve cannot be negative.")

    @cached_property
    def least_bid_micros(self) -> int:
        return max(self.reserve_micros, 1)

    @cached_property
    def price_floor(self) -> int:
        least = max(self.reserve_micros, _LEAST_SECOND_PRICE_MICROS)
        return least if self.pricing == "second" else FIRST_PRICE

    def weights(self, slots: int) -> list[float]:
        require_count("slots", slots, MAX_SLOTS)
        given = [float(weight) for weight in self.position_weights[:slots]]
        return given + given[-1:] * (slots - len(given))


def split_charge(price_micros: int, left_micros: int) -> tuple[int, int]:
    """Return what a click is charged, which never takes the bill past the budget, and the rest."""
    charged = min(price_micros, max(left_micros, 0))
    return charged, price_micros - charged


@inlined
def msvv_shade(left: float, budget: float) -> float:
    """Return 1 - e^-f, where f is the share of the budget left, scaled to be 1 at the start."""
    return (1.0 - math.exp(-left / budget)) / (1.0 - math.exp(-1.0)) if left > 0 else 0.0


@inlined
def scheduled_left(budget: float, progress: float) -> float:
    """Return what an even schedule has left, `progress` of the way through the period."""
    return budget * (1 - progress / FINISH)


@inlined
def is_ahead(left: float, budget: float, bid: int, progress: float) -> bool:
    head_start = max(budget * _HEAD_START, bid * _HEAD_START_CLICKS)
    return left < scheduled_left(budget, progress) - head_start


@inlined
def can_pay(left: int, bid: int) -> bool:
    return left >= bid


@inlined
def second_price(bid: int, shaded_rate: float, rival_score: float, price_floor: int) -> int:
    """Return the lowest bid that would still have won, between the floor and the bid.

    A score is bid x click rate x shade, and `shaded_rate` is the winner's click rate x shade.
    """
    if rival_score <= 0:
        return min(bid, price_floor)
    if rival_score >= bid * shaded_rate:
        return bid
    return min(bid, max(price_floor, _whole_micros(rival_score / shaded_rate)))


@inlined
def expected_cost(price: int, click_chance: float) -> int:
    return min(price, _whole_micros(price * click_chance))


@inlined
def _whole_micros(micros: float) -> int:
    """Round down, but not 0.29 x 100, which floats put just below 29."""
    return int(micros + 1e-6)

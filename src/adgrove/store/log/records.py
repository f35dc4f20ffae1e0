"""The forms in which decisions are logged."""

from datetime import UTC, datetime, timedelta
from enum import IntEnum
from typing import NamedTuple

import msgspec

from adgrove.engine.steps.mobility import Mobility

US = 1_000_000
DAY_S = 86_400
DAY_US = DAY_S * US


class Group(IntEnum):
    """How a visitor's offers are chosen. The store holds the number, as `group_code`."""

    PERSONALIZED = 0
    CONTROL = 1  # Evenly.
    BASELINE = 2  # By the site's own rule.


# A rival is a group that the personalized one is compared with. A decision's `rivals` has a bit for
# each rival whose lift it counts in.
OVER_CONTROL, OVER_BASELINE = 1 << Group.CONTROL, 1 << Group.BASELINE


class Key(NamedTuple):
    """A decision's key. A worker has a random number, and never uses the same time twice."""

    placement: str
    time_us: int
    worker: int


class Slot(msgspec.Struct, array_like=True, gc=False):
    offer: str
    probability: float  # Given the earlier slots.
    price_micros: int
    advertiser: str | None
    date: str | None  # The advertiser's day, which it is billed to.
    hold_micros: int
    rate: float
    position_weight: float
    eligible: bytes  # A bit for each candidate, the first in the highest bit. See `lineups`.
    # The probability over the personalized and control groups together. Older formats lack it.
    propensity: float | None = None
    keyword: str | None = None  # The one that gave the bid, as it is written in the offer's `bids`.
    model_rate: float | None = None  # The rate before the offer's level corrected it.
    campaign: str | None = None
    per_impression: bool = False  # Whether the price is for confirming it, and not for a click.
    mobility: Mobility | None = None


_SLOTS = msgspec.json.Decoder(list[Slot])


class DecisionRow(NamedTuple):
    """A row of `decisions`, and of the archive."""

    time_us: int
    worker: int
    placement: str
    closes_us: int  # The end of the click window.
    visitor: bytes | None
    group_code: int
    experiment: int
    model: int
    needs_confirming: int
    lineup: int
    slots: str  # JSON.
    context: str | None  # JSON, or None once its visitor is erased.
    rivals: int = OVER_CONTROL
    candidates: str | None = None  # JSON, where there is no lineup. It is erased with the context.

    @property
    def shown(self) -> list[Slot]:
        return _SLOTS.decode(self.slots)


def iso_time(time_us: int) -> str:
    return (datetime.fromtimestamp(0, UTC) + timedelta(microseconds=time_us)).isoformat()


def to_us(time_s: float) -> int:
    return round(time_s * US)

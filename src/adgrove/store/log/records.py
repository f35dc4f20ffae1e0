"""The forms in which decisions are logged."""

from datetime import UTC, datetime, timedelta
from enum import IntEnum
from typing import NamedTuple

import msgspec

from adgrove.engine.shown import Slot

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

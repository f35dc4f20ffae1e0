"""What the rollups have yet to count.

Updating a rollup for each decision would double the cost of logging it. So each transaction adds
one entry here, and `tally.fold` later moves entries into the rollups, exactly once.
"""

import secrets
import time
from collections.abc import Sequence
from typing import TypeAlias

import msgspec

from adgrove.engine.shown import Slot
from adgrove.store.backend import Transaction
from adgrove.store.log.records import OVER_CONTROL, DecisionRow


class Taken(Exception):
    """Another process folded these entries first."""


class Event(msgspec.Struct, array_like=True, gc=False):
    """An outcome, with what the rollups need of its decision."""

    placement: str
    time_us: int
    worker: int
    experiment: int | None  # None keeps it out of the lift.
    group_code: int
    visitor: bytes | None
    offer: str
    confirmed: int = 0
    clicks: int = 0
    invalid: int = 0
    amount_micros: int = 0
    billed_micros: int = 0
    waived_micros: int = 0
    advertiser: str | None = None
    date: str | None = None
    received_us: int = 0
    rivals: int = OVER_CONTROL
    purchases: int = 0
    sales_micros: int = 0  # The part of the amount that was reported by visitor, less refunds.
    campaign: str | None = None
    keyword: str | None = None
    # False in older formats, whose outcomes the migration counted, and for a purchase that reports
    # count in another placement.
    is_in_reports: bool = False

    @classmethod
    def of(cls, decision: DecisionRow, shown: Slot) -> "Event":
        experiment = None if decision.context is None else decision.experiment
        key = (decision.placement, decision.time_us, decision.worker)
        return cls(
            *key,
            experiment=experiment,
            group_code=decision.group_code,
            visitor=decision.visitor,
            offer=shown.offer,
            advertiser=shown.advertiser,
            date=shown.date,
            rivals=decision.rivals,
            campaign=shown.campaign,
            keyword=shown.keyword,
            is_in_reports=True,
        )


Payer: TypeAlias = tuple[str, str | None, str | None, str | None]
"""A paid slot's advertiser, date, campaign and keyword."""


def payers_of(slots: list[Slot]) -> list[Payer | None]:
    return [
        (own.advertiser, own.date, own.campaign, own.keyword) if own.advertiser else None
        for own in slots
    ]


class Served(msgspec.Struct, array_like=True, gc=False):
    placement: str
    time_us: int
    experiment: int
    group_code: int
    visitor: bytes | None
    offers: list[str]
    rivals: int = OVER_CONTROL
    worker: int | None = None  # Older formats lack it.
    payers: Sequence[Payer | None] = ()  # One for each offer, until the first fold has them.


class Entry(msgspec.Struct, omit_defaults=True):
    served: list[Served] = []
    repeated: list[Served] = []  # Sticky decisions that were shown again. Only lifts count them.
    events: list[Event] = []
    lifts: list[Event] = []  # Purchases, as they count for a group and for no offer.
    counters: list[tuple[str, str, int]] = []  # Rows to add to the table of that name.
    drift: list[tuple[str, int, str, str, int]] = []


class Showings(msgspec.Struct, array_like=True, gc=False):
    """Slots that are counted together."""

    count: int
    placement: str
    step: int  # See `traffic.PendingTraffic`.
    offer: str
    group_code: int
    payer: Payer | None
    is_in_reports: bool  # False in older formats, whose decisions the migration counted.


class Details(msgspec.Struct, omit_defaults=True):
    """What some entries add to each visitor's rows and each offer's. See `sharded_journal`."""

    served: list[Served] = []  # Those with a visitor.
    repeated: list[Served] = []
    lifts: list[Event] = []  # Outcomes, as they count for their visitor.
    events: list[Event] = []  # Outcomes, as they count for their offer.
    shown: list[Showings] = []

    @property
    def size(self) -> int:
        return sum(map(len, msgspec.structs.astuple(self)))

    def extend(self, other: "Details") -> None:
        for field in self.__struct_fields__:
            getattr(self, field).extend(getattr(other, field))


encode, decode = msgspec.msgpack.encode, msgspec.msgpack.Decoder(Entry).decode
decode_details = msgspec.msgpack.Decoder(Details).decode


def append(db: Transaction, entry: Entry) -> None:
    if any(msgspec.structs.astuple(entry)):
        row = (time.time_ns() // 1000, secrets.randbits(63), encode(entry))
        db.insert("journal", [row])

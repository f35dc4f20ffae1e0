"""Confirming impressions, each at most once.

They can be as many as decisions, so they do not take turns at the lock `books`: the table's key
settles which of two reports counts. Only those that are billed take the lock, and only for that.
"""

from collections.abc import Sequence
from typing import NamedTuple

from adgrove.store.backend import Transaction
from adgrove.store.billing.books import Status
from adgrove.store.billing.charges import Billing, Charge, ChargeRow, Charges
from adgrove.store.billing.open_slots import NamedSlots, OpenSlot, SlotKey
from adgrove.store.rollups.journal import Event

_KIND = "impression"  # Of outcome.


class Impression(NamedTuple):
    status: Status
    charge: Charge | None = None
    needed_confirming: int = 0  # The decision's flag, where there is a charge.


_RECORDED = Impression("recorded")
_DUPLICATE, _EXPIRED = Impression("duplicate"), Impression("expired")


def confirm(
    db: Transaction,
    now_us: int,
    slots: Sequence[SlotKey],
    events: list[Event],
    billings: list[Billing],
) -> list[Impression]:
    """Return each slot's result, and add to the journal's `events` and to `billings`."""
    named = NamedSlots(db, now_us, slots)
    stored = named.read("outcomes", "placement, time_us, worker, slot, kind")
    earlier = {(row[:3], row[3]) for row in stored if row[4] == _KIND}
    rows = [
        (*key, slot, _KIND, "", 0, now_us, own.shown.offer)
        for (key, slot), own in named.open.items()
        if (key, slot) not in earlier
    ]
    # In order, so that two workers with the same reports cannot deadlock.
    won = {(row[:3], row[3]) for row in db.insert_contested("outcomes", sorted(rows))}
    new = {slot: own for slot, own in named.open.items() if slot in won}
    noted = {slot: Event.of(own.decision, own.shown) for slot, own in new.items()}
    for event in noted.values():
        event.confirmed = 1
    events += noted.values()
    results = dict.fromkeys(new, _RECORDED)
    if paid := {slot: own for slot, own in new.items() if own.shown.per_impression}:
        results |= _bill(db, now_us, paid, noted, billings)
    return [
        results.pop(slot, _DUPLICATE if slot in named.open or slot in earlier else _EXPIRED)
        for slot in slots
    ]


def _bill(
    db: Transaction,
    now_us: int,
    paid: dict[SlotKey, OpenSlot],
    events: dict[SlotKey, Event],
    billings: list[Billing],
) -> dict[SlotKey, Impression]:
    db.take("books")
    charges = Charges(db, now_us, paid.values())
    made = {slot: charges.charge(own, events[slot]) for slot, own in paid.items()}
    billings.append(charges.save())
    rows = [
        (*key, slot, *ChargeRow.of(own.shown, now_us, own)) for (key, slot), own in made.items()
    ]
    db.insert("impression_charges", rows)
    return {
        slot: Impression("recorded", charge, paid[slot].decision.needs_confirming)
        for slot, charge in made.items()
    }

"""Billing a click or an impression: the least of its price and of what each budget has left."""

from collections.abc import Iterable
from typing import NamedTuple

from adgrove.budgets.auction import split_charge
from adgrove.engine.shown import Slot
from adgrove.store.backend import Transaction
from adgrove.store.billing import ledger
from adgrove.store.billing.open_slots import OpenSlot
from adgrove.store.log.records import US
from adgrove.store.rollups.journal import Event

_FEW_CHARGES = 10


class Charge(NamedTuple):
    shown: Slot
    price_micros: int
    charged_micros: int
    totals: list[ledger.Total]  # Its budgets' bills, with this charge.
    delay_s: float  # Since the ad was shown.
    is_among_last: bool  # Whether some budget can pay for only a few more like it.


class ChargeRow(NamedTuple):
    """The columns of `clicks` and of `impression_charges` that follow the key and the slot."""

    received_us: int
    offer: str
    advertiser: str | None
    date: str | None
    price_micros: int
    charged_micros: int
    campaign: str | None
    keyword: str | None

    @classmethod
    def of(cls, shown: Slot, received_us: int, charge: Charge | None) -> "ChargeRow":
        return cls(
            received_us=received_us,
            offer=shown.offer,
            advertiser=shown.advertiser,
            date=shown.date,
            price_micros=charge.price_micros if charge else 0,
            charged_micros=charge.charged_micros if charge else 0,
            campaign=shown.campaign,
            keyword=shown.keyword,
        )


class Charges:
    """The charges of one `books` transaction for some `slots`, which `save` writes together."""

    def __init__(self, db: Transaction, now_us: int, slots: Iterable[OpenSlot]) -> None:
        self._db, self._now_us = db, now_us
        self._stored = ledger.bills(db, {budget for own in slots for budget in own.budgets})
        self._bills = dict(self._stored)  # With the charges so far.
        self._is_budget_ending = False

    def charge(self, paid: OpenSlot, event: Event) -> Charge:
        """Bill an event's click or impression, and write the amounts into the event."""
        shown, bills = paid.shown, {budget: self._bills[budget] for budget in paid.budgets}
        price = shown.price_micros if shown.per_impression == bool(event.confirmed) else 0
        tightest = min(bills.values(), key=lambda bill: bill.budget_micros - bill.billed_micros)
        charged, waived = split_charge(price, tightest.budget_micros, tightest.billed_micros)
        totals = []
        for budget, bill in bills.items():
            self._bills[budget] = bill.plus(charged, waived, event.clicks, event.confirmed)
            totals.append(ledger.Total(*budget, bill.billed_micros + charged))
        event.billed_micros, event.waived_micros, event.received_us = charged, waived, self._now_us
        left = tightest.budget_micros - tightest.billed_micros - charged
        is_among_last = 0 <= left < _FEW_CHARGES * charged
        self._is_budget_ending |= is_among_last
        delay_s = (self._now_us - event.time_us) / US
        return Charge(shown, price, charged, totals, delay_s, is_among_last)

    def save(self) -> None:
        ledger.save(self._db, self._stored, self._bills)
        if self._is_budget_ending:  # Other machines must not wait for their next poll.
            self._db.alert_others()

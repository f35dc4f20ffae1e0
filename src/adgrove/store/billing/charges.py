"""Billing a click or an impression: the least of its price and of what each budget has left."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from adgrove.budgets.auction import split_charge
from adgrove.budgets.payers import Budget
from adgrove.engine.shown import Slot
from adgrove.store.backend import Transaction
from adgrove.store.billing import ledger
from adgrove.store.billing.open_slots import OpenSlot
from adgrove.store.log.records import US
from adgrove.store.rollups.journal import Event

_FEW_CHARGES = 10


class Charge(Struct, gc=False):
    shown: Slot
    price_micros: int
    charged_micros: int
    is_click: bool  # Or else it is for an impression.
    delay_s: float  # Since the ad was shown.


class Billing(NamedTuple):
    """What one transaction charged."""

    charges: dict[tuple[Budget, ...], list[Charge]]  # By the budgets that paid.
    totals: list[ledger.Total]  # Their bills afterward.
    is_budget_ending: bool  # Whether one can pay for only a few more such charges.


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
        self._left_micros = {
            budget: bill.budget_micros - bill.billed_micros for budget, bill in self._stored.items()
        }
        self._made: defaultdict[tuple[Budget, ...], list[Charge]] = defaultdict(list)
        self._is_budget_ending = False

    def charge(self, paid: OpenSlot, event: Event) -> Charge:
        """Bill an event's click or impression, and write the amounts into the event."""
        shown, budgets, is_click = paid.shown, paid.budgets, not event.confirmed
        price = 0 if shown.per_impression == is_click else shown.price_micros
        left = min(map(self._left_micros.__getitem__, budgets))
        charged, waived = split_charge(price, left)
        for budget in budgets:
            self._left_micros[budget] -= charged
        event.billed_micros, event.waived_micros, event.received_us = charged, waived, self._now_us
        self._is_budget_ending |= 0 <= left - charged < _FEW_CHARGES * charged
        charge = Charge(shown, price, charged, is_click, (self._now_us - event.time_us) / US)
        self._made[budgets].append(charge)
        return charge

    def save(self) -> Billing:
        stored, added = self._stored, dict[Budget, ledger.Bill]()
        for budgets, made in self._made.items():
            billed = sum(own.charged_micros for own in made)
            waived = sum(own.price_micros for own in made) - billed
            clicks = sum(own.is_click for own in made)
            for budget in budgets:
                bill = added.get(budget) or ledger.Bill(budget.date, stored[budget].budget_micros)
                added[budget] = bill.plus(billed, waived, clicks, len(made) - clicks)
        ledger.add(self._db, added)
        if self._is_budget_ending:  # Other machines must not wait for their next poll.
            self._db.alert_others()
        totals = [
            ledger.Total(*budget, stored[budget].billed_micros + more.billed_micros)
            for budget, more in added.items()
        ]
        return Billing(self._made, totals, self._is_budget_ending)

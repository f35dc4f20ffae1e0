"""An advertiser's statement: each day's bill and credits, and what is due in whole cents."""

from collections import Counter
from datetime import date
from typing import NamedTuple

from adgrove.budgets.payers import Budget
from adgrove.money import MICROS
from adgrove.store.backend import Transaction
from adgrove.store.billing import credit_notes, ledger
from adgrove.store.catalog import items

_CENT = MICROS // 100


class StatementDay(NamedTuple):
    bill: ledger.Bill
    credited_micros: int
    due_micros: int


class StatementRows(NamedTuple):
    days: list[StatementDay]
    credits: list[credit_notes.CreditRow]


def statement(
    db: Transaction, advertiser: str, first: date | None, last: date | None
) -> StatementRows:
    """A day's due is what it adds to the rounded running total.

    So the days add up to the exact total rounded once, and each is within a cent of its own amount.
    """
    items.advertiser(db, advertiser, even_deleted=True)
    start, end = (first or date.min).isoformat(), (last or date.max).isoformat()
    given = credit_notes.where(
        db, "advertiser = ? AND date BETWEEN ? AND ?", advertiser, start, end
    )
    credited: Counter[str] = Counter()
    for credit in given:
        credited[credit.date] += credit.amount_micros
    bills = {own.date: own for own in ledger.statement(db, advertiser) if start <= own.date <= end}
    unbilled = [Budget(advertiser, day) for day in credited if day not in bills]
    days, owed = [], 0
    for bill in sorted([*bills.values(), *ledger.bills(db, unbilled).values()]):
        before, owed = owed, owed + bill.billed_micros - credited[bill.date]
        days.append(StatementDay(bill, credited[bill.date], _to_cents(owed) - _to_cents(before)))
    return StatementRows(days, given)


def _to_cents(micros: int) -> int:
    return (micros + _CENT // 2) // _CENT * _CENT

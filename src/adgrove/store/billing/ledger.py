"""Each advertiser's bill, day by day. Changes need a `books` transaction."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from adgrove.budgets.auction import split_charge
from adgrove.store.backend import Transaction, rows_among
from adgrove.store.catalog.items import AdvertiserRow


class BudgetDay(NamedTuple):
    """The key of a budget, and of its bill."""

    advertiser: str
    date: str  # In the advertiser's time zone.


class Bill(NamedTuple):
    date: str
    budget_micros: int
    billed_micros: int = 0
    waived_micros: int = 0  # The part of clicks' prices that the budget could not pay.
    clicks: int = 0


class Total(NamedTuple):
    advertiser: str
    date: str
    billed_micros: int


class _Row(NamedTuple):
    advertiser: str
    date: str
    budget_micros: int
    cap_micros: int  # The budget, or the bill at the time when the budget went below it.
    billed_micros: int = 0
    waived_micros: int = 0
    clicks: int = 0


_COLUMNS = ", ".join(Bill._fields)
_ADDED = ", ".join(
    f"{name} = ledger.{name} + excluded.{name}"
    for name in ("billed_micros", "waived_micros", "clicks")
)
# Each advertiser's last row up to a date, or else its first.
_NEAREST = f"""
SELECT advertiser, {_COLUMNS} FROM advertisers JOIN ledger ON advertiser = id AND date = coalesce(
    (SELECT max(date) FROM ledger WHERE advertiser = id AND date <= ?),
    (SELECT min(date) FROM ledger WHERE advertiser = id)
) WHERE id IN"""


class Charges:
    """The charges of one transaction to some `days`, which `save` writes together."""

    def __init__(self, db: Transaction, days: Iterable[BudgetDay]) -> None:
        self._db, self._stored = db, bills(db, days)
        self.bills = dict(self._stored)  # With the charges so far.

    def charge(self, day: BudgetDay, price_micros: int) -> int:
        """Bill one click, and return what it is charged."""
        bill = self.bills[day]
        charged, waived = split_charge(price_micros, bill.budget_micros, bill.billed_micros)
        self.bills[day] = bill._replace(
            billed_micros=bill.billed_micros + charged,
            waived_micros=bill.waived_micros + waived,
            clicks=bill.clicks + 1,
        )
        return charged

    def save(self) -> None:
        """Add to the stored totals, so that the table's constraint checks the true sum."""
        rows = [
            _Row(
                advertiser=day.advertiser,
                date=day.date,
                budget_micros=bill.budget_micros,
                cap_micros=bill.budget_micros,
                billed_micros=bill.billed_micros - stored.billed_micros,
                waived_micros=bill.waived_micros - stored.waived_micros,
                clicks=bill.clicks - stored.clicks,
            )
            for day, bill in self.bills.items()
            if bill != (stored := self._stored[day])
        ]
        self._db.insert("ledger", rows, f"(advertiser, date) DO UPDATE SET {_ADDED}")


def set_budget(db: Transaction, advertiser: str, date: str, budget_micros: int) -> None:
    """Set the budget from this date on. Earlier days keep theirs, for their late clicks."""
    row = _Row(advertiser, date, budget_micros, cap_micros=budget_micros)
    db.insert("ledger", [row], "DO NOTHING")
    db.run(
        "UPDATE ledger SET budget_micros = ?, "
        "cap_micros = CASE WHEN billed_micros > ? THEN billed_micros ELSE ? END "
        "WHERE advertiser = ? AND date >= ?",
        *(budget_micros, budget_micros, budget_micros, advertiser, date),
    )


def bills(db: Transaction, days: Iterable[BudgetDay]) -> dict[BudgetDay, Bill]:
    """Return each day's bill. A day with no row has the budget that was last set before it."""
    by_date = defaultdict(set)
    for day in days:
        by_date[day.date].add(day.advertiser)
    found = {}
    for date, advertisers in by_date.items():
        for advertiser, *row in rows_among(db, _NEAREST, list(advertisers), date):
            nearest = Bill(*row)
            bill = nearest if nearest.date == date else Bill(date, nearest.budget_micros)
            found[BudgetDay(advertiser, date)] = bill
    return found


def todays_bills(
    db: Transaction, advertisers: Sequence[AdvertiserRow], now_s: float
) -> dict[str, Bill]:
    days = [BudgetDay(row.id, row.day(now_s).date) for row in advertisers]
    found = bills(db, days)
    return {day.advertiser: found[day] for day in days}


def statement(db: Transaction, advertiser: str) -> list[Bill]:
    sql = f"SELECT {_COLUMNS} FROM ledger WHERE advertiser = ? ORDER BY date"
    return [Bill(*row) for row in db.rows(sql, advertiser)]


def billed_since(db: Transaction, date: str) -> list[Total]:
    sql = "SELECT advertiser, date, billed_micros FROM ledger WHERE date >= ? AND billed_micros > 0"
    return [Total(*row) for row in db.rows(sql, date)]

"""Each advertiser's bill, day by day. Changes need a `books` transaction."""

from typing import NamedTuple

from adgrove.budgets.rules import split_charge
from adgrove.store.backend import Transaction


class Bill(NamedTuple):
    date: str
    budget_micros: int
    billed_micros: int = 0
    waived_micros: int = 0
    clicks: int = 0


_BILLS = f"SELECT {', '.join(Bill._fields)} FROM ledger WHERE advertiser = ?"


def set_budget(db: Transaction, advertiser: str, date: str, budget_micros: int) -> None:
    """Set the budget from this date on. Earlier days keep theirs, for their late clicks."""
    _open_day(db, advertiser, date, budget_micros)
    db.run(
        "UPDATE ledger SET budget_micros = ?, "
        "cap_micros = CASE WHEN billed_micros > ? THEN billed_micros ELSE ? END "
        "WHERE advertiser = ? AND date >= ?",
        *(budget_micros, budget_micros, budget_micros, advertiser, date),
    )


def charge(db: Transaction, advertiser: str, date: str, price_micros: int) -> tuple[int, int, int]:
    """Bill one click. Return what it is charged, the day's new total, and the budget."""
    before = bill(db, advertiser, date)
    charged, waived = split_charge(price_micros, before.budget_micros, before.billed_micros)
    if not before.clicks:
        _open_day(db, advertiser, date, before.budget_micros)
    db.run(
        "UPDATE ledger SET billed_micros = billed_micros + ?, waived_micros = waived_micros + ?, "
        "clicks = clicks + 1 WHERE advertiser = ? AND date = ?",
        *(charged, waived, advertiser, date),
    )
    return charged, before.billed_micros + charged, before.budget_micros


def bill(db: Transaction, advertiser: str, date: str) -> Bill:
    """Return a day's bill. A day with no row has the budget that was last set before it."""
    row = db.one(f"{_BILLS} AND date <= ? ORDER BY date DESC LIMIT 1", advertiser, date)
    found = Bill(*(row or db.one(f"{_BILLS} ORDER BY date LIMIT 1", advertiser)))
    return found if found.date == date else Bill(date, found.budget_micros)


def statement(db: Transaction, advertiser: str) -> list[Bill]:
    return [Bill(*row) for row in db.rows(f"{_BILLS} ORDER BY date", advertiser)]


def billed_since(db: Transaction, date: str) -> list[tuple[str, str, int]]:
    """Return the advertiser, date and total of each bill from this date on."""
    sql = "SELECT advertiser, date, billed_micros FROM ledger WHERE date >= ? AND billed_micros > 0"
    return db.rows(sql, date)


def _open_day(db: Transaction, advertiser: str, date: str, budget_micros: int) -> None:
    db.insert("ledger", [(advertiser, date, budget_micros, budget_micros, 0, 0, 0)], "DO NOTHING")

"""Each advertiser's bill, day by day. Changes need a `books` transaction."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from adgrove.budgets.auction import split_charge
from adgrove.money import to_micros
from adgrove.store.backend import Transaction, rows_among
from adgrove.store.catalog.items import AdvertiserRow


class Bill(NamedTuple):
    date: str
    budget_micros: int
    billed_micros: int = 0
    waived_micros: int = 0
    clicks: int = 0


_COLUMNS = ", ".join(Bill._fields)
_BILLS = f"SELECT {_COLUMNS} FROM ledger WHERE advertiser = ?"
_ADDED = ", ".join(f"{name} = ledger.{name} + excluded.{name}" for name in Bill._fields[2:])


class Till:
    """The charges of one transaction, which `save` writes together."""

    def __init__(self, db: Transaction, expected: Iterable[tuple[str, str]] = ()) -> None:
        """The bills of the `expected` advertisers and dates are read together too."""
        self._db, self._before = db, _stored(db, expected)
        self._added: dict[tuple[str, str], tuple[int, int, int]] = {}

    def charge(self, advertiser: str, date: str, price_micros: int) -> tuple[int, int, int]:
        """Bill one click. Return what it is charged, the day's new total, and the budget."""
        if (day := (advertiser, date)) not in self._before:
            self._before[day] = bill(self._db, *day)
        before, (billed, waived, clicks) = self._before[day], self._added.get(day, (0, 0, 0))
        total = before.billed_micros + billed
        charged, unpaid = split_charge(price_micros, before.budget_micros, total)
        self._added[day] = (billed + charged, waived + unpaid, clicks + 1)
        return charged, total + charged, before.budget_micros

    def save(self) -> None:
        rows = [
            (*day, *[self._before[day].budget_micros] * 2, *added)
            for day, added in self._added.items()
        ]
        self._db.insert("ledger", rows, f"(advertiser, date) DO UPDATE SET {_ADDED}")


def set_budget(db: Transaction, advertiser: str, date: str, budget_micros: int) -> None:
    """Set the budget from this date on. Earlier days keep theirs, for their late clicks."""
    db.insert("ledger", [(advertiser, date, budget_micros, budget_micros, 0, 0, 0)], "DO NOTHING")
    db.run(
        "UPDATE ledger SET budget_micros = ?, "
        "cap_micros = CASE WHEN billed_micros > ? THEN billed_micros ELSE ? END "
        "WHERE advertiser = ? AND date >= ?",
        *(budget_micros, budget_micros, budget_micros, advertiser, date),
    )


def bill(db: Transaction, advertiser: str, date: str) -> Bill:
    """Return a day's bill. A day with no row has the budget that was last set before it."""
    row = db.one(f"{_BILLS} AND date <= ? ORDER BY date DESC LIMIT 1", advertiser, date)
    found = Bill(*(row or db.one(f"{_BILLS} ORDER BY date LIMIT 1", advertiser)))
    return found if found.date == date else Bill(date, found.budget_micros)


def todays_bills(
    db: Transaction, advertisers: Sequence[AdvertiserRow], now_s: float
) -> dict[str, Bill]:
    days = [(row.id, row.day(now_s).date) for row in advertisers]
    stored = _stored(db, days)
    return {
        row.id: stored.get(day) or Bill(day[1], to_micros(row.settings.daily_budget))
        for row, day in zip(advertisers, days, strict=True)
    }


def statement(db: Transaction, advertiser: str) -> list[Bill]:
    return [Bill(*row) for row in db.rows(f"{_BILLS} ORDER BY date", advertiser)]


def billed_since(db: Transaction, date: str) -> list[tuple[str, str, int]]:
    """Return the advertiser, date and total of each bill from this date on."""
    sql = "SELECT advertiser, date, billed_micros FROM ledger WHERE date >= ? AND billed_micros > 0"
    return db.rows(sql, date)


def _stored(db: Transaction, days: Iterable[tuple[str, str]]) -> dict[tuple[str, str], Bill]:
    """Return the bills of those advertisers and dates that have a row."""
    by_date = defaultdict(set)
    for advertiser, date in days:
        by_date[date].add(advertiser)
    sql = f"SELECT advertiser, {_COLUMNS} FROM ledger WHERE date = ? AND advertiser IN"
    return {
        (advertiser, date): Bill(*row)
        for date, advertisers in by_date.items()
        for advertiser, *row in rows_among(db, sql, list(advertisers), date)
    }

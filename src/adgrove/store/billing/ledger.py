"""The bill of each budget: see `budgets.payers`. Changes need a `books` transaction."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from adgrove.budgets.payers import ALL_TIME, Budget
from adgrove.store.backend import Transaction, add_to, marks, rows_among
from adgrove.store.catalog.items import AdvertiserRow

_BUDGETS_AT_ONCE = 400


class Bill(NamedTuple):
    date: str
    budget_micros: int
    billed_micros: int = 0
    waived_micros: int = 0  # The part of the prices that some budget could not pay.
    clicks: int = 0
    impressions: int = 0  # Of those that are charged by the thousand.

    def plus(self, billed_micros: int, waived_micros: int, clicks: int, impressions: int) -> "Bill":
        return Bill(
            self.date,
            self.budget_micros,
            self.billed_micros + billed_micros,
            self.waived_micros + waived_micros,
            self.clicks + clicks,
            self.impressions + impressions,
        )


class Total(NamedTuple):
    account: str
    date: str
    billed_micros: int


class _Row(NamedTuple):
    account: str
    date: str
    budget_micros: int
    cap_micros: int  # The budget, or the bill at the time when the budget went below it.
    billed_micros: int = 0
    waived_micros: int = 0
    clicks: int = 0
    impressions: int = 0


_COLUMNS = ", ".join(Bill._fields)
_SUMS = ("billed_micros", "waived_micros", "clicks", "impressions")
_sums_of = attrgetter(*_SUMS)
# Each wanted account's last row up to its day, or else its first.
_NEAREST = f"""
SELECT name, day, {_COLUMNS} FROM wanted JOIN ledger ON account = name AND date = coalesce(
    (SELECT max(date) FROM ledger WHERE account = name AND date <= day),
    (SELECT min(date) FROM ledger WHERE account = name)
)"""


def add(db: Transaction, more: Mapping[Budget, Bill]) -> None:
    """The database does the adding, so that the table's constraint checks the true sums."""
    rows = [
        _Row(*budget, own.budget_micros, own.budget_micros, *_sums_of(own))
        for budget, own in more.items()
    ]
    add_to(db, "ledger", "account, date", _SUMS, rows)


def set_budget(db: Transaction, budget: Budget, micros: int, until: str = ALL_TIME) -> None:
    """Set the budget from its date on. Earlier days keep theirs, for their late clicks."""
    db.insert("ledger", [_Row(*budget, budget_micros=micros, cap_micros=micros)], "DO NOTHING")
    db.run(
        "UPDATE ledger SET budget_micros = ?, "
        "cap_micros = CASE WHEN billed_micros > ? THEN billed_micros ELSE ? END "
        "WHERE account = ? AND date BETWEEN ? AND ?",
        *(micros, micros, micros, *budget, until),
    )


def bills(db: Transaction, budgets: Iterable[Budget]) -> dict[Budget, Bill]:
    """Return each budget's bill. A day with no row has the budget that was last set before it."""
    wanted, found = list(set(budgets)), {}
    for start in range(0, len(wanted), _BUDGETS_AT_ONCE):
        part = wanted[start : start + _BUDGETS_AT_ONCE]
        sql = f"WITH wanted (name, day) AS (VALUES {marks(2, len(part))}) {_NEAREST}"
        for account, day, *row in db.rows(sql, *chain.from_iterable(part)):
            nearest = Bill(*row)
            bill = nearest if nearest.date == day else Bill(day, nearest.budget_micros)
            found[Budget(account, day)] = bill
    return found


def todays_bills(
    db: Transaction, advertisers: Sequence[AdvertiserRow], now_s: float
) -> dict[str, Bill]:
    days = [Budget(row.id, row.day(now_s).date) for row in advertisers]
    found = bills(db, days)
    return {day.account: found[day] for day in days}


def statement(db: Transaction, account: str) -> list[Bill]:
    sql = f"SELECT {_COLUMNS} FROM ledger WHERE account = ? ORDER BY date"
    return [Bill(*row) for row in db.rows(sql, account)]


def billed_since(db: Transaction, date: str, totals: Sequence[str]) -> list[Total]:
    """Return every account's days from this date on, and these accounts of campaigns' totals."""
    sql = "SELECT account, date, billed_micros FROM ledger WHERE billed_micros > 0 AND"
    days = db.rows(f"{sql} date >= ? AND date < ?", date, ALL_TIME)
    named = rows_among(db, f"{sql} date = ? AND account IN", totals, ALL_TIME)
    return list(map(Total._make, (*days, *named)))

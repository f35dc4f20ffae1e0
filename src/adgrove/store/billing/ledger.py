"""The bill of each budget: see `budgets.payers`. Changes need a `books` transaction."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from adgrove.budgets.payers import ALL_TIME, Budget
from adgrove.store.backend import Transaction, add_to, marks, rows_among
from adgrove.store.catalog.items import AdvertiserRow

_ACCOUNTS_AT_ONCE = 400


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
# Each wanted account's last row up to a date, or else its first.
_NEAREST = f"""
SELECT account, {_COLUMNS} FROM wanted JOIN ledger ON account = name AND date = coalesce(
    (SELECT max(date) FROM ledger WHERE account = name AND date <= ?),
    (SELECT min(date) FROM ledger WHERE account = name)
)"""


def save(db: Transaction, stored: Mapping[Budget, Bill], now: Mapping[Budget, Bill]) -> None:
    """Add the differences, so that the table's constraint checks the true sums."""
    rows = [
        _Row(
            *budget,
            budget_micros=bill.budget_micros,
            cap_micros=bill.budget_micros,
            **{name: getattr(bill, name) - getattr(stored[budget], name) for name in _SUMS},
        )
        for budget, bill in now.items()
        if bill != stored[budget]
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
    by_date = defaultdict(list)
    for budget in set(budgets):
        by_date[budget.date].append(budget.account)
    found = {}
    for date, accounts in by_date.items():
        for start in range(0, len(accounts), _ACCOUNTS_AT_ONCE):
            part = accounts[start : start + _ACCOUNTS_AT_ONCE]
            sql = f"WITH wanted (name) AS (VALUES {marks(1, len(part))}) {_NEAREST}"
            for account, *row in db.rows(sql, *part, date):
                nearest = Bill(*row)
                bill = nearest if nearest.date == date else Bill(date, nearest.budget_micros)
                found[Budget(account, date)] = bill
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

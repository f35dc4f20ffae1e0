"""Putting in force the budgets that were set while the clock was ahead.

The ledger has each from a date that, with the clock put right, is still to come.
"""

from adgrove.budgets.payers import ALL_TIME, Budget
from adgrove.store.backend import Store, Transaction
from adgrove.store.billing import ledger
from adgrove.store.catalog import items
from adgrove.store.log.records import DAY_S
from adgrove.store.reporting.sums import utc_date


def bring_forward(store: Store, now_s: float) -> None:
    with store.read() as db:
        is_due = bool(_outdated(db, now_s))
    if is_due:
        with store.write("books") as db:
            for today, micros in _outdated(db, now_s).items():
                ledger.set_budget(db, today, micros, until=today.date)


def _outdated(db: Transaction, now_s: float) -> dict[Budget, int]:
    """An account's last row has the budget that was set last."""
    sql = (
        "SELECT account, date, budget_micros FROM ledger WHERE date > ? AND date < ? ORDER BY date"
    )
    recent = db.rows(sql, utc_date(int(now_s) // DAY_S - 1), ALL_TIME)
    todays = {row.id: row.day(now_s).date for row in items.advertisers(db)} if recent else {}
    wanted = {
        Budget(account, today): micros
        for account, date, micros in recent
        if date > (today := todays.get(account.partition("/")[0], date))
    }
    bills = ledger.bills(db, wanted)
    return {day: micros for day, micros in wanted.items() if micros != bills[day].budget_micros}

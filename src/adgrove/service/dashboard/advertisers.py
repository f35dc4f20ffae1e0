"""Advertisers: today's spend, each day's course, and statements."""

from itertools import accumulate
from typing import Any

from markupsafe import Markup
from msgspec import structs
from starlette.responses import Response

from adgrove.budgets.auction import FINISH
from adgrove.budgets.days import Day, day_named, zone_named
from adgrove.money import MICROS
from adgrove.reports import axes, charts
from adgrove.reports.charts import Point, Series
from adgrove.service.dashboard.visit import Visit
from adgrove.service.http.endpoints import query_of
from adgrove.service.selling.statement_routes import StatementQuery, get_statement
from adgrove.store.backend import Transaction
from adgrove.store.billing import ledger
from adgrove.store.catalog import items
from adgrove.store.rollups import summaries
from adgrove.store.rollups.tally import SPEND_SPAN_S

_MOST_POINTS = 96


async def overview(visit: Visit) -> Response:
    return await visit.show("advertisers.html", **await visit.worker.read(_overview, visit))


async def spend(visit: Visit, advertiser: str) -> Response:
    return await visit.show("advertiser.html", **await visit.worker.read(_spend, visit, advertiser))


async def statement(visit: Visit, advertiser: str) -> Response:
    query = structs.replace(query_of(StatementQuery, visit.request.scope), format="csv")
    return await get_statement(visit.worker, advertiser, query)


def _overview(db: Transaction, visit: Visit) -> dict[str, Any]:
    paged, now_s = visit.paged(items.advertisers(db), lambda row: row.id), visit.worker.clock()
    return {"paged": paged, "bills": ledger.todays_bills(db, paged.items, now_s)}


def _spend(db: Transaction, visit: Visit, advertiser: str) -> dict[str, Any]:
    row, now_s = items.advertiser(db, advertiser), visit.worker.clock()
    day = today = row.day(now_s)
    bills = {bill.date: bill for bill in ledger.statement(db, advertiser)}
    bills[today.date] = ledger.todays_bills(db, [row], now_s)[advertiser]
    if (date := visit.option("date")) in bills and date != today.date:
        day = day_named(date, row.settings.timezone)
    bill, steps = bills[day.date], summaries.spend_through_day(db, advertiser, day.date)
    is_kept = steps or not bill.clicks or day == today  # Old days keep only their totals.
    return {
        "row": row,
        "bill": bill,
        "is_today": day == today,
        "chart": is_kept and _chart(row, day, bill, steps, now_s),
        "paged": visit.paged(sorted(bills.values(), reverse=True), lambda bill: bill.date),
    }


def _chart(
    row: items.AdvertiserRow,
    day: Day,
    bill: ledger.Bill,
    steps: list[summaries.SpendPoint],
    now_s: float,
) -> Markup:
    budget, until_s = bill.budget_micros / MICROS, min(now_s, day.end_s)
    billed = _running([(s.start_s, s.billed_micros) for s in steps], day, until_s)
    series = [Series("Billed", billed)]
    if bill.waived_micros:
        waived = _running([(s.start_s, s.waived_micros) for s in steps], day, until_s)
        series.append(Series("Waived", waived))
    series.append(Series("Budget", [(day.start_s, budget), (day.end_s, budget)], "limit"))
    finish_s = day.start_s + FINISH * (day.end_s - day.start_s)
    series.append(Series("Even pace", [(day.start_s, 0), (finish_s, budget)], "guide"))
    x = axes.times(day.start_s, day.end_s, zone_named(row.settings.timezone))
    y = axes.numbers("Amount so far", charts.heights(series), "money")
    return charts.lines("Spend through the day", x, y, series)


def _running(steps: list[tuple[int, int]], day: Day, until_s: float) -> list[Point]:
    """Return the total so far. A click after midnight counts at the end of its ad's day."""
    totals = [0.0, *(micros / MICROS for micros in accumulate(step[1] for step in steps))]
    stride, points = len(steps) // _MOST_POINTS + 1, {day.start_s: 0.0}
    for first in range(0, len(steps), stride):
        last = min(first + stride, len(steps))
        start_s, end_s = steps[first][0], steps[last - 1][0] + SPEND_SPAN_S
        points[max(min(start_s, until_s), day.start_s)] = totals[first]
        points[max(min(end_s, until_s), day.start_s)] = totals[last]
    return list((points | {until_s: totals[-1]}).items())

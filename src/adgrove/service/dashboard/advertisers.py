"""Advertisers: today's spend, each day's course, and statements."""

from itertools import accumulate
from typing import Any

from markupsafe import Markup
from msgspec import structs
from starlette.responses import Response

from adgrove.budgets.auction import FINISH
from adgrove.budgets.days import Day, zone_named
from adgrove.money import MICROS
from adgrove.reports import axes, charts
from adgrove.reports.charts import Point, Series
from adgrove.service.dashboard import offer_lists
from adgrove.service.dashboard.visit import PageVisit
from adgrove.service.http.endpoints import query_of
from adgrove.service.selling.statement_routes import StatementQuery, get_statement
from adgrove.store.backend import Transaction
from adgrove.store.billing import ledger, past_days, statements
from adgrove.store.catalog import items
from adgrove.store.catalog.settings import AdvertiserSettings
from adgrove.store.reporting.sums import MONTH
from adgrove.store.rollups import summaries
from adgrove.store.rollups.tally import SPEND_SPAN_S

_MOST_POINTS = 96


async def overview(visit: PageVisit) -> Response:
    return await visit.show("advertisers.html", **await visit.worker.read(_overview, visit))


async def spend(visit: PageVisit, advertiser: str) -> Response:
    values = await visit.worker.read(_spend, visit, advertiser)
    values["lines"] = await offer_lists.with_reasons(visit.worker, values["lines"])
    return await visit.show("advertiser.html", **values)


async def statement(visit: PageVisit, advertiser: str) -> Response:
    query = structs.replace(query_of(StatementQuery, visit.request.scope), format="csv")
    return await get_statement(visit.worker, advertiser, query)


def _overview(db: Transaction, visit: PageVisit) -> dict[str, Any]:
    paged, now_s = visit.paged(items.advertisers(db), lambda row: row.id), visit.worker.clock()
    return {"paged": paged, "bills": ledger.todays_bills(db, paged.items, now_s)}


def _spend(db: Transaction, visit: PageVisit, advertiser: str) -> dict[str, Any]:
    row, now_s = items.advertiser(db, advertiser), visit.worker.clock()
    today = row.day(now_s)
    bills = {bill.date: bill for bill in ledger.statement(db, advertiser)}
    bills[today.date] = ledger.todays_bills(db, [row], now_s)[advertiser]
    bill = bills.get(visit.option("date"), bills[today.date])
    settings, day = past_days.as_it_began(db, row, bill.date)
    if is_today := bill.date == today.date:
        settings, day = structs.replace(settings, pacing=row.settings.pacing), today
    steps = summaries.spend_through_day(db, advertiser, day.date)
    is_kept = steps or not bill.billed_micros or is_today  # Old days keep only their totals.
    paged, lines = offer_lists.of_advertiser(db, visit, advertiser)
    credited = db.rows("SELECT DISTINCT date FROM credits WHERE advertiser = ?", advertiser)
    months = sorted(
        {date[:MONTH] for date in (*bills, *(own for (own,) in credited))}, reverse=True
    )
    month = visit.option("month") if visit.option("month") in months else bill.date[:MONTH]
    return {
        "row": row,
        "settings": settings,
        "bill": bill,
        "is_today": is_today,
        "chart": is_kept and _chart(settings, day, bill, steps, now_s),
        "paged": paged,
        "lines": lines,
        "months": months,
        "month": month,
        "statement": statements.statement(db, advertiser, *StatementQuery(month=month).span),
    }


def _chart(
    settings: AdvertiserSettings,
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
    if settings.pacing == "even":
        finish_s = day.start_s + FINISH * (day.end_s - day.start_s)
        series.append(Series("Even pace", [(day.start_s, 0), (finish_s, budget)], "guide"))
    x = axes.times(day.start_s, day.end_s, zone_named(settings.timezone))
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

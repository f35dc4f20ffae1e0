"""An advertiser's statement."""

import asyncio
from calendar import monthrange
from datetime import date
from typing import Annotated, Literal, Self

from msgspec import Meta, Struct, json, structs
from starlette.responses import Response

from adgrove.money import format_micros
from adgrove.service.http.api.catalog_messages import Dates
from adgrove.service.http.api.credit_routes import Credit, credit_answer
from adgrove.service.http.endpoints import Route
from adgrove.service.selling.sheets import csv_answer
from adgrove.service.worker import Worker
from adgrove.store.billing import statements
from adgrove.store.catalog.settings import Money

Month = Annotated[str, Meta(pattern=r"^[1-9][0-9]{3}-(0[1-9]|1[0-2])$", examples=["2030-12"])]


class StatementQuery(Dates):
    month: Month | None = None
    format: Literal["json", "csv"] = "json"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.month and (self.first or self.last):
            raise ValueError("Give either `month`, or `from` and `to`")

    @property
    def span(self) -> tuple[date | None, date | None]:
        if not self.month:
            return self.first, self.last
        year, month = map(int, self.month.split("-"))
        return date(year, month, 1), date(year, month, monthrange(year, month)[1])


class Charged(Struct):
    """`due` is `billed` less `credited`, in whole cents. The other amounts are exact."""

    billed: Money
    waived: Money
    clicks: int
    impressions: int
    credited: Money
    due: Money

    @classmethod
    def over(cls, days: list[statements.StatementDay]) -> Self:
        return cls(
            billed=format_micros(sum(day.bill.billed_micros for day in days)),
            waived=format_micros(sum(day.bill.waived_micros for day in days)),
            clicks=sum(day.bill.clicks for day in days),
            impressions=sum(day.bill.impressions for day in days),
            credited=format_micros(sum(day.credited_micros for day in days)),
            due=format_micros(sum(day.due_micros for day in days)),
        )


class DayBill(Charged):
    date: str
    budget: Money


class Statement(Struct):
    days: list[DayBill]
    credits: list[Credit]
    total: Charged


async def _statement(worker: Worker, advertiser: str, query: StatementQuery) -> Statement:
    found = await worker.read(statements.statement, advertiser, *query.span)
    days = [
        DayBill(
            **structs.asdict(Charged.over([day])),
            date=day.bill.date,
            budget=format_micros(day.bill.budget_micros),
        )
        for day in found.days
    ]
    return Statement(days, list(map(credit_answer, found.credits)), Charged.over(found.days))


async def get_statement(worker: Worker, advertiser: str, query: StatementQuery) -> Response:
    """Read an advertiser's bills and credits by day, with totals, even after it is deleted."""
    statement = await _statement(worker, advertiser, query)
    if query.format == "json":
        return Response(json.encode(statement), media_type="application/json")
    figures = Charged.__struct_fields__
    rows = [
        [advertiser, day.date, day.budget, *(getattr(day, name) for name in figures)]
        for day in statement.days
    ]
    if query.month:
        rows.append([advertiser, "Total", None, *structs.astuple(statement.total)])
    name = "-".join(filter(None, ("statement", advertiser, query.month)))
    columns = ("advertiser", "date", "budget", *figures)
    return await asyncio.to_thread(csv_answer, name, columns, rows, figures)


_PATH = "/v1/advertisers/{advertiser}/statement"
ROUTES = [Route("GET", _PATH, get_statement, sellers="by_path", answer=Statement)]

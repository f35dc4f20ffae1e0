"""The report, by any grouping and dates."""

from operator import attrgetter
from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, json
from starlette.responses import Response

from adgrove.money import format_micros
from adgrove.runtime.gil import giving_way
from adgrove.service.http.api.catalog_messages import Dates, Whose
from adgrove.service.http.endpoints import Route
from adgrove.service.selling.sheets import csv_answer
from adgrove.service.worker import Worker
from adgrove.store.backend import Transaction
from adgrove.store.catalog.settings import Money, Name
from adgrove.store.refusals import Refusal
from adgrove.store.reporting import grouping


class ReportQuery(Dates):
    by: Annotated[str, Meta(max_length=200, examples=["campaign,day"])] = ""
    format: Literal["json", "csv"] = "json"
    advertiser: Name | None = None
    campaign: Name | None = None
    placement: Name | None = None
    offer: Name | None = None

    @property
    def groups(self) -> list[str]:
        return list(dict.fromkeys(filter(None, map(str.strip, self.by.split(",")))))

    def scope(self, db: Transaction, seller: str | None) -> grouping.Scope:
        named = {"campaign": self.campaign, "placement": self.placement, "offer": self.offer}
        only = {field: name for field, name in named.items() if name}
        for field, name in only.items():
            if not name.isprintable():
                raise Refusal(f"The {field} has a character that cannot be printed.", field)
        if owner := Whose(self.advertiser).owner(db, seller):
            only["advertiser"] = owner
        return grouping.Scope(self.first, self.last, only)


class ReportRow(Struct, kw_only=True, gc=False):
    """It has the groups that were asked for. `billed` is before credits."""

    advertiser: str | UnsetType | None = UNSET
    campaign: str | UnsetType | None = UNSET
    placement: str | UnsetType | None = UNSET
    offer: str | UnsetType | None = UNSET
    keyword: str | UnsetType | None = UNSET
    day: str | UnsetType | None = UNSET
    shown: int
    confirmed: int
    clicks: int
    billed: Money
    credited: Money
    waived: Money
    purchases: int
    sales: Money
    return_on_spend: float | None


class ReportAnswer(Struct):
    rows: list[ReportRow]
    total: ReportRow


_FIGURES = ReportRow.__struct_fields__[len(grouping.GROUPS) :]


async def get_report(worker: Worker, query: ReportQuery, seller: str | None) -> Response:
    """Read what was shown, clicked, billed and sold, by any of advertiser, campaign, placement,
    offer, keyword and day."""
    by = query.groups
    await worker.update_rollups()

    def answer() -> Response:
        with worker.store.read_sorting() as db:
            scope = query.scope(db, seller)
            found, total = grouping.report(db, by, scope), grouping.total(db, scope)
        rows = [_row(by, row) for row in giving_way(found)]
        if query.format == "csv":
            columns = (*by, *_FIGURES)
            cells = list(map(attrgetter(*columns), giving_way(rows)))
            return csv_answer("report", columns, cells, _FIGURES)
        whole = ReportAnswer(rows, _row([], grouping.GroupedRow((), total)))
        return Response(json.encode(whole), media_type="application/json")

    return await worker.run_long(answer)


def _row(by: list[str], row: grouping.GroupedRow) -> ReportRow:
    figures = row.figures
    made = ReportRow(
        shown=figures.shown,
        confirmed=figures.confirmed,
        clicks=figures.clicks,
        billed=format_micros(figures.billed_micros),
        credited=format_micros(figures.credited_micros),
        waived=format_micros(figures.waived_micros),
        purchases=figures.purchases,
        sales=format_micros(figures.sales_micros),
        return_on_spend=figures.return_on_spend,
    )
    for group, name in zip(by, row.names, strict=True):
        setattr(made, group, name or None)
    return made


ROUTES = [Route("GET", "/v1/report", get_report, sellers="by_handler", answer=ReportAnswer)]

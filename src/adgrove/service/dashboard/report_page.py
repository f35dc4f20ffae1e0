"""The report, by any grouping and dates."""

from typing import Any

from starlette.responses import Response

from adgrove.service.access.seller_keys import as_told_to
from adgrove.service.dashboard.visit import PageVisit
from adgrove.service.selling.report_routes import ReportQuery, get_report
from adgrove.store.backend import Transaction
from adgrove.store.catalog.conversions import from_form
from adgrove.store.refusals import Refusal
from adgrove.store.reporting import grouping

_DATES = ("from", "to")
_FILTERS = ("advertiser", "campaign", "placement", "offer")


async def show(visit: PageVisit) -> Response:
    values: dict[str, Any] = {"by": _by(visit), "groups": grouping.GROUPS, "error": ""}
    values["filters"] = [name for name in _FILTERS if name != "advertiser" or not visit.seller]
    try:
        values |= await visit.worker.read(_rows, visit, _query(visit, "json"))
    except Refusal as error:
        message = str(as_told_to(visit.key, error))
        return await visit.show("figures.html", error.status, **values | {"error": message})
    return await visit.show("figures.html", **values)


async def download(visit: PageVisit) -> Response:
    return await get_report(visit.worker, _query(visit, "csv"), visit.seller)


def _by(visit: PageVisit) -> list[str]:
    chosen = ",".join(visit.request.query_params.getlist("by")).split(",")
    if "by" not in visit.request.query_params and "from" not in visit.request.query_params:
        return ["campaign" if visit.seller else "advertiser", "placement"]
    return [name for name in grouping.GROUPS if name in chosen]


def _query(visit: PageVisit, form: str) -> ReportQuery:
    given = {name: own for name in (*_DATES, *_FILTERS) if (own := visit.option(name).strip())}
    return from_form(ReportQuery, {**given, "by": ",".join(_by(visit)), "format": form})


def _rows(db: Transaction, visit: PageVisit, query: ReportQuery) -> dict[str, Any]:
    rows = query.rows(db, visit.seller)
    if (by := query.groups) != ["day"]:
        rows.sort(key=lambda row: (-row.figures.billed_micros, -row.figures.shown))
    paged = visit.paged(rows if by else [], lambda row: "")
    return {"paged": paged, "total": grouping.total(rows)}

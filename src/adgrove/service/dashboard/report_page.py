"""The report, by any grouping and dates."""

from typing import Any

from starlette.responses import Response

from adgrove.service.access.seller_keys import as_told_to
from adgrove.service.dashboard.visit import PAGE_SIZE, PageVisit
from adgrove.service.selling.report_routes import ReportQuery, get_report
from adgrove.store.catalog.conversions import from_form
from adgrove.store.refusals import Refusal
from adgrove.store.reporting import grouping

_DATES = ("from", "to")
_FILTERS = ("advertiser", "campaign", "placement", "offer")


async def show(visit: PageVisit) -> Response:
    values: dict[str, Any] = {"by": _by(visit), "groups": grouping.GROUPS, "error": ""}
    values["filters"] = [name for name in _FILTERS if name != "advertiser" or not visit.seller]
    try:
        values |= await visit.worker.run_long(_rows, visit, _query(visit, "json"))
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


def _rows(visit: PageVisit, query: ReportQuery) -> dict[str, Any]:
    by, skipped = query.groups, (visit.page_number - 1) * PAGE_SIZE
    with visit.worker.store.read_sorting() as db:
        scope = query.scope(db, visit.seller)
        rows, count = grouping.page(db, by, scope, skipped, PAGE_SIZE) if by else ([], 0)
        total = grouping.total(db, scope)
    return {"paged": visit.page_of(count)._replace(items=rows), "total": total}

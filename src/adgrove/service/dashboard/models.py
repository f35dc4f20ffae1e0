"""A placement's model versions, their quality, and rolling back."""

from typing import Any

from markupsafe import Markup
from starlette.responses import RedirectResponse, Response

from adgrove.reports import axes, charts
from adgrove.reports.charts import Bar, Series
from adgrove.service.dashboard.placements import learning
from adgrove.service.dashboard.visit import PageVisit, link, whole_number
from adgrove.store import versions
from adgrove.store.backend import Transaction
from adgrove.store.catalog import items
from adgrove.store.rollups import summaries

_VARIABLES_SHOWN = 10
_REFRESH_S = 3  # While a requested training is under way.


async def history(visit: PageVisit, placement: str) -> Response:
    values = await visit.worker.read(_history, visit, placement)
    page = await visit.show("models.html", **values)
    if values["training"].requested:
        page.headers["refresh"] = str(_REFRESH_S)
    return page


async def roll_back(visit: PageVisit, placement: str) -> Response:
    version = whole_number(visit.form.get("version", "")) or 0
    await visit.worker.change(versions.roll_back, placement, version)
    return visit.done("pinned", link("placements", placement, "models"))


async def unpin(visit: PageVisit, placement: str) -> Response:
    await visit.worker.change(versions.unpin, placement)
    return visit.done("unpinned", link("placements", placement, "models"))


async def train(visit: PageVisit, placement: str) -> Response:
    await visit.worker.change(versions.request_training, placement)
    return RedirectResponse(link("placements", placement, "models"), 303)


def _history(db: Transaction, visit: PageVisit, placement: str) -> dict[str, Any]:
    row, listed = items.placement(db, placement), versions.newest(db, placement)
    values: dict[str, Any] = {
        "row": row,
        "standing": learning(db, row),
        "training": versions.training(db, placement),
        "paged": visit.paged(listed, lambda own: str(own.version)),
        "chosen": None,
    }
    if number := whole_number(visit.option("version")) or row.model:
        chosen = versions.find(db, placement, number)
        served, drift = summaries.drift(db, placement, number)
        values |= {
            "chosen": chosen,
            "charts": [_importance(chosen.report), _calibration(chosen.report)],
            "served": served,
            "drift": [
                [variable, *(f"{own[kind]:,}" for kind in ("missing", "unseen"))]
                for variable, own in sorted(drift.items(), key=lambda d: -sum(d[1].values()))
            ],
        }
    return values


def _importance(report: versions.Report) -> Markup:
    ranked = sorted(report.importance.items(), key=lambda pair: -pair[1])[:_VARIABLES_SHOWN]
    rows = [Bar(name, f"{share:.1%}", share) for name, share in ranked if share > 0]
    if not rows:
        return Markup()
    return charts.bars("Important variables", "Share of the importance", rows, "rate")


def _calibration(report: versions.Report) -> Markup:
    if not report.calibration:
        return Markup()
    points = [(group.predicted, group.observed) for group in report.calibration]
    unit: axes.Unit = "rate" if report.predicts_clicks else "amount"
    what = "click rate" if report.predicts_clicks else "amount"
    x = axes.numbers(f"Predicted {what}", [predicted for predicted, _ in points], unit)
    series = [
        Series("Observed", points),
        Series("Perfect", [(x.low, x.low), (x.high, x.high)], "guide"),
    ]
    y = axes.numbers(f"Observed {what}", charts.heights(series), unit)
    return charts.lines("Calibration on held-out rows", x, y, series)

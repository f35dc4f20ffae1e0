"""The list of placements, and each one's results."""

import json
import shlex
from collections import defaultdict
from functools import partial
from typing import Any

from starlette.responses import Response

from adgrove.reports.charts import Numbers
from adgrove.service.dashboard import lift_panel, offer_lists
from adgrove.service.dashboard import period as recent
from adgrove.service.dashboard.visit import PageVisit, moment
from adgrove.service.deciding.decider import UNKNOWN
from adgrove.service.learning.schedule import FEWEST_NEW_DECISIONS
from adgrove.service.lift.placement_lift import lift_of
from adgrove.service.outcomes import EXPIRED_CLICKS, EXPIRED_REWARDS
from adgrove.store import versions
from adgrove.store.backend import Transaction
from adgrove.store.catalog import items
from adgrove.store.counters import counter
from adgrove.store.log.records import US
from adgrove.store.rollups import summaries
from adgrove.store.rollups.summaries import TrafficSums
from adgrove.store.rollups.traffic import ALL_OFFERS

_LOSSES = {
    EXPIRED_CLICKS: "Too late to count, after the click window: {:,}. You can lengthen it in "
    "the settings.",
    EXPIRED_REWARDS: "Too late to count, after the reward window: {:,}. You can lengthen it in "
    "the settings.",
    UNKNOWN: "Candidates that requests named and this placement lacks: {:,}. Each answer lists "
    "its own under “unknown”.",
}
_UNTRAINED = versions.Training().outcome


async def overview(visit: PageVisit) -> Response:
    return await visit.show("placements.html", **await visit.worker.read(_overview, visit))


async def results(visit: PageVisit, placement: str) -> Response:
    values = await visit.worker.read(_results, visit, placement)
    values["lines"] = await offer_lists.with_reasons(visit.worker, values["lines"])
    return await visit.show("placement.html", **values)


def learning(db: Transaction, row: items.PlacementRow) -> str:
    """Say where learning stands."""
    if row.model:
        live = versions.find(db, row.id, row.model)
        origin = f"trained on {live.report.rows:,} rows" if live.source == "trained" else "uploaded"
        pinned = " It is pinned, so training will not replace it." if row.pinned else ""
        made = moment(live.created_us / US)
        return f"Model version {row.model} is live, {origin} at {made}.{pinned}"
    start = (
        "There is no model yet, so every visitor is treated alike, by each offer's results so far."
    )
    if (outcome := versions.training(db, row.id).outcome) != _UNTRAINED:
        return f"{start} {outcome}"
    return f"{start} The first is trained after {FEWEST_NEW_DECISIONS} decisions and an outcome."


def _losses(db: Transaction, placement: str) -> list[str]:
    counts = {name: counter(db, name, placement) for name in _LOSSES}
    return [_LOSSES[name].format(count) for name, count in counts.items() if count]


def _overview(db: Transaction, visit: PageVisit) -> dict[str, Any]:
    paged = visit.paged(items.placements(db), lambda row: row.id)
    lifts = {row.id: lift_of(db, row.id) for row in paged.items}
    return {
        "paged": paged,
        "lifts": lifts,
        "measures": lift_panel.MEASURES,
        "rivals": lift_panel.RIVALS,
        "commands": _first_steps(visit),
    }


def _results(db: Transaction, visit: PageVisit, placement: str) -> dict[str, Any]:
    row, periods = items.placement(db, placement), recent.periods(db, placement)
    period = periods.get(visit.option("last")) or recent.most_telling(periods)
    busiest = summaries.busiest_offers(db, placement, period.steps) if period else {}
    paged, lines = offer_lists.of_placement(db, visit, placement, busiest)
    names, charts = [line.row.id for line in lines], []
    totals = defaultdict[str, TrafficSums](TrafficSums)
    if period:
        totals.update(summaries.traffic_over(db, placement, period.steps, [ALL_OFFERS, *names]))
        # A search in the list also picks the offers to draw.
        drawn = [name for name in names if name in totals] if visit.option("find") else [*busiest]
        charts = recent.charts_of(db, row, period, drawn, partial(_numbers, visit))
    return {
        "row": row,
        "is_paid": items.has_paid_offers(db, placement) or totals[ALL_OFFERS].billed_micros > 0,
        "standing": learning(db, row),
        "losses": _losses(db, placement),
        **lift_panel.values(db, row),
        "periods": periods,
        "period": period,
        "charts": charts,
        "command": _script(visit, _decide(visit, placement)),
        "paged": paged,
        "lines": lines,
        "totals": totals,
    }


def _numbers(visit: PageVisit, chart: str) -> Numbers:
    """A refresh would fold the table again, so unfolding it stops the refreshing."""
    if visit.option("live"):
        return Numbers(link=visit.here(live=None, numbers=chart) + "#over-time")
    return Numbers(is_open=visit.option("numbers") == chart)


def _first_steps(visit: PageVisit) -> str:
    offers = (f"placements/home/offers/{offer}" for offer in ("shoes", "hats"))
    puts = [_curl(visit, "PUT", path, "{}", "ADMIN") for path in ("placements/home", *offers)]
    return _script(visit, *puts, _decide(visit, "home"))


def _script(visit: PageVisit, *commands: str) -> str:
    keys = [f"source {shlex.quote(str(visit.keys.file.absolute()))}"] if visit.keys.file else []
    return "\n".join([*keys, *commands])


def _decide(visit: PageVisit, placement: str) -> str:
    body = json.dumps({"placement": placement, "context": {"country": "FR"}}, ensure_ascii=False)
    return _curl(visit, "POST", "decisions", body, "API")


def _curl(visit: PageVisit, method: str, path: str, body: str, key: str) -> str:
    """The key stays out of the page: the shell fills it in."""
    base = visit.request.base_url.replace(scheme="https" if visit.is_https else "http")
    return (
        f"curl -X {method} {shlex.quote(f'{base}v1/{path}')} "
        f'-H "Authorization: Bearer $ADGROVE_{key}_KEY" -d {shlex.quote(body)}'
    )

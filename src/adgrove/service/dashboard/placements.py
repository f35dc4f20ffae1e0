"""The list of placements, and each one's results."""

import json
import shlex
from collections.abc import Iterable, Mapping
from typing import Any

from starlette.responses import Response

from adgrove.engine.reasons import Reason
from adgrove.money import format_rounded, to_micros
from adgrove.service.dashboard import lift_panel
from adgrove.service.dashboard import period as recent
from adgrove.service.dashboard.visit import Visit, moment
from adgrove.service.learning.schedule import FEWEST_NEW_DECISIONS
from adgrove.service.lift.results import lift_of
from adgrove.service.worker import EXPIRED_CLICKS, EXPIRED_REWARDS
from adgrove.store import versions
from adgrove.store.backend import Transaction
from adgrove.store.catalog import items
from adgrove.store.catalog.settings import OfferSettings
from adgrove.store.counters import counter
from adgrove.store.log.records import US
from adgrove.store.rollups import summaries
from adgrove.store.rollups.tally import ALL_OFFERS

# The reasons that hold whoever the visitor is.
_STATES = {
    Reason.PAUSED: "paused",
    Reason.NOT_STARTED: "not started",
    Reason.ENDED: "ended",
    Reason.ADVERTISER_INACTIVE: "advertiser paused",
    Reason.CAMPAIGN_PAUSED: "campaign paused",
    Reason.CAMPAIGN_NOT_STARTED: "campaign not started",
    Reason.CAMPAIGN_ENDED: "campaign ended",
    Reason.TOTAL_BUDGET_SPENT: "campaign spent",
}
_UNTRAINED = versions.Training().outcome


async def overview(visit: Visit) -> Response:
    return await visit.show("placements.html", **await visit.worker.read(_overview, visit))


async def results(visit: Visit, placement: str) -> Response:
    values = await visit.worker.read(_results, visit, placement)
    reasons = await visit.worker.reasons(placement, list(values["offers"]))
    states = {name: _STATES.get(reason, "") for name, reason in reasons.items()}
    return await visit.show("placement.html", states=states, **values)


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


def _too_late(db: Transaction, placement: str) -> str:
    clicks, rewards = (counter(db, name, placement) for name in (EXPIRED_CLICKS, EXPIRED_REWARDS))
    if not (clicks or rewards):
        return ""
    return (
        f"Too late to count: {clicks:,} after the click window, and {rewards:,} after the reward "
        "window. You can lengthen either in the settings."
    )


def _overview(db: Transaction, visit: Visit) -> dict[str, Any]:
    paged = visit.paged(items.placements(db), lambda row: row.id)
    lifts = {row.id: lift_of(db, row.id) for row in paged.items}
    return {
        "paged": paged,
        "lifts": lifts,
        "measures": lift_panel.MEASURES,
        "rivals": lift_panel.RIVALS,
        "commands": _first_steps(visit),
    }


def _results(db: Transaction, visit: Visit, placement: str) -> dict[str, Any]:
    row = items.placement(db, placement)
    is_paid = items.has_paid_offers(db, placement)
    periods = recent.periods(db, placement)
    period = periods.get(visit.option("last")) or recent.most_telling(periods)
    shown = summaries.shown_by_offer(db, placement, period.steps) if period else {}
    shown = {offer: count for offer, count in shown.items() if count and offer != ALL_OFFERS}
    values: dict[str, Any] = {
        "row": row,
        "is_paid": is_paid,
        "standing": learning(db, row),
        "too_late": _too_late(db, placement),
        **lift_panel.values(db, row, is_paid),
        "periods": periods,
        "period": period,
        "command": _script(visit, _decide(visit, placement)),
        **_offers(db, visit, placement, period, shown),
    }
    if period:
        points = summaries.traffic_at(db, placement, period.steps, [ALL_OFFERS])
        # A search in the list below also picks the offers to draw.
        listed = values["paged"].items if visit.option("find") else _by_traffic(shown, shown)
        drawn = [offer for offer in listed if offer in shown]
        values["charts"] = [
            recent.reward_chart(period, points, row.settings.goal),
            drawn and recent.share_chart(db, placement, period, drawn, len(shown)),
            recent.traffic_chart(period, points),
        ]
    return values


def _offers(
    db: Transaction,
    visit: Visit,
    placement: str,
    period: recent.Period | None,
    shown: Mapping[str, int],
) -> dict[str, Any]:
    paged = visit.paged(_by_traffic(items.offer_ids(db, placement), shown), str)
    names = [ALL_OFFERS, *paged.items]
    points = summaries.traffic_at(db, placement, period.steps, names) if period else []
    listed = [items.listing(db, placement, name) for name in paged.items]
    offers = {row.id: row.settings for row in listed}
    return {
        "paged": paged,
        "offers": offers,
        "campaigns": {row.id: row.campaign for row in listed},
        "bids": {name: _bids(settings) for name, settings in offers.items()},
        "totals": recent.totals(points),
        "all_shown": sum(shown.values()),
    }


def _by_traffic(offers: Iterable[str], shown: Mapping[str, int]) -> list[str]:
    return sorted(offers, key=lambda offer: (-shown.get(offer, 0), offer))


def _bids(settings: OfferSettings) -> str:
    flat = [format_rounded(to_micros(settings.bid))] if settings.bid else []
    count = len(settings.bids or {})
    return " + ".join(flat + [f"{count:,} keyword{'s' * (count > 1)}"] * bool(count))


def _first_steps(visit: Visit) -> str:
    offers = (f"placements/home/offers/{offer}" for offer in ("shoes", "hats"))
    puts = [_curl(visit, "PUT", path, "{}", "ADMIN") for path in ("placements/home", *offers)]
    return _script(visit, *puts, _decide(visit, "home"))


def _script(visit: Visit, *commands: str) -> str:
    keys = [f"source {shlex.quote(str(visit.keys.file.absolute()))}"] if visit.keys.file else []
    return "\n".join([*keys, *commands])


def _decide(visit: Visit, placement: str) -> str:
    body = json.dumps({"placement": placement, "context": {"country": "FR"}}, ensure_ascii=False)
    return _curl(visit, "POST", "decisions", body, "API")


def _curl(visit: Visit, method: str, path: str, body: str, key: str) -> str:
    """The key stays out of the page: the shell fills it in."""
    base = visit.request.base_url.replace(scheme="https" if visit.is_https else "http")
    return (
        f"curl -X {method} {shlex.quote(f'{base}v1/{path}')} "
        f'-H "Authorization: Bearer $ADGROVE_{key}_KEY" -d {shlex.quote(body)}'
    )

"""The list of campaigns, and each one's budgets and offers."""

from typing import Any

from starlette.responses import Response

from adgrove.money import format_rounded, to_micros
from adgrove.service.dashboard.visit import PageVisit
from adgrove.service.http.api.campaign_routes import with_bills
from adgrove.store.backend import Transaction
from adgrove.store.catalog import browsing, items
from adgrove.store.catalog.flights import flight
from adgrove.store.catalog.settings import CampaignSettings


async def overview(visit: PageVisit) -> Response:
    return await visit.show("managing/campaigns.html", **await visit.worker.read(_overview, visit))


async def offers(visit: PageVisit, campaign: str) -> Response:
    values = await visit.worker.read(_offers, visit, campaign)
    return await visit.show("managing/campaign.html", **values)


def _overview(db: Transaction, visit: PageVisit) -> dict[str, Any]:
    advertiser, now_s = visit.option("advertiser"), visit.worker.clock()
    if advertiser:
        items.advertiser(db, advertiser)
    paged = visit.paged_rows(db, browsing.campaigns_of(advertiser))
    rows = [items.campaign(db, name) for (name,) in paged.items]
    return {
        "paged": paged,
        "campaigns": with_bills(db, rows, now_s),
        "states": {row.id: _state(db, row.settings, now_s) for row in rows},
        "amount": _amount,
    }


def _offers(db: Transaction, visit: PageVisit, name: str) -> dict[str, Any]:
    row, now_s = items.campaign(db, name), visit.worker.clock()
    paged = visit.paged_rows(db, browsing.offers_of_campaign(name))
    found = items.offers_among(db, name, "", [offer for (offer,) in paged.items])
    return {
        "campaign": with_bills(db, [row], now_s)[0],
        "state": _state(db, row.settings, now_s),
        "paged": paged,
        "offers": {offer: found[offer] for (offer,) in paged.items},
        "amount": _amount,
    }


def _state(db: Transaction, campaign: CampaignSettings, now_s: float) -> str:
    advertiser = items.advertiser(db, campaign.advertiser).settings
    starts_s, ends_s = flight(campaign, advertiser.timezone)
    states = {
        "paused": campaign.paused,
        "advertiser paused": advertiser.paused,
        "not started": now_s < starts_s,
        "ended": now_s >= ends_s,
        "in no placement": not campaign.placements,
    }
    return next((state for state, holds in states.items() if holds), "")


def _amount(text: str | None) -> str:
    return "none" if text is None else format_rounded(to_micros(text))

"""Campaigns and their offers."""

from typing import Self

from msgspec import Struct, structs

from adgrove.budgets.payers import budgets_of
from adgrove.money import format_micros
from adgrove.service.http.api.catalog_messages import Deleted, Whose
from adgrove.service.http.api.catalog_routes import MAX_OFFER_BYTES
from adgrove.service.http.api.edits import Edits
from adgrove.service.http.endpoints import Route
from adgrove.service.worker import Worker
from adgrove.store.backend import Transaction
from adgrove.store.billing import ledger
from adgrove.store.catalog import campaigns, items
from adgrove.store.catalog.settings import CampaignOfferSettings, CampaignSettings, Money
from adgrove.store.refusals import NotFound


class Campaign(CampaignSettings, frozen=True, kw_only=True):
    """Its bills, before credits: on its advertiser's present `date`, and in all."""

    id: str
    date: str
    billed_today: Money
    waived_today: Money
    billed_total: Money
    waived_total: Money

    @classmethod
    def of(cls, row: items.CampaignRow, today: ledger.Bill, total: ledger.Bill) -> Self:
        return cls(
            **structs.asdict(row.settings),
            id=row.id,
            date=today.date,
            billed_today=format_micros(today.billed_micros),
            waived_today=format_micros(today.waived_micros),
            billed_total=format_micros(total.billed_micros),
            waived_total=format_micros(total.waived_micros),
        )


class CampaignOffer(CampaignOfferSettings, frozen=True, kw_only=True):
    id: str

    @classmethod
    def of(cls, name: str, settings: CampaignOfferSettings) -> Self:
        return cls(**structs.asdict(settings), id=name)


class Campaigns(Struct):
    campaigns: list[Campaign]


class CampaignOffers(Struct):
    offers: list[CampaignOffer]


# Left out, `charge` must not go back to `click`, since that would change what every bid means.
_EDITS = Edits(CampaignSettings, Campaign, kept=("charge",))
_OFFER_EDITS = Edits(CampaignOfferSettings, CampaignOffer)


async def list_campaigns(worker: Worker, query: Whose, seller: str | None) -> Campaigns:
    """List the campaigns, or one advertiser's."""

    def read(db: Transaction) -> list[Campaign]:
        if (owner := query.owner(db, seller)) is None:
            return with_bills(db, items.campaigns(db), now_s)
        return with_bills(db, items.campaigns(db, "advertiser = ? AND deleted = 0", owner), now_s)

    now_s = worker.clock()
    return Campaigns(await worker.read(read))


async def get_campaign(worker: Worker, campaign: str, seller: str | None = None) -> Campaign:
    """Read a campaign and its bills."""
    now_s = worker.clock()
    return await worker.read(lambda db: with_bills(db, [_visible(db, campaign, seller)], now_s)[0])


async def put_campaign(worker: Worker, campaign: str, body: Struct) -> Campaign:
    """Create a campaign or replace its settings. Its offers and bills stay, and so does its
    `charge` unless that is given."""

    def put(db: Transaction) -> None:
        found = items.campaigns(db, "id = ? AND deleted = 0", campaign)
        settings = _EDITS.applied(body, campaign, found[0].settings if found else None)
        campaigns.put(db, campaign, settings, worker.clock())

    await worker.change(put)
    return await get_campaign(worker, campaign)


async def patch_campaign(worker: Worker, campaign: str, body: Struct) -> Campaign:
    """Change only the fields given."""

    def patch(db: Transaction) -> None:
        settings = _EDITS.applied(body, campaign, items.campaign(db, campaign).settings)
        campaigns.put(db, campaign, settings, worker.clock())

    await worker.change(patch)
    return await get_campaign(worker, campaign)


async def pause_campaign(worker: Worker, campaign: str) -> Campaign:
    """Stop showing a campaign's offers."""
    await worker.change(campaigns.pause, campaign, True, worker.clock())
    return await get_campaign(worker, campaign)


async def resume_campaign(worker: Worker, campaign: str) -> Campaign:
    """Show a campaign's offers again."""
    await worker.change(campaigns.pause, campaign, False, worker.clock())
    return await get_campaign(worker, campaign)


async def delete_campaign(worker: Worker, campaign: str) -> Deleted:
    """Delete a campaign and its offers. Its bills stay."""
    await worker.change(campaigns.delete, campaign)
    return Deleted(campaign)


async def list_campaign_offers(worker: Worker, campaign: str, seller: str | None) -> CampaignOffers:
    """List a campaign's offers."""

    def read(db: Transaction) -> list[CampaignOffer]:
        offers = items.campaign_offers(db, _visible(db, campaign, seller).id)
        return [CampaignOffer.of(name, settings) for name, settings in offers.items()]

    return CampaignOffers(await worker.read(read))


async def get_campaign_offer(
    worker: Worker, campaign: str, offer: str, seller: str | None = None
) -> CampaignOffer:
    """Read a campaign's offer."""
    await worker.read(_visible, campaign, seller)
    return CampaignOffer.of(offer, await worker.read(items.campaign_offer, campaign, offer))


async def put_campaign_offer(
    worker: Worker, campaign: str, offer: str, body: Struct
) -> CampaignOffer:
    """Create or replace an offer, for all of the campaign's placements."""
    settings = _OFFER_EDITS.applied(body, offer, None)
    await worker.change(campaigns.put_offer, campaign, offer, settings)
    return CampaignOffer.of(offer, settings)


async def patch_campaign_offer(
    worker: Worker, campaign: str, offer: str, body: Struct
) -> CampaignOffer:
    """Change only the fields given. Each is replaced whole, `bids` too."""

    def patch(db: Transaction) -> None:
        old = items.campaign_offer(db, campaign, offer)
        campaigns.put_offer(db, campaign, offer, _OFFER_EDITS.applied(body, offer, old))

    await worker.change(patch)
    return await get_campaign_offer(worker, campaign, offer)


async def pause_campaign_offer(worker: Worker, campaign: str, offer: str) -> CampaignOffer:
    """Stop showing an offer for this campaign."""
    await worker.change(campaigns.pause_offer, campaign, offer, True)
    return await get_campaign_offer(worker, campaign, offer)


async def resume_campaign_offer(worker: Worker, campaign: str, offer: str) -> CampaignOffer:
    """Show an offer for this campaign again."""
    await worker.change(campaigns.pause_offer, campaign, offer, False)
    return await get_campaign_offer(worker, campaign, offer)


async def delete_campaign_offer(worker: Worker, campaign: str, offer: str) -> Deleted:
    """Take an offer out of a campaign. Ads already shown are still billed."""
    await worker.change(campaigns.delete_offer, campaign, offer)
    return Deleted(offer)


def _visible(db: Transaction, campaign: str, seller: str | None) -> items.CampaignRow:
    if seller not in (None, (row := items.campaign(db, campaign)).settings.advertiser):
        raise NotFound("There is no such campaign.", "campaign")
    return row


def with_bills(db: Transaction, rows: list[items.CampaignRow], now_s: float) -> list[Campaign]:
    owners = [row.settings.advertiser for row in rows]
    dates = {name: items.advertiser(db, name).day(now_s).date for name in set(owners)}
    budgets = [
        budgets_of(owner, row.id, dates[owner])[1:] for owner, row in zip(owners, rows, strict=True)
    ]
    bills = ledger.bills(db, (budget for own in budgets for budget in own))
    return [
        Campaign.of(row, bills[today], bills[total])
        for row, (today, total) in zip(rows, budgets, strict=True)
    ]


_ONE = "/v1/campaigns/{campaign}"
_OFFER = _ONE + "/offers/{offer}"
_MOST = MAX_OFFER_BYTES
ROUTES = [
    Route("GET", "/v1/campaigns", list_campaigns, sellers="by_handler"),
    Route("PUT", _ONE, put_campaign, max_body_bytes=_MOST, body=_EDITS.put),
    Route("PATCH", _ONE, patch_campaign, max_body_bytes=_MOST, body=_EDITS.patch),
    Route("GET", _ONE, get_campaign, sellers="by_handler"),
    Route("DELETE", _ONE, delete_campaign),
    Route("POST", f"{_ONE}/pause", pause_campaign),
    Route("POST", f"{_ONE}/resume", resume_campaign),
    Route("GET", f"{_ONE}/offers", list_campaign_offers, sellers="by_handler"),
    Route("PUT", _OFFER, put_campaign_offer, max_body_bytes=_MOST, body=_OFFER_EDITS.put),
    Route("PATCH", _OFFER, patch_campaign_offer, max_body_bytes=_MOST, body=_OFFER_EDITS.patch),
    Route("GET", _OFFER, get_campaign_offer, sellers="by_handler"),
    Route("DELETE", _OFFER, delete_campaign_offer),
    Route("POST", f"{_OFFER}/pause", pause_campaign_offer),
    Route("POST", f"{_OFFER}/resume", resume_campaign_offer),
]

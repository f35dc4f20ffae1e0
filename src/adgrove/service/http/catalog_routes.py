"""Advertisers, placements and offers."""

from msgspec import Struct, structs

from adgrove.money import format_micros
from adgrove.service.http.endpoints import Route
from adgrove.service.worker import Worker
from adgrove.store.backend import Transaction
from adgrove.store.billing import ledger
from adgrove.store.catalog import changes, items
from adgrove.store.catalog.settings import (
    AdvertiserSettings,
    Money,
    OfferSettings,
    PlacementSettings,
)

MAX_OFFER_BYTES = 32 << 20


class Advertiser(AdvertiserSettings, frozen=True, kw_only=True):
    """Clicks cost `served_today` in all, of which `waived_today` came beyond the budget."""

    id: str
    date: str
    billed_today: Money
    waived_today: Money
    served_today: Money
    clicks_today: int


class Placement(PlacementSettings, frozen=True, kw_only=True):
    id: str
    model_version: int
    model_pinned: bool


class Offer(OfferSettings, frozen=True, kw_only=True):
    id: str


class DayBill(Struct):
    date: str
    budget: Money
    billed: Money
    waived: Money
    clicks: int


class Advertisers(Struct):
    advertisers: list[Advertiser]


class Placements(Struct):
    placements: list[Placement]


class Offers(Struct):
    offers: list[Offer]


class Statement(Struct):
    days: list[DayBill]


class Deleted(Struct):
    deleted: str


async def list_advertisers(worker: Worker) -> Advertisers:
    """List the advertisers."""
    return Advertisers(
        await worker.read(lambda db: _billed(db, items.advertisers(db), worker.clock()))
    )


async def get_advertiser(worker: Worker, advertiser: str) -> Advertiser:
    """Read an advertiser and today's bill."""
    now_s = worker.clock()
    return await worker.read(lambda db: _billed(db, [items.advertiser(db, advertiser)], now_s)[0])


async def put_advertiser(worker: Worker, advertiser: str, body: AdvertiserSettings) -> Advertiser:
    """Create or replace an advertiser. Today's bill stays."""
    await worker.change(changes.put_advertiser, advertiser, body, worker.clock())
    return await get_advertiser(worker, advertiser)


async def pause_advertiser(worker: Worker, advertiser: str) -> Advertiser:
    """Stop showing an advertiser's offers."""
    await worker.change(changes.pause_advertiser, advertiser, True)
    return await get_advertiser(worker, advertiser)


async def resume_advertiser(worker: Worker, advertiser: str) -> Advertiser:
    """Show an advertiser's offers again."""
    await worker.change(changes.pause_advertiser, advertiser, False)
    return await get_advertiser(worker, advertiser)


async def delete_advertiser(worker: Worker, advertiser: str) -> Deleted:
    """Delete an advertiser and its offers. Its bills stay."""
    await worker.change(changes.delete_advertiser, advertiser)
    return Deleted(advertiser)


async def get_statement(worker: Worker, advertiser: str) -> Statement:
    """Read an advertiser's bill for each day, even after it is deleted."""
    await worker.read(items.advertiser, advertiser, True)
    bills = await worker.read(ledger.statement, advertiser)
    return Statement([_day_bill(bill) for bill in bills])


async def list_placements(worker: Worker) -> Placements:
    """List the placements."""
    return Placements(list(map(_placement, await worker.read(items.placements))))


async def get_placement(worker: Worker, placement: str) -> Placement:
    """Read a placement's settings."""
    return _placement(await worker.read(items.placement, placement))


async def put_placement(worker: Worker, placement: str, body: PlacementSettings) -> Placement:
    """Create a placement or replace its settings. Its offers and its model stay."""
    await worker.change(changes.put_placement, placement, body)
    return await get_placement(worker, placement)


async def pause_placement(worker: Worker, placement: str) -> Placement:
    """Answer a placement's decisions with no offers."""
    await worker.change(changes.pause_placement, placement, True)
    return await get_placement(worker, placement)


async def resume_placement(worker: Worker, placement: str) -> Placement:
    """Show a placement's offers again."""
    await worker.change(changes.pause_placement, placement, False)
    return await get_placement(worker, placement)


async def delete_placement(worker: Worker, placement: str) -> Deleted:
    """Delete a placement and its offers. Its log stays."""
    await worker.change(changes.delete_placement, placement)
    return Deleted(placement)


async def list_offers(worker: Worker, placement: str) -> Offers:
    """List a placement's offers."""
    await worker.read(items.placement, placement)
    return Offers(await worker.read(lambda db: list(map(_offer, items.offers_of(db, placement)))))


async def get_offer(worker: Worker, placement: str, offer: str) -> Offer:
    """Read an offer."""
    return _offer(await worker.read(items.offer, placement, offer))


async def put_offer(worker: Worker, placement: str, offer: str, body: OfferSettings) -> Offer:
    """Create or replace an offer. With no advertiser it is a free house offer."""
    await worker.change(changes.put_offer, placement, offer, body)
    return Offer(**structs.asdict(body), id=offer)


async def pause_offer(worker: Worker, placement: str, offer: str) -> Offer:
    """Stop showing an offer."""
    await worker.change(changes.pause_offer, placement, offer, True)
    return await get_offer(worker, placement, offer)


async def resume_offer(worker: Worker, placement: str, offer: str) -> Offer:
    """Show an offer again."""
    await worker.change(changes.pause_offer, placement, offer, False)
    return await get_offer(worker, placement, offer)


async def delete_offer(worker: Worker, placement: str, offer: str) -> Deleted:
    """Delete an offer. Clicks on what was already shown still count."""
    await worker.change(changes.delete_offer, placement, offer)
    return Deleted(offer)


def _billed(db: Transaction, rows: list[items.AdvertiserRow], now_s: float) -> list[Advertiser]:
    bills = ledger.todays_bills(db, rows, now_s)
    return [_advertiser(row, bills[row.id]) for row in rows]


def _advertiser(row: items.AdvertiserRow, bill: ledger.Bill) -> Advertiser:
    return Advertiser(
        **structs.asdict(row.settings),
        id=row.id,
        date=bill.date,
        billed_today=format_micros(bill.billed_micros),
        waived_today=format_micros(bill.waived_micros),
        served_today=format_micros(bill.billed_micros + bill.waived_micros),
        clicks_today=bill.clicks,
    )


def _day_bill(bill: ledger.Bill) -> DayBill:
    budget, billed, waived = map(format_micros, bill[1:4])
    return DayBill(bill.date, budget, billed, waived, bill.clicks)


def _placement(row: items.PlacementRow) -> Placement:
    settings = structs.asdict(row.settings)
    return Placement(**settings, id=row.id, model_version=row.model, model_pinned=row.pinned)


def _offer(row: items.OfferRow) -> Offer:
    return Offer(**structs.asdict(row.settings), id=row.id)


_ADVERTISER = "/v1/advertisers/{advertiser}"
PLACEMENT = "/v1/placements/{placement}"
_OFFER = PLACEMENT + "/offers/{offer}"
ROUTES = [
    Route("GET", "/v1/advertisers", list_advertisers),
    Route("PUT", _ADVERTISER, put_advertiser),
    Route("GET", _ADVERTISER, get_advertiser),
    Route("DELETE", _ADVERTISER, delete_advertiser),
    Route("POST", f"{_ADVERTISER}/pause", pause_advertiser),
    Route("POST", f"{_ADVERTISER}/resume", resume_advertiser),
    Route("GET", f"{_ADVERTISER}/statement", get_statement),
    Route("GET", "/v1/placements", list_placements),
    Route("PUT", PLACEMENT, put_placement),
    Route("GET", PLACEMENT, get_placement),
    Route("DELETE", PLACEMENT, delete_placement),
    Route("POST", f"{PLACEMENT}/pause", pause_placement),
    Route("POST", f"{PLACEMENT}/resume", resume_placement),
    Route("GET", f"{PLACEMENT}/offers", list_offers),
    Route("PUT", _OFFER, put_offer, max_body_bytes=MAX_OFFER_BYTES),
    Route("GET", _OFFER, get_offer),
    Route("DELETE", _OFFER, delete_offer),
    Route("POST", f"{_OFFER}/pause", pause_offer),
    Route("POST", f"{_OFFER}/resume", resume_offer),
]

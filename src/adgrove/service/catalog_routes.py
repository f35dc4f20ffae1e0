"""Advertisers, placements and offers."""

from msgspec import Struct, structs

from adgrove.money import format_micros
from adgrove.service.endpoints import Route
from adgrove.service.node import Node
from adgrove.store import catalog, changes, ledger
from adgrove.store.backend import Transaction
from adgrove.store.settings import AdvertiserSettings, Money, OfferSettings, PlacementSettings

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


async def list_advertisers(node: Node) -> Advertisers:
    """List the advertisers."""
    return Advertisers(
        await node.read(lambda db: _billed(db, catalog.advertisers(db), node.clock()))
    )


async def get_advertiser(node: Node, advertiser: str) -> Advertiser:
    """Read an advertiser and today's bill."""
    now_s = node.clock()
    return await node.read(lambda db: _billed(db, [catalog.advertiser(db, advertiser)], now_s)[0])


async def put_advertiser(node: Node, advertiser: str, body: AdvertiserSettings) -> Advertiser:
    """Create or replace an advertiser. Today's bill stays."""
    await node.change(changes.put_advertiser, advertiser, body, node.clock())
    return await get_advertiser(node, advertiser)


async def pause_advertiser(node: Node, advertiser: str) -> Advertiser:
    """Stop showing an advertiser's offers."""
    await node.change(changes.pause_advertiser, advertiser, True)
    return await get_advertiser(node, advertiser)


async def resume_advertiser(node: Node, advertiser: str) -> Advertiser:
    """Show an advertiser's offers again."""
    await node.change(changes.pause_advertiser, advertiser, False)
    return await get_advertiser(node, advertiser)


async def delete_advertiser(node: Node, advertiser: str) -> Deleted:
    """Delete an advertiser and its offers. Its bills stay."""
    await node.change(changes.delete_advertiser, advertiser)
    return Deleted(advertiser)


async def get_statement(node: Node, advertiser: str) -> Statement:
    """Read an advertiser's bill for each day, even after it is deleted."""
    await node.read(catalog.advertiser, advertiser, True)
    bills = await node.read(ledger.statement, advertiser)
    return Statement([_day_bill(bill) for bill in bills])


async def list_placements(node: Node) -> Placements:
    """List the placements."""
    return Placements(list(map(_placement, await node.read(catalog.placements))))


async def get_placement(node: Node, placement: str) -> Placement:
    """Read a placement's settings."""
    return _placement(await node.read(catalog.placement, placement))


async def put_placement(node: Node, placement: str, body: PlacementSettings) -> Placement:
    """Create a placement or replace its settings. Its offers and its model stay."""
    await node.change(changes.put_placement, placement, body)
    return await get_placement(node, placement)


async def pause_placement(node: Node, placement: str) -> Placement:
    """Answer a placement's decisions with no offers."""
    await node.change(changes.pause_placement, placement, True)
    return await get_placement(node, placement)


async def resume_placement(node: Node, placement: str) -> Placement:
    """Show a placement's offers again."""
    await node.change(changes.pause_placement, placement, False)
    return await get_placement(node, placement)


async def delete_placement(node: Node, placement: str) -> Deleted:
    """Delete a placement and its offers. Its log stays."""
    await node.change(changes.delete_placement, placement)
    return Deleted(placement)


async def list_offers(node: Node, placement: str) -> Offers:
    """List a placement's offers."""
    await node.read(catalog.placement, placement)
    return Offers(await node.read(lambda db: list(map(_offer, catalog.offers_of(db, placement)))))


async def get_offer(node: Node, placement: str, offer: str) -> Offer:
    """Read an offer."""
    return _offer(await node.read(catalog.offer, placement, offer))


async def put_offer(node: Node, placement: str, offer: str, body: OfferSettings) -> Offer:
    """Create or replace an offer. With no advertiser it is a free house offer."""
    await node.change(changes.put_offer, placement, offer, body)
    return Offer(**structs.asdict(body), id=offer)


async def pause_offer(node: Node, placement: str, offer: str) -> Offer:
    """Stop showing an offer."""
    await node.change(changes.pause_offer, placement, offer, True)
    return await get_offer(node, placement, offer)


async def resume_offer(node: Node, placement: str, offer: str) -> Offer:
    """Show an offer again."""
    await node.change(changes.pause_offer, placement, offer, False)
    return await get_offer(node, placement, offer)


async def delete_offer(node: Node, placement: str, offer: str) -> Deleted:
    """Delete an offer. Clicks on what was already shown still count."""
    await node.change(changes.delete_offer, placement, offer)
    return Deleted(offer)


def _billed(db: Transaction, rows: list[catalog.AdvertiserRow], now_s: float) -> list[Advertiser]:
    bills = ledger.todays_bills(db, rows, now_s)
    return [_advertiser(row, bills[row.id]) for row in rows]


def _advertiser(row: catalog.AdvertiserRow, bill: ledger.Bill) -> Advertiser:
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


def _placement(row: catalog.PlacementRow) -> Placement:
    settings = structs.asdict(row.settings)
    return Placement(**settings, id=row.id, model_version=row.model, model_pinned=row.pinned)


def _offer(row: catalog.OfferRow) -> Offer:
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

"""Advertisers, placements and offers."""

from msgspec import Struct, structs

from adgrove.service.http.api.catalog_messages import (
    ADVERTISER_EDITS,
    OFFER_EDITS,
    PLACEMENT_EDITS,
    Advertiser,
    Advertisers,
    Deleted,
    Offer,
    Offers,
    Placement,
    Placements,
)
from adgrove.service.http.endpoints import Route
from adgrove.service.worker import Worker
from adgrove.store.backend import Transaction
from adgrove.store.billing import ledger
from adgrove.store.catalog import changes, items

MAX_OFFER_BYTES = 32 << 20


async def list_advertisers(worker: Worker, seller: str | None) -> Advertisers:
    """List the advertisers."""

    def listed(db: Transaction) -> list[Advertiser]:
        rows = items.advertisers(db) if seller is None else [items.advertiser(db, seller)]
        return _billed(db, rows, worker.clock())

    return Advertisers(await worker.read(listed))


async def get_advertiser(worker: Worker, advertiser: str) -> Advertiser:
    """Read an advertiser and today's bill."""
    now_s = worker.clock()
    return await worker.read(lambda db: _billed(db, [items.advertiser(db, advertiser)], now_s)[0])


async def put_advertiser(worker: Worker, advertiser: str, body: Struct) -> Advertiser:
    """Create or replace an advertiser. Today's bill stays."""
    settings = ADVERTISER_EDITS.applied(body, advertiser, None)
    await worker.change(changes.put_advertiser, advertiser, settings, worker.clock())
    return await get_advertiser(worker, advertiser)


async def patch_advertiser(worker: Worker, advertiser: str, body: Struct) -> Advertiser:
    """Change only the fields given."""

    def patch(db: Transaction) -> None:
        old = items.advertiser(db, advertiser).settings
        settings = ADVERTISER_EDITS.applied(body, advertiser, old)
        changes.put_advertiser(db, advertiser, settings, worker.clock())

    await worker.change(patch)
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


async def list_placements(worker: Worker) -> Placements:
    """List the placements."""
    return Placements(list(map(Placement.of, await worker.read(items.placements))))


async def get_placement(worker: Worker, placement: str) -> Placement:
    """Read a placement's settings."""
    return Placement.of(await worker.read(items.placement, placement))


async def put_placement(worker: Worker, placement: str, body: Struct) -> Placement:
    """Create a placement or replace its settings. Its offers stay, and so do those settings that
    the model and the lift depend on, unless they are given."""

    def put(db: Transaction) -> None:
        found = items.placements(db, "id = ? AND deleted = 0", placement)
        old = found[0].settings if found else None
        changes.put_placement(db, placement, PLACEMENT_EDITS.applied(body, placement, old))

    await worker.change(put)
    return await get_placement(worker, placement)


async def patch_placement(worker: Worker, placement: str, body: Struct) -> Placement:
    """Change only the fields given."""

    def patch(db: Transaction) -> None:
        old = items.placement(db, placement).settings
        changes.put_placement(db, placement, PLACEMENT_EDITS.applied(body, placement, old))

    await worker.change(patch)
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
    return await worker.read(lambda db: Offers([*map(Offer.of, items.offers_of(db, placement))]))


async def get_offer(worker: Worker, placement: str, offer: str) -> Offer:
    """Read an offer."""
    return Offer.of(await worker.read(items.offer, placement, offer))


async def put_offer(worker: Worker, placement: str, offer: str, body: Struct) -> Offer:
    """Create or replace an offer. With no advertiser it is a free house offer."""
    settings = OFFER_EDITS.applied(body, offer, None)
    await worker.change(changes.put_offer, placement, offer, settings)
    return Offer(**structs.asdict(settings), id=offer)


async def patch_offer(worker: Worker, placement: str, offer: str, body: Struct) -> Offer:
    """Change only the fields given. Each is replaced whole, `bids` too."""

    def patch(db: Transaction) -> None:
        old = items.offer(db, placement, offer).settings
        changes.put_offer(db, placement, offer, OFFER_EDITS.applied(body, offer, old))

    await worker.change(patch)
    return await get_offer(worker, placement, offer)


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
    return [Advertiser.of(row, bills[row.id]) for row in rows]


_ADVERTISER = "/v1/advertisers/{advertiser}"
PLACEMENT = "/v1/placements/{placement}"
_OFFER = PLACEMENT + "/offers/{offer}"
ROUTES = [
    Route("GET", "/v1/advertisers", list_advertisers, sellers="by_handler"),
    Route("PUT", _ADVERTISER, put_advertiser, body=ADVERTISER_EDITS.put),
    Route("PATCH", _ADVERTISER, patch_advertiser, body=ADVERTISER_EDITS.patch),
    Route("GET", _ADVERTISER, get_advertiser, sellers="by_path"),
    Route("DELETE", _ADVERTISER, delete_advertiser),
    Route("POST", f"{_ADVERTISER}/pause", pause_advertiser),
    Route("POST", f"{_ADVERTISER}/resume", resume_advertiser),
    Route("GET", "/v1/placements", list_placements),
    Route("PUT", PLACEMENT, put_placement, body=PLACEMENT_EDITS.put),
    Route("PATCH", PLACEMENT, patch_placement, body=PLACEMENT_EDITS.patch),
    Route("GET", PLACEMENT, get_placement),
    Route("DELETE", PLACEMENT, delete_placement),
    Route("POST", f"{PLACEMENT}/pause", pause_placement),
    Route("POST", f"{PLACEMENT}/resume", resume_placement),
    Route("GET", f"{PLACEMENT}/offers", list_offers),
    Route("PUT", _OFFER, put_offer, max_body_bytes=MAX_OFFER_BYTES, body=OFFER_EDITS.put),
    Route("PATCH", _OFFER, patch_offer, max_body_bytes=MAX_OFFER_BYTES, body=OFFER_EDITS.patch),
    Route("GET", _OFFER, get_offer),
    Route("DELETE", _OFFER, delete_offer),
    Route("POST", f"{_OFFER}/pause", pause_offer),
    Route("POST", f"{_OFFER}/resume", resume_offer),
]

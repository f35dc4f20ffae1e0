"""A worker's copy of the catalog, laid out for decisions. Each placement is swapped in whole."""

import asyncio
import logging
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import msgspec

from adgrove.budgets.accounts import Accounts, Advertiser
from adgrove.engine.market import Market
from adgrove.engine.offer_book import Offer, OfferBook
from adgrove.engine.policy import Policy
from adgrove.errors import AdgroveError
from adgrove.features.request import Drift
from adgrove.money import to_micros
from adgrove.service.deciding.groups import Groups
from adgrove.service.messages import DecisionRequest
from adgrove.service.tokens import packed
from adgrove.store import versions
from adgrove.store.backend import Store
from adgrove.store.catalog import changes, items
from adgrove.store.catalog.items import AdvertiserRow, Changes, OfferRow, PlacementRow
from adgrove.store.catalog.settings import PlacementSettings
from adgrove.store.log.records import Lineup


class Listing(NamedTuple):
    row: OfferRow
    offer: Offer
    packed_id: str
    payload: msgspec.Raw


@dataclass(eq=False)
class LivePlacement:
    row: PlacementRow
    listings: dict[str, Listing]  # Deleted offers too, whose links still work.
    market: Market
    lineup: Lineup
    model: int
    policy: Policy | None  # As its file has it.
    drift: Drift = field(default_factory=Counter)
    decisions: int = 0  # Like `drift`, since the last report.

    def __post_init__(self) -> None:
        self.groups = Groups(self.row)
        self.defaults = context_defaults(self.policy) if self.policy else {}


class LiveCatalog:
    """Call it from the event loop. Reading and building go on in other threads."""

    def __init__(self, store: Store, accounts: Accounts, clock: Callable[[], float]) -> None:
        self._store, self._accounts, self._clock = store, accounts, clock
        self.placements: dict[str, LivePlacement] = {}
        self.advertisers: dict[str, AdvertiserRow] = {}
        self.wanted_revision = 0  # This worker's own last change, which its next decision must see.
        self.revision = 0
        self._lock = asyncio.Lock()
        self._started = self._finished = 0

    def is_current_for(self, request: DecisionRequest) -> bool:
        """Say no if the store may hold a change that this request depends on."""
        live = self.placements.get(request.placement)
        return (
            live is not None
            and not live.row.deleted
            and self.revision >= self.wanted_revision
            and bool(live.listings)
            and (not request.eligible or live.listings.keys() >= set(request.eligible))
        )

    def placement_for(self, request: DecisionRequest) -> LivePlacement:
        """Return a request's placement, or refuse a name that does not exist."""
        live = self.placements.get(request.placement)
        if live is None or live.row.deleted:
            known = [name for name, own in self.placements.items() if not own.row.deleted]
            raise items.unknown("placement", request.placement, known)
        for name in request.eligible or ():
            if name not in live.listings:
                raise items.unknown("offer", name, list(live.listings))
        return live

    async def sync(self) -> None:
        """Catch up with every change made before this call. Callers that overlap share the work."""
        needed = self._started + 1
        async with self._lock:
            if self._finished < needed:
                self._started += 1
                await self._apply(await asyncio.to_thread(self._read))
                self._finished = self._started

    def _read(self) -> Changes:
        with self._store.read() as db:
            return items.changes_since(db, self.revision)

    async def _apply(self, news: Changes) -> None:
        now_s = self._clock()
        rows = {row.id: row for row in news.placements}
        offers: defaultdict[str, list[OfferRow]] = defaultdict(list)
        for offer in news.offers:
            offers[offer.placement].append(offer)
        moved = [self._put_advertiser(row, now_s) for row in news.advertisers]
        for name, live in self.placements.items():
            if any(moved) or name in offers:
                rows.setdefault(name, live.row)
        for name, row in rows.items():
            self.placements[name] = await asyncio.to_thread(self._build, row, offers[name])
        self.revision = news.revision

    def _put_advertiser(self, row: AdvertiserRow, now_s: float) -> bool:
        """Return whether its time zone changed, and with it the dates of its offers."""
        settings, old = row.settings, self.advertisers.get(row.id, row)
        budget = to_micros(settings.daily_budget)
        advertiser = Advertiser(row.id, budget, settings.timezone, settings.pacing, row.last_day)
        self._accounts.put(advertiser, now_s)
        if row.deleted or settings.paused:
            self._accounts.remove(row.id)
        self.advertisers[row.id] = row
        return old.settings.timezone != settings.timezone

    def _build(self, row: PlacementRow, changed: list[OfferRow]) -> LivePlacement:
        old = self.placements.get(row.id)
        listings = (old.listings if old else {}) | {offer.id: _listing(offer) for offer in changed}
        names = sorted(name for name, listing in listings.items() if not listing.row.deleted)
        offers = [self._scheduled(listings[name], row) for name in names]
        book = OfferBook(offers, self._accounts, changes.auction_of(row.settings))
        model, policy = self._model(row, old)
        # A policy needs an offer, even where the placement has none.
        market = Market(book, serving_policy(policy, names or [row.id], row.settings))
        live = LivePlacement(row, listings, market, Lineup.of(names), model, policy)
        if old and old.model == model:
            live.drift, live.decisions = old.drift, old.decisions
        return live

    def _scheduled(self, listing: Listing, placement: PlacementRow) -> Offer:
        """Add what depends on the offer's placement, and on its advertiser's time zone."""
        settings = listing.row.settings
        paused = settings.paused or placement.settings.paused
        if not (paused or settings.starts or settings.ends):
            return listing.offer
        advertiser = self.advertisers.get(settings.advertiser or "")
        timezone = advertiser.settings.timezone if advertiser else "UTC"
        starts_s, ends_s = items.flight(settings, timezone)
        return replace(listing.offer, paused=paused, starts_s=starts_s, ends_s=ends_s)

    def _model(self, row: PlacementRow, old: LivePlacement | None) -> tuple[int, Policy | None]:
        if not row.model or row.deleted:
            return 0, None
        if old and old.model == row.model:
            return old.model, old.policy
        with self._store.read() as db:
            file = versions.file_of(db, row.id, row.model)
        try:
            policy = Policy.from_bytes(file, 1, f"Model {row.model} of {row.id!r}")
        except AdgroveError as error:
            logging.getLogger("adgrove").warning(str(error))
            return (old.model, old.policy) if old else (0, None)
        policy.estimate_each([{}], Counter())  # So that no request waits for its kernels.
        return row.model, policy


def _listing(row: OfferRow) -> Listing:
    payload = msgspec.Raw(msgspec.json.encode(row.settings.payload))
    return Listing(row, changes.offer_of(row.id, row.settings), packed(row.id), payload)


def context_defaults(policy: Policy) -> dict[str, int]:
    """A model trained on an export may read its `slot`. Decisions need the first slot's rates."""
    return {"slot": 1} if "slot" in policy.schema.names else {}


def serving_policy(policy: Policy | None, names: list[str], settings: PlacementSettings) -> Policy:
    """Return the model over these offers, exploring as the placement says."""
    explorer = changes.explorer_of(settings)
    if policy and policy.explorer.name == explorer.name == "adaptive-softmax":
        explorer = msgspec.structs.replace(explorer, epsilon=policy.explorer.epsilon)
    return (policy or Policy(names, threads=1)).with_offers(names, explorer)

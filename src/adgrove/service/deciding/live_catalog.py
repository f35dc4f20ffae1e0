"""A worker's copy of the catalog, laid out for decisions. A change costs only its own size."""

import asyncio
import logging
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

import msgspec

from adgrove.budgets.accounts import Accounts, AdvertiserTerms
from adgrove.engine.levels import Level, Levels, Prior
from adgrove.engine.market import Market
from adgrove.engine.offer_book import Listing, OfferBook
from adgrove.engine.policy import Policy
from adgrove.errors import AdgroveError
from adgrove.explore import Explorer
from adgrove.features.request import Drift
from adgrove.money import to_micros
from adgrove.runtime.gil import giving_way
from adgrove.service.deciding import confirmed_shares
from adgrove.service.deciding.groups import Groups
from adgrove.store import versions
from adgrove.store.backend import Store
from adgrove.store.catalog import campaigns, conversions, items
from adgrove.store.catalog.items import (
    AdvertiserRow,
    CampaignRow,
    Changes,
    OfferRow,
    PlacementRow,
    StoredListing,
)
from adgrove.store.catalog.settings import PlacementSettings
from adgrove.store.log.lineups import Lineup
from adgrove.store.rollups import stored_levels

POLL_S = 0.2
_OFFERS_AT_ONCE = 300  # Decisions wait while these are put.


class Content(NamedTuple):
    payload: msgspec.Raw | None = None
    url: str | None = None


class _WithContent(NamedTuple):
    offer: Listing
    content: Content | None


@dataclass(eq=False)
class LivePlacement:
    row: PlacementRow
    market: Market
    lineup: Lineup
    contents: dict[tuple[str, str | None], Content]  # By offer and campaign, where there is any.
    model: int
    policy: Policy | None  # As its file has it.
    drift: Drift = field(default_factory=Counter)
    decisions: int = 0  # Like `drift`, since the last report.

    def __post_init__(self) -> None:
        self.groups = Groups(self.row)
        self.defaults = context_defaults(self.policy) if self.policy else {}

    def url_of(self, offer: str) -> str | None:
        """Return None unless it has one listing, with a URL."""
        book = self.market.book
        if offer not in book or book.was_shared(offer):
            return None
        return self.contents.get((offer, book.offers[book.places[offer]].campaign), Content()).url


class LiveCatalog:
    """Call it from the event loop. Reading and parsing go on in other threads.

    A budget that is new to this worker may have been spent by others. `raise_alert` makes the next
    decision read the ledger first.
    """

    def __init__(
        self,
        store: Store,
        accounts: Accounts,
        clock: Callable[[], float],
        raise_alert: Callable[[], None],
    ) -> None:
        self._store, self._accounts, self._clock = store, accounts, clock
        self._raise_alert = raise_alert
        self.placements: dict[str, LivePlacement] = {}
        self.advertisers: dict[str, AdvertiserRow] = {}
        self._by_the_thousand: dict[str, bool] = {}  # By campaign.
        self._confirmed_shares = confirmed_shares.ConfirmedShares()
        self.wanted_revision = 0  # This worker's own last change, which its next decision must see.
        self.revision = self._levels_revision = 0
        self._lock = asyncio.Lock()
        self._started = self._finished = 0
        self._looked_s = -math.inf  # When a request with an unknown offer last caused a sync.

    def is_current_for(self, placement: str) -> bool:
        """Say no if the store may hold a change that a request depends on."""
        live = self.placements.get(placement)
        if live is None or live.row.deleted or self.revision < self.wanted_revision:
            return False
        return bool(live.market.book.places)

    def should_look_for_unknown(self) -> bool:
        """An unknown offer may be new. But some sites name one in every request, so look seldom."""
        if is_due := time.monotonic() >= self._looked_s + POLL_S:
            self._looked_s = time.monotonic()
        return is_due

    def placement(self, name: str) -> LivePlacement:
        live = self.placements.get(name)
        if live is None or live.row.deleted:
            known = [name for name, own in self.placements.items() if not own.row.deleted]
            raise items.unknown("placement", name, known)
        return live

    async def sync(self) -> None:
        """Catch up with every change made before this call. Callers that overlap share the work."""
        needed = self._started + 1
        async with self._lock:
            if self._finished < needed:
                self._started += 1
                news, (revision, levels) = await asyncio.to_thread(self._read)
                await self._apply(news)
                await self._put_levels(levels)
                self._levels_revision = revision
                self._finished = self._started

    async def learn_confirmed_shares(self) -> None:
        """Where only confirmed offers are learned from, click rates leave the others out too."""

        def read() -> dict[str, confirmed_shares.Confirmations]:
            with self._store.read() as db:
                return confirmed_shares.read(db)

        if any(self._by_the_thousand.values()):
            self._confirmed_shares.update(await asyncio.to_thread(read))
            for name, live in self.placements.items():
                share = 1.0 if live.row.settings.confirm_shown else self._confirmed_shares.of(name)
                live.market.book.confirmed_share = share

    def _read(self) -> tuple[Changes, tuple[int, list[stored_levels.LevelRow]]]:
        with self._store.read() as db:
            news = items.changes_since(db, self.revision)
            return news, stored_levels.since(db, 0 if news.is_whole else self._levels_revision)

    async def _apply(self, news: Changes) -> None:
        if news.is_whole:
            self.placements.clear()
        for advertiser in news.advertisers:
            self._put_advertiser(advertiser)
        if news.advertisers:
            self._raise_alert()
        for row in news.campaigns:
            await self._put_campaign(row)
        if news.campaigns:  # Once is enough, since a new campaign's offers come after this.
            self._raise_alert()
        changed: defaultdict[str, list[StoredListing]] = defaultdict(list)
        for offer in _drained(news.offers):
            changed[offer.placement].append(offer)
        rows = {row.id: row for row in news.placements}
        for name in dict.fromkeys([*rows, *changed]):
            live = await self._with_row(rows[name]) if name in rows else self.placements[name]
            if name in self.placements:  # A new one waits for its offers.
                self.placements[name] = live
            self.placements[name] = await self._with_offers(live, changed[name])
            self._looked_s = -math.inf
        self.revision = news.revision

    async def _put_levels(self, rows: list[stored_levels.LevelRow]) -> None:
        for count, row in enumerate(rows, 1):
            live = self.placements.get(row.placement)
            if live and live.model == row.model and row.offer == stored_levels.POOLED:
                live.market.levels.prior = Prior(row.observed, row.expected)
            elif live and live.model == row.model:
                level = Level(row.observed, row.expected, row.exposure, row.on_trial)
                live.market.put_level(row.offer, level)
            if not count % _OFFERS_AT_ONCE:
                await asyncio.sleep(0)

    def _put_advertiser(self, row: AdvertiserRow) -> None:
        if row.deleted:
            self.advertisers.pop(row.id, None)
            self._accounts.delete(row.id, self._clock())
            return
        settings = row.settings
        budget = to_micros(settings.daily_budget)
        advertiser = AdvertiserTerms(
            row.id, budget, settings.timezone, settings.pacing, row.last_day
        )
        self._accounts.put(advertiser, self._clock())
        if settings.paused:
            self._accounts.remove(row.id)
        self.advertisers[row.id] = row

    async def _put_campaign(self, row: CampaignRow) -> None:
        if row.deleted:
            self._by_the_thousand.pop(row.id, None)
            self._accounts.delete_campaign(row.settings.advertiser, row.id, self._clock())
            return
        timezone = self.advertisers[row.settings.advertiser].settings.timezone
        if row.settings.negative:  # They may be many.
            campaign = await asyncio.to_thread(campaigns.campaign_of, row, timezone)
        else:
            campaign = campaigns.campaign_of(row, timezone)
        table = self._accounts.campaigns
        for _ in table.negatives.put_in_steps(table.number(row.id), campaign.negative):
            await asyncio.sleep(0)
        self._accounts.put_campaign(campaign, self._clock())
        self._by_the_thousand[row.id] = row.settings.charge == "thousand"
        await asyncio.sleep(0)

    async def _with_row(self, row: PlacementRow) -> LivePlacement:
        """Take up a placement's settings and model."""
        old = self.placements.get(row.id)
        model, policy = await asyncio.to_thread(self._model, row, old)
        live = replace(old or self._empty(row), row=row, model=model, policy=policy)
        if old and (old.model, old.row.settings.goal) != (model, row.settings.goal):
            live.drift, live.decisions, live.market.levels = Counter(), 0, Levels()
        _configure(live)
        return live

    async def _with_offers(self, live: LivePlacement, rows: list[StoredListing]) -> LivePlacement:
        removed = [(row.id, row.campaign or None) for row in rows if row.deleted]
        kept = (row.parsed() for row in giving_way(_drained(rows)) if not row.deleted)
        listings = await asyncio.to_thread(list, map(self._listing, kept)) if rows else []
        live.market.change(removed=removed)
        await _put(live, listings)
        if not (book := live.market.book).is_mostly_retired:
            return live
        fresh = replace(self._empty(live.row), model=live.model, policy=live.policy)
        fresh.market.levels = live.market.levels.without_places()
        _configure(fresh)
        offers = [book.offers[place] for place in book.every_place().tolist()]
        await _put(
            fresh, [_WithContent(own, live.contents.get((own.id, own.campaign))) for own in offers]
        )
        fresh.drift, fresh.decisions = live.drift, live.decisions
        return fresh

    def _empty(self, row: PlacementRow) -> LivePlacement:
        market = Market(OfferBook([], self._accounts), _untrained())
        return LivePlacement(row, market, Lineup(market.book.ids), {}, 0, None)

    def _listing(self, row: OfferRow) -> _WithContent:
        settings, advertiser = row.settings, self.advertisers.get(row.settings.advertiser or "")
        timezone = advertiser.settings.timezone if advertiser else "UTC"
        per_thousand = self._by_the_thousand.get(row.campaign, False)
        offer = conversions.offer_of(row.id, settings, timezone, row.campaign or None, per_thousand)
        if settings.payload is None:
            return _WithContent(offer, Content(None, settings.url) if settings.url else None)
        payload = msgspec.Raw(msgspec.json.encode(settings.payload))
        return _WithContent(offer, Content(payload, settings.url))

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
        policy.shelf().prepare()
        return row.model, policy


def _drained(rows: list[StoredListing]) -> Iterator[StoredListing]:
    """Take the rows out of the list, so that each one's memory is free once it has been used."""
    rows.reverse()
    while rows:
        yield rows.pop()


async def _put(live: LivePlacement, listings: list[_WithContent]) -> None:
    for start in range(0, len(listings), _OFFERS_AT_ONCE):
        part = listings[start : start + _OFFERS_AT_ONCE]
        offers = [own.offer for own in part]
        for _ in live.market.book.index_in_steps(offers):
            await asyncio.sleep(0)
        live.market.change(put=offers)
        for offer, content in part:
            if content:
                live.contents[offer.id, offer.campaign] = content
            else:
                live.contents.pop((offer.id, offer.campaign), None)
        await asyncio.sleep(0)


def _configure(live: LivePlacement) -> None:
    settings, book = live.row.settings, live.market.book
    book.auction, book.is_paused = (
        conversions.auction_of(settings, live.row.position_weights),
        settings.paused,
    )
    live.market.levels.ceiling = 1.0 if settings.goal == "clicks" else math.inf
    live.market.use(live.policy or _untrained(), serving_explorer(live.policy, settings))


@cache
def _untrained() -> Policy:
    """A model that knows no offer serves any."""
    return Policy(["any"], threads=1)


def context_defaults(policy: Policy) -> dict[str, int]:
    """A model trained on an export may read its `slot`. Decisions need the first slot's rates."""
    return {"slot": 1} if "slot" in policy.schema.names else {}


def serving_explorer(policy: Policy | None, settings: PlacementSettings) -> Explorer:
    """Explore as the placement says. Adaptive softmax goes on from where the model left it."""
    explorer = conversions.explorer_of(settings)
    if policy and policy.explorer.name == explorer.name == "adaptive-softmax":
        return msgspec.structs.replace(explorer, epsilon=policy.explorer.epsilon)
    return explorer

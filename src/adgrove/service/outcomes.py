"""One worker's clicks, impressions, rewards and purchases, from a token to the store."""

import asyncio
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol, TypeVar

from adgrove.money import format_micros
from adgrove.service import tokens
from adgrove.service.deciding import confirmed_shares
from adgrove.service.deciding.live_catalog import LiveCatalog
from adgrove.service.group_commit import Writer, settle
from adgrove.service.messages import (
    OutcomeAnswer,
    RewardRequest,
    amount_micros,
)
from adgrove.store.backend import Store, Transaction
from adgrove.store.billing.books import BookedClick, Books
from adgrove.store.billing.charges import Billing
from adgrove.store.billing.confirming import Impression
from adgrove.store.catalog import items
from adgrove.store.log import decision_log
from adgrove.store.log.records import DAY_US, to_us
from adgrove.store.purchases import attribution, register
from adgrove.store.refusals import NotFound

Result = TypeVar("Result")

# Counters, by placement, of the outcomes that came after their window.
EXPIRED_CLICKS, EXPIRED_REWARDS = "expired_clicks", "expired_rewards"


class LookUp(Protocol):
    """The type of `Worker.look_up`."""

    async def __call__(self, query: Callable[..., Result], *arguments: Any) -> Result: ...


class OutcomeDesk:
    """Takes outcomes, on the event loop. It answers only after the store has committed."""

    def __init__(
        self,
        *,
        store: Store,
        clock: Callable[[], float],
        signer: tokens.Signer,
        catalog: LiveCatalog,
        note_billing: Callable[[Billing], None],
        writer: Writer,
        counters: Counter[tuple[str, str]],
        look_up: LookUp,
    ) -> None:
        self._clock, self._signer, self._catalog = clock, signer, catalog
        self._counters, self._look_up = counters, look_up
        # Clicks wait for a lock that all nodes share. Where the store allows several writers,
        # decisions and impressions have their own, so that they do not wait behind clicks.
        self._writer, self._impression_writer = self.writers = [
            writer if store.has_one_writer else Writer(store, clock, note_billing) for _ in range(2)
        ]
        # Few searches of the log at once, so that a backlog leaves threads for decisions.
        self._searching = asyncio.Semaphore(2)

    async def click(self, token: str, cookie: str | None = None) -> BookedClick:
        """`cookie` stands for the visitor, where the decision has none."""
        key, slot, _ = self._signer.read(token)
        browser = self._signer.visitor(f"\0cookie {cookie}") if cookie else None
        click = await self._writer.record(Books.click, key, slot, browser=browser)
        self._counters["clicks", click.status] += 1
        self._counters[EXPIRED_CLICKS, key.placement] += click.status == "expired"
        return click

    async def invalid_click(self, token: str) -> None:
        key, slot, _ = self._signer.read(token)
        await self._writer.record(Books.invalid_click, key, slot)
        self._counters["clicks", "invalid"] += 1

    async def reward(self, request: RewardRequest) -> OutcomeAnswer:
        key, slot, _ = self._signer.read(request.token)
        micros = amount_micros(request.amount)
        archived = None
        if key.time_us // DAY_US < to_us(self._clock()) // DAY_US:  # Only past days are archived.
            async with self._searching:
                archived = await self._look_up(decision_log.find, key)
        details = (request.id, micros, archived)
        status = await self._writer.record(Books.reward, key, slot, *details)
        self._counters[EXPIRED_REWARDS, key.placement] += status == "expired"
        live = self._catalog.placements.get(key.placement)
        if live and live.row.settings.goal != "amount":
            note = (
                "This placement learns from clicks. To maximize amounts, set its goal to 'amount'."
            )
            return OutcomeAnswer(status, note)
        return OutcomeAnswer(status)

    async def purchase(self, purchase: attribution.ReportedPurchase) -> register.Receipt:
        """The visitor's decisions are read first, since every node waits for the write."""
        async with self._searching:
            found = await self._look_up(attribution.find, purchase)
        receipt = await self._writer.perform(
            lambda db, now_us: register.record(db, now_us, purchase, found)
        )
        if receipt.status == "recorded":
            self._counters.update((EXPIRED_REWARDS, placement) for placement in found.too_late)
        return receipt

    def submit_impression(
        self, token: str, reply: Callable[[OutcomeAnswer | Exception], None]
    ) -> None:
        """Call `reply` once it is stored, or has failed. A bad token is refused at once."""
        key, slot, _ = self._signer.read(token)

        def answer(stored: "asyncio.Future[Impression]") -> None:
            if isinstance(error := stored.exception(), Exception):
                return reply(error)
            status, charge, needed_confirming = stored.result()
            if charge is None:
                return reply(OutcomeAnswer(status))
            self._counters[confirmed_shares.SHOWN, key.placement] += needed_confirming
            self._counters[confirmed_shares.CONFIRMED, key.placement] += 1
            return reply(OutcomeAnswer(status, charged=format_micros(charge.charged_micros)))

        self._impression_writer.confirm((key, slot)).add_done_callback(answer)

    async def impression(self, token: str) -> OutcomeAnswer:
        done: asyncio.Future[OutcomeAnswer] = asyncio.get_running_loop().create_future()
        self.submit_impression(token, partial(settle, done))
        return await done

    async def destination(self, token: str) -> str:
        """Return the stored URL of a token's offer, even if the offer has since been deleted."""
        read = self._signer.read(token)
        live = self._catalog.placements.get(read.key.placement)
        if url := (live and live.url_of(read.offer)) or await self._look_up(_stored_url, read):
            return url
        raise NotFound(f"Offer {read.offer!r} has no url to go to.")


def _stored_url(db: Transaction, token: tokens.Token) -> str | None:
    """Where an offer's campaigns differ, the log says which of them showed it."""
    urls = items.urls_of(db, token.key.placement, token.offer)
    if len(set(urls.values())) > 1 and (decision := decision_log.find(db, token.key)):
        return urls.get(decision.shown[token.slot].campaign or "")
    return next(filter(None, urls.values()), None)

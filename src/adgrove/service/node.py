"""One worker's decisions and outcomes, apart from HTTP."""

import asyncio
import logging
import secrets
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar

import msgspec
import numpy as np

from adgrove.budgets.accounts import Accounts
from adgrove.engine import market
from adgrove.money import MICROS, format_micros, to_micros
from adgrove.service import tokens
from adgrove.service.budget_sync import BudgetSync
from adgrove.service.live import LiveCatalog, LivePlacement
from adgrove.service.messages import (
    MAX_AMOUNT,
    DecisionAnswer,
    DecisionRequest,
    OutcomeAnswer,
    RewardRequest,
    ShownOffer,
    Standing,
    check_nesting,
)
from adgrove.service.writer import Batch, Writer
from adgrove.store import catalog, outcomes, tally
from adgrove.store.backend import Store, StoreUnavailable
from adgrove.store.journal import Served
from adgrove.store.records import US, Decision, Slot
from adgrove.store.refusals import NotFound, Refusal, about
from adgrove.store.rollups import DECISIONS
from adgrove.store.schema import counter, secret

Result = TypeVar("Result")

_POLL_S = 0.2
_REPLAN_S = 3.0
_SHARE_S = 0.1
_FEW_BRACKETS = 8
_FEW_BYTES = 20_000

_encode = msgspec.json.Encoder().encode
_money = lru_cache(4096)(format_micros)
_id_ending = lru_cache(4096)(tokens.id_ending)


class Node:
    """Build it and call it on the event loop. It answers only after the store has committed."""

    def __init__(
        self, store: Store, clock: Callable[[], float] = time.time, seed: Any = None
    ) -> None:
        self.store, self.clock = store, clock
        self.signer = tokens.Signer(secret(store, "signing"))
        self.accounts = Accounts()
        self.catalog = LiveCatalog(store, self.accounts, clock)
        self.writer = Writer(store, clock, self._complete)
        self.counters: Counter[tuple[str, str]] = Counter()  # Not yet in the store.
        self._worker = secrets.randbits(tokens.WORKER_BITS)
        self._budgets = BudgetSync(store, self.accounts, self._worker, clock)
        self._rng = np.random.default_rng(seed)
        self._last_us = 0
        self._shared_s = 0.0
        self._has_news = False
        self._chores: list[asyncio.Task[None]] = []

    async def load(self) -> None:
        await self.catalog.sync()
        await self._budgets.restore()
        await self._budgets.poll()

    def start_chores(self) -> None:
        chores = [(self.catalog.sync, _POLL_S), (self.exchange, _POLL_S)]
        chores.append((self._budgets.replan, _REPLAN_S))
        self._chores = [asyncio.create_task(_repeat(*chore)) for chore in chores]

    async def close(self) -> None:
        for chore in self._chores:
            chore.cancel()
        with suppress(StoreUnavailable):
            await self._report()
        self.writer.close()

    async def exchange(self) -> None:
        """Tell the store of this worker's holds and counts, and learn of the others'."""
        if self._has_news or self.counters or self.writer.is_failing:
            await self._report()
        await self._budgets.poll()

    async def read(self, query: Callable[..., Result], *arguments: Any) -> Result:
        """Run `query(db, *arguments)` on a snapshot, in another thread."""

        def run() -> Result:
            with self.store.read() as db:
                return query(db, *arguments)

        return await asyncio.to_thread(run)

    async def change(self, change: Callable[..., Result], *arguments: Any) -> Result:
        """Run `change(db, *arguments)` as one transaction. This worker's next decision sees it."""

        def run() -> tuple[Result, int]:
            with self.store.write("books") as db:
                return change(db, *arguments), counter(db, catalog.REVISION)

        result, revision = await asyncio.to_thread(run)
        self.catalog.wanted_revision = max(self.catalog.wanted_revision, revision)
        return result

    async def update_rollups(self) -> None:
        with suppress(StoreUnavailable):  # Reports still work on a full disk.
            if self._has_news or self.counters:
                await self._report()
            await asyncio.to_thread(tally.fold, self.store)

    async def decide(self, request: DecisionRequest) -> DecisionAnswer:
        self.writer.check_room()
        now_s = self.clock()
        if (live := self._current(request, now_s)) is None:
            live, now_s = await self._refreshed(request), self.clock()
        row, context = live.row, _encode(request.context)
        if len(context) > _FEW_BYTES or context.count(b"{") + context.count(b"[") > _FEW_BRACKETS:
            check_nesting(request.context, "context")
        if request.visitor in (None, ""):
            visitor, control = None, self._rng.random() < row.settings.control
        else:
            visitor = self.signer.visitor(str(request.visitor))
            control = live.is_control(visitor)
        made = self._run(live, request, now_s, control, True)
        if made.context is not request.context:
            context = _encode(made.context)
        time_us = self._next_us(now_s)
        name = tokens.decision_id(time_us, _id_ending(self._worker, row.id))
        slots, offers, names = [], [], []
        for offer, slot, chance, price, advertiser, date, hold, rate, weight, drawn in made.shown:
            mask, listing = np.packbits(drawn).tobytes(), live.listings[offer]
            slots.append(Slot(offer, chance, price, advertiser, date, hold, rate, weight, mask))
            token = self.signer.token(name, slot, listing.packed_id)
            offers.append(ShownOffer(offer, chance, _money(price), token, listing.payload))
            names.append(offer)
        closes_us = int((now_s + row.settings.click_window_s) * US)
        decision = Decision(
            *(time_us, self._worker, row.id, closes_us, visitor, int(control), row.experiment),
            *(live.model, int(row.settings.confirm_shown), live.lineup.id),
            *(_encode(slots).decode(), context.decode()),
        )
        live.decisions += 1
        self._has_news = True
        served = Served(row.id, time_us, row.experiment, decision.control, visitor, names)
        await self.writer.log(decision, served, live.lineup)
        return DecisionAnswer(name, offers, _standings(live, made) if request.explain else None)

    async def trial(self, request: DecisionRequest) -> dict[str, Standing]:
        """Explain a decision that is neither logged nor held."""
        check_nesting(request.context, "context")
        live = self._current(request, self.clock()) or await self._refreshed(request)
        explained = msgspec.structs.replace(request, explain=True)
        return _standings(live, self._run(live, explained, self.clock(), False, False))

    async def click(self, token: str) -> outcomes.Click:
        key, slot, _ = self.signer.read(token)
        click = await self.writer.record(lambda books: outcomes.click(books, key, slot))
        self.counters["clicks", click.status] += 1
        if click.bill:
            self.accounts.set_billed(*click.bill)
            self.accounts.note_click_delay(click.delay_s)
        return click

    async def invalid_click(self, token: str) -> None:
        key, slot, _ = self.signer.read(token)
        await self.writer.record(lambda books: outcomes.invalid_click(books, key, slot))
        self.counters["clicks", "invalid"] += 1

    async def reward(self, request: RewardRequest) -> OutcomeAnswer:
        key, slot, _ = self.signer.read(request.token)
        micros = _amount_micros(request.amount)
        reward = (key, slot, request.id, micros)
        status = await self.writer.record(lambda books: outcomes.reward(books, *reward))
        live = self.catalog.placements.get(key.placement)
        if live and live.row.settings.goal != "amount":
            note = (
                "This placement learns from clicks. To maximize amounts, set its goal to 'amount'."
            )
            return OutcomeAnswer(status, note)
        return OutcomeAnswer(status)

    async def impression(self, token: str) -> OutcomeAnswer:
        key, slot, _ = self.signer.read(token)
        status = await self.writer.record(lambda books: outcomes.impression(books, key, slot))
        return OutcomeAnswer(status)

    async def destination(self, token: str) -> str:
        """Return the stored URL of a token's offer, even if the offer has since been deleted."""
        key, _, offer = self.signer.read(token)
        if (url := self._url(key.placement, offer)) is None:
            await self.catalog.sync()
            if (url := self._url(key.placement, offer)) is None:
                raise NotFound(f"Offer {offer!r} has no url to go to.")
        return url

    def _url(self, placement: str, offer: str) -> str | None:
        live = self.catalog.placements.get(placement)
        return live.listings[offer].row.settings.url if live and offer in live.listings else None

    def _current(self, request: DecisionRequest, now_s: float) -> LivePlacement | None:
        """Return the placement, unless the store may know something newer that matters."""
        live = self.catalog.placements.get(request.placement)
        if (
            live is None
            or live.row.deleted
            or self.catalog.revision < self.catalog.wanted_revision
            or not live.valid_s[0] <= now_s < live.valid_s[1]
            or not live.listings
            or (request.eligible and not live.listings.keys() >= set(request.eligible))
        ):
            return None
        return live

    async def _refreshed(self, request: DecisionRequest) -> LivePlacement:
        await self.catalog.sync()
        known = {
            name: live for name, live in self.catalog.placements.items() if not live.row.deleted
        }
        if (live := known.get(request.placement)) is None:
            raise catalog.unknown("placement", request.placement, list(known))
        for name in request.eligible or ():
            if name not in live.listings:
                raise catalog.unknown("offer", name, list(live.listings))
        return live

    def _run(
        self, live: LivePlacement, request: DecisionRequest, now_s: float, control: bool, hold: bool
    ) -> market.Decision:
        if live.market is None:
            return market.Decision(request.context, [], {}, {})
        eligible, context = request.eligible, request.context
        if eligible and live.resting:
            eligible = [name for name in eligible if name not in live.resting]
        added = live.defaults.keys() - context.keys() if live.defaults else None
        made = live.market.decide(
            live.defaults | context if added else context,
            now_s,
            self._rng,
            query=request.query,
            slots=request.slots,
            eligible=eligible,
            control=control,
            explain=request.explain,
            drift=live.drift if hold else Counter(),
            hold=hold,
        )
        if added:
            return made._replace(context={k: v for k, v in made.context.items() if k not in added})
        return made

    def _next_us(self, now_s: float) -> int:
        self._last_us = max(int(now_s * US), self._last_us + 1)
        return self._last_us

    async def _report(self) -> None:
        self._shared_s = 0.0
        await self.writer.flush()

    def _complete(self, batch: Batch) -> None:
        now_s = self.clock()
        if abs(now_s - self._shared_s) < _SHARE_S:
            return
        self._shared_s, self._has_news = now_s, False
        batch.shared = self._budgets.shared(self._next_us(now_s))
        batch.entry.counters = [(*key, count) for key, count in self.counters.items()]
        self.counters.clear()
        for name, live in self.catalog.placements.items():
            if live.decisions:
                counts = [(("", DECISIONS), live.decisions), *live.drift.items()]
                batch.entry.drift += [(name, live.model, *key, count) for key, count in counts]
                live.decisions = 0
                live.drift.clear()


def _amount_micros(amount: str | int | float) -> int:
    with about("amount"):
        micros = to_micros(round(amount, 6) if isinstance(amount, float) else amount, "amount")
    if micros > MAX_AMOUNT * MICROS:
        raise Refusal(f"amount may be at most {MAX_AMOUNT:,}.", "amount")
    return micros


def _standings(live: LivePlacement, made: market.Decision) -> dict[str, Standing]:
    lost = made.lost or {}
    standings = {
        offer: Standing(lost.get(offer, "shown"), rate, _money(bid), score, chance)
        for offer, (rate, bid, score, chance) in (made.scores or {}).items()
    }
    resting = {offer: Standing(why) for offer, why in live.resting.items() if why != "deleted"}
    return standings | resting


async def _repeat(chore: Callable[[], Awaitable[None]], interval_s: float) -> None:
    while True:
        await asyncio.sleep(interval_s)
        try:
            await chore()
        except StoreUnavailable:
            pass  # Requests report it.
        except Exception:
            logging.getLogger("adgrove").exception("A background chore failed.")

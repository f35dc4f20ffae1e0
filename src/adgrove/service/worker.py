"""One worker's decisions and outcomes, apart from HTTP."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from ctypes import c_int64
from functools import partial
from typing import Any, TypeVar

from adgrove.budgets.accounts import Accounts
from adgrove.engine.reasons import Reason
from adgrove.money import format_micros
from adgrove.service import tokens
from adgrove.service.access.authors import AUTHOR
from adgrove.service.access.keyring import Keyring
from adgrove.service.access.rate_limits import Rates
from adgrove.service.deciding import confirmed_shares
from adgrove.service.deciding.budget_sync import BudgetSync
from adgrove.service.deciding.decider import Decider
from adgrove.service.deciding.live_catalog import POLL_S, LiveCatalog
from adgrove.service.deciding.visitors import Visitors
from adgrove.service.group_commit import Batch, Writer, settle
from adgrove.service.messages import (
    DecisionAnswer,
    DecisionRequest,
    OutcomeAnswer,
    RewardRequest,
    Standing,
    amount_micros,
)
from adgrove.store import change_log, key_hashes
from adgrove.store.backend import Store, StoreUnavailable, Transaction
from adgrove.store.billing.books import Books, Click
from adgrove.store.billing.impressions import Impression
from adgrove.store.bulk import steps
from adgrove.store.catalog import items
from adgrove.store.counters import counter
from adgrove.store.log import decision_log
from adgrove.store.log.records import DAY_US, Group, to_us
from adgrove.store.purchases import attribution, register
from adgrove.store.refusals import NotFound
from adgrove.store.rollups import tally
from adgrove.store.rollups.summaries import DECISIONS
from adgrove.store.shared_secrets import secret

Result = TypeVar("Result")

# Counters, by placement, of the outcomes that came after their window.
EXPIRED_CLICKS, EXPIRED_REWARDS = "expired_clicks", "expired_rewards"

_REPLAN_S = 3.0
_SHARE_S = 0.1


class Worker:
    """Build it and call it on the event loop. It answers only after the store has committed."""

    def __init__(
        self,
        store: Store,
        clock: Callable[[], float],
        seed: Any = None,
        bell: c_int64 | None = None,
    ) -> None:
        self.store, self.clock = store, clock
        self.signer = tokens.Signer(secret(store, "signing"))
        self.keyring, self.rates = Keyring(store), Rates(clock)
        self.accounts = Accounts()
        self.catalog = LiveCatalog(store, self.accounts, clock)
        self.writer = Writer(store, clock, self._complete)
        # Outcomes wait for a lock that all nodes share. A second writer spares decisions that wait.
        self._outcome_writer = self.writer if store.has_one_writer else Writer(store, clock)
        # Nor do impressions wait behind those outcomes.
        self._impression_writer = self.writer if store.has_one_writer else Writer(store, clock)
        self.counters: Counter[tuple[str, str]] = Counter()  # Not yet in the store.
        bell = c_int64() if bell is None else bell
        self._budgets = BudgetSync(store, self.accounts, clock, bell, self._report)
        self.decider = Decider(
            self.catalog,
            self._budgets,
            Visitors(store),
            self.signer,
            self.writer,
            self.counters,
            clock,
            seed,
        )
        self._shared_s = 0.0
        self._long_work, self._folding = asyncio.Lock(), asyncio.Lock()
        self._attributing = asyncio.Semaphore(2)  # So that a backlog leaves threads for decisions.
        self._changing = asyncio.Lock()
        self._chores: list[asyncio.Task[None]] = []

    async def load(self) -> None:
        await asyncio.to_thread(steps.finish, self.store, self.clock())
        await self.keyring.sync()
        await self.catalog.sync()
        await self._budgets.restore()
        await self._budgets.poll()

    def start_chores(self) -> None:
        chores = [(self.catalog.sync, POLL_S), (self.exchange, POLL_S), (self.keyring.sync, POLL_S)]
        chores += [
            (self._budgets.replan, _REPLAN_S),
            (
                lambda: asyncio.to_thread(steps.finish_abandoned, self.store, self.clock()),
                _REPLAN_S,
            ),
            (self.catalog.learn_confirmed_shares, _REPLAN_S),
        ]
        self._chores = [asyncio.create_task(_repeat(*chore)) for chore in chores]

    async def close(self) -> None:
        for chore in self._chores:
            chore.cancel()
        with suppress(StoreUnavailable):
            await self._report()
        self.stop_writing()

    def stop_writing(self) -> None:
        for writer in {self.writer, self._outcome_writer, self._impression_writer}:
            writer.close()

    async def exchange(self) -> None:
        """Tell the store of this worker's holds and counts, and learn of the others'."""
        if self.decider.recorder.has_news or self.counters or self.writer.is_failing:
            await self._report()
        try:
            await self._budgets.poll()
        except StoreUnavailable:
            await self._report()  # So that even an idle worker knows whether it could serve.

    async def read(self, query: Callable[..., Result], *arguments: Any) -> Result:
        """Run `query(db, *arguments)` on a snapshot, in another thread."""

        def run() -> Result:
            with self.store.read() as db:
                return query(db, *arguments)

        return await asyncio.to_thread(run)

    async def change(self, change: Callable[..., Result], *arguments: Any) -> Result:
        """Run `change(db, *arguments)` as one transaction. This worker's next decision sees it.

        If an admin's request is behind it, the same transaction adds it to the log of changes.
        """
        author = AUTHOR.get()

        def run() -> tuple[Result, int, int]:
            while True:
                # Both connections are taken first, so that none is waited for with the lock held.
                with self.store.read() as before, self.store.write("books") as db:
                    if not steps.are_waiting(db):
                        if author:
                            change_log.check_author(db, author)
                        result = change(db, *arguments)
                        if author:
                            change_log.record(db, before, author, to_us(self.clock()))
                        return result, counter(db, items.REVISION), key_hashes.last_revision(db)
                steps.finish(self.store, self.clock())  # An upload that was accepted comes first.

        async with self._changing:  # In turn, or many could each hold one connection of the two.
            result, revision, keys_revision = await asyncio.to_thread(run)
        self.catalog.wanted_revision = max(self.catalog.wanted_revision, revision)
        if keys_revision != self.keyring.revision:
            await self.keyring.sync()
        return result

    async def run_long(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """Run slow work in turn, so that it never takes all the threads that decisions rely on."""
        async with self._long_work:
            return await asyncio.to_thread(work, *arguments)

    async def update_rollups(self) -> None:
        with suppress(StoreUnavailable):  # Reports still work on a full disk.
            if self.decider.recorder.has_news or self.counters:
                await self._report()
            async with self._folding:  # In turn, as in `run_long`.
                await asyncio.to_thread(tally.fold, self.store)

    async def decide(self, request: DecisionRequest) -> DecisionAnswer:
        return await self.decider.decide(request)

    async def trial(
        self, request: DecisionRequest, group: Group = Group.PERSONALIZED
    ) -> dict[str, Standing]:
        """Explain a decision that is neither logged nor held. The offers shown come first."""
        return (await self.decider.decide(request, group)).explain or {}

    async def reasons(self, placement: str, offers: list[str]) -> dict[str, Reason]:
        """Say which of these offers the filters rule out now, for a request that tells nothing."""
        await self.catalog.sync()
        market = self.catalog.placement(placement).market
        present = [name for name in offers if name in market.book]
        return market.reasons(present, self.clock())

    async def click(self, token: str, cookie: str | None = None) -> Click:
        """`cookie` stands for the visitor, where the decision has none."""
        key, slot, _ = self.signer.read(token)
        browser = self.signer.visitor(f"\0cookie {cookie}") if cookie else None
        click = await self._outcome_writer.record(Books.click, key, slot, browser=browser)
        self.counters["clicks", click.status] += 1
        self.counters[EXPIRED_CLICKS, key.placement] += click.status == "expired"
        if click.charge:
            self._budgets.note_click(click.charge)
        return click

    async def invalid_click(self, token: str) -> None:
        key, slot, _ = self.signer.read(token)
        await self._outcome_writer.record(Books.invalid_click, key, slot)
        self.counters["clicks", "invalid"] += 1

    async def reward(self, request: RewardRequest) -> OutcomeAnswer:
        key, slot, _ = self.signer.read(request.token)
        micros = amount_micros(request.amount)
        archived = None
        if key.time_us // DAY_US < to_us(self.clock()) // DAY_US:  # Only past days are archived.
            async with self._attributing:
                archived = await self.read(decision_log.find, key)
        details = (request.id, micros, archived)
        status = await self._outcome_writer.record(Books.reward, key, slot, *details)
        self.counters[EXPIRED_REWARDS, key.placement] += status == "expired"
        live = self.catalog.placements.get(key.placement)
        if live and live.row.settings.goal != "amount":
            note = (
                "This placement learns from clicks. To maximize amounts, set its goal to 'amount'."
            )
            return OutcomeAnswer(status, note)
        return OutcomeAnswer(status)

    async def purchase(self, purchase: attribution.Purchase) -> register.Receipt:
        """The visitor's decisions are read first, since every node waits for the write."""
        async with self._attributing:
            found = await self.read(attribution.find, purchase)
        receipt = await self._outcome_writer.perform(
            lambda db, now_us: register.record(db, now_us, purchase, found)
        )
        if receipt.status == "recorded":
            self.counters.update((EXPIRED_REWARDS, placement) for placement in found.too_late)
        return receipt

    def submit_impression(
        self, token: str, reply: Callable[[OutcomeAnswer | Exception], None]
    ) -> None:
        """Call `reply` once it is stored, or has failed. A bad token is refused at once."""
        key, slot, _ = self.signer.read(token)

        def answer(stored: "asyncio.Future[Impression]") -> None:
            if isinstance(error := stored.exception(), Exception):
                return reply(error)
            status, charge = stored.result()
            if charge is None:
                return reply(OutcomeAnswer(status))
            self._budgets.note_impression(charge)
            self.counters[confirmed_shares.CONFIRMED, key.placement] += 1
            return reply(OutcomeAnswer(status, charged=format_micros(charge.charged_micros)))

        self._impression_writer.confirm((key, slot)).add_done_callback(answer)

    async def impression(self, token: str) -> OutcomeAnswer:
        done: asyncio.Future[OutcomeAnswer] = asyncio.get_running_loop().create_future()
        self.submit_impression(token, partial(settle, done))
        return await done

    async def destination(self, token: str) -> str:
        """Return the stored URL of a token's offer, even if the offer has since been deleted."""
        read = self.signer.read(token)
        live = self.catalog.placements.get(read.key.placement)
        if url := (live and live.url_of(read.offer)) or await self.read(_stored_url, read):
            return url
        raise NotFound(f"Offer {read.offer!r} has no url to go to.")

    async def _report(self) -> None:
        self._shared_s = 0.0
        await self.writer.flush()

    def _complete(self, batch: Batch) -> None:
        """Add this worker's holds and counts to a batch, at most once in `_SHARE_S`."""
        now_s = self.clock()
        if abs(now_s - self._shared_s) < _SHARE_S:
            return
        self._shared_s, self.decider.recorder.has_news = now_s, False
        batch.shared = self._budgets.shared(self.decider.recorder.next_us(now_s))
        batch.entry.counters = [(*key, count) for key, count in self.counters.items()]
        self.counters.clear()
        for name, live in self.catalog.placements.items():
            if live.decisions:
                counts = [(("", DECISIONS), live.decisions), *live.drift.items()]
                batch.entry.drift += [(name, live.model, *key, count) for key, count in counts]
                live.decisions = 0
                live.drift.clear()


def _stored_url(db: Transaction, token: tokens.Token) -> str | None:
    """Where an offer's campaigns differ, the log says which of them showed it."""
    urls = items.urls_of(db, token.key.placement, token.offer)
    if len(set(urls.values())) > 1 and (decision := decision_log.find(db, token.key)):
        return urls.get(decision.shown[token.slot].campaign or "")
    return next(filter(None, urls.values()), None)


async def _repeat(chore: Callable[[], Awaitable[None]], interval_s: float) -> None:
    while True:
        await asyncio.sleep(interval_s)
        try:
            await chore()
        except StoreUnavailable:
            pass  # Requests report it.
        except Exception:
            logging.getLogger("adgrove").exception("A background chore failed.")

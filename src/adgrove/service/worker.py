"""One worker, apart from HTTP: its parts, its chores, and its way to the store."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from ctypes import c_int64
from typing import Any, TypeVar

from adgrove.budgets.accounts import Accounts
from adgrove.engine.reasons import Reason
from adgrove.service import tokens
from adgrove.service.access.authors import AUTHOR
from adgrove.service.access.keyring import Keyring
from adgrove.service.access.rate_limits import RateLimits
from adgrove.service.deciding.budget_sync import BudgetSync
from adgrove.service.deciding.decider import Decider
from adgrove.service.deciding.live_catalog import POLL_S, LiveCatalog
from adgrove.service.deciding.visitors import Visitors
from adgrove.service.group_commit import Commit, Writer
from adgrove.service.messages import (
    DecisionAnswer,
    DecisionRequest,
    Standing,
)
from adgrove.service.outcomes import OutcomeDesk
from adgrove.store import change_log, key_hashes
from adgrove.store.backend import Store, StoreUnavailable
from adgrove.store.bulk import steps
from adgrove.store.catalog import items
from adgrove.store.counters import counter
from adgrove.store.log.records import Group, to_us
from adgrove.store.rollups import tally
from adgrove.store.rollups.sharded_journal import SHARDS
from adgrove.store.rollups.summaries import DECISIONS
from adgrove.store.shared_secrets import secret

Result = TypeVar("Result")

_REPLAN_S = 3.0
_SHARE_S = 0.1
_READS_AT_ONCE = 2


class Worker:
    """Build it and call it on the event loop. It answers only after the store has committed."""

    def __init__(
        self,
        store: Store,
        clock: Callable[[], float],
        seed: Any = None,
        alert: c_int64 | None = None,
    ) -> None:
        self.store, self.clock = store, clock
        self.signer = tokens.Signer(secret(store, "signing"))
        self.keyring, self.rates = Keyring(store), RateLimits(clock)
        self.accounts = Accounts()
        self.counters: Counter[tuple[str, str]] = Counter()  # Not yet in the store.
        alert = c_int64() if alert is None else alert
        self._budgets = BudgetSync(store, self.accounts, clock, alert, self._report)
        self.writer = Writer(store, clock, self._budgets.note_billing, self._complete)
        self.catalog = LiveCatalog(store, self.accounts, clock, self._budgets.raise_alert)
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
        self.outcomes = OutcomeDesk(
            store=store,
            clock=clock,
            signer=self.signer,
            catalog=self.catalog,
            note_billing=self._budgets.note_billing,
            writer=self.writer,
            counters=self.counters,
            look_up=self.look_up,
        )
        self._shared_s = 0.0
        self._long_work, self._folding = asyncio.Lock(), asyncio.Lock()
        self._changing, self._reading = asyncio.Lock(), asyncio.Semaphore(_READS_AT_ONCE)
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
        for writer in {self.writer, *self.outcomes.writers}:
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
        """Like `look_up`, for a query that may be slow.

        Few run at once, so that they leave a thread and a connection for decisions and polls.
        """
        async with self._reading:
            return await self.look_up(query, *arguments)

    async def look_up(self, query: Callable[..., Result], *arguments: Any) -> Result:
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

        async with self._changing:  # Or many could each hold one connection and wait for a second.
            result, revision, keys_revision = await asyncio.to_thread(run)
        self.catalog.wanted_revision = max(self.catalog.wanted_revision, revision)
        if keys_revision != self.keyring.revision:
            await self.keyring.sync()
        return result

    async def run_long(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """Run slow work in turn, so that it never takes all the threads that decisions rely on."""
        async with self._long_work:
            return await asyncio.to_thread(work, *arguments)

    async def update_rollups(self, shards: range = SHARDS) -> None:
        with suppress(StoreUnavailable):  # Reports still work on a full disk.
            # A commit that is under way may have taken the counts.
            if self.decider.recorder.has_news or self.counters or self.writer.is_busy:
                await self._report()
            async with self._folding:  # In turn, as in `run_long`.
                await asyncio.to_thread(tally.fold, self.store, shards=shards)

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

    async def _report(self) -> None:
        self._shared_s = 0.0
        await self.writer.flush()

    def _complete(self, batch: Commit) -> None:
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


async def _repeat(chore: Callable[[], Awaitable[None]], interval_s: float) -> None:
    while True:
        await asyncio.sleep(interval_s)
        try:
            await chore()
        except StoreUnavailable:
            pass  # Requests report it.
        except Exception:
            logging.getLogger("adgrove").exception("A background chore failed.")

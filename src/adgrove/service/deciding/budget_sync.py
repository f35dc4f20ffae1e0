"""Keeping one worker's accounts in step with the ledger and with the other workers' holds."""

import asyncio
import secrets
from collections import Counter
from collections.abc import Awaitable, Callable
from ctypes import c_int64

from adgrove.budgets.accounts import Accounts
from adgrove.budgets.payers import budgets_of
from adgrove.engine.shown import Slot
from adgrove.service.tokens import WORKER_BITS
from adgrove.store.backend import Store, StoreUnavailable
from adgrove.store.billing import holds, ledger
from adgrove.store.billing.charges import Billing
from adgrove.store.log.records import US, DecisionRow, to_us

_ACTIVE_S = 5.0


class BudgetSync:
    """Workers poll the ledger, which is too slow for a budget's last few clicks. So each of those
    changes `alert`, a number in memory that a machine's workers share. A worker that sees it change
    reads the ledger before it decides. The store passes the alert on to the other machines.

    Polling is also too slow for a flood on a small budget. So a worker that has held more than a
    little of one since its last poll will `report` its holds, and read the others', at once.
    """

    def __init__(
        self,
        store: Store,
        accounts: Accounts,
        clock: Callable[[], float],
        alert: c_int64,
        report: Callable[[], Awaitable[None]],
    ) -> None:
        self._store, self._accounts, self._clock, self._alert = store, accounts, clock, alert
        self.worker = secrets.randbits(WORKER_BITS)
        self._active_workers = 1
        self._seen_alert = alert.value
        self._catching_up = asyncio.Lock()
        self._report = report
        store.on_alert(self.raise_alert)

    def renumber(self) -> None:
        """Go on as a new worker. The old number's holds then fade like a dead worker's."""
        self.worker = secrets.randbits(WORKER_BITS)

    def raise_alert(self) -> None:
        self._alert.value = secrets.randbits(63)

    def is_behind(self) -> bool:
        return self._accounts.is_overdrawn or self._seen_alert != self._alert.value

    async def catch_up(self) -> None:
        async with self._catching_up:
            if self._accounts.is_overdrawn:
                try:
                    await self._report()
                except StoreUnavailable:
                    self._accounts.is_overdrawn = False  # Or each who waits here would try in turn.
                    raise
            if self.is_behind():
                await self.poll()

    def note_billing(self, billing: Billing) -> None:
        accounts, now_s = self._accounts, self._clock()
        for budgets, charges in billing.charges.items():
            released = 0.0
            for charge in charges:
                if charge.is_click:
                    accounts.note_click_delay(charge.delay_s)
                else:  # The ad has cost all that it will, so what is left of its hold is released.
                    released += charge.shown.hold_micros * accounts.kept_after(charge.delay_s)
            for budget in budgets if released else ():
                accounts.add_hold(*budget, -released, now_s, now_s)
        for total in billing.totals:
            accounts.set_billed(*total)
        if billing.is_budget_ending:
            self.raise_alert()

    async def restore(self) -> None:
        """Take up the click delay, and the holds that a killed worker had no time to share."""
        delay_s, slots = await asyncio.to_thread(self._read_unshared)
        self._accounts.click_delay_s = delay_s
        for time_us, slot in slots:
            self._add_hold(slot, slot.hold_micros, time_us / US)

    def release(self, unstored: DecisionRow) -> None:
        """Give up the holds of a decision that nobody will see."""
        for slot in unstored.shown:
            self._add_hold(slot, -slot.hold_micros, unstored.time_us / US)

    async def poll(self) -> None:
        alert = self._alert.value
        watched = self._accounts.watched(self._clock())
        bills, workers = await asyncio.to_thread(self._read, *watched)
        self._seen_alert = alert
        now_s, accounts = self._clock(), self._accounts
        accounts.advance(now_s)
        for bill in bills:
            accounts.set_billed(*bill)
        elsewhere: Counter[tuple[str, str]] = Counter()
        ages_s = [abs(now_s - other.time_us / US) for other in workers]
        for other, age_s in zip(workers, ages_s, strict=True):
            kept = accounts.kept_after(age_s)
            for account, date, micros in other.holds:
                elsewhere[account, date] += round(micros * kept)
        accounts.set_held_elsewhere(elsewhere, now_s)
        self._active_workers = 1 + sum(age_s < _ACTIVE_S for age_s in ages_s)

    async def replan(self) -> None:
        await asyncio.to_thread(self._accounts.replan, self._clock(), self._active_workers)

    def shared(self, time_us: int) -> holds.Shared:
        own = [(*key, micros) for key, micros in self._accounts.holds(self._clock()).items()]
        return holds.Shared(self.worker, time_us, self._accounts.click_delay_s, own)

    def _add_hold(self, slot: Slot, micros: int, shown_s: float) -> None:
        if slot.advertiser and slot.date:
            for budget in budgets_of(slot.advertiser, slot.campaign, slot.date):
                self._accounts.add_hold(*budget, micros, shown_s, self._clock())

    def _read(self, date: str, totals: list[str]) -> tuple[list[ledger.Total], list[holds.Shared]]:
        now_s = self._clock()
        with self._store.read() as db:
            workers = holds.shared_since(db, to_us(now_s - self._accounts.hold_window_s))
            others = [other for other in workers if other.worker != self.worker]
            return ledger.billed_since(db, date, totals), others

    def _read_unshared(self) -> tuple[float, list[tuple[int, Slot]]]:
        recent_us = to_us(self._clock() - self._accounts.hold_window_s)
        with self._store.read() as db:
            workers = holds.shared_since(db, 0)
            recent = [other for other in workers if other.time_us > recent_us]
            slots = [slot for other in recent for slot in holds.unshared(db, other)]
        return workers[-1].click_delay_s if workers else self._accounts.click_delay_s, slots

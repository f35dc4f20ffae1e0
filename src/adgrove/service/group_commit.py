"""Group commit: whatever arrives during one commit goes into the next, with no timer.

A commit costs about as much as twenty decisions in it. So it also waits for the requests that the
worker can read without waiting itself.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

from adgrove.store.backend import Store, StoreUnavailable, Transaction
from adgrove.store.billing import confirming, holds
from adgrove.store.billing.books import Books
from adgrove.store.billing.charges import Billing
from adgrove.store.billing.open_slots import SlotKey
from adgrove.store.log import lineups
from adgrove.store.log.lineups import Lineup, LineupPage
from adgrove.store.log.records import DecisionRow, Key, to_us
from adgrove.store.refusals import Refusal
from adgrove.store.rollups import journal
from adgrove.store.visitors import histories, overtaking

Result = TypeVar("Result")

MAX_QUEUED = 10_000
LARGEST_GROUP = 64  # More would hardly save time, and would keep other work waiting.
_LONGEST_GATHERING_S = 0.003  # Turns are slow while a worker takes up a large change.
_QUIET_TURNS = 4  # Of the event loop. A request takes three from its socket to the batch.


class Overloaded(Refusal):
    status, code = 503, "overloaded"


class QueuedOutcome(NamedTuple):
    method: Callable[..., Any]  # Of `Books`. It may raise a `Refusal` before it changes anything.
    slot: SlotKey
    details: tuple[Any, ...]
    done: "asyncio.Future[Any]"
    browser: bytes | None  # The hashed cookie that came with a click.


class Job(NamedTuple):
    """Work under the lock `books` that names no slot. It is given the time, and may refuse too."""

    work: Callable[[Transaction, int], Any]
    done: "asyncio.Future[Any]"


class Confirmation(NamedTuple):
    slot: SlotKey
    done: "asyncio.Future[Any]"


@dataclass
class Commit:
    decisions: list[DecisionRow] = field(default_factory=list)
    lineups: dict[Lineup, int] = field(default_factory=dict)  # The time of each one's last use.
    pages: list[LineupPage] = field(default_factory=list)
    outcomes: list[QueuedOutcome] = field(default_factory=list)
    confirmations: list[Confirmation] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)
    waiting: list["asyncio.Future[Any]"] = field(default_factory=list)
    entry: journal.Entry = field(default_factory=journal.Entry)
    billings: list[Billing] = field(default_factory=list)
    shared: holds.Shared | None = None
    history: histories.News = field(default_factory=histories.News)

    @property
    def size(self) -> int:
        outcomes = len(self.outcomes) + len(self.confirmations) + len(self.jobs)
        return len(self.decisions) + len(self.entry.repeated) + outcomes

    @property
    def booked(self) -> list[QueuedOutcome | Confirmation | Job]:
        return [*self.outcomes, *self.confirmations, *self.jobs]

    def leave_out(self, visitors: set[overtaking.Whose]) -> None:
        self.history.leave_out(visitors)
        for rows in (self.decisions, self.entry.served, self.entry.repeated):
            _remove_rows(rows, visitors)


class Writer:
    """Call it from the event loop.

    `complete` may add to a batch just before it is written. `note_billing` hears of a batch's
    charges once they are stored, and before any of them is answered.
    """

    def __init__(
        self,
        store: Store,
        clock: Callable[[], float],
        note_billing: Callable[[Billing], None],
        complete: Callable[[Commit], None] | None = None,
    ) -> None:
        self._store, self._clock, self._complete = store, clock, complete
        self._note_billing = note_billing
        self._loop = asyncio.get_running_loop()
        self._batches: SimpleQueue[Commit | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._write_all, name="writer", daemon=True)
        self._thread.start()
        self._batch = Commit()
        self._gathering = Gathering(lambda: self._batch.size, self._start, _QUIET_TURNS)
        self.is_busy = False  # Whether a commit is being gathered or written.
        self._failures = 0
        self.is_failing = False

    def check_room(self) -> int:
        """Return how many more requests may wait for the store, and refuse if none may."""
        if (room := MAX_QUEUED - self._batch.size) <= 0:
            raise Overloaded(f"Over {MAX_QUEUED:,} requests are waiting for the store. Try again.")
        return room

    def add(
        self, decisions: list[DecisionRow], served: list[journal.Served], lineup: Lineup | None
    ) -> None:
        """Call `flush` next, before giving way to other tasks."""
        batch = self._batch
        batch.decisions += decisions
        batch.entry.served += served
        if lineup:
            batch.lineups[lineup] = decisions[-1].time_us

    @property
    def history(self) -> histories.News:
        """What is added to it commits with the decisions that are added at the same time."""
        return self._batch.history

    def add_repeat(self, key: Key, closes_us: int, served: journal.Served) -> None:
        self._batch.history.closes_us[key] = closes_us
        self._batch.entry.repeated.append(served)

    def flush(self) -> "asyncio.Future[None]":
        """Return a future that ends once everything handed over so far is durable."""
        self._batch.waiting.append(done := self._loop.create_future())
        self._wake()
        return done

    def record(
        self,
        method: Callable[..., Result],
        key: Key,
        slot: int,
        *details: Any,
        browser: bytes | None = None,
    ) -> "asyncio.Future[Result]":
        self.check_room()
        done: asyncio.Future[Result] = self._loop.create_future()
        self._batch.outcomes.append(QueuedOutcome(method, (key, slot), details, done, browser))
        self._wake()
        return done

    def confirm(self, slot: SlotKey) -> "asyncio.Future[confirming.Impression]":
        self.check_room()
        done: asyncio.Future[confirming.Impression] = self._loop.create_future()
        self._batch.confirmations.append(Confirmation(slot, done))
        self._wake()
        return done

    def perform(self, work: Callable[[Transaction, int], Result]) -> "asyncio.Future[Result]":
        self.check_room()
        done: asyncio.Future[Result] = self._loop.create_future()
        self._batch.jobs.append(Job(work, done))
        self._wake()
        return done

    def close(self) -> None:
        self._batches.put(None)
        self._thread.join()

    def _wake(self) -> None:
        if not self.is_busy:
            self.is_busy = True
            self._gathering.begin()

    def _start(self) -> None:
        batch, self._batch = self._batch, Commit()
        if self._complete:
            self._complete(batch)
        for lineup, used_us in batch.lineups.items():
            if page := lineup.next_page(used_us, self._failures):
                batch.pages.append(page)
        self._batches.put(batch)

    def _write_all(self) -> None:
        while batch := self._batches.get():
            try:
                results = self._commit(batch)
            except Exception as error:
                self._loop.call_soon_threadsafe(self._finish, batch, [], error)
            else:
                self._loop.call_soon_threadsafe(self._finish, batch, results, None)

    def _commit(self, batch: Commit) -> list[Any]:
        with self._store.write(
            "books" if batch.outcomes or batch.jobs else None, urgent=True
        ) as db:
            premises = batch.history.premises
            if premises and (overtaken := overtaking.overtaken(db, premises)):
                batch.leave_out(overtaken)
            db.insert("decisions", batch.decisions)
            lineups.add(db, batch.pages)
            batch.history.save(db)
            results = self._book(db, batch) if batch.outcomes else []
            if slots := [own.slot for own in batch.confirmations]:
                now_us = to_us(self._clock())
                results += confirming.confirm(db, now_us, slots, batch.entry.events, batch.billings)
            results += [_or_refusal(job.work, db, to_us(self._clock())) for job in batch.jobs]
            journal.append(db, batch.entry)
            if batch.shared:
                holds.share(db, batch.shared)
        return results

    def _book(self, db: Transaction, batch: Commit) -> list[Any]:
        slots = [outcome.slot for outcome in batch.outcomes]
        # Reversed, since of two clicks on one slot it is the first that counts.
        browsers = {own.slot: own.browser for own in reversed(batch.outcomes) if own.browser}
        books = Books(db, to_us(self._clock()), slots, browsers)
        results = [
            _or_refusal(own.method, books, *own.slot, *own.details) for own in batch.outcomes
        ]
        books.save(batch.billings)
        batch.entry.events = books.events
        return results

    def _finish(self, batch: Commit, results: list[Any], error: Exception | None) -> None:
        if (error is not None) != self.is_failing:
            work = "Decisions" if self._complete else "Outcomes"
            news = f"{work} are refused. {error}" if error else f"{work} are stored again."
            logging.getLogger("adgrove").warning(news)
        self.is_failing = error is not None
        if error is None:
            for billing in batch.billings:
                self._note_billing(billing)
            for done in batch.waiting:
                if not done.done():
                    done.set_result(None)
            for outcome, result in zip(batch.booked, results, strict=True):
                settle(outcome.done, result)
        else:
            self._failures += 1
            for done in [*batch.waiting, *(outcome.done for outcome in batch.booked)]:
                settle(done, StoreUnavailable(str(error)))
        self.is_busy = False
        if self._batch.waiting or self._batch.booked:
            self._wake()


class Gathering:
    """It starts a group once that is full, or has not grown for so many turns of the event loop."""

    def __init__(self, size: Callable[[], int], start: Callable[[], None], turns: int) -> None:
        self._size, self._start, self._turns = size, start, turns
        self._loop = asyncio.get_running_loop()

    def begin(self) -> None:
        self._loop.call_soon(
            self._look, time.perf_counter() + _LONGEST_GATHERING_S, self._size(), 1
        )

    def _look(self, until_s: float, last_size: int, quiet_turns: int) -> None:
        size = self._size()
        is_quiet = size == last_size and quiet_turns == self._turns
        if is_quiet or size >= LARGEST_GROUP or time.perf_counter() > until_s:
            self._start()
        else:
            self._loop.call_soon(self._look, until_s, size, 1 + quiet_turns * (size == last_size))


def _remove_rows(rows: list[Any], visitors: set[overtaking.Whose]) -> None:
    rows[:] = [own for own in rows if (own.placement, own.visitor) not in visitors]


def _or_refusal(work: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return work(*arguments)
    except Refusal as refusal:
        return refusal


def settle(done: "asyncio.Future[Any]", result: Any) -> None:
    if done.done():  # Its request was canceled.
        return
    if isinstance(result, Exception):
        done.set_exception(result)
    else:
        done.set_result(result)

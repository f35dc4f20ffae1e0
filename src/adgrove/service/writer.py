"""Group commit: whatever arrives during one commit goes into the next, with no timer."""

import asyncio
import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any, TypeAlias, TypeVar

from adgrove.store import holds, journal
from adgrove.store.backend import Store, StoreUnavailable
from adgrove.store.outcomes import Books
from adgrove.store.records import Decision, Lineup, to_us
from adgrove.store.refusals import Refusal

Result = TypeVar("Result")
Outcome: TypeAlias = Callable[[Books], Result]
"""It may raise a `Refusal` only before it changes anything."""

MAX_QUEUED = 10_000


class Overloaded(Refusal):
    status, code = 503, "overloaded"


@dataclass
class Batch:
    decisions: list[Decision] = field(default_factory=list)
    lineups: set[Lineup] = field(default_factory=set)
    outcomes: list[tuple[Outcome[Any], "asyncio.Future[Any]"]] = field(default_factory=list)
    waiting: list["asyncio.Future[Any]"] = field(default_factory=list)
    entry: journal.Entry = field(default_factory=journal.Entry)
    shared: holds.Shared | None = None


class Writer:
    """Call it from the event loop. `complete` may add to a batch just before it is written."""

    def __init__(
        self, store: Store, clock: Callable[[], float], complete: Callable[[Batch], None]
    ) -> None:
        self._store, self._clock, self._complete = store, clock, complete
        self._loop = asyncio.get_running_loop()
        self._batches: SimpleQueue[Batch | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._write_all, name="writer", daemon=True)
        self._thread.start()
        self._batch = Batch()
        self._busy = False
        self._stored_lineups: set[int] = set()
        self.is_failing = False

    def check_room(self) -> None:
        if len(self._batch.decisions) + len(self._batch.outcomes) >= MAX_QUEUED:
            raise Overloaded(f"Over {MAX_QUEUED:,} requests are waiting for the store. Try again.")

    def add(self, decision: Decision, served: journal.Served, lineup: Lineup) -> None:
        """Call `flush` next, before giving way to other tasks."""
        batch = self._batch
        batch.decisions.append(decision)
        batch.entry.served.append(served)
        if lineup.id not in self._stored_lineups:
            batch.lineups.add(lineup)

    def flush(self) -> "asyncio.Future[None]":
        """Return a future that ends once everything handed over so far is durable."""
        self._batch.waiting.append(done := self._loop.create_future())
        self._wake()
        return done

    def record(self, outcome: Outcome[Result]) -> "asyncio.Future[Result]":
        self.check_room()
        self._batch.outcomes.append((outcome, done := self._loop.create_future()))
        self._wake()
        return done

    def close(self) -> None:
        self._batches.put(None)
        self._thread.join()

    def _wake(self) -> None:
        if not self._busy:
            self._busy = True
            self._loop.call_soon(self._start)

    def _start(self) -> None:
        batch, self._batch = self._batch, Batch()
        self._complete(batch)
        self._batches.put(batch)

    def _write_all(self) -> None:
        while batch := self._batches.get():
            try:
                results = self._commit(batch)
            except Exception as error:
                self._loop.call_soon_threadsafe(self._finish, batch, [], error)
            else:
                self._loop.call_soon_threadsafe(self._finish, batch, results, None)

    def _commit(self, batch: Batch) -> list[Any]:
        results: list[Any] = []
        with self._store.write("books" if batch.outcomes else None) as db:
            db.insert("lineups", sorted(batch.lineups), "DO NOTHING")
            db.insert("decisions", batch.decisions)
            books = Books(db, to_us(self._clock()), batch.entry.events)
            for outcome, _ in batch.outcomes:
                try:
                    results.append(outcome(books))
                except Refusal as refusal:
                    results.append(refusal)
            journal.append(db, batch.entry)
            if batch.shared:
                holds.share(db, batch.shared)
        return results

    def _finish(self, batch: Batch, results: list[Any], error: Exception | None) -> None:
        if (error is not None) != self.is_failing:
            logging.getLogger("adgrove").warning(str(error or "The store works again."))
        self.is_failing = error is not None
        if error is None:
            self._stored_lineups.update(lineup.id for lineup in batch.lineups)
            for done in batch.waiting:
                if not done.done():
                    done.set_result(None)
            for (_, done), result in zip(batch.outcomes, results, strict=True):
                _settle(done, result)
        else:
            for done in [*batch.waiting, *(done for _, done in batch.outcomes)]:
                _settle(done, StoreUnavailable(str(error)))
        self._busy = False
        if self._batch.waiting or self._batch.outcomes:
            self._wake()


def _settle(done: "asyncio.Future[Any]", result: Any) -> None:
    if done.done():  # Its request was canceled.
        return
    if isinstance(result, Exception):
        done.set_exception(result)
    else:
        done.set_result(result)

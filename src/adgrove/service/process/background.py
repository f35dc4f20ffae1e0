"""Background work: updating the reports and the levels, scheduling training, and archiving.

To fold is to add the journal's new entries to the rollups, the totals that reports read. To tidy is
to archive old decisions and delete expired ones. The leader is the one node that does this work.
"""

import gc
import logging
import threading
import time
import traceback
from collections.abc import Callable
from itertools import cycle
from typing import TYPE_CHECKING

from adgrove.service.config import Config
from adgrove.service.learning.schedule import is_due, last_training
from adgrove.service.process.trainer import Trainer
from adgrove.store import versions
from adgrove.store.backend import Store, StoreUnavailable
from adgrove.store.catalog import items
from adgrove.store.log.records import to_us
from adgrove.store.maintenance import early_budgets, proven_time
from adgrove.store.rollups import tally
from adgrove.store.rollups.sharded_journal import SHARDS

if TYPE_CHECKING:
    from adgrove.service.learning.following import Follower

FOLD_PAUSE_S = 0.002  # Between two steps of folding, so that decisions get the write lock.
_FOLLOWING_SHARE, _LONGEST_REST_S = 0.025, 4.0  # Of one core.
_STEP_S = 0.5
_SHARDS_AT_ONCE = 8  # So in heavy traffic, the lift and offers' counts are up to 16 s behind.
_TIDY_S = 600
_FIRST_TIDY_S = 10


class Background:
    """Every node has one, and only the leader's does any work."""

    def __init__(self, store: Store, config: Config) -> None:
        self._store, self._config = store, config
        self._stopping = threading.Event()
        self._threads: list[threading.Thread] = []
        self._trainer = Trainer(config.location, self._stopping)
        self._follower: Follower | None = None
        self._leads = False
        self._first_shards = cycle(SHARDS[::_SHARDS_AT_ONCE])
        self._last_tidy_s = time.monotonic()

    def start(self) -> None:
        gc.set_threshold(20_000)  # At the default, collections take much of a fold.
        chores = [(self._fold, _STEP_S), (self._train, _STEP_S), (self._tidy, _FIRST_TIDY_S)]
        chores.append((self._follow, _STEP_S))
        self._threads = [threading.Thread(target=self._repeat, args=chore) for chore in chores]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join()
        self._trainer.close()

    def _repeat(self, chore: Callable[[], None], interval_s: float) -> None:
        """Run a chore until the service stops. The same failure is not logged twice in a row."""
        failure = ""
        while not self._stopping.wait(interval_s):
            earlier, failure = failure, ""
            try:
                chore()
            except KeyboardInterrupt:
                continue  # On Ctrl-C, Polars raises it in any thread that is in a query.
            except StoreUnavailable as error:
                failure = str(error)
            except Exception:
                failure = traceback.format_exc()
            if failure not in ("", earlier):
                logging.getLogger("adgrove").warning(f"Background work failed. {failure}")

    def _fold(self) -> None:
        self._store.now()  # So that the clock which new workers copy has seen every jump.
        led, self._leads = self._leads, self._store.leads()
        if self._leads != led and not self._store.has_one_writer:
            change = "now" if self._leads else "no longer"
            logging.getLogger("adgrove").info(f"This node {change} trains and archives.")
        if self._leads:
            first = next(self._first_shards)
            tally.fold(self._store, FOLD_PAUSE_S, SHARDS[first : first + _SHARDS_AT_ONCE])

    def _follow(self) -> None:
        if not self._leads:
            self._follower = None  # Another node now writes the levels.
            return
        from adgrove.service.learning.following import Follower  # Late, because it imports Polars.

        # The whole process's time, since Polars works in threads of its own.
        self._follower, started_s = self._follower or Follower(self._store), time.process_time()
        self._follower.follow(self._store.now())
        rest_s = (time.process_time() - started_s) / _FOLLOWING_SHARE
        self._stopping.wait(min(rest_s, _LONGEST_REST_S))

    def _tidy(self) -> None:
        started = time.monotonic()
        ran_s, self._last_tidy_s = started - self._last_tidy_s, started
        if not self._leads:
            return
        from adgrove.store.maintenance import tidying  # Late, because it imports Polars.

        early_budgets.bring_forward(self._store, self._store.now())
        proven_s = proven_time.advance(self._store, ran_s)
        for _ in tidying.tidy(self._store, proven_s, self._config.retention_days):
            if self._stopping.wait(time.monotonic() - started):  # Rest half of the time.
                return
            started = time.monotonic()
        self._stopping.wait(_TIDY_S)

    def _train(self) -> None:
        if not self._leads:
            return
        now = self._store.now
        with self._store.read() as db:
            due = [row.id for row in items.placements(db) if is_due(db, row, now())]
        for placement in due:
            if not self._store.leads():
                return
            with self._store.write("books") as db:
                started = last_training(db, placement, now())._replace(time_us=to_us(now()))
                stage = versions.RUNNING if started.requested else 0
                versions.note_training(db, placement, started._replace(requested=stage))
            failure = self._trainer.train(placement, now(), bool(started.requested))
            if self._stopping.is_set():
                return
            if failure:
                self._note_failure(placement, failure)

    def _note_failure(self, placement: str, cause: str) -> None:
        outcome = f"Training failed, so the live model stays. {cause}"
        logging.getLogger("adgrove").warning(f"{placement!r}: {outcome}")
        with self._store.write("books") as db:
            state = versions.training(db, placement).ended(outcome)
            versions.note_training(db, placement, state)

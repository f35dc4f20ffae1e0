"""Transactions on a small pool of connections, which fail at once while the server is away."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial

import psycopg

from adgrove.errors import AdgroveError
from adgrove.store.backend import URGENT_S, Lock
from adgrove.store.backends.postgres import requirements
from adgrove.store.backends.postgres.address import Address
from adgrove.store.backends.postgres.heartbeat import Heartbeat
from adgrove.store.backends.postgres.session import Session, partition_name, taking
from adgrove.store.clock import SteadyClock

_MOST_AT_ONCE = 4  # Transactions that are not urgent. A server takes only so many connections.
_SNAPSHOT = (
    "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; "
    "SET LOCAL idle_in_transaction_session_timeout = '1h'"
)


class PostgresStore:
    has_one_writer = False

    def __init__(self, url: str, create: bool, clock: SteadyClock) -> None:
        self._url, self._clock = url, clock
        self._address = Address(url)
        self.name = self._address.name
        self._idle: list[Session] = []
        self._busy: set[Session] = set()
        self._cut_tags: set[int] = set()  # Of cut sessions that may live on in the server.
        self._places = threading.Semaphore(_MOST_AT_ONCE)
        requirements.check_pooler(self._address)
        self._heartbeat = Heartbeat(self._address, self._cut_the_stuck)
        self._heartbeat.start()
        try:
            self._check(create)
        except BaseException:
            self.close()
            raise

    def now(self) -> float:
        return self._clock.read(time.time() + self._heartbeat.clock_offset_s)

    def read(self) -> AbstractContextManager[Session]:
        return self._patiently(_SNAPSHOT)

    def read_sorting(self) -> AbstractContextManager[Session]:
        return self._patiently(f"{_SNAPSHOT}; SET LOCAL work_mem = '64MB'")

    def write(
        self, lock: Lock | None = None, *, urgent: bool = False
    ) -> AbstractContextManager[Session]:
        beginning = "BEGIN" if lock is None else f"BEGIN; {taking(lock, urgent)}"
        if urgent:
            return self._transaction(beginning, time.monotonic() + URGENT_S)
        return self._patiently(beginning)

    def opener(self) -> "Callable[[], PostgresStore]":
        return partial(PostgresStore, self._url, False, SteadyClock())

    def leads(self) -> bool:
        return self._heartbeat.leads()

    def on_alert(self, on_alerted: Callable[[], None]) -> None:
        self._heartbeat.on_alerted = on_alerted

    def scrub(self) -> None:
        """Old row versions go when the server vacuums."""

    def drop_empty_days(self, before_us: int) -> None:
        with self.read() as db:
            names = [name for name in db.partitions() if name < partition_name(before_us)]
        for name in names:
            with self.write("archive") as db:
                db.command(f"SAVEPOINT tried; LOCK TABLE {name} IN SHARE MODE")
                if db.one(f"SELECT 1 FROM {name} LIMIT 1"):
                    continue
                try:  # Decisions queue behind a waiting DROP, so give up if an export is reading.
                    db.command(f"SET LOCAL lock_timeout = '100ms'; DROP TABLE {name}")
                except psycopg.errors.LockNotAvailable:
                    db.command("ROLLBACK TO tried")
                    return

    def close(self) -> None:
        self._heartbeat.close()
        self._close_idle()

    def _check(self, create: bool) -> None:
        with self.read() as db:
            requirements.check_encoding(db, self.name)
            if create:  # Only the service adds days to the log. Exports and backups just read.
                requirements.check_ownership(db, self.name)
            tables = db.tables()
        if not tables and not create:
            raise AdgroveError(f"There is no store in {self.name}. `adgrove serve` makes one.")

    @contextmanager
    def _patiently(self, beginning: str) -> Iterator[Session]:
        with self._places, self._transaction(beginning, math.inf) as session:
            yield session

    @contextmanager
    def _transaction(self, beginning: str, deadline_s: float) -> Iterator[Session]:
        try:
            session = self._begin(beginning, deadline_s)
            try:
                yield session
                session.commit()
            except Exception:
                session.roll_back()
                raise
            finally:
                self._release(session)
        except psycopg.Error as error:
            late = TimeoutError(f"no commit in {URGENT_S:g} s")
            cause = self._heartbeat.failure or (late if time.monotonic() > deadline_s else error)
            raise self._address.failure(cause) from None

    def _begin(self, beginning: str, deadline_s: float) -> Session:
        while True:
            if failure := self._heartbeat.failure:
                raise self._address.failure(failure)
            try:
                session, is_new = self._idle.pop(), False
            except IndexError:
                session, is_new = Session(self._address.connect()), True
            session.deadline_s = deadline_s
            self._busy.add(session)
            try:
                if is_new:
                    session.configure()
                session.command(beginning)
                return session
            except psycopg.Error:
                was_lost = session.is_lost and time.monotonic() < deadline_s
                self._busy.discard(session)
                session.close()
                if is_new or not was_lost:  # Retry only if the server closed an idle connection.
                    raise

    def _release(self, session: Session) -> None:
        self._busy.discard(session)
        if session.is_idle:
            self._idle.append(session)
        else:
            session.close()

    def _cut_the_stuck(self) -> None:
        """Break off the transactions that are late, or all of them while the server is away."""
        is_away = self._heartbeat.failure is not None
        for session in self._busy.copy():
            if is_away or time.monotonic() > session.deadline_s:
                session.cut()
                self._cut_tags.add(session.tag)
        if is_away:
            self._close_idle()
        while self._cut_tags and not is_away:
            self._heartbeat.end_session(self._cut_tags.pop())

    def _close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

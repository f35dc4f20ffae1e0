"""Transactions on a small pool of connections, which fail at once while the server is away."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

import psycopg

from adgrove.errors import AdgroveError
from adgrove.store.backend import Lock
from adgrove.store.backends.postgres.address import Address
from adgrove.store.backends.postgres.heartbeat import Heartbeat
from adgrove.store.backends.postgres.session import Session, partition_name, taking

_MOST_AT_ONCE = 4  # Besides the urgent ones, since a server takes only so many connections.
_URGENT_S = 5.0
_SNAPSHOT = (
    "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; "
    "SET LOCAL idle_in_transaction_session_timeout = '1h'"
)


class PostgresStore:
    has_one_writer = False

    def __init__(self, url: str, create: bool = False) -> None:
        self._address = Address(url)
        self.name = self._address.name
        self._idle: list[Session] = []
        self._busy: set[Session] = set()
        self._places = threading.Semaphore(_MOST_AT_ONCE)
        self._heartbeat = Heartbeat(self._address, self._cut_the_stuck)
        self._heartbeat.start()
        try:
            self._check(create)
        except BaseException:
            self.close()
            raise

    def now(self) -> float:
        return time.time() + self._heartbeat.clock_offset_s

    def read(self) -> AbstractContextManager[Session]:
        return self._patiently(_SNAPSHOT)

    def write(
        self, lock: Lock | None = None, *, urgent: bool = False
    ) -> AbstractContextManager[Session]:
        if lock is None:
            beginning = "BEGIN"
        else:
            beginning = f"""BEGIN; {"SET LOCAL lock_timeout = '3s'; " * urgent}{taking(lock)}"""
        if urgent:
            return self._transaction(beginning, time.monotonic() + _URGENT_S)
        return self._patiently(beginning)

    def leads(self) -> bool:
        return self._heartbeat.leads()

    def on_ring(self, hear: Callable[[], None]) -> None:
        self._heartbeat.hear = hear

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
                try:  # Decisions wait while this does, so it gives way to a long export.
                    db.command(f"SET LOCAL lock_timeout = '100ms'; DROP TABLE {name}")
                except psycopg.errors.LockNotAvailable:
                    db.command("ROLLBACK TO tried")
                    return

    def close(self) -> None:
        self._heartbeat.close()
        self._close_idle()

    def _check(self, create: bool) -> None:
        with self.read() as db:
            (encoding,), tables = db.one("SHOW server_encoding"), db.tables()
        if encoding != "UTF8":
            raise AdgroveError(
                f"{self.name} has the encoding {encoding}. Make a database with ENCODING 'UTF8'."
            )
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
            late = TimeoutError(f"no commit in {_URGENT_S:g} s")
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
                if is_new or not was_lost:  # Or else it was closed while it lay idle.
                    raise

    def _release(self, session: Session) -> None:
        self._busy.discard(session)
        if session.is_idle:
            self._idle.append(session)
        else:
            session.close()

    def _cut_the_stuck(self) -> None:
        is_away = self._heartbeat.failure is not None
        for session in self._busy.copy():
            if is_away or time.monotonic() > session.deadline_s:
                session.cut()
        if is_away:
            self._close_idle()

    def _close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

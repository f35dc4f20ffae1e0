"""The embedded store: one SQLite file in WAL mode, synced at every commit."""

import fcntl
import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from adgrove.errors import AdgroveError
from adgrove.store.backend import (
    PATIENT_S,
    URGENT_S,
    Item,
    Lock,
    StoreUnavailable,
    insertions,
    marks,
)
from adgrove.store.backends.file_lock import FileLock
from adgrove.store.clock import SteadyClock

_APPLICATION_ID = 0x61646772  # "adgr"
_BUSY_TIMEOUT_S = 3
_PRAGMAS = (
    "synchronous = FULL",
    "fullfsync = ON",  # On macOS, a plain fsync leaves the data in the drive's cache.
    "secure_delete = ON",
    f"journal_size_limit = {64 << 20}",
    "temp_store = MEMORY",
    "cache_size = -16000",
)


class _Connection:
    def __init__(self, path: Path) -> None:
        self.sqlite = sqlite3.connect(
            f"{path.as_uri()}?mode=rw",
            _BUSY_TIMEOUT_S,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=512,
            uri=True,
        )
        for pragma in _PRAGMAS:
            self.sqlite.execute(f"PRAGMA {pragma}")

    def rows(self, sql: str, *values: Any) -> list[Any]:
        return self.sqlite.execute(sql, values).fetchall()

    def look_up(self, sql: str, keys: Sequence[Any], *values: Any) -> list[Any]:
        return self.rows(f"{sql} {marks(len(keys))}", *values, *keys)

    def one(self, sql: str, *values: Any) -> Any:
        return self.sqlite.execute(sql, values).fetchone()

    def run(self, sql: str, *values: Any) -> int:
        return self.sqlite.execute(sql, values).rowcount

    def insert(self, table: str, rows: Sequence[Iterable[Any]], on_conflict: str = "") -> None:
        # Many rows to a statement, since `executemany` waits for the GIL after each row.
        # With OR ROLLBACK, SQLite keeps no journal for undoing a single statement.
        for ending, values in insertions(rows, on_conflict):
            self.sqlite.execute(f"INSERT OR ROLLBACK INTO {table} {ending}", values)

    def insert_contested(self, table: str, rows: Sequence[Sequence[Any]]) -> Sequence[Any]:
        self.insert(table, rows)
        return rows

    def take(self, lock: Lock) -> None:
        """The one writer has every lock."""

    def try_locks(self, wanted: Sequence[Item], lock_of: Callable[[Item], str]) -> list[Item]:
        return []

    def scan(self, table: str, step: int) -> Iterator[list[Any]]:
        cursor = self.sqlite.execute(f"SELECT * FROM {table}")
        while rows := cursor.fetchmany(step):
            yield rows

    def tables(self) -> list[str]:
        sql = "SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY name"
        return [name for (name,) in self.rows(sql)]

    def define(self, statement: str) -> None:
        self.run(statement.format(blob="BLOB", stored_by_key="WITHOUT ROWID"))

    def alert_others(self) -> None:
        """There are no other machines."""

    def close(self) -> None:
        self.sqlite.close()


class SqliteStore:
    has_one_writer = True

    def __init__(self, path: Path, create: bool = False, clock: SteadyClock | None = None) -> None:
        self._clock = clock or SteadyClock()
        self.name, self.path = str(path), path.absolute()
        self._idle: list[_Connection] = []
        self._lead: int | None = None  # The file whose lock makes this process the leader.
        try:
            if not path.exists():
                if not create:
                    raise AdgroveError(f"There is no store at {path}. `adgrove serve` makes one.")
                make_folder(path.parent)
                os.close(open_private(path))
            self._writing = FileLock(open_private(path.with_name(f"{path.name}-write")))
        except OSError as error:
            raise AdgroveError(f"Cannot open a store at {path}: {error.strerror}.") from error
        try:
            with self._as_writer() as connection:
                if not connection.one("SELECT 1 FROM sqlite_master"):
                    connection.run(f"PRAGMA application_id = {_APPLICATION_ID}")
                check_ours(connection.sqlite, path)
                connection.one("PRAGMA journal_mode = WAL")
        except BaseException:
            self.close()
            raise

    def now(self) -> float:
        return self._clock.read(time.time())

    @contextmanager
    def read(self) -> Iterator[_Connection]:
        with self._borrowed() as connection:
            connection.run("BEGIN")
            yield connection

    @contextmanager
    def read_sorting(self) -> Iterator[_Connection]:
        """A sort that may spill to a file is twice as fast, and takes no more than the cache."""
        with self._borrowed() as connection:
            connection.run("PRAGMA temp_store = FILE")  # It may not change in a transaction.
            try:
                connection.run("BEGIN")
                yield connection
            finally:
                connection.sqlite.rollback()
                connection.run("PRAGMA temp_store = MEMORY")

    @contextmanager
    def write(self, lock: Lock | None = None, *, urgent: bool = False) -> Iterator[_Connection]:
        with self._as_writer(urgent) as connection:
            connection.run("BEGIN IMMEDIATE")
            yield connection
            connection.run("COMMIT")

    def opener(self) -> "Callable[[], SqliteStore]":
        return partial(SqliteStore, self.path)

    def leads(self) -> bool:
        if self._lead is None:
            self._lead = open_private(self.path.with_name(f"{self.path.name}-lead"))
        try:
            fcntl.flock(self._lead, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def on_alert(self, on_alerted: Callable[[], None]) -> None:
        """There are no other machines."""

    def drop_empty_days(self, before_us: int) -> None:
        """Freed pages are used again."""

    def keep_others_out(self) -> None:
        """Lock the file until `close`, for use by one thread. Fail if anyone else has it open."""
        with self._borrowed() as connection:
            try:
                connection.sqlite.executescript(
                    "PRAGMA busy_timeout = 200; PRAGMA locking_mode = EXCLUSIVE; "
                    "BEGIN EXCLUSIVE; COMMIT"
                )
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                    raise
                raise AdgroveError(f"{self.path} is in use. Stop the service first.") from None

    def scrub(self) -> None:
        with self._as_writer() as connection:
            connection.one("PRAGMA busy_timeout = 100")  # A long export must not stall writers.
            connection.one("PRAGMA wal_checkpoint(TRUNCATE)")
            connection.one(f"PRAGMA busy_timeout = {_BUSY_TIMEOUT_S * 1000}")

    def copy_into(self, target: sqlite3.Connection) -> None:
        with self._borrowed() as connection:
            connection.sqlite.backup(target)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
        self._writing.close()
        if self._lead is not None:
            os.close(self._lead)
            self._lead = None

    @contextmanager
    def _as_writer(self, urgent: bool = False) -> Iterator[_Connection]:
        urgent_s = 0 if self._writing.is_stuck else URGENT_S
        with self._borrowed() as connection, self._writing.held(urgent_s if urgent else PATIENT_S):
            yield connection

    @contextmanager
    def _borrowed(self) -> Iterator[_Connection]:
        try:
            try:
                connection = self._idle.pop()
            except IndexError:
                connection = _Connection(self.path)
            try:
                yield connection
            finally:
                if connection.sqlite.in_transaction:
                    with suppress(sqlite3.Error):
                        connection.sqlite.rollback()
                self._idle.append(connection)
        except (sqlite3.Error, OSError) as error:
            raise StoreUnavailable(f"The store {self.path} failed: {error}.") from error


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise AdgroveError(f"Cannot make the folder {folder}: {error.strerror}.") from error


def check_ours(sqlite: sqlite3.Connection, path: Path) -> None:
    if sqlite.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise AdgroveError(f"{path} is not an adgrove store.")


def open_private(path: Path) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)

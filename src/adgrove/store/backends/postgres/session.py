"""One connection, on which portable SQL becomes PostgreSQL's."""

import math
import os
import re
import secrets
import socket
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from itertools import count
from typing import Any

import psycopg
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.types.numeric import Int8BinaryDumper

from adgrove.store.backend import PATIENT_S, Item, Lock, insertions
from adgrove.store.log.records import DAY_US, US

SCHEMA = CHANNEL = "adgrove"
_ROWS_WORTH_A_COPY = 1000
_KEY_TYPES = {int: "BIGINT", str: "TEXT", bytes: "BYTEA"}
_SETTINGS = {
    "statement_timeout": "0",  # Exports and migrations are long, and urgent writes have a deadline.
    "search_path": SCHEMA,
    "default_transaction_isolation": "read committed",
    # A frozen or vanished node loses its locks after 10 s. Those who wait for them allow longer.
    "idle_in_transaction_session_timeout": "10s",
    "lock_timeout": f"{PATIENT_S}s",
    "tcp_keepalives_idle": "10",
    "tcp_keepalives_interval": "2",
    "tcp_keepalives_count": "3",
    "idle_session_timeout": "0",
    # Every query has its index. Statistics would mislead, since each day's table starts out empty.
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "jit": "off",
}
# A commit waits for the disk, and for that of any synchronous standby.
_DURABLE = (
    "SELECT set_config('synchronous_commit', 'on', false) "
    "WHERE current_setting('synchronous_commit') <> 'remote_apply'"
)
# PostgreSQL 17 added this setting.
_UNHURRIED = (
    "SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'transaction_timeout'"
)
_RELATIONS = (
    "SELECT CAST(relname AS TEXT) FROM pg_class WHERE relkind IN ('r', 'p') AND relispartition = ? "
    f"AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = '{SCHEMA}') ORDER BY 1"
)


class Session:
    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._connection = connection
        # One type for all integers, so that a statement is prepared once.
        connection.adapters.register_dumper(int, Int8BinaryDumper)
        self._cursor = psycopg.RawCursor(connection)
        self._socket = socket.socket(fileno=os.dup(connection.fileno()))
        self._column_types: dict[str, list[int]] = {}
        self._days: set[int] = set()  # Known to have a partition.
        self.deadline_s = math.inf
        # The key of a lock that only this session's server process holds, by which to find it.
        # Its process id would not do: a pooler or a restart may give that to another client.
        self.tag = secrets.randbits(63)

    @property
    def is_idle(self) -> bool:
        return self._connection.pgconn.transaction_status == TransactionStatus.IDLE

    @property
    def is_lost(self) -> bool:
        return self._connection.broken

    def configure(self) -> None:
        settings = (f"SET {name} = '{value}'" for name, value in _SETTINGS.items())
        tagging = f"SELECT pg_advisory_lock({self.tag})"
        self.command("; ".join([*settings, _DURABLE, _UNHURRIED, tagging]))

    def command(self, sql: str) -> None:
        """Run statements with no parameters, in one round trip."""
        result = self._connection.pgconn.exec_(sql.encode())
        if result.status not in (ExecStatus.COMMAND_OK, ExecStatus.TUPLES_OK):
            raise psycopg.errors.error_from_result(result)

    def commit(self) -> None:
        if self._connection.pgconn.transaction_status != TransactionStatus.INTRANS:
            # COMMIT would roll back, and report no error.
            raise psycopg.OperationalError("the transaction was aborted")
        self.command("COMMIT")

    def roll_back(self) -> None:
        self._days.clear()
        with suppress(psycopg.Error):
            self.command("ROLLBACK")

    def rows(self, sql: str, *values: Any) -> list[Any]:
        return self._execute(sql, values).fetchall()

    def look_up(self, sql: str, keys: Sequence[Any], *values: Any) -> list[Any]:
        """Given a list, the planner would read all of a placement's rows if it took them to be few.

        It does in a new table, day or placement. `OFFSET 0` makes it search for each key in turn.
        """
        wanted = f"unnest(CAST(? AS {_KEY_TYPES[type(keys[0])]}[])) AS wanted (wanted_key)"
        joined = f"SELECT found.* FROM {wanted}, LATERAL ({sql} (wanted_key) OFFSET 0) AS found"
        return self.rows(joined, sorted(set(keys)), *values)

    def one(self, sql: str, *values: Any) -> Any:
        return self._execute(sql, values).fetchone()

    def run(self, sql: str, *values: Any) -> int:
        return self._execute(sql, values).rowcount

    def insert(self, table: str, rows: Sequence[Any], on_conflict: str = "") -> None:
        if table == "decisions" and rows:
            for day in {row[0] // DAY_US for row in rows} - self._days:
                self._add_day(day)
            self._copy(table, rows)
        elif len(rows) >= _ROWS_WORTH_A_COPY and not on_conflict:
            self._copy(table, rows)
        else:
            for clauses, values in insertions(rows, on_conflict):
                self._execute(f"INSERT INTO {table} {clauses}", values)

    def insert_contested(self, table: str, rows: Sequence[Sequence[Any]]) -> Sequence[Any]:
        return [
            row
            for clauses, values in insertions(rows, "DO NOTHING")
            for row in self.rows(f"INSERT INTO {table} {clauses} RETURNING *", *values)
        ]

    def take(self, lock: Lock) -> None:
        self.command(taking(lock, urgent=True))

    def try_locks(self, wanted: Sequence[Item], lock_of: Callable[[Item], str]) -> list[Item]:
        keys = [lock_key(lock_of(item)) for item in wanted]
        sql = "SELECT key FROM unnest(CAST(? AS BIGINT[])) AS key"
        busy = set(self.rows(f"{sql} WHERE NOT pg_try_advisory_xact_lock(key)", keys))
        return [item for item, key in zip(wanted, keys, strict=True) if (key,) in busy]

    def scan(self, table: str, step: int) -> Iterator[list[Any]]:
        with self._connection.cursor("scan", binary=True) as cursor:
            cursor.execute(f"SELECT * FROM {table}")
            while rows := cursor.fetchmany(step):
                yield rows

    def tables(self) -> list[str]:
        return [name for (name,) in self.rows(_RELATIONS, False)]

    def partitions(self) -> list[str]:
        return [name for (name,) in self.rows(_RELATIONS, True)]

    def define(self, statement: str) -> None:
        # CREATE SCHEMA IF NOT EXISTS would need a privilege even where the schema exists.
        if not self.one("SELECT 1 FROM pg_namespace WHERE nspname = ?", SCHEMA):
            self.command(f"CREATE SCHEMA {SCHEMA}")
        statement = statement.format(blob="BYTEA", stored_by_key="")
        # Text sorts by its bytes, as in SQLite and whatever the database's locale.
        statement = statement.replace(" TEXT", ' TEXT COLLATE "C"')
        is_log = "CREATE TABLE decisions " in statement
        self.command(statement + " PARTITION BY RANGE (time_us)" * is_log)

    def alert_others(self) -> None:
        self.command(f"NOTIFY {CHANNEL}")

    def cut(self) -> None:
        """Make whatever waits on this connection fail at once. Any thread may call it."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._connection.close()
        self._socket.close()

    def _execute(self, sql: str, values: Sequence[Any]) -> psycopg.RawCursor[Any]:
        return self._cursor.execute(_numbered(sql), values, binary=True)

    def _copy(self, table: str, rows: Iterable[Sequence[Any]]) -> None:
        if table not in self._column_types:
            columns = self._execute(f"SELECT * FROM {table} LIMIT 0", ()).description or []
            self._column_types[table] = [column.type_code for column in columns]
        with self._cursor.copy(f"COPY {table} FROM STDIN (FORMAT BINARY)") as copy:
            copy.set_types(self._column_types[table])
            for row in rows:
                copy.write_row(row)

    def _add_day(self, day: int) -> None:
        """Attaching, unlike CREATE TABLE ... PARTITION OF, waits for no reader or writer."""
        if (name := partition_name(day * DAY_US)) not in self.partitions():
            self.command(taking("partitions"))
            if name not in self.partitions():
                self.command(
                    f"CREATE TABLE {name} (LIKE decisions); "
                    f"ALTER TABLE decisions ATTACH PARTITION {name} "
                    f"FOR VALUES FROM ({day * DAY_US}) TO ({(day + 1) * DAY_US})"
                )
        self._days.add(day)


def partition_name(time_us: int) -> str:
    """Name the table of a day's decisions. The names sort by day."""
    return f"decisions_{datetime.fromtimestamp(time_us // US, UTC):%Y_%m_%d}"


def lock_key(name: str) -> int:
    """The high half keeps our advisory locks apart from those of other programs."""
    return zlib.crc32(SCHEMA.encode()) >> 1 << 32 | zlib.crc32(name.encode())


def ending(tag: int) -> str:
    """Return SQL that ends the server's process for the session with this tag, if it is alive."""
    return (
        "SELECT count(pg_terminate_backend(pid)) FROM pg_locks WHERE locktype = 'advisory' "
        f"AND classid = {tag >> 32} AND objid = {tag & 0xFFFFFFFF} AND objsubid = 1"
    )


def taking(lock: str, urgent: bool = False) -> str:
    """Return SQL that waits for a lock, and keeps it until the transaction ends."""
    limit = "SET LOCAL lock_timeout = '3s'; " if urgent else ""
    return f"{limit}SELECT pg_advisory_xact_lock({lock_key(lock)})"


@lru_cache(1024)
def _numbered(sql: str) -> bytes:
    numbers = count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql).encode()

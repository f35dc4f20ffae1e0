"""The heartbeat: one connection on which each process asks for the time, four times a second.

Each such question is a beat. The answers tell a server that is away from one that is slow at a
query. The connection also holds the leader's lock, which the server takes back from a process that
falls silent, and receives the notifications that other nodes send with `Transaction.alert_others`.
"""

import logging
import selectors
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.pq import ExecStatus

from adgrove.store.backends.postgres.address import Address
from adgrove.store.backends.postgres.session import CHANNEL, ending, lock_key

_BEAT_S = 0.25
_ANSWER_S = 2.0
_SILENCE_S = 10
_GREETING = (
    f"SET statement_timeout = 0; SET idle_session_timeout = '{_SILENCE_S}s'; "
    f"LISTEN {CHANNEL}; SELECT 1"
)
_TIME = "SELECT extract(epoch FROM clock_timestamp())"


class Heartbeat:
    """`after_beat` is called in its thread, whether or not the server answered."""

    def __init__(self, address: Address, after_beat: Callable[[], None]) -> None:
        self._address, self._after_beat = address, after_beat
        self._connection: psycopg.Connection[Any] | None = None
        self._turn = threading.Lock()
        self._is_closed = self._leads = False
        self.on_alerted: Callable[[], None] = lambda: None
        self.clock_offset_s = 0.0
        self.failure: Exception | None = None
        self._beat()
        if self.failure:
            raise address.failure(self.failure)

    def start(self) -> None:
        threading.Thread(target=self._keep_beating, name="heartbeat", daemon=True).start()

    def leads(self) -> bool:
        if not self._leads and not self.failure:
            self._beat(wants_to_lead=True)
        return self._leads

    def end_session(self, tag: int) -> None:
        """End a session on the server, where a waiting query does not notice a cut connection."""
        with self._turn:
            try:
                self._ask(ending(tag))
            except (psycopg.Error, OSError) as error:
                cause = self._address.failure(error)
                logging.getLogger("adgrove").warning(f"Cannot end a stuck session. {cause}")
                self._hang_up()

    def close(self) -> None:
        with self._turn:
            self._is_closed = True
            self._hang_up()

    def _keep_beating(self) -> None:
        due_s = 0.0
        while not self._is_closed:
            if time.monotonic() >= due_s:
                self._beat()
                self._after_beat()
                due_s = time.monotonic() + _BEAT_S
            try:
                self._listen(due_s)
            except (psycopg.Error, OSError):  # The next beat finds out why.
                time.sleep(_BEAT_S)

    def _listen(self, until_s: float) -> None:
        if not (connection := self._connection):
            raise ConnectionError
        if _is_readable(connection, until_s):
            with self._turn:
                self._take_in(connection)

    def _beat(self, wants_to_lead: bool = False) -> None:
        with self._turn:
            while not self._is_closed:
                was_connected = self._connection is not None
                try:
                    self._set_clock()
                    if wants_to_lead:
                        sql = f"SELECT pg_try_advisory_lock({lock_key('lead')})"
                        self._leads = self._ask(sql) == b"t"
                except (psycopg.Error, OSError) as error:
                    self._hang_up()
                    if was_connected and not isinstance(error, TimeoutError):
                        continue  # Perhaps only this connection was lost.
                    self.failure = error
                else:
                    self.failure = None
                return

    def _set_clock(self) -> None:
        """To avoid jitter, correct only the error that the round trip's time cannot explain."""
        if self._connection is None:
            self._connection = self._address.connect()
            self._ask(_GREETING)
        asked_s = time.time()
        theirs_s = float(self._ask(_TIME))
        least_s, most_s = theirs_s - time.time(), theirs_s - asked_s
        self.clock_offset_s = min(max(self.clock_offset_s, least_s), most_s)

    def _ask(self, sql: str) -> bytes:
        """Return the last statement's one value. psycopg's own calls would wait without end."""
        if not self._connection:
            raise ConnectionError("the connection is closed")
        server, until_s, value = self._connection.pgconn, time.monotonic() + _ANSWER_S, None
        server.send_query(sql.encode())
        while True:
            while server.is_busy():
                if not _is_readable(self._connection, until_s):
                    raise TimeoutError(f"no answer in {_ANSWER_S:g} s")
                self._take_in(self._connection)
            if (result := server.get_result()) is None:
                return value or b""
            if result.status == ExecStatus.FATAL_ERROR:
                raise psycopg.OperationalError(result.get_error_message())
            value = result.get_value(0, 0) if result.ntuples else None

    def _take_in(self, connection: psycopg.Connection[Any]) -> None:
        connection.pgconn.consume_input()
        while connection.pgconn.notifies():
            self.on_alerted()

    def _hang_up(self) -> None:
        connection, self._connection, self._leads = self._connection, None, False
        if connection:
            with suppress(psycopg.Error):
                connection.close()


def _is_readable(connection: psycopg.Connection[Any], until_s: float) -> bool:
    with selectors.DefaultSelector() as selector:
        selector.register(connection.fileno(), selectors.EVENT_READ)
        return bool(selector.select(until_s - time.monotonic()))

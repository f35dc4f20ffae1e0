"""The seam between portable SQL and one kind of database."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cache
from itertools import chain
from operator import add
from typing import Any, Literal, Protocol, TypeAlias, TypeVar

import msgspec

from adgrove.errors import AdgroveError

Lock: TypeAlias = Literal["books", "tally", "archive"]
"""Writers that name the same lock take turns. `books` guards the catalog, clicks and ledger.

Others may commit in the middle of a write, so it can rely only on what its lock guards.
"""

Item = TypeVar("Item")

URGENT_S = 5.0  # How long a write that visitors are waiting for may wait itself.
PATIENT_S = 30  # How long any other write waits for a lock.

_ROWS_AT_ONCE = 64
_VALUES_AT_ONCE = 500
_LONGEST_TEXT = 400


class StoreUnavailable(AdgroveError):
    """The database failed, and the transaction must not be acknowledged. It may have committed."""


class Transaction(Protocol):
    """Statements mark their parameters with `?`."""

    def rows(self, sql: str, *values: Any) -> list[Any]: ...

    def look_up(self, sql: str, keys: Sequence[Any], *values: Any) -> list[Any]:
        """Do a step of `rows_among`, with one search of an index for each key."""

    def one(self, sql: str, *values: Any) -> Any:
        """Return the first row, or None."""

    def run(self, sql: str, *values: Any) -> int:
        """Return the number of rows changed."""

    def insert(self, table: str, rows: Sequence[Iterable[Any]], on_conflict: str = "") -> None:
        """Insert whole rows in bulk. `on_conflict` is what follows `ON CONFLICT`."""

    def insert_contested(self, table: str, rows: Sequence[Sequence[Any]]) -> Sequence[Any]:
        """Insert rows that were absent just now. Return those that no other writer got in first."""

    def take(self, lock: Lock) -> None:
        """Wait for a lock in the middle of an urgent write, and keep it to the end."""

    def try_locks(self, wanted: Sequence[Item], lock_of: Callable[[Item], str]) -> list[Item]:
        """Take each item's lock if it is free, and keep it to the end. Return the other items."""

    def scan(self, table: str, step: int) -> Iterator[list[Any]]:
        """Yield all of a table, so many rows at a time."""

    def tables(self) -> list[str]: ...

    def define(self, statement: str) -> None:
        """Run one statement of a migration."""

    def alert_others(self) -> None:
        """Once this commits, call what the other machines gave to `Store.on_alert`."""


class Store(Protocol):
    """Any thread may use it, for one transaction at a time."""

    name: str  # For people, and with no password.
    has_one_writer: bool

    def now(self) -> float:
        """Return the time on the one clock that all nodes go by."""

    def read(self) -> AbstractContextManager[Transaction]:
        """Open a snapshot, whose moment is that of its first query."""

    def read_sorting(self) -> AbstractContextManager[Transaction]:
        """Open a snapshot for queries that may group or sort millions of rows."""

    def write(
        self, lock: Lock | None = None, *, urgent: bool = False
    ) -> AbstractContextManager[Transaction]:
        """Open a transaction that is durable once the block ends, or else raises.

        Visitors are waiting for an `urgent` one, so it fails rather than wait long for a server.
        """

    def opener(self) -> "Callable[[], Store]":
        """Return a function with which another process can open this store."""

    def leads(self) -> bool:
        """Try to become, or to stay, the one process that trains and archives."""

    def on_alert(self, on_alerted: Callable[[], None]) -> None: ...

    def scrub(self) -> None:
        """Drop the copies of deleted data that the database still holds, as far as it can."""

    def drop_empty_days(self, before_us: int) -> None:
        """Give back the space of the days whose decisions are all archived."""

    def close(self) -> None: ...


def rows_among(db: Transaction, sql: str, among: Sequence[Any], *values: Any) -> Iterator[Any]:
    """Run a query that ends with `IN`, for a list of any length. Its rows come in no set order."""
    for start in range(0, len(among), _VALUES_AT_ONCE):
        yield from db.look_up(sql, among[start : start + _VALUES_AT_ONCE], *values)


def add_to(
    db: Transaction, table: str, key: str, columns: Sequence[str], rows: Sequence[Iterable[Any]]
) -> None:
    """Insert rows, or add their `columns` to those of the rows with the same key."""
    added = ", ".join(f"{name} = {table}.{name} + excluded.{name}" for name in columns)
    db.insert(table, rows, f"({key}) DO UPDATE SET {added}")


def summed_rows(counts: Iterable[tuple[tuple[Any, ...], Sequence[Any]]]) -> list[tuple[Any, ...]]:
    """Add up the counts of equal keys, and return rows for `add_to` in the order of their keys."""
    sums: dict[tuple[Any, ...], Sequence[Any]] = {}
    for key, own in counts:
        sums[key] = [*map(add, sums[key], own)] if key in sums else own
    return [(*key, *sums[key]) for key in sorted(sums)]


def replace_in(
    db: Transaction, table: str, key: str, columns: Sequence[str], rows: Sequence[Iterable[Any]]
) -> None:
    """Insert rows, or replace the `columns` of the rows with the same key."""
    replaced = ", ".join(f"{name} = excluded.{name}" for name in columns)
    db.insert(table, rows, f"({key}) DO UPDATE SET {replaced}")


def insertions(rows: Sequence[Iterable[Any]], on_conflict: str) -> Iterator[tuple[str, list[Any]]]:
    """Yield what follows the table's name in each of a few INSERTs, and its parameters."""
    ending = f" ON CONFLICT {on_conflict}" if on_conflict else ""
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        part = rows[start : start + _ROWS_AT_ONCE]
        values = list(chain.from_iterable(part))
        yield f"VALUES {marks(len(values) // len(part), len(part))}{ending}", values


@cache
def marks(columns: int, rows: int = 1) -> str:
    return ",".join([f"({','.join('?' * columns)})"] * rows)


def json_text(value: object) -> str:
    return msgspec.json.encode(value).decode()


def storable(text: str) -> str:
    """Fit free text into any store: PostgreSQL takes no NUL, and no long key."""
    return text[:_LONGEST_TEXT].replace("\0", "\N{REPLACEMENT CHARACTER}")

"""The seam between portable SQL and one kind of database."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal, Protocol, TypeAlias

from adgrove.errors import AdgroveError

Lock: TypeAlias = Literal["books", "tally", "archive"]
"""Writers that name the same lock take turns. `books` guards the catalog, outcomes and ledger."""


class StoreUnavailable(AdgroveError):
    """The database failed, and the transaction must not be acknowledged."""


class Transaction(Protocol):
    """Statements mark their parameters with `?`."""

    def rows(self, sql: str, *values: Any) -> list[Any]: ...

    def one(self, sql: str, *values: Any) -> Any:
        """Return the first row, or None."""

    def run(self, sql: str, *values: Any) -> int:
        """Return the number of rows changed."""

    def insert(self, table: str, rows: Sequence[Iterable[Any]], on_conflict: str = "") -> None:
        """Insert whole rows in bulk. `on_conflict` is what follows `ON CONFLICT`."""


class Store(Protocol):
    """Any thread may use it, for one transaction at a time."""

    blob_type: str

    def read(self) -> AbstractContextManager[Transaction]:
        """Open a snapshot."""

    def write(self, lock: Lock | None = None) -> AbstractContextManager[Transaction]:
        """Open a transaction that is durable once the block ends, or else raises."""

    def leads(self) -> bool:
        """Try to become, or to stay, the one process that trains and archives."""

    def scrub(self) -> None:
        """Drop the copies of deleted data that the database still holds, as far as it can."""

    def back_up(self, path: Path) -> None: ...

    def close(self) -> None: ...

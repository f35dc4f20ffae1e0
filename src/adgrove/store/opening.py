"""Finding and opening a store."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from adgrove.errors import AdgroveError
from adgrove.runtime.extras import import_extra
from adgrove.store.backend import Store
from adgrove.store.backends.sqlite import SqliteStore
from adgrove.store.clock import SteadyClock
from adgrove.store.migrations import migrate

if TYPE_CHECKING:
    from adgrove.store.backends.postgres.store import PostgresStore

FILE_NAME = "adgrove.db"
_SQLITE = "sqlite:///"
_POSTGRES = ("postgresql://", "postgres://")


@dataclass(frozen=True)
class Location:
    """The data folder, and the URL of a database that is elsewhere."""

    data: Path
    url: str | None = field(default=None, repr=False)
    # Its stores share it, and a child process gets a copy, so that all agree during a jump.
    clock: SteadyClock = field(default_factory=SteadyClock, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.url is not None and not self.url.startswith((_SQLITE, *_POSTGRES)):
            raise AdgroveError(f"The database URL must start with {_POSTGRES[0]} or {_SQLITE}.")

    @property
    def file(self) -> Path | None:
        """The embedded store's file, or None for PostgreSQL."""
        if self.url is None:
            return self.data / FILE_NAME
        return Path(self.url.removeprefix(_SQLITE)) if self.url.startswith(_SQLITE) else None

    def open(self, create: bool = False) -> Store:
        if self.file:
            refuse_if_moved(self.file)
        store: Store = (
            SqliteStore(self.file, create, self.clock) if self.file else self.connect(create)
        )
        try:
            migrate(store)
        except BaseException:
            store.close()
            raise
        return store

    def connect(self, create: bool) -> "PostgresStore":
        """Reach PostgreSQL, and change nothing there."""
        if self.file or not self.url:
            raise AdgroveError(f"Give a URL that starts with {_POSTGRES[0]} to --db or ADGROVE_DB.")
        import_extra("psycopg", "postgres")
        from adgrove.store.backends.postgres.store import PostgresStore

        return PostgresStore(self.url, create, self.clock)


def moved_note(file: Path) -> Path:
    return file.with_name(f"{file.name}-moved")


def refuse_if_moved(file: Path) -> None:
    """Serving the old copy would spend each budget twice, and its backups would be stale."""
    if (note := moved_note(file)).exists():
        raise AdgroveError(
            f"{file} was moved to PostgreSQL, so give its URL to --db or ADGROVE_DB. "
            f"To use the old copy again, without anything since the move, delete {note}."
        )

"""Finding and opening a store."""

from dataclasses import dataclass, field
from pathlib import Path

from adgrove.errors import AdgroveError
from adgrove.store.backend import Store
from adgrove.store.schema import migrate
from adgrove.store.sqlite import SqliteStore

FILE_NAME = "adgrove.db"
_SQLITE = "sqlite:///"


@dataclass(frozen=True)
class Location:
    """The data folder, and the URL of a database that is elsewhere."""

    data: Path
    url: str | None = field(default=None, repr=False)

    def open(self, create: bool = False) -> Store:
        store = self._connect(create)
        try:
            migrate(store)
        except BaseException:
            store.close()
            raise
        return store

    def _connect(self, create: bool) -> Store:
        if self.url is None:
            return SqliteStore(self.data / FILE_NAME, create)
        if self.url.startswith(_SQLITE):
            return SqliteStore(Path(self.url.removeprefix(_SQLITE)), create)
        raise AdgroveError(f"The database URL must start with {_SQLITE}.")

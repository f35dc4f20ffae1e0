"""A backup is an embedded store in one file, whichever kind of store it came from."""

import os
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from adgrove.errors import AdgroveError
from adgrove.store.backends.sqlite import check_ours, make_folder, open_private
from adgrove.store.migrations import MIGRATIONS


def restore(backup: Path, path: Path) -> None:
    """Make a new store from a backup. A store that exists is never replaced."""
    if path.exists() or path.with_name(f"{path.name}-wal").exists():
        raise AdgroveError(f"{path.parent} already holds a store. Restore into a new folder.")
    if not backup.is_file():
        raise AdgroveError(f"There is no file {backup}.")
    try:
        with closing(sqlite3.connect(f"{backup.absolute().as_uri()}?mode=ro", uri=True)) as source:
            check_ours(source, backup)
            if (verdict := source.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(verdict)
            if source.execute("SELECT max(number) FROM migrations").fetchone()[0] > len(MIGRATIONS):
                raise AdgroveError(f"{backup} is from a newer adgrove. Upgrade adgrove.")
            make_folder(path.parent)
            write(path, source.backup)
    except sqlite3.Error as error:
        raise AdgroveError(f"{backup} is damaged or is not a backup: {error}.") from error


def write(path: Path, copy_into: Callable[[sqlite3.Connection], None]) -> None:
    with drafted(path) as draft, closing(sqlite3.connect(draft)) as target:
        copy_into(target)


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """Yield a database to fill. It becomes one file that only its owner can read, or nothing."""
    if path.exists():
        raise AdgroveError(f"{path} already exists. Choose a new name.")
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as folder:
            draft = Path(folder, "draft")
            os.close(open_private(draft))
            yield draft
            with closing(sqlite3.connect(draft)) as target:
                target.execute("PRAGMA journal_mode = DELETE")
            draft.replace(path)
    except (OSError, sqlite3.Error) as error:
        cause = getattr(error, "strerror", error)
        raise AdgroveError(f"Cannot write {path}: {cause}.") from error

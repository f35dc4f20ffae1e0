"""Bringing a store up to the newest format, by the scripts in `schemas`."""

from adgrove.errors import AdgroveError
from adgrove.store.backend import Store, Transaction
from adgrove.store.catalog.old_keywords import bracket_marked_keywords
from adgrove.store.reporting import old_log
from adgrove.store.schemas import format_1, format_2, format_3
from adgrove.store.visitors import visits

MIGRATIONS = [format_1.SCRIPT, format_2.SCRIPT, format_3.SCRIPT]


def migrate(store: Store) -> None:
    with store.read() as db:
        if _format(db) == len(MIGRATIONS):
            return
    with store.write("books") as db:
        upgrade(db)


def upgrade(db: Transaction) -> None:
    """It needs `books`, so that nodes that start together take turns."""
    version = _format(db)
    db.define("CREATE TABLE IF NOT EXISTS migrations (number BIGINT PRIMARY KEY)")
    for number, script in enumerate(MIGRATIONS[version:], version + 1):
        for statement in script.split(";"):
            db.define(statement)
        if script is format_3.SCRIPT:
            bracket_marked_keywords(db)
            visits.index_log(db)
            old_log.count_log(db)
        db.insert("migrations", [(number,)])


def _format(db: Transaction) -> int:
    if "migrations" not in db.tables():
        return 0
    (version,) = db.one("SELECT coalesce(max(number), 0) FROM migrations")
    if version > len(MIGRATIONS):
        raise AdgroveError(
            f"The store has format {version}, which is newer than this adgrove reads "
            f"({len(MIGRATIONS)}). Upgrade adgrove."
        )
    return int(version)

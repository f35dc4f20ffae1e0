"""Copying a whole store: backups, restores, and the move to PostgreSQL."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from adgrove.errors import AdgroveError
from adgrove.runtime.files import written_whole
from adgrove.runtime.progress import tracked
from adgrove.store import migrations
from adgrove.store.backend import Store, Transaction, storable
from adgrove.store.backends.sqlite import SqliteStore
from adgrove.store.maintenance import backup_files
from adgrove.store.opening import FILE_NAME, Location, moved_note, refuse_if_moved

_ROWS_AT_ONCE = 2_000
_LARGE_ROWS_AT_ONCE = {
    "model_files": 1,
    "archive": 16,
    "offers": 64,
    "campaign_offers": 64,
    "lineups": 64,
    "changes": 64,
}
_SUMS = {
    "archive": ("decisions", "length(parquet)"),
    "clicks": ("charged_micros", "price_micros"),
    "credits": ("amount_micros",),
    "decisions": ("length(slots)", "length(context)"),
    "drift": ("value",),
    "impression_charges": ("charged_micros", "price_micros"),
    "ledger": ("billed_micros", "waived_micros", "clicks"),
    "model_files": ("length(file)",),
    "outcomes": ("amount_micros",),
    "purchases": ("amount_micros", "open_micros"),
    "report_sums": ("shown", "clicks", "billed_micros", "sales_micros"),
    "traffic": ("shown", "clicks", "billed_micros", "sales_micros"),
}


class Copied(NamedTuple):
    decisions: int
    clicks: int
    billed_micros: int
    models: int


def back_up(store: Store, path: Path) -> None:
    if isinstance(store, SqliteStore):
        backup_files.write(path, store.copy_into)
        return
    with (
        backup_files.drafted(path) as draft,
        closing(SqliteStore(draft)) as copy,
        store.read() as source,
        copy.write() as target,
    ):
        _copy(source, target)


def restore(backup: Path, location: Location) -> None:
    """Make a new store from a backup. A store that exists is never replaced."""
    if location.file:
        return backup_files.restore(backup, location.file)
    with tempfile.TemporaryDirectory() as folder:  # An old backup is migrated, but not in place.
        backup_files.restore(backup, Path(folder, FILE_NAME))
        move(Path(folder, FILE_NAME), location)
    return None


def move(file: Path, location: Location) -> Copied:
    """Copy an embedded store into an empty PostgreSQL database, in one transaction."""
    with closing(location.connect(create=True)) as shared, closing(SqliteStore(file)) as embedded:
        embedded.keep_others_out()
        with shared.write("books") as target:
            if target.tables():
                raise AdgroveError(f"{shared.name} already holds a store. Use an empty database.")
            refuse_if_moved(file)
            target.command("SET LOCAL idle_in_transaction_session_timeout = 0")
            migrations.migrate(embedded)
            with embedded.read() as source:
                totals = _copy(source, target)
        with written_whole(moved_note(file)) as note:
            note.write(f"{file.name} was moved to {shared.name}.\n".encode())
    return totals


def _copy(source: Transaction, target: Transaction) -> Copied:
    """Fill an empty database, and check what it then holds against the source."""
    migrations.upgrade(target)
    wanted = {table: _totals(source, table) for table in target.tables() if table != "migrations"}
    for table, totals in wanted.items():
        step = _LARGE_ROWS_AT_ONCE.get(table, _ROWS_AT_ONCE)
        batches = _cleaned(table, source.scan(table, step))
        for rows in tracked(batches, f"Copying {table}", -(-totals["rows"] // step)):
            target.insert(table, rows)
        for name, total in _totals(target, table).items():
            if total != totals[name] and (table, name) != ("drift", "rows"):  # Names may merge.
                raise AdgroveError(
                    f"The copy of {table} has {total:,} as its total of {name}, and the original "
                    f"has {totals[name]:,}. Nothing was kept."
                )
    decisions = wanted["decisions"]["rows"] + wanted["archive"]["decisions"]
    sql = "SELECT coalesce(sum(billed_micros), 0) FROM ledger JOIN advertisers ON id = account"
    billed_micros = int(source.one(sql)[0])
    return Copied(decisions, wanted["clicks"]["rows"], billed_micros, wanted["models"]["rows"])


def _totals(db: Transaction, table: str) -> dict[str, int]:
    summed = _SUMS.get(table, ())
    figures = ", ".join(["count(*)", *(f"coalesce(sum({name}), 0)" for name in summed)])
    totals = map(int, db.one(f"SELECT {figures} FROM {table}"))
    return dict(zip(("rows", *summed), totals, strict=True))


def _cleaned(table: str, batches: Iterator[list[Any]]) -> Iterator[list[Any]]:
    """Stores of format 1 took any text as a variable's name or a training's outcome."""
    if table == "drift":
        counts: Counter[tuple[Any, ...]] = Counter()
        for placement, model, variable, kind, value in (row for rows in batches for row in rows):
            counts[placement, model, storable(variable), kind] += value
        yield [(*key, value) for key, value in counts.items()]
    elif table == "trainings":
        yield from ([(*row[:-2], storable(row[-2]), row[-1]) for row in rows] for rows in batches)
    else:
        yield from batches

"""A log of decisions: who came, what they were shown, and what it earned."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from adgrove.errors import AdgroveError
from adgrove.tables.formats.frames import renamed
from adgrove.tables.large.stack import Stack
from adgrove.tables.logs.checked_columns import offers_of, propensities_of, rewards_of
from adgrove.tables.logs.eligible_column import eligible_of
from adgrove.tables.logs.exports import CONTEXT, ROLES, is_export, without_prefix
from adgrove.tables.options import UNSETTLED, ReadOptions, Wanted, fold_name
from adgrove.tables.reader import Source, scan_table
from adgrove.tables.table import Table
from adgrove.tables.types.convert import first_true, to_text


@dataclass(frozen=True)
class LogColumns:
    """Which column plays which part. Every other column is context."""

    offer: str = "offer"
    reward: str = "reward"
    propensity: str | None = None
    eligible: str | None = None
    visitor: str | None = None
    time: str | None = None
    ignore: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class Log:
    contexts: pl.DataFrame | Stack
    offer_names: tuple[str, ...]
    offers: NDArray[np.int32]
    """Each row's position in `offer_names`."""
    rewards: NDArray[np.float64]
    propensities: NDArray[np.float64] | None = None
    eligible: NDArray[np.bool_] | None = None
    """Rows by offers."""
    visitors: NDArray[np.int64] | None = None
    """Codes from 0, in order of first appearance."""
    times: NDArray[np.int64] | None = None
    """Microseconds since 1970 for times. For numbers, anything that sorts as they do."""
    notes: tuple[str, ...] = ()
    """What the reader has already said on the `adgrove` logger."""
    source: Table = field(default_factory=lambda: Table(pl.DataFrame(), "The log"), repr=False)

    @property
    def name(self) -> str:
        return self.source.name

    def where(self, row: int, column: str | None = None) -> str:
        return self.source.where(row, column)


def read_log(
    source: Source,
    columns: LogColumns = LogColumns(),
    options: ReadOptions = UNSETTLED,
    lazily: bool = False,
) -> Log:
    """Read and check a log. Exports and DSJSON logs need no column names.

    With `lazily`, the contexts of a large log stay on disk.
    """
    ignore = [columns.ignore] if isinstance(columns.ignore, str) else list(columns.ignore)
    named = _roles(columns, ignore)
    wanted = Wanted(
        expect=named.values(),
        text=[named[role] for role in ("offer", "eligible", "visitor") if role in named],
        ignore=[*ignore, *(CONTEXT + name for name in ignore)],
    )
    table = found = scan_table(source, wanted, options, lazily)
    exported = is_export(found.header)
    taken = set(map(fold_name, [*named.values(), *(ROLES if exported else ())]))
    if isinstance(table, Stack):
        table = table.table([n for n in table.columns if fold_name(n) in taken] if lazily else None)
    if not table.frame.height:
        raise AdgroveError(f"{table.name} has no rows.")
    if exported:
        filled = [role for role in ROLES if table.find(role) and table.column(role).count()]
        named = {role: role for role in filled} | named
    _check_names(table, list(named.values()), ignore)
    names, offers = offers_of(table, named["offer"])
    notes = _similar_names(table, names)
    eligible = None
    if "eligible" in named:
        eligible = eligible_of(table, named["eligible"], names, offers, notes)
    for note in notes:
        logging.getLogger("adgrove").info(note)
    used = {table.find(name) for name in (*named.values(), *(ROLES if exported else ()))}
    return Log(
        contexts=_contexts(found if lazily else table, used, exported),
        offer_names=names,
        offers=offers,
        rewards=rewards_of(table, named["reward"]),
        propensities=propensities_of(table, named["propensity"]) if "propensity" in named else None,
        eligible=eligible,
        visitors=_visitors(table.column(named["visitor"])) if "visitor" in named else None,
        times=_times(table, named["time"]) if "time" in named else None,
        notes=(*table.notes, *notes),
        source=replace(table, frame=table.frame.clear()),
    )


def _roles(columns: LogColumns, ignore: list[str]) -> dict[str, str]:
    named = {role: str(name) for role in ROLES if (name := getattr(columns, role)) is not None}
    taken = {fold_name(name): "ignored" for name in ignore}
    for role, name in named.items():
        if other := taken.get(fold_name(name)):
            raise AdgroveError(f"Column {name!r} cannot be both {other} and the {role}.")
        taken[fold_name(name)] = f"the {role}"
    return named


def _check_names(table: Table, needed: list[str], ignore: list[str]) -> None:
    for name in needed:
        table.column(name)
    for name in ignore:
        if not any(map(Wanted(ignore=[name, CONTEXT + name]).ignores, table.header)):
            raise table.no_column(name)


def _similar_names(table: Table, names: tuple[str, ...]) -> list[str]:
    spellings: dict[str, str] = {}
    for name in names:
        if (first := spellings.setdefault(fold_name(name), name)) != name:
            return [f"{table.name}: {first!r} and {name!r} are counted as two offers."]
    return []


def _contexts(found: Table | Stack, used: set[str | None], exported: bool) -> pl.DataFrame | Stack:
    columns = found if isinstance(found, Stack) else found.frame
    kept = [name for name in columns.columns if name not in used]
    names = without_prefix(kept) if exported else {name: name for name in kept}
    return columns.renamed(names) if isinstance(columns, Stack) else renamed(columns, names)


def _visitors(values: pl.Series) -> NDArray[np.int64]:
    visitor, row = pl.col("visitor"), pl.col("row")
    rows = to_text(values).to_frame("visitor").with_row_index("row")
    first_row = pl.when(visitor != "").then(row.first().over(visitor)).otherwise(row)
    return rows.select(first_row.rank("dense").cast(pl.Int64) - 1).to_series().to_numpy()


def _times(table: Table, name: str) -> NDArray[np.int64]:
    values = table.column(name)
    if values.dtype.is_float():
        order = values.fill_nan(None).rank("dense")
    elif values.dtype.is_integer() or values.dtype == pl.Boolean:
        order = values
    else:
        order = table.times(name).dt.epoch("us")
    row = first_true(order.is_null())
    if row is not None:
        raise AdgroveError(f"{table.where(row, name)}: the time is missing.")
    return order.cast(pl.Int64).to_numpy()

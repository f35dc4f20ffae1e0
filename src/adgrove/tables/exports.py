"""The columns of a log that `adgrove export` wrote, which DSJSON logs are given too."""

from dataclasses import replace

import polars as pl

from adgrove.tables.frames import frame_of
from adgrove.tables.options import Wanted, fold_name
from adgrove.tables.table import Table

ROLES = ("offer", "reward", "propensity", "eligible", "visitor", "time")
CONTEXT = "context."


def is_export(table: Table) -> bool:
    own = {name for name in map(fold_name, table.header) if not name.startswith(CONTEXT)}
    return own == set(ROLES) or own >= {*ROLES, "slot"}


def without_prefix(columns: list[pl.Series]) -> list[pl.Series]:
    """Give contexts the names that they were served with, where those are free."""
    taken = {column.name for column in columns}
    plain = [column.name.removeprefix(CONTEXT) for column in columns]
    return [c if name in taken else c.alias(name) for c, name in zip(columns, plain, strict=True)]


def as_contexts(table: Table, wanted: Wanted) -> Table:
    """Pick the wanted columns, so that a model can score the export that it was trained on."""
    columns = table.frame.get_columns()
    if is_export(table):
        shadowed = {role for role in ROLES if table.find(CONTEXT + role)}
        columns = without_prefix([column for column in columns if column.name not in shadowed])
    kept = [column for column in columns if wanted.keeps(column.name)]
    return replace(table, frame=frame_of(kept, table.frame.height))

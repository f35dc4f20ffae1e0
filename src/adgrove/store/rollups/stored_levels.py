"""Offers' levels, as the leader writes them. Each has a revision, so workers read only changes."""

from collections.abc import Mapping
from typing import NamedTuple

from adgrove.store.backend import Transaction, replace_in
from adgrove.store.counters import count_up, counter

POOLED = ""  # The row of this offer holds a `Prior`, in its first two figures.
_REVISION = "levels_revision"


class LevelRow(NamedTuple):
    placement: str
    offer: str
    model: int  # The version that the level corrects, or 0.
    observed: float
    expected: float
    exposure: float
    on_trial: float


def write(
    db: Transaction, placement: str, model: int, levels: Mapping[str, tuple[float, ...]], anew: bool
) -> None:
    """It needs `tally`, so that revisions commit in order."""
    if anew:
        db.run("DELETE FROM levels WHERE placement = ?", placement)
    revision = count_up(db, _REVISION)
    rows = [(placement, offer, model, *level, revision) for offer, level in levels.items()]
    replace_in(db, "levels", "placement, offer", (*LevelRow._fields[2:], "revision"), rows)


def since(db: Transaction, revision: int) -> tuple[int, list[LevelRow]]:
    """Return the newest revision, and the rows that are newer than the given one."""
    if (newest := counter(db, _REVISION)) == revision:
        return revision, []
    sql = f"SELECT {', '.join(LevelRow._fields)} FROM levels WHERE revision > ?"
    return newest, list(map(LevelRow._make, db.rows(sql, revision)))

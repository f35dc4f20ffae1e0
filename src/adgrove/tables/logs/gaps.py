"""Empty cells in the columns that every row of a log needs."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from adgrove.errors import AdgroveError
from adgrove.runtime.arrays import Bools, Floats
from adgrove.tables.cells import MISSING_WORDS
from adgrove.tables.table import Table

_NEEDED = {
    "offer": "the offer",
    "propensity": "the propensity",
    "time": "the time",
    "baseline": "the baseline",
    "impressions": "the number of impressions",
}
_SKIP = "To leave out such rows, give --skip-empty."


def are_empty(values: pl.Series, is_name: bool = False) -> Bools:
    """Mark the missing values. Among names, words such as `NA` are names too."""
    if values.dtype == pl.String:
        words = [""] if is_name else list(MISSING_WORDS)
        return values.str.strip_chars().str.to_lowercase().is_in(words).fill_null(True).to_numpy()
    return (values.fill_nan(None) if values.dtype.is_float() else values).is_null().to_numpy()


def complete_rows(
    table: Table, named: Mapping[str, str], rewards: Floats, skip: bool, notes: list[str]
) -> Bools:
    """Mark the rows that have all they need. Without `skip`, any other row is an error."""
    no_reward, incomplete = np.isnan(rewards), np.isnan(rewards)
    for role in filter(named.__contains__, _NEEDED):
        empty = are_empty(table.column(named[role]), is_name=role in ("offer", "baseline"))
        if empty.any() and not skip:
            events = " If clicks are rows of their own, join them to their views with --id COL."
            raise AdgroveError(
                f"{table.where(int(empty.argmax()), named[role])}: {_NEEDED[role]} is missing. "
                f"{_SKIP}{events if role == 'offer' else ''}"
            )
        incomplete |= empty
    if no_reward.any() and not skip:
        raise AdgroveError(
            f"{table.where(int(no_reward.argmax()), named['reward'])}: the reward is missing, as "
            f"in {no_reward.sum():,} of {len(no_reward):,} rows. If an empty cell means no click "
            f"or no sale, give --empty-as-zero. {_SKIP}"
        )
    if incomplete.all():
        raise AdgroveError(f"{table.name}: every row has an empty cell where a value is needed.")
    if no_reward.any() and (rewards[~no_reward] == 1).all():
        raise AdgroveError(
            f"{table.name}: every reward that is not empty is 1, so skipping the others would "
            "leave only clicks. Give --empty-as-zero."
        )
    if incomplete.any():
        notes.append(
            f"Left out {incomplete.sum():,} of {len(incomplete):,} rows for an empty cell. The "
            f"first is {table.place(int(incomplete.argmax()))}."
        )
    return np.asarray(~incomplete)

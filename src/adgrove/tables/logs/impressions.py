"""Rows of totals, in which one row stands for many showings."""

import re
from typing import NamedTuple

import numpy as np

from adgrove.errors import AdgroveError
from adgrove.runtime.arrays import Floats, Ints
from adgrove.tables.cells import shown
from adgrove.tables.options import fold_name
from adgrove.tables.table import Table

MAX_IMPRESSIONS = 10**15  # In a row. Floats hold whole numbers exactly up to about here.

_SHOWINGS = re.compile(
    r"(?:(?:total|num|n|ad) )?(?:impr(?:ession(?:s|en)?|esiones|s)?|imps|sends|sent|recipients"
    r"|delivered|(?:successful )?deliveries|emails (?:sent|delivered))(?: count)?"
)
_RATIO = re.compile(r"\b(?:ctr|cvr|cp[acm]|roas|rate|ratio|per|share|avg|average|percent)\b|[%/]")
_MONEY = re.compile(r"\b(?:revenue|value|amount|sales|profit|cost|spend|spent|earnings)\b")


class RowTotals(NamedTuple):
    impressions: Floats
    are_clicks: bool  # Whether each showing earned 0 or 1.


def words_of(name: str) -> str:
    """Spell `adImpressions`, `ad_impressions` and `Ad impressions.` alike."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[_.()\-]", " ", name)
    return fold_name(spaced)


def names_impressions(name: str) -> bool:
    """Whether a column is called what ad platforms and mail tools call their showings."""
    return bool(_SHOWINGS.fullmatch(words_of(name).removeprefix("metrics ")))


def names_ratio(name: str) -> bool:
    return bool(_RATIO.search(words_of(name)))


def impressions_of(table: Table, name: str) -> Floats:
    """Return a column of counts. An empty cell is NaN."""
    counts = table.numbers(name).cast(float).to_numpy()
    valid = np.isnan(counts) | ((counts >= 0) & (counts <= MAX_IMPRESSIONS))
    valid &= np.isnan(counts) | (counts == np.floor(counts))
    if not valid.all():
        row = int(valid.argmin())
        raise AdgroveError(
            f"{table.where(row, name)}: {shown(table.column(name)[row])} is not a number of "
            f"impressions, which is a whole number from 0 to {MAX_IMPRESSIONS:,}. If a point "
            "separates its thousands, give --decimal comma."
        )
    return counts


def rows_with_impressions(table: Table, name: str, earned: Floats, notes: list[str]) -> Ints:
    """Leave out the rows with 0 impressions. Platforms date some clicks after their showing."""
    unshown = impressions_of(table, name) == 0
    if unshown.all():
        raise AdgroveError(f"{table.name}: column {name!r} is 0 in every row.")
    if lost := np.nansum(earned[unshown]):
        notes.append(
            f"{table.name}: left out a reward of {lost:,.10g} in rows that have no impressions."
        )
    return np.flatnonzero(~unshown)


def totals_of(
    table: Table, reward: str, impressions: Floats, earned: Floats, notes: list[str]
) -> RowTotals:
    """Check the totals of rows that have impressions, and tell clicks from amounts."""
    is_whole = bool((earned == np.floor(earned)).all())
    if names_ratio(reward) and not is_whole:
        raise AdgroveError(
            f"{table.name}: with --impressions the reward is a row's total, such as its clicks, "
            f"and {reward!r} is named as a rate. Give the total to --reward."
        )
    beyond = earned > impressions
    if names_impressions(reward) and beyond.any():
        raise AdgroveError(f"{table.name}: --reward and --impressions seem to be swapped.")
    are_counts = bool(earned.min() >= 0) and not _MONEY.search(words_of(reward))
    if are_counts and is_whole and beyond.any():
        notes.append(
            f"The reward is above the impressions in {beyond.sum():,} of {len(beyond):,} rows, so "
            f"it is read as an amount. The first is {table.place(int(beyond.argmax()))}."
        )
    are_shared = "conv" in words_of(reward)  # Ads that led to one conversion share its credit.
    return RowTotals(impressions, are_counts and (is_whole or are_shared) and not beyond.any())

"""Which columns of a table of totals are context.

A breakdown is a column that the showings were grouped by, such as the day or the device. Reports
also hold other totals, such as the spend, and columns that only name the offer again.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from adgrove.runtime.arrays import Floats, Ints
from adgrove.tables import fold_name
from adgrove.tables.cells import listed
from adgrove.tables.logs.impressions import names_impressions, names_ratio, words_of
from adgrove.tables.types.convert import to_text

_TOTAL = re.compile(
    r"\b(?:clicks|conversions?|conv|purchases|orders|leads|results|opens|opened|clicked|bounces"
    r"|unsubscribes|reach|frequency|spen[dt]|cost|revenue|sales|engagements?|interactions|views"
    r"|installs|likes|comments|shares|sessions|users|transactions)\b"
)
_PERIOD = re.compile(r"\b(?:date|day|weekday|week|month|quarter|year|period|time)\b")
_MANY_SHOWINGS = 20
_FOLLOWS = 0.6  # A rank correlation.
_MOST_NUMBERS, _BINS, _MOST_PERIODS = 48, 8, 400
_NEARLY_ALL = 0.95


class Breakdown(NamedTuple):
    column: str
    groups: Ints  # Each row's value, or range of values, numbered from 0.
    is_period: bool

    @property
    def size(self) -> int:
        return int(self.groups.max()) + 1


def breakdowns_of(
    contexts: pl.DataFrame, offers: Ints, impressions: Floats, totals: Floats, keep: Sequence[str]
) -> tuple[list[Breakdown], list[str]]:
    """Return the columns that are context, and notes on the others."""
    kept, found = set(map(fold_name, keep)), []
    measures: list[str] = []
    of_offers: list[str] = []
    for column in contexts:
        breakdown, is_kept = breakdown_of(column), fold_name(column.name) in kept
        if column.n_unique() == 1:
            continue
        if not is_kept and _is_measure(column, impressions, totals):
            measures.append(repr(column.name))
        elif not is_kept and _goes_with_offer(column, breakdown, offers):
            of_offers.append(repr(column.name))
        else:
            found.append(breakdown)
    reasons = {
        "as totals or rates, which are known only after the offer is shown": measures,
        "because they go with the offer, so that their effect counts as the offer's": of_offers,
    }
    return found, [
        f"Left out {reason}: {listed(names, 10)}. --keep COL makes one context."
        for reason, names in reasons.items()
        if names
    ]


def breakdown_of(column: pl.Series) -> Breakdown:
    is_period = column.dtype.is_temporal() or bool(_PERIOD.search(words_of(column.name)))
    groups = _codes(column)
    count, rows = int(groups.max()) + 1, len(groups)
    if is_period and count > min(_MOST_PERIODS, rows / 2):
        # Periods are joined, apart from those in which rows can be compared with each other.
        bins = _binned(groups, min(_MOST_PERIODS, max(2, rows // _BINS)))
        stays = (np.bincount(groups) > 1)[groups] & (count <= _MOST_PERIODS)
        groups = np.unique(np.where(stays, groups, count + bins), return_inverse=True)[1]
    elif column.dtype.is_numeric() and not is_period and count > _MOST_NUMBERS:
        groups = _binned(groups, _BINS)
    return Breakdown(column.name, groups, is_period)


def crossed(first: Ints, second: Ints) -> Ints:
    """Number the pairs of groups that occur."""
    return np.unique(first.astype(np.int64) * (second.max() + 1) + second, return_inverse=True)[1]


def _codes(column: pl.Series) -> Ints:
    """Number the values in their order. A missing one is a value too."""
    values = to_text(column) if column.dtype.is_nested() or column.dtype == pl.Null else column
    return np.unique(values.rank("dense").fill_null(0).to_numpy(), return_inverse=True)[1]


def _binned(codes: Ints, bins: int) -> Ints:
    earlier = np.searchsorted(np.sort(codes), codes)
    return np.unique(earlier * bins // len(codes), return_inverse=True)[1]


def _is_measure(column: pl.Series, impressions: Floats, totals: Floats) -> bool:
    words = words_of(column.name)
    is_named = bool(_TOTAL.search(words)) or names_ratio(column.name) or "impr" in words
    if column.dtype == pl.String:  # Such as Google's "< 10%", and Facebook's grades of an ad.
        return words.endswith(" ranking") or (is_named and column.str.contains(r"\d%").any())
    if not column.dtype.is_numeric():
        return False
    if is_named or names_impressions(column.name):
        return True
    codes = _codes(column)
    sizes = np.bincount(codes)
    if _PERIOD.search(words) or words.endswith(" id"):
        return False
    if len(sizes) > 0.9 * len(codes):  # Showings are not grouped by what never repeats.
        return bool(np.median(impressions) >= _MANY_SHOWINGS)
    if len(sizes) <= 2 or sizes.max() <= 2 * sizes.min():  # A breakdown fills rows evenly.
        return False
    return any(follows(codes, other) for other in (impressions, totals))


def follows(first: Ints | Floats, second: Floats) -> bool:
    """Whether two columns rise together, closely and beyond chance."""
    return rank_correlation(first, second) > max(_FOLLOWS, 3 / math.sqrt(len(first)))


def rank_correlation(first: Ints | Floats, second: Floats) -> float:
    """Spearman's, or 0 if a column never changes."""
    from scipy.stats import spearmanr  # It is slow to import, and most logs do not need it.

    return float(spearmanr(first, second).statistic) if np.ptp(first) and np.ptp(second) else 0.0


def _goes_with_offer(column: pl.Series, breakdown: Breakdown, offers: Ints) -> bool:
    """Whether each offer has one value, as of its campaign, or each value has one offer."""
    codes = _codes(column)
    if crossed(codes, offers).max() == offers.max():
        return True
    repeats = codes.max() < 0.9 * len(codes)
    groups = codes if repeats and not breakdown.is_period else breakdown.groups
    firsts = np.unique(crossed(groups, offers), return_index=True)[1]
    is_alone = (np.bincount(groups[firsts]) == 1)[groups]
    if breakdown.is_period:  # An offer that ran for a few days has all of its rows to compare.
        return bool((np.bincount(offers, is_alone) >= _NEARLY_ALL * np.bincount(offers)).all())
    return bool(is_alone.mean() >= _NEARLY_ALL)

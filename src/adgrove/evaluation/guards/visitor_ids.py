"""Finding the visitor's id among the context and ignored columns of a log that names none.

Most tests keep a visitor on one offer. Their rows are then no independent draws, and counting them
as such makes intervals too narrow. The id shows itself by rows that share an offer beyond chance.
So do the rows of a city that was targeted, so a column that is not named like a visitor's id must
also have few rows for each value, keep them all on one offer, and be in no meaningful order.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from adgrove.runtime.arrays import Ints
from adgrove.tables import Log, Stack, fold_name

_PERSON = (
    "user|visitor|customer|cust|client|member|account|subscriber|person|player|shopper|cookie"
    "|session|browser|device|household|contact|recipient|anonymous|anon|distinct|pseudo"
)
_VISITOR_NAME = re.compile(
    rf"(?:{_PERSON})[\W_]?(?:id|uid|uuid|guid|key|hash|no|number)$"
    r"|(?:^|[\W_])(?:user|username|visitor|customer|cookie|session|e-?mail|uid|ip)$"
    r"|^(?:member|subscriber|player|shopper|recipient)$"
)
_LONG_ID = 1e8  # Hardly any measure is usually so large.
_ROWS_TO_GLANCE_AT = 50_000
_ROWS_TO_TEST = 100_000
_FEWEST_VISITORS = 20
_MOST_VISITS = 50  # On average. Commoner values are kinds of visitor, unless the name says not.
_FEWEST_FOR_EACH_OFFER = 10  # Fewer values describe the offer, as its image's name does.
_STANDARD_ERRORS = 5.0
_MATERIAL_SHARE = 0.002  # Of the rows.
_FIRM = 0.9  # Of the way from chance to rows that always share their offer.
_ORDERED = 0.5
_PLACEHOLDER_SHARE = 0.02  # Of the rows.


class _Agreement(NamedTuple):
    """How often pairs of rows have the same offer."""

    excess: float  # Pairs, beyond chance.
    most: float  # The excess if all did.
    error: float


def find_visitor_id(log: Log, keep: Sequence[str] = ()) -> str | None:
    """Of several such columns, as a user's and a session's, return the one that joins most rows."""
    kept = set(map(fold_name, keep))
    names = [name for name in _varied_columns(log) if fold_name(name) not in kept]
    joined = {name: _rows_joined(log, name) for name in names}
    return max(filter(joined.get, names), key=joined.__getitem__, default=None)


def visitor_codes(log: Log, name: str) -> Ints:
    """Number the visitors from 0, in order of first appearance. A row with no id is one."""
    rows = _rows(log, name)
    firsts = _identified(rows).select("row", first=pl.col("row").min().over("id"))
    codes = np.arange(rows.height)
    codes[firsts["row"].to_numpy()] = firsts["first"].to_numpy()
    return np.unique(codes, return_inverse=True)[1]


def _varied_columns(log: Log) -> list[str]:
    """Floats count too: pandas writes whole ids so, and Google Analytics' ids hold a point."""
    contexts, rows = log.contexts, slice(_ROWS_TO_GLANCE_AT)
    start = contexts.table(rows=rows).frame if isinstance(contexts, Stack) else contexts[rows]
    return [
        column.name
        for column in (*start, *log.ignored.head(_ROWS_TO_GLANCE_AT))
        if column.dtype.is_integer()
        or column.dtype == pl.String
        or (column.dtype.is_float() and _VISITOR_NAME.search(fold_name(column.name)))
        or (column.dtype.is_float() and (column == column.floor()).all())
        or (column.dtype.is_float() and (column > _LONG_ID).sum() > column.count() / 2)
        if column.n_unique() >= _FEWEST_VISITORS
    ]


def _rows(log: Log, name: str) -> pl.DataFrame:
    ids = (log.ignored if name in log.ignored else log.contexts).get_column(name)
    ids = ids.fill_nan(None) if ids.dtype.is_float() else ids
    return pl.DataFrame({"id": ids, "offer": log.offers}).with_row_index("row")


def _identified(rows: pl.DataFrame) -> pl.DataFrame:
    """Drop rows with no id, or with a placeholder such as `guest`: common, and on many offers."""
    size, on_offer = pl.len().over("id"), pl.len().over("id", "offer")
    is_common = size > max(_PLACEHOLDER_SHARE * rows.height, _MOST_VISITS)
    rows = rows.with_columns(on_offer=on_offer)
    is_mixed = pl.col("on_offer").max().over("id") < _FIRM * size
    return rows.filter(pl.col("id").cast(pl.String) != "", ~(is_common & is_mixed))


def _rows_joined(log: Log, name: str) -> float:
    """Return the share of rows that repeat an id's offer beyond chance, or 0 for no visitor id."""
    rows = _rows(log, name)
    is_named = bool(_VISITOR_NAME.search(fold_name(name)))
    distinct = rows["id"].n_unique()
    fewest = max(rows.height / _MOST_VISITS, _FEWEST_FOR_EACH_OFFER * len(log.offer_names))
    if distinct == rows.height or (distinct < fewest and not is_named):
        return 0.0
    every = -(-rows.height // _ROWS_TO_TEST)
    rows = _identified(rows.filter(pl.col("id").hash() % every == 0)).sort("id", "row")
    order, is_repeat = rows["row"].to_numpy(), np.diff(rows["id"].rle_id().to_numpy()) == 0
    repeats = _agreement(log, order[:-1][is_repeat], order[1:][is_repeat])
    if repeats.excess < max(_STANDARD_ERRORS * repeats.error, _MATERIAL_SHARE * rows.height):
        return 0.0
    if not is_named:
        # Where neighboring values share the offer too, as ages would, it is targeting.
        neighbors = _agreement(log, order[:-1][~is_repeat], order[1:][~is_repeat])
        if repeats.excess < _FIRM * repeats.most or neighbors.excess > _ORDERED * neighbors.most:
            return 0.0
    return repeats.excess / rows.height


def _agreement(log: Log, firsts: Ints, seconds: Ints) -> _Agreement:
    if log.propensities is not None:
        chances = log.propensities[firsts]
    elif log.eligible is not None:
        chances = 1 / log.eligible.take(seconds).sizes
    else:
        chances = (np.bincount(log.offers) / len(log.offers))[log.offers[firsts]]
    same = np.sum(log.offers[firsts] == log.offers[seconds])
    error = np.sqrt(chances @ (1 - chances) + 1)
    return _Agreement(float(same - chances.sum()), float(np.sum(1 - chances)), float(error))

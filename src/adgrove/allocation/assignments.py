"""The table of who was shown for each query and slot, and at what price."""

import numpy as np
import polars as pl

from adgrove.allocation.readers.query_file import Queries
from adgrove.allocation.stream import ADVERTISER, COST, NOBODY, PRICE
from adgrove.money import format_micros
from adgrove.runtime.arrays import Ints


class Assignments:
    """Takes a stream's results piece by piece, in the order served."""

    def __init__(self, advertisers: list[str], queries: Queries) -> None:
        self._advertisers = pl.Series([None, *advertisers], dtype=pl.String)
        self._texts, self._places = pl.Series(queries.texts, dtype=pl.String), queries.places
        self._parts: list[pl.DataFrame] = []
        self._costs_differ = False

    def add(self, queries: slice, shown: Ints) -> None:
        flat = shown.reshape(-1, shown.shape[2])
        price = cost = _amounts(flat[:, PRICE])
        if not np.array_equal(flat[:, PRICE], flat[:, COST]):
            cost, self._costs_differ = _amounts(flat[:, COST]), True
        columns = {
            "query": self._texts.gather(self._places[queries].repeat(shown.shape[1])),
            "advertiser": self._advertisers.gather(flat[:, ADVERTISER] - NOBODY),
            "price": price,
            "cost": cost,
        }
        self._parts.append(pl.DataFrame(columns))

    def table(self) -> pl.DataFrame:
        """Return a row for each query and slot, with a `cost` too if any is not the price."""
        table = pl.concat(self._parts, rechunk=False)
        return table if self._costs_differ else table.drop("cost")


def _amounts(micros: Ints) -> pl.Series:
    distinct, places = np.unique(micros, return_inverse=True)
    return pl.Series(list(map(format_micros, distinct.tolist()))).gather(places)

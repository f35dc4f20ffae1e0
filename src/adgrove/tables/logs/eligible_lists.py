"""Each row's candidates, in memory that follows their number and not the catalog's size.

The distinct lists lie end to end, and a row holds the number of its list. An entry is one
candidate of one list. Within a list, the entries are in the order of the log's offers.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl
from scipy import sparse

from adgrove.runtime.arrays import Array, Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class Eligible:
    offer_count: int
    starts: Ints  # Each list's first entry, then the number of entries.
    offers: Ints  # By entry.
    lists: Ints  # By row.
    texts: pl.Series | None = None  # By entry, as the log spells it. None if none has values.

    @classmethod
    def from_table(cls, table: Bools) -> Self:
        """Read rows x offers."""
        own = sparse.csr_array(table)
        return cls(table.shape[1], own.indptr.astype(np.int64), own.indices, np.arange(len(table)))

    def take(self, index: Array | slice) -> Self:
        return replace(self, lists=self.lists[index])

    @property
    def sizes(self) -> Ints:
        """Count each row's candidates."""
        return np.asarray(self.starts[self.lists + 1] - self.starts[self.lists])

    def matrix(self) -> sparse.csr_array:
        """Return lists x offers, with a 1 for each entry."""
        shape = len(self.starts) - 1, self.offer_count
        return sparse.csr_array((np.ones(len(self.offers)), self.offers, self.starts), shape)

    def table(self, offers: Ints | slice = slice(None)) -> Bools:
        """Return rows x some offers, which is only for few."""
        matrix: Any = self.matrix()
        return np.asarray(matrix[:, offers].astype(bool).toarray()[self.lists])

    def by_list(self, weights: Floats) -> Floats:
        return np.bincount(self.lists, weights, len(self.starts) - 1).astype(float)

    def by_offer(self, weights: Floats) -> Floats:
        """Add up, for each offer, the weights of the rows that list it."""
        return np.asarray(self.by_list(weights) @ self.matrix())

    def entries_of(self, offers: Ints) -> Ints:
        """Find one offer for each row in that row's list. Return its entry, or -1."""
        owners = np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))
        keys = np.append(owners * self.offer_count + self.offers, np.iinfo(np.int64).max)
        wanted = self.lists.astype(np.int64) * self.offer_count + offers
        found = np.searchsorted(keys, wanted)
        return np.where(keys[found] == wanted, found, -1)

    def least(self, by_offer: Ints) -> Ints:
        """Return, for each row, the least of its candidates' numbers."""
        return np.asarray(np.minimum.reduceat(by_offer[self.offers], self.starts[:-1])[self.lists])

    def set_numbers(self) -> Ints:
        """Number the rows so that those with the same offers, whatever their values, are alike."""
        marks = np.random.default_rng(0).integers(2**63, size=self.offer_count, dtype=np.uint64)
        hashes = np.add.reduceat(marks[self.offers], self.starts[:-1])
        return np.unique(hashes[self.lists], return_inverse=True)[1]

"""The rows that a policy learns from, oldest first."""

import logging
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, Self

import numpy as np
import polars as pl

from adgrove.engine.learning.batch import NewRows
from adgrove.runtime.arrays import Array, Bools, Floats, Ints
from adgrove.tables import Log, Stack, Table, fold_name
from adgrove.tables.logs.eligible_column import values_of
from adgrove.tables.types.merging import alike

_MOST_CHUNKS = 64


@dataclass(frozen=True)
class Memory:
    contexts: pl.DataFrame = field(default_factory=pl.DataFrame)
    offer_names: tuple[str, ...] = ()
    offers: Ints = field(default_factory=lambda: np.empty(0, np.int32))
    rewards: Floats = field(default_factory=lambda: np.empty(0))
    propensities: Floats = field(default_factory=lambda: np.empty(0))  # NaN where unknown.
    # Whether every later row is known to have come after every earlier one.
    starts_period: Bools = field(default_factory=lambda: np.empty(0, bool))
    unfitted: int = 0  # How many of the last rows the model has not seen.
    exposures: Floats | None = None  # None if every row is a whole showing.
    values: tuple[dict[str, Any], ...] = ()  # Of each row's candidate. Empty if none had any.

    def __len__(self) -> int:
        return len(self.rewards)

    def extended(self, new: NewRows, in_order: bool | Bools) -> Self:
        """`in_order` says whether each new row is known to have come after the one before."""
        names, size = tuple(dict.fromkeys([*self.offer_names, *new.offers])), len(new.rewards)
        codes = {name: code for code, name in enumerate(names)}
        chances = np.full(size, np.nan) if new.propensities is None else new.propensities
        exposures = None
        if self.exposures is not None or new.exposures is not None:
            exposures = np.append(
                np.ones(len(self)) if self.exposures is None else self.exposures,
                np.ones(size) if new.exposures is None else new.exposures,
            )
        values = self.values or new.values
        return type(self)(
            _stacked(self.contexts, len(self), new.contexts),
            names,
            np.append(self.offers, np.fromiter(map(codes.get, new.offers), np.int32, size)),
            np.append(self.rewards, new.rewards),
            np.append(self.propensities, chances),
            np.append(self.starts_period, (np.arange(size) == 0) | in_order),
            self.unfitted + size,
            exposures,
            values and (self.values or ({},) * len(self)) + (new.values or ({},) * size),
        )

    def within(self, window: int | None) -> Self:
        if window is None or len(self) <= window:
            return self
        if self.unfitted > window:
            logging.getLogger("adgrove").warning(
                f"Learning from the last {window:,} rows only. Pass window=None to keep all."
            )
        return self.kept(np.arange(len(self)) >= len(self) - window)

    @classmethod
    def of_log(cls, log: Log, exposures: Floats | None) -> Self:
        known = np.full(len(log.rewards), np.nan) if log.propensities is None else log.propensities
        periods = np.zeros(len(log.rewards), bool)
        contexts = pl.DataFrame() if isinstance(log.contexts, Stack) else log.contexts
        shown = log.offer_names[: log.offers.max(initial=-1) + 1]  # The others come last.
        memory = cls(contexts, shown, log.offers, log.rewards, known, periods, exposures=exposures)
        if log.eligible and log.eligible.texts is not None:
            texts = log.eligible.texts.gather(log.eligible.entries_of(log.offers))
            return replace(memory, values=tuple(values_of(texts)))
        return memory

    def kept(self, mask: Bools) -> Self:
        """Keep some rows, and forget the offers and columns that only the others had."""
        present, offers = np.unique(self.offers[mask], return_inverse=True)
        contexts = self.contexts.filter(mask) if self.contexts.width else self.contexts
        empty = [column.name for column in contexts if column.null_count() == len(column)]
        return replace(
            self,
            contexts=contexts.drop(empty),
            offer_names=tuple(self.offer_names[code] for code in present),
            offers=offers.astype(np.int32),
            rewards=self.rewards[mask],
            propensities=self.propensities[mask],
            starts_period=self.starts_period[mask],
            unfitted=min(self.unfitted, len(offers)),
            exposures=None if self.exposures is None else self.exposures[mask],
            values=tuple(compress(self.values, mask.tolist())),
        )

    def is_sound(self) -> bool:
        arrays: list[tuple[Array, str]] = [(self.offers, "i4"), (self.starts_period, "?")]
        arrays += [(self.rewards, "f8"), (self.propensities, "f8")]
        exposures = np.ones(len(self)) if self.exposures is None else self.exposures
        arrays.append((exposures, "f8"))
        return (
            all(
                array.dtype == kind and array.shape == (self.offers.size,) for array, kind in arrays
            )
            and (self.contexts.height == len(self) or not self.contexts.width)
            and bool(((self.offers >= 0) & (self.offers < len(self.offer_names))).all())
            and bool(np.isfinite(self.rewards).all())
            and bool((np.isfinite(exposures) & (exposures > 0)).all())
            and len(self.values) in (0, len(self))
        )


def _stacked(old: pl.DataFrame, old_rows: int, new: Table) -> pl.DataFrame:
    """Put new rows under old ones, matching columns by name. A column that one lacks is missing."""
    if old.width and old.n_chunks() > _MOST_CHUNKS:  # Each call adds one, and slows the next.
        old = old.rechunk()
    by_folded = {fold_name(name): name for name in old.columns}
    above = {column.name: column for column in old}
    below = {}
    for column in new.frame:
        name = column.name if column.name in above else by_folded.get(fold_name(column.name))
        name = name or column.name
        earlier = above[name] if name in above else pl.Series(name, [None]).clear(old_rows)
        above[name], below[name] = alike([earlier, _read_like(earlier, column, new)])
    if not above:
        return pl.DataFrame()
    rows = new.frame.height
    added = pl.DataFrame(
        {n: below[n] if n in below else own.clear(rows) for n, own in above.items()}
    )
    # A frame may share memory with arrays that the caller goes on to reuse. Joining chunks copies.
    added = pl.concat([added, added.head(1)], rechunk=True).head(added.height)
    return pl.DataFrame(above).vstack(added)


def _read_like(old: pl.Series, new: pl.Series, table: Table) -> pl.Series:
    """Hold a column of numbers or times to its kind, so that a stray word is an error."""
    if old.dtype == new.dtype or old.dtype == pl.String or pl.List in (old.dtype, new.dtype):
        return new
    if old.null_count() == len(old) or new.null_count() == len(new):
        return new
    if old.dtype.is_temporal():
        return table.times(new.name)
    return new if new.dtype.is_numeric() else table.numbers(new.name)

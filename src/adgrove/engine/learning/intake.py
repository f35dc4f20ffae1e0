"""A policy's memory, and the plain rows that wait to join it in one step.

Adding to a memory copies its arrays, so doing that for each single row would be quadratic.
"""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from adgrove.engine.learning.batch import NewRows
from adgrove.engine.learning.memory import Memory
from adgrove.engine.learning.plain_rows import PlainReader, PlainRow
from adgrove.engine.learning.refits import Refits
from adgrove.features import Schema
from adgrove.tables import Table

_MOST_WAITING = 256


class _Checks:
    """What is worked out once for each memory, and only if single rows come."""

    def __init__(self, memory: Memory, schema: Schema) -> None:
        self._memory, self._schema = memory, schema

    @cached_property
    def reader(self) -> PlainReader:
        return PlainReader(self._memory.contexts, self._schema.text_columns)

    @cached_property
    def refits(self) -> Refits:
        return Refits(self._memory)

    def __reduce__(self) -> tuple[type[Self], tuple[Memory, Schema]]:
        return type(self), (self._memory, self._schema)


class Intake(NamedTuple):
    """It never changes, so copies of a policy may share it, and an error leaves it as it was."""

    memory: Memory
    checks: _Checks
    waiting: tuple[PlainRow, ...] = ()

    @classmethod
    def of(cls, memory: Memory, schema: Schema) -> Self:
        return cls(memory, _Checks(memory, schema))

    def with_rows(self, rows: list[PlainRow]) -> Self:
        return self._replace(waiting=(*self.waiting, *rows))

    @property
    def is_full(self) -> bool:
        return len(self.waiting) >= _MOST_WAITING

    @property
    def is_due(self) -> bool:
        """Whether it is time for a refit."""
        rows = self.waiting
        return self.checks.refits.is_due([row.offer for row in rows], [row.reward for row in rows])

    def whole(self) -> Memory:
        """Return the memory with the waiting rows in it."""
        if not self.waiting:
            return self.memory
        cells, offers, *columns, values = zip(*self.waiting, strict=True)
        rewards, propensities, starts, exposures = map(np.array, columns)
        frame = pl.DataFrame(
            [
                pl.Series(name, [own.get(name) for own in cells], dtype)
                for name, dtype in self.memory.contexts.schema.items()
            ]
        )
        new = NewRows(
            contexts=Table(frame, "The table"),
            offers=list(offers),
            rewards=rewards,
            propensities=propensities,
            exposures=None if (exposures == 1).all() else exposures,
            values=values if any(values) else (),
        )
        return self.memory.extended(new, starts)

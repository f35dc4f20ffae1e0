"""Which columns a model reads, and how. It is saved with the model."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
from msgspec import Struct

from adgrove.features.discovery import CONSTANT, ID, discover
from adgrove.features.occasional import PACKED, Occasional, unpacked
from adgrove.features.request import RequestEncoder
from adgrove.features.rows import Rows
from adgrove.features.variables import Category, Coded, Dense, Sparse, Variable
from adgrove.runtime.arrays import Floats, Ints
from adgrove.runtime.jit import kernel
from adgrove.tables import ReadOptions, Source, Stack, Table
from adgrove.tables.cells import listed
from adgrove.tables.formats.folders import Files, paths_in
from adgrove.tables.options import Wanted, users_name
from adgrove.tables.reader import read_whole, scan_table

_LEFT_OUT = {
    ID: "Left out as ids, since their values hardly repeat",
    CONSTANT: "Left out as constant",
}
_NAMES_IN_NOTE = 10


class Schema(Struct, frozen=True, dict=True):
    variables: tuple[Variable, ...] = ()
    notes: tuple[str, ...] = ()

    @classmethod
    def fit(cls, contexts: pl.DataFrame) -> Self:
        """Learn the variables of a frame that `read_table` has typed."""
        table = Table(contexts, "The table")
        return cls.of({name: discover(table, name) for name in contexts.columns})

    @classmethod
    def of(cls, found: Mapping[str, list[Variable] | str]) -> Self:
        """Gather what `discover` found in each column."""
        # In order of name, so that the order of the columns never changes a result.
        found = {name: found[name] for name in sorted(found, key=str.casefold)}
        notes = []
        for reason, words in _LEFT_OUT.items():
            if names := [repr(name) for name, outcome in found.items() if outcome == reason]:
                notes.append(f"{words}: {listed(names, _NAMES_IN_NOTE)}.")
        variables = [v for outcome in found.values() if isinstance(outcome, list) for v in outcome]
        return cls(tuple(variables), tuple(notes))

    @property
    def names(self) -> list[str]:
        """Each variable's name. A time is two variables."""
        return [users_name(variable.name) for variable in self.variables]

    @property
    def column_labels(self) -> list[str]:
        """What each number and then each flag of the encoded rows means."""
        flags = [label for variable in self._sparse for label in variable.labels]
        return [*(variable.name for variable in self._dense), *flags]

    @property
    def text_columns(self) -> list[str]:
        return [own.column for own in self.variables if isinstance(own, Category | Coded)]

    @cached_property
    def request_encoder(self) -> RequestEncoder:
        return RequestEncoder(self._dense, self._sparse, self._first_flags)

    def read(self, source: Source, options: ReadOptions = ReadOptions()) -> Table:
        """Read the columns that the schema uses."""
        return read_whole(source, self._wanted(source), options)

    def read_in_parts(self, source: Source, options: ReadOptions, *also: str) -> Iterator[Table]:
        """Like `read`, for files that may be larger than memory. `also` are read as text."""
        found = scan_table(source, self._wanted(source, *also), options)
        if isinstance(found, Stack):
            yield from (found.table(rows=run) for run in found.runs())
        else:
            yield found

    def _wanted(self, source: Source, *also: str) -> Wanted:
        used = [*(variable.column for variable in self.variables), *also]
        used += [PACKED] * any(isinstance(own, Occasional) for own in self.variables)
        is_file = isinstance(source, Files) or paths_in(source)
        return Wanted(used, [*self.text_columns, *also], used if used or not is_file else None)

    def encode(self, source: Source | Table) -> Rows:
        """Encode contexts. A table must have every column, and a dict may leave any out."""
        if isinstance(source, list | tuple) and not paths_in(source):
            return self.rows_of(*self.request_encoder.encode_each(source))
        table = source if isinstance(source, Table) else self.read(source)
        numbers = np.empty((table.frame.height, len(self._dense)), np.float32)
        for position, variable in enumerate(self._dense):
            numbers[:, position] = variable.encode(table)
        by_variable = list(self._flags(table))
        starts = np.zeros(len(numbers) + 2, np.int64)
        for rows, _ in by_variable:
            _count_flags(rows, starts[2:])
        flags = np.empty(np.cumsum(starts, out=starts)[-1], np.int32)
        for (rows, codes), first in zip(by_variable, self._first_flags, strict=True):
            _place_flags(rows, codes.astype(np.int32) + first, starts[1:], flags)
        return self.rows_of(numbers, starts[:-1], flags)

    def rows_of(self, numbers: Floats, starts: Ints, flags: Ints) -> Rows:
        return Rows(numbers, starts, flags, *self._owners)

    def _flags(self, table: Table) -> Iterator[tuple[Ints, Ints]]:
        """Yield the rows and the codes of each variable's flags."""
        is_packed = PACKED in table.frame and table.frame.schema[PACKED].is_nested()
        packed = unpacked(table.frame[PACKED]) if is_packed else {}
        for variable in self._sparse:
            if isinstance(variable, Occasional) and variable.column in packed:
                own = packed.pop(variable.column)
                yield variable.encode_cells(own["row"].to_list(), own["text"].to_list())
            else:
                yield variable.encode(table)

    @cached_property
    def _dense(self) -> list[Dense]:
        return [variable for variable in self.variables if isinstance(variable, Dense)]

    @cached_property
    def _sparse(self) -> list[Sparse]:
        return [variable for variable in self.variables if isinstance(variable, Sparse)]

    @cached_property
    def _first_flags(self) -> list[int]:
        widths = [len(variable.labels) for variable in self._sparse]
        return list(map(int, np.cumsum([0, *widths])[:-1]))

    @cached_property
    def _owners(self) -> tuple[Ints, Ints]:
        """The variable of each flag, and of each number."""
        is_dense = np.array([isinstance(variable, Dense) for variable in self.variables], bool)
        widths = np.array([len(variable.labels) for variable in self._sparse], int)
        return np.repeat(np.flatnonzero(~is_dense), widths), np.flatnonzero(is_dense)


@kernel
def _count_flags(rows: Ints, counts: Ints) -> None:
    for row in rows:
        counts[row] += 1


@kernel
def _place_flags(rows: Ints, new_flags: Ints, cursors: Ints, flags: Ints) -> None:
    for position, row in enumerate(rows):
        flags[cursors[row]] = new_flags[position]
        cursors[row] += 1

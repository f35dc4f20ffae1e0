"""Reading files into one stack, typed as if they were one file.

Each batch is typed alone. A column on which batches differ, or that one leaves unclear, is read
again as text and then typed as a whole.
"""

from collections.abc import Iterable
from dataclasses import replace

import polars as pl

from adgrove.errors import AdgroveError
from adgrove.tables.cells import listed, shown
from adgrove.tables.formats.folders import Files, is_pipe
from adgrove.tables.large.batches import Batch, read_batches
from adgrove.tables.large.pieces import Pieces
from adgrove.tables.large.stack import Origins, Stack
from adgrove.tables.logs.exports import CONTEXT, is_export
from adgrove.tables.options import ReadOptions, Wanted, check_size, fold_name
from adgrove.tables.table import UnclearColumn
from adgrove.tables.types.convert import to_booleans, to_numbers, unread
from adgrove.tables.types.infer import with_types
from adgrove.tables.types.merging import common_type
from adgrove.tables.types.times import to_times

_NUMBERS, _TIMES, _LISTS, _TEXT = "numbers", "times", "lists", "text"
_MOST_NOTES = 10

# For each kind of value in a column, the first file that has it, and that file's rows.
_Kinds = dict[str, tuple[str, list[int]]]


def stack_files(files: Files, wanted: Wanted, options: ReadOptions) -> Stack:
    unsettled: dict[str, _Kinds] = {}
    while True:
        if unsettled:
            _require_no_pipe(files, next(iter(unsettled)))
        reading = _Reading(files, wanted.also_as_text(unsettled), options)
        try:
            reading.read()
        except UnclearColumn as error:
            if error.column in unsettled:
                raise
            unsettled[error.column] = {}
            continue
        mixed = {name: kinds for name, kinds in reading.kinds.items() if len(kinds) > 1}
        if not mixed:
            return _settled(reading.stack(), unsettled, wanted)
        for name in mixed.keys() & unsettled:  # Lists stay lists, even when read as text.
            raise _other_kinds(name, unsettled[name] or mixed[name])
        unsettled |= mixed


def _require_no_pipe(files: Files, column: str) -> None:
    for file in files.members:
        if is_pipe(file.path):
            raise AdgroveError(
                f"{file.path} is a pipe, and the type of {column!r} takes a second reading of "
                "every file. Save it as a file, or leave that column out."
            )


class _Reading:
    """One pass over the files."""

    def __init__(self, files: Files, wanted: Wanted, options: ReadOptions) -> None:
        self.kinds: dict[str, _Kinds] = {}
        self._files, self._wanted, self._options = files, wanted, options
        self._pieces, self._origins = Pieces(), Origins()
        self._spellings: dict[str, str] = {}
        self._dtypes: dict[str, set[pl.DataType]] = {}
        self._blank: dict[str, pl.DataType] = {}  # The type of a column that had no values.
        self._header: dict[str, str] = {}
        self._notes: list[str] = []
        self._height = 0

    def read(self) -> None:
        first: tuple[str, set[str]] | None = None
        for file in self._files.members:
            rows, names = [self._height, self._height], set[str]()
            for batch in read_batches(file, self._wanted, self._options):
                self._notes += batch.table.notes
                if batch.table.frame.height:
                    names.update(self._add(batch, rows))
                    rows[1] = self._height
            if rows[0] == rows[1]:  # Writers give an empty part any columns and types.
                self._notes += [f"{file.path} has no rows."] * (len(self._files.members) > 1)
            elif batch.has_fixed_columns:
                if is_export(batch.table.header):  # It has the keys that its own contexts had.
                    names = {name for name in names if not name.startswith(CONTEXT)}
                first = first or (str(file.path), names)
                _require_same_columns(*first, str(file.path), names)
        if not self._height:
            self._add(batch, rows)

    def stack(self) -> Stack:
        self._pieces.close()
        marks = {table.options.decimal for table in self._origins.tables} - {None}
        decimal = marks.pop() if len(marks) == 1 else self._options.decimal
        options = replace(self._origins.tables[0].options, decimal=decimal)
        distinct = list(dict.fromkeys(self._notes))
        notes = [*self._files.notes, *distinct[:_MOST_NOTES]]
        if (more := len(distinct) - _MOST_NOTES) > 0:
            notes.append(f"{self._files.name}: {more:,} more such notes are left out.")
        types = {
            name: common_type(frozenset(own - {pl.Null()} or [self._blank.get(name, pl.Null())]))
            for name, own in self._dtypes.items()
        }
        known = self._files.name, [*self._header.values()], options, tuple(notes), self._origins
        return Stack(*known, self._pieces, types, {name: name for name in types})

    def _add(self, batch: Batch, rows: list[int]) -> Iterable[str]:
        table, frame = batch.table, batch.table.frame.clone()
        dtypes = {**frame.schema, **batch.in_place}
        for name in table.header:
            self._header.setdefault(fold_name(name), name)
        in_order = [*(name for name in table.header if name in dtypes), *dtypes]
        names = {name: self._spelled(name, dtypes) for name in dict.fromkeys(in_order)}
        if blank := _without_values(frame):  # Its type is only its writer's guess.
            frame = frame.with_columns(pl.Series(own).clear(frame.height) for own in blank)
            for own in blank:
                self._blank[names[own]], dtypes[own] = dtypes[own], pl.Null()
        for own, name in names.items():
            self._dtypes.setdefault(name, set()).add(dtypes[own])
            if dtypes[own] != pl.Null:
                self.kinds.setdefault(name, {}).setdefault(_kind(dtypes[own]), (table.name, rows))
        is_mixed = any(len(kinds) > 1 for kinds in self.kinds.values())
        self._origins.starts.append(self._height)
        self._origins.tables.append(replace(table, frame=pl.DataFrame(), header=()))
        self._height += frame.height
        check_size(self._files.name, self._height, len(self._dtypes))
        if not is_mixed:  # Otherwise this pass only goes on to find the other mixed columns.
            frame.columns = [names[name] for name in frame.columns]
            in_place = {names[name]: name for name in batch.in_place}
            self._pieces.add(frame, batch.path, table.first_row, in_place)
        return names.values()

    def _spelled(self, name: str, neighbors: Iterable[str]) -> str:
        """Spell a column as the first file does, unless this file has both spellings."""
        first = self._spellings.setdefault(fold_name(name), name)
        return name if first != name and first in neighbors else first


def _without_values(frame: pl.DataFrame) -> list[str]:
    nulls = zip(frame.columns, frame.null_count().row(0) if frame.width else (), strict=True)
    return [name for name, count in nulls if count == frame.height]


def _kind(dtype: pl.DataType) -> str:
    if dtype == pl.String:
        return _TEXT
    return _LISTS if dtype.is_nested() else _TIMES if dtype.is_temporal() else _NUMBERS


def _require_same_columns(first: str, expected: set[str], other: str, found: set[str]) -> None:
    faults = [
        f"{lacking} lacks {listed(map(repr, sorted(names)))}, which {having} has"
        for lacking, names, having in (
            (other, expected - found, first),
            (first, found - expected, other),
        )
        if names
    ]
    if faults:
        raise AdgroveError(
            f"The files' columns disagree: {', and '.join(faults)}. Give every file the same "
            "columns, or leave such a column out."
        )


def _settled(stack: Stack, unsettled: dict[str, _Kinds], wanted: Wanted) -> Stack:
    converted, notes = {}, list(stack.notes)
    for name in stack.columns:
        kinds = next((k for n, k in unsettled.items() if fold_name(n) == fold_name(name)), None)
        if kinds is None:
            continue
        table = with_types(replace(stack.table([name]), notes=()), wanted)
        column = table.frame.to_series()
        if column.dtype != pl.String:
            converted[name] = column
        elif kinds:
            _require_some_overlap(column, kinds)
            notes += table.notes or [_read_as_text(stack.name, name, kinds)]
    return replace(stack, converted=converted, notes=tuple(notes))


def _require_some_overlap(text: pl.Series, kinds: _Kinds) -> None:
    """A stray word makes a column text. A file that has nothing else holds another column."""
    if len({file for file, _ in kinds.values()}) < 2:
        return
    own = {kind: text[slice(*rows)] for kind, (_, rows) in kinds.items()}
    present = {
        kind: cells.filter(unread(cells, cells.clear(len(cells)))) for kind, cells in own.items()
    }
    words, other = present.pop(_TEXT, text.clear()), [k for k, v in present.items() if len(v)]
    if len(other) > 1:
        raise _other_kinds(text.name, kinds)
    if other and len(words):
        either = ReadOptions(".", day_first=True)
        fitting = to_times(words, either) if other == [_TIMES] else to_numbers(words, either)
        if not fitting.count() and not to_booleans(words).count():
            raise _other_kinds(text.name, kinds, f", such as {shown(words[0])}")


def _other_kinds(column: str, kinds: _Kinds, example: str = "") -> AdgroveError:
    found = " and ".join(
        f"{kind}{example * (kind == _TEXT)} in {file}" for kind, (file, _) in kinds.items()
    )
    return AdgroveError(
        f"The files' columns disagree: {column!r} holds {found}. Correct it, or leave it out."
    )


def _read_as_text(name: str, column: str, kinds: _Kinds) -> str:
    return f"{name}: only some values of {column!r} are {min(kinds)}, so all are read as text."

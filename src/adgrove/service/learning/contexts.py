"""Logged contexts as columns, although their keys and types vary between callers.

One pass settles the columns and their types. After it any run of rows can be read by itself, so
time and memory follow the values present.
"""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np
import polars as pl

from adgrove.features.descriptions import flat_items
from adgrove.features.occasional import PACKED, entries
from adgrove.store.catalog.nesting import MAX_FIELDS
from adgrove.tables import ReadOptions, fold_name, to_numbers, to_times
from adgrove.tables.formats.frames import frame_of
from adgrove.tables.options import literal_name
from adgrove.tables.types.values import as_spelled, kinds_of, tags_in, to_series

_BYTES_AT_ONCE = 2_000_000
_COMMON_SHARE = 0.01
_MOST_RARE_KEYS = 200
_MOST_COUNTED_KEYS = 100_000
# A key is occasional if fewer rows than this share have it, and this many keys are commoner.
_OCCASIONAL_SHARE, _COMMONEST_KEYS = 0.1, 64
_MOSTLY = 0.9
_SAMPLE = 200
_PROGRAM_VALUES = ReadOptions(decimal=".", day_first=True)


class _Cells(NamedTuple):
    """One key's values in a run of contexts."""

    key: str
    rows: list[int]
    values: list[Any]


class _Survey:
    """What one key's values are like."""

    def __init__(self, key: str) -> None:
        self.key, self.rows, self.lists = key, 0, 0
        self._kinds: set[type] = set()
        self._sample: list[Any] = []
        self._sampled_share = 1.0

    def add(self, values: list[Any], rng: random.Random) -> None:
        kinds = kinds_of(values)
        self.rows += len(values)
        self.lists += sum(type(value) is list for value in values) if list in kinds else 0
        is_huge = kinds == {int} and max(map(abs, values)) >= 2**63
        self._kinds |= {float} if is_huge else kinds
        wanted = math.ceil(self._sampled_share * len(values))
        self._sample += values if wanted == len(values) else rng.sample(values, wanted)
        if len(self._sample) > 2 * _SAMPLE:
            self._sample = rng.sample(self._sample, _SAMPLE)
            self._sampled_share = _SAMPLE / self.rows

    def dtype(self) -> pl.DataType:
        """Where values are nearly all numbers or times, the rest are missing, as in serving."""
        if self._kinds <= {bool, int, float}:
            plain = {bool: pl.Boolean(), int: pl.Int64()}
            return next((own for kind, own in plain.items() if self._kinds == {kind}), pl.Float64())
        otherwise = pl.List(pl.String) if self.lists else pl.String()
        sample = as_spelled("sample", self._sample)
        are_codes = sample.str.contains("^0[0-9]").any() and not sample.str.contains("[-/:]").any()
        for convert in () if are_codes else (to_numbers, to_times):
            if (converted := convert(sample, _PROGRAM_VALUES)).count() >= _MOSTLY * len(sample):
                return converted.dtype
        return otherwise


class ContextColumns:
    """The columns of some JSON objects, which are given in batches."""

    def __init__(self, batches: Iterable[pl.Series]) -> None:
        surveys: dict[str, _Survey] = {}  # By folded name, as are the other dicts here.
        self._rows, rng = 0, random.Random(0)
        for texts in (run for batch in batches for run in _runs(batch)):
            self._rows += len(texts)
            for name, cells in _cells(texts).items():
                surveys.setdefault(name, _Survey(cells.key)).add(cells.values, rng)
            if len(surveys) > _MOST_COUNTED_KEYS:
                surveys = dict(_commonest_first(surveys)[: _MOST_COUNTED_KEYS // 2])
        surveys.pop(fold_name(PACKED), None)
        ranked = _commonest_first(surveys)
        common = sum(own.rows >= _COMMON_SHARE * self._rows for _, own in ranked)
        self._kept = dict(ranked[: min(common + _MOST_RARE_KEYS, MAX_FIELDS)])
        self._left_out = [own.key for _, own in ranked[len(self._kept) :][:1]]
        self._dtypes: dict[str, pl.DataType] = {}
        self._unread: Counter[str] = Counter()

    def __len__(self) -> int:
        return len(self._kept)

    def table(self, texts: pl.Series, packed: bool = False) -> pl.DataFrame:
        """Return a column for each key. If `packed`, the occasional keys share one."""
        occasional = {
            name
            for name, own in list(self._kept.items())[_COMMONEST_KEYS:]
            if packed and own.rows < _OCCASIONAL_SHARE * self._rows
        }
        own_columns = sorted(self._kept.keys() - occasional)
        parts = []
        for run in _runs(texts):
            found = _cells(run)
            columns = [self._column(name, found.get(name), len(run)) for name in own_columns]
            if occasional:
                cells = [
                    own._replace(key=self._kept[n].key)
                    for n, own in found.items()
                    if n in occasional
                ]
                columns.append(_packed(cells, len(run)))
            parts.append(frame_of(columns, len(run)))
        return pl.concat(parts, rechunk=True)

    def notes(self) -> list[str]:
        """Say what the tables so far have left out."""
        notes = [f"Left out the rarest context keys, such as {k[:60]!r}." for k in self._left_out]
        for name, count in (+self._unread).items():
            kind = "numbers" if self._dtypes[name].is_numeric() else "times"
            key = self._kept[name].key
            notes.append(f"Context {key!r} holds {kind}, so {count:,} other values are missing.")
        return notes

    def _column(self, name: str, cells: _Cells | None, height: int) -> pl.Series:
        if name not in self._dtypes:
            self._dtypes[name] = self._kept[name].dtype()
        label = literal_name(self._kept[name].key) or " "  # Polars would name an unnamed column.
        if cells is None:
            return pl.Series(label, dtype=self._dtypes[name]).clear(height)
        present = _typed(cells.values, self._dtypes[name])
        self._unread[name] += present.null_count()
        places = np.full(height, len(present))
        places[cells.rows] = np.arange(len(present))
        return present.append(present.clear(1)).gather(places).alias(label)


def context_table(texts: pl.Series) -> tuple[pl.DataFrame, list[str]]:
    """Return the table to learn from, and notes on what was left out."""
    columns = ContextColumns([texts])
    return columns.table(texts, packed=True), columns.notes()


def _commonest_first(surveys: dict[str, _Survey]) -> list[tuple[str, _Survey]]:
    return sorted(surveys.items(), key=lambda pair: -pair[1].rows)


def _runs(texts: pl.Series) -> Iterator[pl.Series]:
    ends = texts.str.len_bytes().cast(pl.Int64).cum_sum().to_numpy() // _BYTES_AT_ONCE
    starts = np.flatnonzero(np.diff(ends, prepend=-1)).tolist()
    return (texts[start:end] for start, end in zip(starts, [*starts[1:], len(texts)], strict=False))


def _cells(texts: pl.Series) -> dict[str, _Cells]:
    joined = ",".join(texts.to_list())
    records = msgspec.json.decode(f"[{joined}]")
    if joined.count("{") > len(texts):
        records = [dict(flat_items(own)) for own in records]
    rows_by_keys = defaultdict(list)  # Rows with the same keys are transposed in one step.
    for row, record in enumerate(records):
        rows_by_keys[tuple(record)].append(row)
    found: dict[str, _Cells] = {}
    for keys, rows in rows_by_keys.items():
        transposed = zip(*(records[row].values() for row in rows), strict=True)
        for key, values in zip(keys, transposed, strict=True):
            given = (
                [at for at, value in enumerate(values) if value is not None]
                if None in values
                else None
            )
            if given == []:
                continue
            cells = found.get(name := fold_name(key)) or found.setdefault(name, _Cells(key, [], []))
            cells.rows.extend(rows if given is None else [rows[at] for at in given])
            cells.values.extend(values if given is None else [values[at] for at in given])
    return found


def _typed(values: list[Any], dtype: pl.DataType) -> pl.Series:
    if isinstance(dtype, pl.List):
        return pl.Series("values", list(map(tags_in, values)), dtype)
    kinds = kinds_of(values)
    if list in kinds:
        own = as_spelled("values", values)
    else:
        own = to_series("values", values, not dtype.is_numeric(), kinds)
    if dtype == pl.String:
        return own if kinds == {str} else as_spelled("values", values)
    if dtype.is_temporal():
        return to_times(own, _PROGRAM_VALUES).cast(dtype)
    return to_numbers(own, _PROGRAM_VALUES) if own.dtype == pl.String else own.cast(dtype)


def _packed(keys: list[_Cells], height: int) -> pl.Series:
    lists: list[list[str]] = [[] for _ in range(height)]
    for cells in keys:
        for row, value in zip(cells.rows, cells.values, strict=True):
            lists[row] += entries(cells.key, value)
    return pl.Series(PACKED, lists, pl.List(pl.String))

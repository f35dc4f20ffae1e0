"""Logged contexts as one table, although their keys and types vary between callers."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec
import polars as pl

from adgrove.store.catalog.nesting import MAX_FIELDS
from adgrove.tables import ReadOptions, fold_name, read_table, to_numbers, to_times
from adgrove.tables.formats.frames import frame_of
from adgrove.tables.types.convert import as_lists
from adgrove.tables.types.merging import alike

_CELLS_AT_ONCE = 400_000
_COMMON_SHARE = 0.01
_MOST_RARE_KEYS = 200
_MOST_COUNTED_KEYS = 100_000
_MOSTLY = 0.9
_SAMPLE = 200
_PROGRAM_VALUES = ReadOptions(decimal=".", day_first=True)


def context_table(texts: pl.Series) -> tuple[pl.DataFrame, list[str]]:
    """Return a column for each key of these JSON objects, and notes on what was left out."""
    counts = _count_keys(texts)
    rare = [key for key, rows in counts.most_common() if rows < _COMMON_SHARE * len(texts)]
    kept = counts.most_common(min(len(counts) - len(rare) + _MOST_RARE_KEYS, MAX_FIELDS))
    notes = []
    if len(kept) < len(counts):
        example = counts.most_common(len(kept) + 1)[-1][0]
        notes.append(f"Left out the rarest context keys, such as {example[:60]!r}.")
    spellings: dict[str, str] = {}
    names = {key: spellings.setdefault(fold_name(key), key) for key, _ in kept}
    parts: defaultdict[str, list[pl.Series]] = defaultdict(list)
    lists: Counter[str] = Counter()
    for records in _records(texts, len(names)):
        if len(spellings) < len(counts):
            records = [{names[k]: v for k, v in own.items() if k in names} for own in records]
        frame = read_table(records).frame
        for name in spellings.values():
            absent = pl.Series(name, [None]).clear(len(records))
            parts[name].append(frame.get_column(name, default=absent))
            if isinstance(parts[name][-1].dtype, pl.List):
                lists[name] += sum(type(own.get(name)) is list for own in records)
    columns = [_by_majority(_joined(parts.pop(name)), lists[name], notes) for name in sorted(parts)]
    return frame_of(columns, len(texts)), notes


def _count_keys(texts: pl.Series) -> Counter[str]:
    counts: Counter[str] = Counter()
    for records in _records(texts, 0):
        for keys, rows in Counter(map(tuple, records)).items():
            counts.update(dict.fromkeys(keys, rows))
        if len(counts) > _MOST_COUNTED_KEYS:
            counts = Counter(dict(counts.most_common(_MOST_COUNTED_KEYS // 2)))
    return counts


def _records(texts: pl.Series, width: int) -> Iterator[list[dict[str, Any]]]:
    typical_width = int(texts.estimated_size()) // (12 * max(len(texts), 1))
    step = max(_CELLS_AT_ONCE // max(width, typical_width, 1), 1)
    for start in range(0, len(texts), step):
        joined = ",".join(part := texts.slice(start, step).to_list())
        records = msgspec.json.decode(f"[{joined}]")
        yield (
            [dict(_flat(own, "")) for own in records] if joined.count("{") > len(part) else records
        )


def _flat(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _joined(parts: list[pl.Series]) -> pl.Series:
    return pl.concat(alike(parts), rechunk=True)


def _by_majority(column: pl.Series, lists: int, notes: list[str]) -> pl.Series:
    """Where values are nearly all numbers or times, read the rest as missing, as serving does.

    `lists` counts the values that were sent as lists. Even one makes a list of every other.
    """
    present, texts = column.count(), column
    if isinstance(column.dtype, pl.List) and lists <= (1 - _MOSTLY) * present:
        texts = as_lists(column).list.join(" and ")
    if texts.dtype != pl.String or not present:
        return column
    sample = texts.drop_nulls().gather_every(max(present // _SAMPLE, 1))
    if sample.str.contains(r"^0[0-9]").any() and not sample.str.contains("[-/:]").any():
        return column  # Codes, such as 01234.
    for convert, kind in ((to_numbers, "numbers"), (to_times, "times")):
        try:
            if convert(sample, _PROGRAM_VALUES).count() < _MOSTLY * len(sample):
                continue
            converted = convert(texts, _PROGRAM_VALUES).alias(column.name)
        except ValueError:
            continue
        if lost := present - converted.count():
            notes.append(
                f"Context {column.name!r} holds {kind}, so {lost:,} other values are missing."
            )
        return converted
    return column

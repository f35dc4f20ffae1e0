"""Reading an offer's attributes, or a candidate's values. One of the wrong kind is missing."""

import struct
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from math import nan
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np

from adgrove.features.occasional import PACKED
from adgrove.features.rows import Rows
from adgrove.features.schema import Schema
from adgrove.features.variables import Number
from adgrove.runtime.arrays import Floats
from adgrove.tables import fold_name, read_table

Description: TypeAlias = Mapping[str, Any]

_MOST_KEYS = 200
_NO_COLUMNS = ("", PACKED)  # Polars renames the first, and the second is ours.
_NUMBERS = {int, float, bool}


def schema_of(descriptions: Sequence[Description], most: int = 250_000) -> Schema:
    """Learn the variables of up to `most` of these dicts. Only the commonest keys count."""
    descriptions = descriptions[:: len(descriptions) // most + 1]
    descriptions = _with_plain_keys(descriptions)
    keys = Counter(chain.from_iterable(descriptions))
    commonest = (key for key, _ in keys.most_common(_MOST_KEYS) if key not in _NO_COLUMNS)
    kept = {key: _stray_kinds(descriptions, key) for key in commonest}
    if not kept:
        return Schema()
    if len(kept) < len(keys) or any(kept.values()):
        descriptions = [
            {key: cell for key, cell in own.items() if key in kept and type(cell) not in kept[key]}
            for own in descriptions
        ]
    return Schema.fit(read_table(descriptions).frame)


def flat_items(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield nested values under dotted keys."""
    for key, value in record.items():
        if isinstance(value, dict):
            yield from flat_items(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _with_plain_keys(descriptions: Sequence[Description]) -> Sequence[Description]:
    """Flatten them, and spell each key one way, so that no two keys claim one column."""
    if dict in map(type, chain.from_iterable(own.values() for own in descriptions)):
        descriptions = [dict(flat_items(own)) for own in descriptions]
    keys, by_folded = Counter(chain.from_iterable(descriptions)), dict[str, str]()
    usual = {key: by_folded.setdefault(fold_name(str(key)), key) for key, _ in keys.most_common()}
    if len(by_folded) == len(keys):
        return descriptions
    return [{usual[key]: cell for key, cell in own.items()} for own in descriptions]


def _stray_kinds(descriptions: Sequence[Description], key: str) -> set[type]:
    """If most of a key's values are numbers, return the other kinds, which would make it text."""
    kinds = Counter(map(type, [own.get(key) for own in descriptions]))
    del kinds[type(None)]
    numbers = sum(kinds[kind] for kind in _NUMBERS)
    return kinds.keys() - _NUMBERS if 2 * numbers >= kinds.total() else set()


def encode_leniently(schema: Schema, descriptions: Sequence[Description]) -> Rows:
    numbers = _plain_numbers(schema, descriptions)
    if numbers is None:
        return schema.rows_of(*schema.request_encoder.encode_each(descriptions, Counter()))
    return schema.rows_of(numbers, np.zeros(len(numbers) + 1, np.int64), np.empty(0, np.int32))


def _plain_numbers(schema: Schema, descriptions: Sequence[Description]) -> Floats | None:
    """Read a column at a time, which is several times as fast, if every value is a number."""
    if not all(type(variable) is Number for variable in schema.variables):
        return None
    numbers = np.empty((len(descriptions), len(schema.variables)), np.float32)
    try:
        for place, variable in enumerate(schema.variables):
            cells = _cells(descriptions, variable.column)
            numbers[:, place] = np.frombuffer(struct.pack(f"{len(cells)}f", *cells), np.float32)
    except (KeyError, struct.error, OverflowError):
        return None
    return numbers


def _cells(descriptions: Sequence[Description], key: str) -> list[Any]:
    if all(descriptions):
        return list(map(itemgetter(key), descriptions))
    return [own[key] if own else nan for own in descriptions]

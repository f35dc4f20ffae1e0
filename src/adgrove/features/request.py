"""Encoding one context from a dict, with no data frame.

Usual values go through `map` and dict look-ups alone, which run at C speed. Only the others are
handled one by one.
"""

import struct
import sys
from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import repeat
from operator import getitem, itemgetter
from typing import Any, Literal, TypeAlias

import numpy as np

from adgrove.errors import AdgroveError
from adgrove.features.occasional import Occasional
from adgrove.features.ranks import Ladders, rank_row
from adgrove.features.variables import (
    NO_FLAG,
    Category,
    Dense,
    Number,
    Ranked,
    Sparse,
    Switch,
    Tags,
    Unreadable,
    fold_value,
    is_blank,
)
from adgrove.runtime.arrays import Floats, Ints
from adgrove.tables import fold_name
from adgrove.tables.cells import shown, spell
from adgrove.tables.options import underscored

Drift: TypeAlias = Counter[tuple[str, Literal["missing", "unseen"]]]
"""How often each column was missing, and how often it held a value that the model does not know."""

_Packed: TypeAlias = "bytes | array[Any]"

_FLOAT32, _INT32 = np.dtype(np.float32), np.dtype(np.int32)


class RequestEncoder:
    def __init__(
        self, dense: Sequence[Dense], sparse: Sequence[Sparse], first_flags: Sequence[int]
    ) -> None:
        self._dense = dense
        self._dense_columns = [variable.column for variable in dense]
        self._others = [(i, v) for i, v in enumerate(dense) if not isinstance(v, Number | Ranked)]
        ladders = {i: v.ladder for i, v in enumerate(dense) if isinstance(v, Ranked)}
        self._ladders = Ladders.of(ladders) if ladders else None
        self._precision: Literal["d", "f"] = "d" if ladders else "f"
        placed = list(zip(sparse, first_flags, strict=True))
        self._single = [(v, first) for v, first in placed if isinstance(v, Switch | Category)]
        self._single_columns = [variable.column for variable, _ in self._single]
        self._tables = [_usual_flags(variable, first) for variable, first in self._single]
        # The same as bytes, so that one join makes a row's flags. Drift must see missing values.
        self._packed = [{value: _bytes(f) for value, f in own.items()} for own in self._tables]
        self._packed_with_missing = [
            {**own, None: _bytes(self._unusual_flag(position, None, None))}
            for position, own in enumerate(self._packed)
        ]
        self._tags = [
            (v, first, _usual_flags(v, first)) for v, first in placed if isinstance(v, Tags)
        ]
        self._occasional = {
            v.column: (v, first) for v, first in placed if isinstance(v, Occasional)
        }
        self._columns = {variable.column for variable in (*dense, *sparse)}
        self._is_plain = not (self._others or ladders or self._tags or self._occasional)
        self._pack_numbers = partial(struct.pack, f"{len(dense)}f")
        self._get_numbers, self._get_single = map(
            _getter, (self._dense_columns, self._single_columns)
        )
        self._by_folded = {fold_name(column): column for column in self._columns}

    def encode(self, context: Mapping[str, Any], drift: Drift | None = None) -> tuple[Floats, Ints]:
        """Return the context's numbers and flags.

        A value of the wrong kind is an error. With `drift`, which a live service passes, it is
        counted there and treated as missing, so that the visitor still gets an offer.
        """
        numbers, flags = self._encode(context, drift)
        return np.frombuffer(bytearray(numbers), _FLOAT32), np.frombuffer(bytearray(flags), _INT32)

    def encode_each(
        self, contexts: Sequence[Mapping[str, Any]], drift: Drift | None = None
    ) -> tuple[Floats, Ints, Ints]:
        """Return numbers, starts and flags, as in `Rows`."""
        numbers, starts, flags = bytearray(), [0], bytearray()
        for context in contexts:
            try:
                own_numbers, own_flags = self._encode(context, drift)
            except AdgroveError as error:
                raise AdgroveError(f"Row {len(starts)}: {error}") from None
            numbers += own_numbers
            flags += own_flags
            starts.append(len(flags) // _INT32.itemsize)
        table = np.frombuffer(numbers, _FLOAT32).reshape(len(contexts), len(self._dense))
        return table, np.array(starts, np.int64), np.frombuffer(flags, _INT32)

    def _encode(self, context: Mapping[str, Any], drift: Drift | None) -> tuple[_Packed, _Packed]:
        if self._is_plain and type(context) is dict:
            try:
                flags = b"".join(map(getitem, self._packed, self._get_single(context)))
                return self._pack_numbers(*self._get_numbers(context)), flags
            except (KeyError, TypeError, OverflowError, struct.error):
                pass  # Some value is missing or unusual.
        if type(context) is not dict and not isinstance(context, Mapping):
            raise AdgroveError(f"A context is a dict, not {type(context).__name__}.")
        if not (self._columns.issuperset(context) or context.keys() >= self._columns):
            context = dict(self._matched(context, ""))
        return self._numbers(context, drift), self._flags(context, drift)

    def _matched(self, context: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        """Match keys whatever their case, and nested keys by their dotted names."""
        for key, value in context.items():
            name = f"{prefix}{key}"
            if name in self._columns:
                yield name, value
            elif isinstance(value, dict):
                yield from self._matched(value, f"{name}.")
            elif column := self._by_folded.get(fold_name(name)) or self._by_folded.get(
                underscored(name)
            ):
                yield column, value

    def _numbers(self, context: Mapping[str, Any], drift: Drift | None) -> "array[float]":
        values = list(map(context.get, self._dense_columns, repeat(np.nan)))
        lenient = drift is not None
        for position, part in self._others:
            values[position] = float(_encoded(part, values[position], lenient))
        try:
            numbers = array(self._precision, values)
        except (TypeError, OverflowError):
            for position, value in enumerate(values):
                if type(value) is not float:
                    values[position] = _encoded(self._dense[position], value, lenient)
            numbers = array(self._precision, values)
        if drift is not None and (total := sum(numbers)) != total:
            for column, number in dict(zip(self._dense_columns, numbers, strict=True)).items():
                if number != number:
                    drift[column, "missing" if is_blank(context.get(column)) else "unseen"] += 1
        if self._ladders is None:
            return numbers
        ranks = array("f", values)
        rank_row(self._ladders, numbers, ranks)
        return ranks

    def _flags(self, context: Mapping[str, Any], drift: Drift | None) -> "array[int]":
        tables: list[Any] = self._packed_with_missing if drift is None else self._packed
        found: list[Any] = [None] * len(tables)
        try:
            found = list(map(dict.get, tables, map(context.get, self._single_columns)))
            flags = array("i", b"".join(found))
        except TypeError:  # Some value is not in its table, or is a list and cannot be looked up.
            for position, packed in enumerate(found):
                if packed is None:
                    value = context.get(self._single_columns[position])
                    found[position] = _bytes(self._unusual_flag(position, value, drift))
            flags = array("i", b"".join(found))
        for variable, first, table in self._tags:
            tags = variable.spellings(context.get(variable.column))
            own = {table[tag] if tag in table else _alias(variable, first, tag) for tag in tags}
            if drift is not None and NO_FLAG in own:
                drift[variable.column, "missing" if tags == {None} else "unseen"] += 1
            flags = array("i", sorted([*flags, *own - {NO_FLAG}]))
        if self._occasional:
            for column in context.keys() & self._occasional.keys():
                occasional, first = self._occasional[column]
                flags.extend(first + code for code in occasional.codes(context[column]))
            flags = array("i", sorted(flags))
        return flags

    def _unusual_flag(self, position: int, value: Any, drift: Drift | None) -> int:
        variable, first = self._single[position]
        if isinstance(variable, Switch):
            number = _encoded(Number(variable.column), value, drift is not None)
            is_known, is_missing = number == number, is_blank(value)
            flag = self._tables[position][number > 0.5] if is_known else NO_FLAG
        else:
            text = spell(value)
            table = self._tables[position]
            flag = table[text] if text in table else _alias(variable, first, text)
            is_missing = flag == first + len(variable.values)
            is_known = flag != NO_FLAG and not is_missing
        if drift is not None and not is_known:
            drift[variable.column, "missing" if is_missing else "unseen"] += 1
        return flag


def _getter(keys: Sequence[str]) -> Callable[[Any], Sequence[Any]]:
    """Like `itemgetter`, which gives a tuple only for two keys or more."""
    return itemgetter(*keys) if len(keys) > 1 else partial(_values_at, keys)


def _values_at(keys: Sequence[str], context: Mapping[str, Any]) -> list[Any]:
    return [context[key] for key in keys]


def _usual_flags(variable: Switch | Category | Tags, first: int) -> dict[Any, int]:
    if isinstance(variable, Switch):  # These keys also match 1, 0, 1.0 and 0.0.
        return {True: first, False: first + 1 if variable.can_be_missing else NO_FLAG}
    return {value: first + code for code, value in enumerate(variable.values)}


def _bytes(flag: int) -> bytes:
    return b"" if flag == NO_FLAG else flag.to_bytes(4, sys.byteorder)


def _alias(variable: Category | Tags, first: int, text: str | None) -> int:
    code = variable.aliases.get(fold_value(text or ""))
    return NO_FLAG if code is None else first + code


def _encoded(variable: Dense, value: Any, lenient: bool) -> float:
    try:
        return variable.encode_one(value)
    except Unreadable as kind:
        if lenient:
            return np.nan
        raise AdgroveError(
            f"The context's {variable.column!r} is {shown(value)}, which is not {kind}."
        ) from None

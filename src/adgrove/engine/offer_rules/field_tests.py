"""Finding the tests that a context passes, without trying the others.

Each distinct test has a number. A field keeps those of equality by value, and comparisons in order
of their bounds, so a context's value finds its tests with one look-up or one bisection.
"""

import math
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Iterable, Mapping
from functools import reduce
from itertools import product
from typing import Any, TypeAlias

import numpy as np

from adgrove.engine.offer_rules.conditions import PRESENT, Among, Path, Test, key_of, path_of
from adgrove.runtime.arrays import Ints

Numbers: TypeAlias = "array[int]"  # Of tests.

_INT32 = np.dtype(np.int32)
_LIST = b"list"  # The key of a field that holds one.
_MOST_SPELLINGS, _LONGEST_SPELLING = 10_000, 200
_LARGEST = 1e15  # Numbers within this are floats without rounding.
_FINEST_LEVEL = -30


class _Comparisons:
    """One field's tests with one operator, whose bounds are all numbers or all text."""

    __slots__ = ("_bounds", "_is_above", "_numbers", "_split")

    def __init__(self, operator: str) -> None:
        self._bounds: list[Any] = []
        self._numbers = array("i")
        self._is_above = operator in ("$gt", "$gte")
        self._split = bisect_left if operator in ("$gt", "$lte") else bisect_right

    def add(self, bound: float | str, number: int) -> None:
        self._numbers.insert(at := bisect_left(self._bounds, bound), number)
        self._bounds.insert(at, bound)

    def passed(self, value: Any) -> Numbers:
        at = self._split(self._bounds, value)
        return self._numbers[:at] if self._is_above else self._numbers[at:]


class _Field:
    __slots__ = ("_spelled", "by_key", "inner", "levels", "of_numbers", "of_text")

    def __init__(self) -> None:
        self.inner: dict[str, _Field] = {}  # By the next part of a dotted name.
        self.by_key: dict[Hashable, Numbers] = {}
        self.of_numbers: dict[str, _Comparisons] = {}  # By operator.
        self.of_text: dict[str, _Comparisons] = {}
        self.levels: set[int] = set()  # See `FieldTests.around`.
        self._spelled: dict[str, _Field | None] = {}  # By key, as contexts have spelled it.

    def inside(self, name: str) -> "_Field":
        """Return the field of this name, which is added if it is new."""
        self._spelled.clear()
        return self.inner.get(name) or self.inner.setdefault(name, _Field())

    def note(self, value: Any, passed: Numbers) -> None:
        """Add the tests of this field, and of those inside it, that its value passes."""
        if (kind := type(value)) is float or kind is int:
            for comparisons in self.of_numbers.values():
                passed += comparisons.passed(value)
            if self.levels and abs(value) <= _LARGEST:
                self._note_keys([_cell(value, level) for level in self.levels], passed)
        elif kind is str:
            for comparisons in self.of_text.values():
                passed += comparisons.passed(key_of(value))
        elif kind is dict:
            self.note_inside(value, passed)
        elif kind is list:
            self._note_list(value, passed)
        if self.by_key:
            self._note_keys((key_of(value), PRESENT), passed)

    def note_inside(self, values: Mapping[str, Any], passed: Numbers) -> None:
        spelled = self._spelled
        for name in values:
            if field := spelled[name] if name in spelled else self._find(name):
                field.note(values[name], passed)

    def _note_keys(self, keys: Iterable[Hashable], passed: Numbers) -> None:
        for key in keys:
            if key in self.by_key:
                passed += self.by_key[key]

    def _note_list(self, items: list[Any], passed: Numbers) -> None:
        keys = set(map(key_of, items))
        self._note_keys([*keys, _LIST], passed)
        for by_operator, kinds in ((self.of_numbers, (int, float)), (self.of_text, (str,))):
            if values := [key for key in keys if isinstance(key, kinds)]:
                for comparisons, end in product(by_operator.values(), {min(values), max(values)}):
                    passed += comparisons.passed(end)
        if self.inner:
            self._note_items(items, passed)

    def _note_items(self, items: list[Any], passed: Numbers) -> None:
        """`cart.0` is a list's first item, and `cart.sku` is the `sku` of any item."""
        found: set[int] = set()  # Many items may pass the same tests.
        for position, item in enumerate(items):
            own = array("i")
            if field := self.inner.get(str(position)):
                field.note(item, own)
            if type(item) is dict:
                self.note_inside(item, own)
                for name in self.inner.keys() - {path_of(name)[0] for name in item}:
                    if not name.isdecimal():
                        self.inner[name]._note_keys([None], own)
            found.update(own)
        passed.extend(found)

    def _find(self, name: str) -> "_Field | None":
        field: _Field | None = self
        for part in path_of(name):
            field = field and field.inner.get(part)
        if len(self._spelled) < _MOST_SPELLINGS and len(name) < _LONGEST_SPELLING:
            self._spelled[name] = field
        return field


class FieldTests:
    def __init__(self) -> None:
        self._context = _Field()
        self._numbers: dict[Test, int] = {}

    def __len__(self) -> int:
        return len(self._numbers)

    def number(self, test: Test) -> int:
        """Return a test's number, and add the test if it is new."""
        if (number := self._numbers.get(test)) is None:
            number, field = self._numbers.setdefault(test, len(self)), self._field(test.path)
            if isinstance(test, Among):
                for key in test.keys:
                    field.by_key.setdefault(key, array("i")).append(number)
            else:
                kind = field.of_text if isinstance(test.bound, str) else field.of_numbers
                kind.setdefault(test.operator, _Comparisons(test.operator)).add(test.bound, number)
        return number

    def around(self, path: Path, low: float, high: float) -> Among | None:
        """Return a test that any value from `low` to `high` passes, and few others do.

        A cell is a stretch of numbers that is 2 ** level wide, and two cells cover the range. A
        list can be above `low` by one item and below `high` by another, so any list passes.
        """
        if max(abs(low), abs(high)) > _LARGEST:
            return None
        level = max(math.frexp(high - low)[1], _FINEST_LEVEL)
        self._field(path).levels.add(level)
        return Among(path, frozenset([_cell(low, level), _cell(high, level), _LIST]))

    def passed(self, context: Mapping[str, Any]) -> Ints:
        """Return the numbers of the tests that a context passes. Some may come twice."""
        self._context.note_inside(context, passed := array("i"))
        return np.frombuffer(passed, _INT32)

    def _field(self, path: Path) -> _Field:
        return reduce(_Field.inside, path, self._context)


def _cell(number: float, level: int) -> Hashable:
    return b"cell", level, math.floor(math.ldexp(number, -level))

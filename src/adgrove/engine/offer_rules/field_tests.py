"""Finding the tests that a context passes, without trying the others.

Each distinct test has a number. A field keeps those of equality by value, and comparisons in order
of their bounds, so a context's value finds its tests with one look-up or one bisection.
"""

import math
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from adgrove.engine.offer_rules.conditions import PRESENT, Among, Path, Test, key_of, path_of
from adgrove.runtime.arrays import Ints

Numbers: TypeAlias = "array[int]"  # Of tests.

_INT32 = np.dtype(np.int32)
_SEVERAL = b"several"  # The key of a field that has more than one number.
_LARGEST = 1e15  # Numbers within this are floats without rounding.
_FINEST_LEVEL = -30


class _Comparisons:
    """One field's tests with one operator, whose bounds are all numbers or all text."""

    def __init__(self, operator: str) -> None:
        self._bounds: list[Any] = []
        self._numbers = array("i")
        self._is_above = operator in ("$gt", "$gte")
        self._split = bisect_left if operator in ("$gt", "$lte") else bisect_right

    def add(self, bound: float | str, number: int) -> None:
        self._numbers.insert(at := bisect_left(self._bounds, bound), number)
        self._bounds.insert(at, bound)

    def passed(self, values: list[Any]) -> Numbers:
        if self._is_above:
            return self._numbers[: self._split(self._bounds, max(values))]
        return self._numbers[self._split(self._bounds, min(values)) :]


class _Field:
    __slots__ = ("by_key", "inner", "levels", "of_numbers", "of_text")

    def __init__(self) -> None:
        self.inner: dict[str, _Field] = {}  # By the next part of a dotted name.
        self.by_key: dict[Hashable, Numbers] = {}
        self.of_numbers: dict[str, _Comparisons] = {}  # By operator.
        self.of_text: dict[str, _Comparisons] = {}
        self.levels: set[int] = set()  # See `FieldTests.around`.

    def note(self, value: Any, passed: Numbers) -> None:
        """Add the tests of this field, and of those inside it, that its value passes."""
        if self.by_key or self.of_numbers or self.of_text:
            keys = [key_of(value), PRESENT]
            if type(value) is list:
                keys += set(map(key_of, value))
            if self.of_numbers and (numbers := [own for own in keys if type(own) in (int, float)]):
                for comparisons in self.of_numbers.values():
                    passed += comparisons.passed(numbers)
                if self.levels:
                    keys += self._cells(numbers)
            if self.of_text and (texts := [own for own in keys if type(own) is str]):
                for comparisons in self.of_text.values():
                    passed += comparisons.passed(texts)
            for tests in filter(None, map(self.by_key.get, keys)):
                passed += tests
        if self.inner and type(value) is dict:
            self.note_inside(value, passed)
        elif self.inner and type(value) is list:
            self._note_items(value, passed)

    def note_inside(self, values: Mapping[str, Any], passed: Numbers) -> None:
        inner = self.inner
        for name, path in zip(values, map(path_of, values), strict=True):
            if path[0] in inner and (field := self._at(path)):
                field.note(values[name], passed)

    def _note_items(self, items: list[Any], passed: Numbers) -> None:
        """`cart.0` is a list's first item, and `cart.sku` is the `sku` of any item."""
        for position, item in enumerate(items):
            if field := self.inner.get(str(position)):
                field.note(item, passed)
            if type(item) is dict:
                self.note_inside(item, passed)
                for name in self.inner.keys() - {path_of(name)[0] for name in item}:
                    if not name.isdecimal():
                        passed += self.inner[name].by_key.get(None, array("i"))

    def _at(self, path: Path) -> "_Field | None":
        field = self
        for name in path:
            if name not in field.inner:
                return None
            field = field.inner[name]
        return field

    def _cells(self, numbers: list[Any]) -> Iterator[Hashable]:
        if len(numbers) > 1:
            yield _SEVERAL
        elif abs(numbers[0]) <= _LARGEST:
            yield from (_cell(numbers[0], level) for level in self.levels)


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
        return Among(path, frozenset([_cell(low, level), _cell(high, level), _SEVERAL]))

    def passed(self, context: Mapping[str, Any]) -> Ints:
        """Return the numbers of the tests that a context passes. Some may come twice."""
        self._context.note_inside(context, passed := array("i"))
        return np.frombuffer(passed, _INT32)

    def _field(self, path: Path) -> _Field:
        field = self._context
        for name in path:
            field = field.inner.get(name) or field.inner.setdefault(name, _Field())
        return field


def _cell(number: float, level: int) -> Hashable:
    return b"cell", level, math.floor(math.ldexp(number, -level))

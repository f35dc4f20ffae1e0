"""The conditions of a book's offers, indexed so that a request meets only those that may hold.

A condition's gates are tests of which one must pass for it to hold. Each test has a chain of the
offers that it is a gate of, so the tests that a context passes lead straight to the offers worth
checking. A bound on one side is a gate only where there is no other, since many values pass it. A
condition with no gate, such as one of `$ne` alone, is checked for every request.

To be checked, a condition is laid out as steps: a test, and where to go if it passes or fails.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from adgrove.engine.offer_rules.conditions import (
    AllOf,
    Among,
    AnyOf,
    Compare,
    Condition,
    Not,
    Path,
)
from adgrove.engine.offer_rules.field_tests import FieldTests
from adgrove.runtime.arrays import Array, Bools, Ints
from adgrove.runtime.jit import kernel

HOLDS, _FAILS = 0, 1  # The two steps at which a check ends.
_END = 0  # Of a chain.
_FEW_PLACES = 32  # Checking this many offers takes less time than finding them.
_FEW_PLACES_BY_BOUNDS = 1_000  # The same, where a bound would find a large share of them.

_STEP = np.dtype([("test", np.int32), ("if_passed", np.int32), ("if_failed", np.int32)])
_LINK = np.dtype([("place", np.int32), ("next", np.int32)])
_TEST = np.dtype([("first_link", np.int32), ("links", np.int32), ("is_passed", np.int32)])


class ConditionIndex:
    def __init__(self) -> None:
        self._fields = FieldTests()
        self._tests = np.zeros(16, _TEST)
        self._steps, self._step_count = np.zeros(16, _STEP), 2
        self._links, self._link_count = np.zeros(16, _LINK), 1

    @property
    def has_gates(self) -> bool:
        return self._link_count > 1

    def put(self, place: int, condition: Condition) -> tuple[int, bool]:
        """Return the condition's first step, and whether `gated_places` will find its place."""
        first_step = self._lay_out(condition, HOLDS, _FAILS)
        gates = None if place < _FEW_PLACES else self._gates(condition, False)
        if gates is None and place >= _FEW_PLACES_BY_BOUNDS:
            gates = self._gates(condition, True)
        for gate in gates or ():
            self._links = _with_room(self._links, link := self._link_count)
            self._links[link] = place, self._tests["first_link"][gate]
            self._tests["first_link"][gate], self._link_count = link, link + 1
            self._tests["links"][gate] += 1
        return first_step, gates is not None

    def passed_tests(self, context: Mapping[str, Any]) -> Ints:
        return self._fields.passed(context)

    def gated_places(self, passed: Ints) -> Ints:
        """Return the places that one of these tests is a gate of. Some may come twice."""
        return _chained(self._tests, self._links, passed)

    def failing(self, passed: Sequence[Ints], table: Array, starts: Ints, places: Ints) -> Bools:
        """Mark the candidates whose conditions do not hold, given each request's passed tests.

        `table` has each place's `first_step`.
        """
        ends, joined = np.cumsum(list(map(len, passed))), np.concatenate(passed)
        return _failing(self._tests, self._steps, joined, ends, table, starts, places)

    def _number(self, test: Among | Compare) -> int:
        self._tests = _with_room(self._tests, number := self._fields.number(test))
        return number

    def _lay_out(self, condition: Condition, if_true: int, if_false: int) -> int:
        """Add a condition's steps, the last one first, and return where it starts."""
        if isinstance(condition, Not):
            return self._lay_out(condition.part, if_false, if_true)
        if isinstance(condition, AllOf):
            for part in reversed(condition.parts):
                if_true = self._lay_out(part, if_true, if_false)
            return if_true
        if isinstance(condition, AnyOf):
            for part in reversed(condition.parts):
                if_false = self._lay_out(part, if_true, if_false)
            return if_false
        self._steps = _with_room(self._steps, step := self._step_count)
        self._steps[step], self._step_count = (self._number(condition), if_true, if_false), step + 1
        return step

    def _gates(self, condition: Condition, by_bounds: bool) -> set[int] | None:
        if isinstance(condition, Among) or (by_bounds and isinstance(condition, Compare)):
            return {self._number(condition)}
        if isinstance(condition, AnyOf):
            each = [self._gates(part, by_bounds) for part in condition.parts]
            return None if None in each else set[int]().union(*filter(None, each))
        if not isinstance(condition, AllOf):
            return None
        parts = list(_required(condition))
        choices = filter(
            None, (self._gates(own, by_bounds) for own in [*parts, *self._ranges(parts)])
        )
        # A test that few offers share is likely the one that few visitors pass.
        return min(choices, key=self._links_with, default=None)

    def _links_with(self, gates: set[int]) -> int:
        return sum(self._tests["links"].item(gate) + 1 for gate in gates)

    def _ranges(self, parts: list[Condition]) -> Iterator[Among]:
        """Yield a test for each field that the parts bound by numbers on both sides."""
        lows, highs = defaultdict[Path, list[float]](list), defaultdict[Path, list[float]](list)
        for part in parts:
            if isinstance(part, Compare) and not isinstance(part.bound, str):
                (lows if part.operator in ("$gt", "$gte") else highs)[part.path].append(part.bound)
        for path in sorted(lows.keys() & highs.keys()):
            if test := self._fields.around(path, max(lows[path]), min(highs[path])):
                yield test


def _required(condition: Condition) -> Iterator[Condition]:
    if isinstance(condition, AllOf):
        for part in condition.parts:
            yield from _required(part)
    else:
        yield condition


def _with_room(rows: Array, at: int) -> Array:
    return rows if at < len(rows) else np.concatenate([rows, np.zeros_like(rows)])


@kernel
def _chained(tests: Array, links: Array, passed: Ints) -> Ints:
    count = 0
    for test in passed:
        count += tests[test]["links"]
    places, count = np.empty(count, np.int64), 0
    for test in passed:
        link = tests[test]["first_link"]
        while link != _END:
            places[count], link, count = links[link]["place"], links[link]["next"], count + 1
    return places


@kernel
def _failing(
    tests: Array, steps: Array, passed: Ints, ends: Ints, table: Array, starts: Ints, places: Ints
) -> Bools:
    fails, first = np.empty(len(places), np.bool_), 0
    for request, end in enumerate(ends):
        for test in passed[first:end]:
            tests[test]["is_passed"] = 1
        for candidate in range(starts[request], starts[request + 1]):
            at = table[places[candidate]]["first_step"]
            while at > _FAILS:
                step = steps[at]
                at = step["if_passed"] if tests[step["test"]]["is_passed"] else step["if_failed"]
            fails[candidate] = at == _FAILS
        for test in passed[first:end]:
            tests[test]["is_passed"] = 0
        first = end
    return fails

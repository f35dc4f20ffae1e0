"""Which variables and which visitors the gain from personalizing comes from.

A small tree is fitted to the gain that the default model expects from each offer, and never to
the rewards. Its splits give the drivers, and its first leaves the segments.
"""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from adgrove.evaluation.estimates.gain_tree import Cut, Path, grow_gain_tree
from adgrove.evaluation.results import Driver
from adgrove.features import AnyRows, Schema
from adgrove.runtime.arrays import Bools, Floats, Ints

_SEGMENTS = 6
_LEAVES_FOR_DRIVERS = 40
_DRIVERS = 8
_LEAST_SHARE = 0.02
_MOST_FLAGS = 1_000


@dataclass(frozen=True)
class Explanation:
    drivers: list[Driver]
    segments: dict[str, Bools]  # The rows under each rule.


def explain(schema: Schema, rows: AnyRows, probe: Ints, gains: Floats) -> Explanation:
    """`gains` is probe rows x offers."""
    sample = rows.take(probe).in_memory()
    flags = sample.commonest_flags(_MOST_FLAGS)
    columns = np.append(np.arange(rows.number_count), rows.number_count + flags)
    if not len(columns) or not gains.any():
        return Explanation([], {})
    table = np.hstack([sample.numbers, sample.flag_matrix()[:, flags].toarray()])
    grown = partial(grow_gain_tree, table, rows.number_count, gains)
    _, importance = grown(_LEAVES_FOR_DRIVERS, _LEAST_SHARE / 4)
    shares = np.bincount(rows.column_variables[columns], importance) / (importance.sum() or 1)
    leading = [at for at in np.argsort(-shares)[:_DRIVERS] if shares[at] >= _LEAST_SHARE]
    drivers = [Driver(schema.names[at], float(shares[at])) for at in leading]
    paths, _ = grown(_SEGMENTS, _LEAST_SHARE)
    return Explanation(drivers, _segments(paths, columns, schema.column_labels, rows))


def _segments(
    paths: list[Path], columns: Ints, labels: list[str], rows: AnyRows
) -> dict[str, Bools]:
    @cache
    def sides_of(cut: Cut) -> tuple[Bools, list[str]]:
        column = columns[cut.column]
        values, label = _values_of(rows, column), labels[column]
        is_number = column < rows.number_count
        names = _number_sides(label, values, cut) if is_number else [_negated(label), label]
        return cut.goes_left(values), names

    found = {}
    for path in paths:
        tests, members = {}, np.ones(len(rows), bool)
        for cut, is_left in path:
            left, names = sides_of(cut)
            tests[names[not is_left]] = passed = left == is_left
            members &= passed
        found[_rule(tests, members)] = members
    return found


def _values_of(rows: AnyRows, column: int) -> Floats:
    values, flag = np.empty(len(rows), np.float32), column - rows.number_count
    for run, part in rows.parts():
        is_flag = flag >= 0
        values[run] = part.flag_matrix()[:, flag].toarray() if is_flag else part.numbers[:, column]
    return values


def _rule(tests: dict[str, Bools], members: Bools) -> str:
    """Leave out each test that the others make needless, as `age > 40` does `age > 30`."""
    needed = dict(tests)
    for text in tests:
        others = [passed for own, passed in needed.items() if own != text]
        if others and np.array_equal(np.logical_and.reduce(others), members):
            del needed[text]
    return " and ".join(needed) or "everyone"


def _number_sides(name: str, values: Floats, cut: Cut) -> list[str]:
    if np.isinf(cut.highest):
        return [f"{name} is present", f"{name} is missing"]
    shown = f"{values[values <= cut.highest].max():.7g}"
    sides = [f"{name} <= {shown}", f"{name} > {shown}"]
    if np.isnan(values).any():
        sides[not cut.missing_left] = f"({sides[not cut.missing_left]} or missing)"
    return sides


def _negated(label: str) -> str:
    if " = " in label:
        return label.replace(" = ", " != ", 1)
    return f"not ({label})" if " " in label else f"not {label}"

"""Which variables and which visitors the gain from personalizing comes from.

A small tree is fitted to the gain that the default model expects from each offer, and never to
the rewards. Its splits give the drivers, and its first leaves the segments.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.tree import DecisionTreeRegressor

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

    def grown(leaves: int, least_share: float) -> Any:
        tree = DecisionTreeRegressor(
            max_leaf_nodes=leaves, min_samples_leaf=least_share, random_state=0
        )
        return tree.fit(table, gains / gains.std())

    importance = grown(_LEAVES_FOR_DRIVERS, _LEAST_SHARE / 4).feature_importances_
    shares = np.bincount(rows.column_variables[columns], importance)
    leading = [at for at in np.argsort(-shares)[:_DRIVERS] if shares[at] >= _LEAST_SHARE]
    drivers = [Driver(schema.names[at], float(shares[at])) for at in leading]
    tree = grown(_SEGMENTS, _LEAST_SHARE).tree_
    return Explanation(drivers, _leaves(tree, columns, schema.column_labels, rows))


def _leaves(tree: Any, columns: Ints, labels: list[str], rows: AnyRows) -> dict[str, Bools]:
    found = {}
    waiting: list[tuple[int, dict[str, Bools], Bools]] = [(0, {}, np.ones(len(rows), bool))]
    while waiting:
        node, tests, members = waiting.pop()
        if tree.children_left[node] < 0:
            found[_rule(tests, members)] = members
            continue
        column = columns[tree.feature[node]]
        values = _values_of(rows, column)
        if column < rows.number_count:
            cut, missing_left = tree.threshold[node], tree.missing_go_to_left[node]
            left, sides = _number_split(labels[column], values, cut, missing_left)
        else:
            left = values == 0
            sides = [_negated(labels[column]), labels[column]]
        waiting.append((tree.children_left[node], {**tests, sides[0]: left}, members & left))
        waiting.append((tree.children_right[node], {**tests, sides[1]: ~left}, members & ~left))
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


def _number_split(
    name: str, values: Floats, cut: float, missing_left: bool
) -> tuple[Bools, list[str]]:
    missing = np.isnan(values)
    if np.isinf(cut):
        return ~missing, [f"{name} is present", f"{name} is missing"]
    left = values <= cut
    shown = f"{values[left].max():.7g}"
    sides = [f"{name} <= {shown}", f"{name} > {shown}"]
    if missing.any():
        sides[not missing_left] = f"({sides[not missing_left]} or missing)"
    return np.where(missing, bool(missing_left), left), sides


def _negated(label: str) -> str:
    if " = " in label:
        return label.replace(" = ", " != ", 1)
    return f"not ({label})" if " " in label else f"not {label}"

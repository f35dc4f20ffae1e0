"""XGBoost's model, as JSON or UBJSON."""

import json
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from adgrove.importing import ubjson
from adgrove.importing.foreign import (
    NO_CHILD,
    Foreign,
    Nodes,
    Span,
    Unconvertible,
    joined,
    predicts_clicks,
)
from adgrove.runtime.arrays import Array, Floats, Ints

_PROBABILITIES = ("binary:logistic", "reg:logistic")
_AMOUNTS = ("reg:squarederror", "reg:pseudohubererror", "reg:absoluteerror")
_IS_JSON = re.compile(rb'\s*\{\s*"')
_LEAST_BASE_SCORE = np.float32(1e-6)


def read_xgboost(
    data: bytes, missing: float | None = None, rounds: int | None = None, *, wrapped: bool = False
) -> Foreign:
    """Keep the first `rounds`, or else those that XGBoost's own `predict` would use."""
    learner = (json.loads(data) if _IS_JSON.match(data) else ubjson.decode(data))["learner"]
    booster, settings = learner["gradient_booster"], learner["learner_model_param"]
    are_clicks = _predicts_clicks(learner)
    model = booster.get("gbtree", booster)["model"]
    trees, notes = _used_trees(model, learner.get("attributes", {}), rounds, wrapped)
    weights = booster.get("weight_drop", model.get("weight_drop", np.ones(len(trees))))
    if len(weights) < len(trees):
        raise ValueError("a tree has no weight")
    nodes, starts, sets = joined([*map(_nodes, trees, _float32(weights))], map(_sets, trees))
    if float(learner["objective"].get("reg_loss_param", {}).get("scale_pos_weight", 1)) != 1:
        notes.append("was trained with scale_pos_weight, so its predictions are not click rates")
    categories, garbled = _categories(model.get("cats", {}).get("enc", []))
    return Foreign(
        nodes=nodes,
        tree_starts=starts,
        sets=sets,
        base=_base(settings["base_score"], are_clicks),
        are_clicks=are_clicks,
        feature_count=int(settings["num_feature"]),
        names=[*map(str, learner.get("feature_names", []))],
        categories=categories,
        blank=None if missing is None or np.isnan(missing) else _read_as(missing),
        reads_float32=True,
        notes=notes,
        garbled=garbled,
    )


def _predicts_clicks(learner: dict[str, Any]) -> bool:
    objective, settings = learner["objective"]["name"], learner["learner_model_param"]
    if learner["gradient_booster"]["name"] == "gblinear":
        raise Unconvertible("it is a linear booster, which has no trees")
    if int(settings.get("num_target", 1)) > 1:
        raise Unconvertible(f"it predicts {settings['num_target']} targets at once")
    if objective == "reg:linear":  # An old name.
        objective = "reg:squarederror"
    classes, is_ranking = int(settings["num_class"]), objective.startswith("rank:")
    return predicts_clicks(objective, classes, is_ranking, _PROBABILITIES, _AMOUNTS)


def _used_trees(
    model: dict[str, Any], attributes: dict[str, str], rounds: int | None, wrapped: bool
) -> tuple[list[dict[str, Any]], list[str]]:
    """After early stopping, scikit-learn's wrapper keeps the best round. A Booster doesn't."""
    trees, settings, notes = model["trees"], model["gbtree_model_param"], []
    if len(trees) != int(settings["num_trees"]):
        raise ValueError("some of its trees are absent")
    step = max(int(settings.get("num_parallel_tree", 1)), 1)
    ends = model.get("iteration_indptr", range(0, len(trees) + 1, step))
    best, last = int(attributes.get("best_iteration", len(ends))) + 1, len(ends) - 1
    if rounds is None and best < last:
        rounds = best if wrapped or "scikit_learn" in attributes else last
        notes.append(
            f"did best after {best} of its {last} rounds. As in XGBoost's own predict, "
            f"{rounds} are used, unless you set `rounds`"
        )
    return (trees if rounds is None else trees[: ends[min(rounds, last)]]), notes


def _nodes(tree: dict[str, Any], weight: float) -> Nodes:
    lefts, conditions = np.asarray(tree["left_children"], int), _float32(tree["split_conditions"])
    is_numeric = np.asarray(tree.get("split_type", np.zeros(len(lefts)))) == 0
    return Nodes(
        lefts=lefts,
        rights=np.asarray(tree["right_children"], int),
        features=np.asarray(tree["split_indices"], int),
        cuts=_cuts_below(np.where(is_numeric & (lefts != NO_CHILD), conditions, np.float32(0))),
        missing_right=~np.asarray(tree["default_left"], bool),
        has_blank=np.ones(len(lefts), bool),
        values=conditions.astype(float) * weight,
        covers=np.asarray(tree["sum_hessian"], float),
        gains=np.asarray(tree["loss_changes"], float),
    )


def _sets(tree: dict[str, Any]) -> dict[int, Ints]:
    parts = [tree.get(f"categories_{part}", []) for part in ("nodes", "segments", "sizes")]
    codes = np.asarray(tree.get("categories", []), int)
    sets = {int(node): codes[at : at + size] for node, at, size in zip(*parts, strict=True)}
    if sorted(sets) != np.flatnonzero(tree.get("split_type", [])).tolist():
        raise ValueError("its sets of categories do not match its splits")
    return sets


def _float32(values: Any) -> Floats:
    return np.asarray(values, np.float32)


def _cuts_below(conditions: Floats) -> Floats:
    """Return the largest float64 numbers that are below these once rounded to float32."""
    below = np.nextafter(conditions, np.float32(-np.inf))
    # Rounding treats infinity as the next power of two.
    middle = sum(side.astype(float).clip(-(2.0**128), 2.0**128) for side in (below, conditions)) / 2
    return np.where(_float32(middle) < conditions, middle, np.nextafter(middle, -np.inf))


def _read_as(value: float) -> Span:
    """Return the float64 numbers that are this one as float32."""
    own = _float32([value])
    low, high = _cuts_below(np.append(own, np.nextafter(own, np.float32(np.inf))))
    return float(low), float(high)


def _base(text: str, are_clicks: bool) -> float:
    score = np.float32(text.strip("[]"))
    if not are_clicks:
        return float(score)
    return float(-np.log(1 / score.clip(_LEAST_BASE_SCORE, 1 - _LEAST_BASE_SCORE) - 1))


def _categories(
    columns: list[dict[str, Array]],
) -> tuple[dict[int, Sequence[object]], dict[int, bytes]]:
    """Return the names that XGBoost stores since 3.1, and the bytes of any that may be corrupt.

    From pandas it measures names in characters and then cuts their bytes, so any that are not ASCII
    spoil the whole list. What is left can look sound, such as "Züric".
    """
    categories: dict[int, Sequence[object]] = {}
    garbled = {}
    for feature, column in enumerate(columns):
        values = np.asarray(column["values"], int)
        if "offsets" not in column:
            categories[feature] = values.tolist()
        elif not (text := values.astype(np.uint8).tobytes()).isascii():
            garbled[feature] = text
        elif len(column["offsets"]) > 1:
            categories[feature] = [text[a:b].decode() for a, b in pairwise(column["offsets"])]
    return categories, garbled

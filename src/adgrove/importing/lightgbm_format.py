"""LightGBM's model, as the text that `save_model` writes."""

import json
import re
from typing import Any

import numpy as np

from adgrove.importing.foreign import (
    NO_CHILD,
    Foreign,
    Nodes,
    Unconvertible,
    joined,
    predicts_clicks,
)
from adgrove.importing.lightgbm_categories import owners_of
from adgrove.runtime.arrays import Array, Ints

_PROBABILITIES = ("binary", "cross_entropy")
_AMOUNTS = ("regression", "regression_l1", "huber", "fair")
_RANKINGS = ("lambdarank", "rank_xendcg")
_EVEN_CLASSES = {
    "is_unbalance": "0",
    "scale_pos_weight": "1",
    "pos_bagging_fraction": "1",
    "neg_bagging_fraction": "1",
}
# The bits of a split's `decision_type`. With neither kind of missing value, NaN is read as 0.
_ON_CATEGORIES, _MISSING_LEFT, _ZERO_IS_MISSING, _NAN_IS_MISSING = 1, 2, 4, 8
_NEAR_ZERO = float(np.float32(1e-35))  # LightGBM reads any number this small as 0.
_ZEROS = (float(np.nextafter(-_NEAR_ZERO, -1)), _NEAR_ZERO)


def read_lightgbm(data: bytes, rounds: int | None = None, *, weighted: bool = False) -> Foreign:
    """`weighted` tells of class weights, which the file does not record."""
    text = data.decode().replace("\r\n", "\n")
    body, _, tail = text.partition("\nend of trees\n")
    parameters, is_whole, tail = tail.partition("\nend of parameters")
    if not is_whole:
        raise ValueError("it ends too soon")
    header, *trees = map(_fields, body.split("\nTree="))
    are_clicks, scale = _link(header)
    if len(trees) != len(header["tree_sizes"].split()):
        raise ValueError("some of its trees are absent")
    if any(tree.get("is_linear") == "1" for tree in trees):
        raise Unconvertible("it has linear trees, whose leaves are not constants")
    trees = trees[:rounds]
    if "average_output" in header:
        scale /= max(len(trees), 1)
    nodes, starts, sets = joined([_nodes(tree, scale) for tree in trees], map(_sets, trees))
    settings = dict(re.findall(r"^\[(\w+): (.*)\]$", parameters, re.MULTILINE))
    weighted |= any(settings.get(name, even) != even for name, even in _EVEN_CLASSES.items())
    names = header["feature_names"].split(" ")
    lists = json.loads(tail.strip().removeprefix("pandas_categorical:") or "null") or []
    declared = settings.get("categorical_feature", "").split(",")
    owners = owners_of(lists, header["feature_infos"].split(" "), declared)
    return Foreign(
        nodes=nodes,
        tree_starts=starts,
        sets=sets,
        base=0.0,
        are_clicks=are_clicks,
        feature_count=int(header["max_feature_idx"]) + 1,
        names=[] if names == [f"Column_{at}" for at in range(len(names))] else names,
        categories=dict(zip(owners, lists, strict=False)),
        blank=_ZEROS,
        reads_float32=False,
        notes=["was trained with weighted classes, so its predictions are not click rates"]
        * weighted,
        ownerless=lists,
        has_lost_spaces=True,
    )


def _fields(section: str) -> dict[str, str]:
    return dict(line.partition("=")[::2] for line in section.split("\n"))


def _link(header: dict[str, str]) -> tuple[bool, float]:
    """Return whether the model predicts clicks, and what turns its sums into our margins."""
    objective, *options = header.get("objective", "custom").split(" ")
    classes, is_ranking = int(header["num_class"]), objective in _RANKINGS
    are_clicks = predicts_clicks(objective, classes, is_ranking, _PROBABILITIES, _AMOUNTS)
    if "sqrt" in options:
        raise Unconvertible("it was trained with reg_sqrt, so its trees add up to a square root")
    scale = float(options[0].removeprefix("sigmoid:")) if objective == "binary" else 1.0
    return are_clicks, scale


def _array(tree: dict[str, str], field: str, kind: type) -> Array:
    return np.array(tree[field].split(), kind)


def _nodes(tree: dict[str, str], scale: float) -> Nodes:
    """Put the leaves after the splits. A child below 0 is a leaf, counted from -1."""
    kinds, leaves = _array(tree, "decision_type", int), _array(tree, "leaf_value", float)
    children = np.stack([_array(tree, f"{side}_child", int) for side in ("left", "right")])
    children = np.where(children < 0, len(kinds) + ~children, children)
    on_categories = kinds & _ON_CATEGORIES > 0
    lefts, rights = np.where(on_categories, children[::-1], children)  # Members go left.
    cuts = _array(tree, "threshold", float)
    cuts = np.where(np.abs(cuts) <= _NEAR_ZERO, np.where(cuts < 0, *_ZEROS), cuts)
    has_default = kinds & (_ZERO_IS_MISSING | _NAN_IS_MISSING) > 0
    missing_right = np.where(has_default, kinds & _MISSING_LEFT == 0, cuts < 0)
    counts = _array(tree, "leaf_count", float) if len(kinds) else np.ones(1)

    def padded(splits: Array, filler: Any = 0) -> Array:
        return np.append(splits, np.full(len(leaves), filler, splits.dtype))

    return Nodes(
        lefts=padded(lefts, NO_CHILD),
        rights=padded(rights, NO_CHILD),
        features=padded(_array(tree, "split_feature", int)),
        cuts=padded(cuts),
        missing_right=padded(missing_right & ~on_categories),
        has_blank=padded((kinds & _ZERO_IS_MISSING > 0) & ~on_categories),
        values=np.append(np.zeros(len(kinds)), scale * leaves),
        covers=np.append(_array(tree, "internal_count", float), counts),
        gains=padded(_array(tree, "split_gain", float)),
    )


def _sets(tree: dict[str, str]) -> dict[int, Ints]:
    """A split on categories has the number of a bitset as its threshold."""
    nodes = np.flatnonzero(_array(tree, "decision_type", int) & _ON_CATEGORIES)
    if not len(nodes):
        return {}
    words = _array(tree, "cat_threshold", int).astype("<u4")
    bitsets = np.split(words, _array(tree, "cat_boundaries", int)[1:-1])
    numbers = _array(tree, "threshold", float)
    return {
        int(node): np.flatnonzero(
            np.unpackbits(bitsets[int(numbers[node])].view(np.uint8), bitorder="little")
        )
        for node in nodes
    }

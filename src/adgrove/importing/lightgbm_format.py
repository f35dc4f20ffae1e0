"""LightGBM's model, as the text that `save_model` writes."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from adgrove.importing.foreign import NO_CHILD, Foreign, Nodes, Refused, joined
from adgrove.runtime.arrays import Array, Ints

_PROBABILITIES = ("binary", "cross_entropy")
_AMOUNTS = ("regression", "regression_l1", "huber", "fair")
_RANKINGS = ("lambdarank", "rank_xendcg")
# The bits of a split's `decision_type`. With neither kind of missing value, NaN is read as 0.
_ON_CATEGORIES, _MISSING_LEFT, _ZERO_IS_MISSING, _NAN_IS_MISSING = 1, 2, 4, 8
_NEAR_ZERO = float(np.float32(1e-35))  # LightGBM reads any number this small as 0.
_ZEROS = (float(np.nextafter(-_NEAR_ZERO, -1)), _NEAR_ZERO)


def read_lightgbm(data: bytes, rounds: int | None = None) -> Foreign:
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
        raise Refused("it has linear trees, whose leaves are not constants")
    trees = trees[:rounds]
    if "average_output" in header:
        scale /= max(len(trees), 1)
    nodes, starts = joined([_nodes(tree, scale) for tree in trees])
    sets = {}
    for tree, start in zip(trees, starts.tolist(), strict=False):
        sets.update({start + node: codes for node, codes in _sets(tree).items()})
    settings = dict(re.findall(r"^\[(\w+): (.*)\]$", parameters, re.MULTILINE))
    is_weighted = (
        settings.get("is_unbalance") == "1" or settings.get("scale_pos_weight", "1") != "1"
    )
    names = header["feature_names"].split(" ")
    model = Foreign(
        nodes=nodes,
        tree_starts=starts,
        sets=sets,
        base=0.0,
        are_clicks=are_clicks,
        feature_count=int(header["max_feature_idx"]) + 1,
        names=[] if names == [f"Column_{at}" for at in range(len(names))] else names,
        categories={},
        blank=_ZEROS,
        reads_float32=False,
        notes=["was trained with weighted classes, so its predictions are not click rates"]
        * is_weighted,
    )
    lists = json.loads(tail.strip().removeprefix("pandas_categorical:") or "null") or []
    declared = settings.get("categorical_feature", "").split(",")
    owners = _owners([*map(len, lists)], header["feature_infos"].split(" "), declared)
    if owners is None:
        return replace(model, unplaced=len(lists))
    return replace(model, categories=dict(zip(owners, lists, strict=True)))


def _fields(section: str) -> dict[str, str]:
    return dict(line.partition("=")[::2] for line in section.split("\n"))


def _link(header: dict[str, str]) -> tuple[bool, float]:
    """Return whether the model predicts clicks, and what turns its sums into our margins."""
    objective, *options = header.get("objective", "custom").split(" ")
    if int(header["num_class"]) > 1:
        raise Refused(f"it is a multiclass model, with {header['num_class']} classes")
    if objective in _RANKINGS:
        raise Refused(f"it is a ranking model ({objective}), whose scores are not click rates")
    if objective not in _PROBABILITIES + _AMOUNTS:
        known = ", ".join(_PROBABILITIES + _AMOUNTS)
        raise Refused(f"its objective is {objective}, and only these convert: {known}")
    if "sqrt" in options:
        raise Refused("it was trained with reg_sqrt, so its trees add up to a square root")
    scale = float(options[0].removeprefix("sigmoid:")) if objective == "binary" else 1.0
    return objective in _PROBABILITIES, scale


def _array(tree: dict[str, str], field: str, kind: type) -> Array:
    return np.array(tree[field].split(), kind)


def _nodes(tree: dict[str, str], scale: float) -> Nodes:
    """Put the leaves after the splits. A child below 0 is a leaf, counted from -1."""
    kinds, leaves = _array(tree, "decision_type", int), _array(tree, "leaf_value", float)
    children = np.stack([_array(tree, f"{side}_child", int) for side in ("left", "right")])
    children = np.where(children < 0, len(kinds) + ~children, children)
    on_categories = kinds & _ON_CATEGORIES > 0
    lefts, rights = np.where(on_categories, children[::-1], children)  # Its sets go left.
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


def _owners(sizes: list[int], ranges: list[str], declared: Sequence[str]) -> list[int] | None:
    """Return the feature of each list of pandas categories, unless that is unclear.

    The file has the lists in order, with no names. They usually belong to the categorical features,
    but an ordered category is split as a number, and codes can be declared categorical too.
    """
    is_categorical = [
        str(at) in declared or not own.startswith(("[", "none")) for at, own in enumerate(ranges)
    ]
    fits = [[_fits(size, own) for size in sizes] for own in ranges]
    matches = _matches(fits, is_categorical) or _matches(fits, [False] * len(fits))
    return matches[0] if len(matches) == 1 else None


def _fits(size: int, seen: str) -> bool:
    """Say whether the values that training saw can be the codes of this many categories."""
    if seen.startswith("["):
        return seen == f"[0:{size - 1}]"
    return seen == "none" or max(map(int, seen.split(":"))) < size


def _matches(fits: list[list[bool]], needs_list: list[bool]) -> list[list[int]]:
    """Return up to two ways to give the lists, in order, to features that they fit."""
    ways: list[list[list[int]]] = [[[]], *([] for _ in fits[0])]  # By how many lists are given.
    for feature, (own, is_needed) in enumerate(zip(fits, needs_list, strict=True)):
        for given in reversed(range(len(ways))):
            taking = (
                [[*way, feature] for way in ways[given - 1]] if given and own[given - 1] else []
            )
            ways[given] = taking if is_needed else (ways[given] + taking)[:2]
    return ways[-1]

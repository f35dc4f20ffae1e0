"""Another library's model, in terms that both libraries fit."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from adgrove.runtime.arrays import Bools, Floats, Ints

NO_CHILD = -1

Span: TypeAlias = tuple[float, float]
"""The numbers above the first, up to the second."""


class Unconvertible(Exception):
    """A valid model that cannot be converted. The argument is the cause."""


def predicts_clicks(
    objective: str, classes: int, is_ranking: bool, clicks: Sequence[str], amounts: Sequence[str]
) -> bool:
    """Refuse a model whose objective is none of its library's for `clicks` or for `amounts`."""
    if classes > 1:
        raise Unconvertible(f"it is a multiclass model, with {classes} classes")
    if is_ranking:
        raise Unconvertible(
            f"it is a ranking model ({objective}), whose scores are not click rates"
        )
    if objective not in (known := (*clicks, *amounts)):
        raise Unconvertible(
            f"its objective is {objective}, and only these convert: {', '.join(known)}"
        )
    return objective in clicks


class Nodes(NamedTuple):
    """Children are numbered from their tree's first node, which is its root."""

    lefts: Ints
    rights: Ints
    features: Ints
    cuts: Floats  # A float64 above its cut goes right.
    missing_right: Bools
    has_blank: Bools  # Whether the model's `blank` numbers count as missing here.
    values: Floats  # What a leaf adds to the margin.
    covers: Floats  # How much of the training data reached the node.
    gains: Floats


@dataclass(frozen=True)
class Foreign:
    nodes: Nodes
    tree_starts: Ints
    sets: dict[int, Ints]  # For each split on categories, the codes that go right.
    base: float
    are_clicks: bool  # If so, the margin is in log-odds.
    feature_count: int
    names: Sequence[str]  # Empty if the model was trained on an array.
    categories: dict[int, Sequence[object]]  # What a feature's codes stand for.
    blank: Span | None
    reads_float32: bool
    notes: Sequence[str]  # Sentences that continue after the model's name.
    # By feature, where the file has corrupted its categories' names: how they start, joined.
    garbled: dict[int, bytes] = field(default_factory=dict)
    # Lists of categories whose features the file does not name. `categories` is a guess, or empty.
    ownerless: Sequence[Sequence[object]] = ()
    has_lost_spaces: bool = False  # Whether spaces in its names became underscores.

    def __post_init__(self) -> None:
        """Raise ValueError unless these are trees, since the kernels check no bounds."""
        nodes, splits = self.nodes, self.splits
        if any(part.shape != (self.tree_starts[-1],) for part in nodes):
            raise ValueError("its trees' arrays differ in length")
        sizes = np.diff(self.tree_starts)
        children = np.stack([nodes.lefts[splits], nodes.rights[splits]])
        inside = (children > 0) & (children < np.repeat(sizes, sizes)[splits])
        if not (sizes.all() and inside.all()) or self._parent_counts().max(initial=0) > 1:
            raise ValueError("its nodes do not form trees")
        features = nodes.features[splits]
        if ((features < 0) | (features >= self.feature_count)).any():
            raise ValueError("a split is on a feature that it does not have")
        if self.names and len(self.names) != self.feature_count:
            raise ValueError("its features do not match their names")
        if not np.isin(list(self.sets), splits).all():
            raise ValueError("a set of categories belongs to no split")
        amounts = np.append(nodes.values[nodes.lefts == NO_CHILD], self.base)
        if not (np.abs(amounts) < np.finfo(np.float32).max).all() or np.isnan(nodes.cuts).any():
            raise ValueError("a leaf or a threshold is not a usable number")

    @property
    def tree_count(self) -> int:
        return len(self.tree_starts) - 1

    @cached_property
    def splits(self) -> Ints:
        return np.flatnonzero(self.nodes.lefts != NO_CHILD)

    @property
    def node_trees(self) -> Ints:
        return np.repeat(np.arange(self.tree_count), np.diff(self.tree_starts))

    @property
    def tree_means(self) -> Floats:
        """Estimate each tree's mean output on the training data."""
        nodes, trees = self.nodes, self.node_trees
        weights = np.where(nodes.lefts == NO_CHILD, np.nan_to_num(nodes.covers).clip(1e-9, 1e30), 0)
        sums = np.bincount(trees, weights * np.where(weights > 0, nodes.values, 0))
        return np.asarray(sums / np.bincount(trees, weights).clip(1e-300))

    def blanked(self, values: Floats) -> Floats:
        """Replace the model's `blank` numbers with NaN, as a split with `has_blank` does."""
        if not self.blank:
            return values
        return np.where((values > self.blank[0]) & (values <= self.blank[1]), np.nan, values)

    def goes_right(self, node: int, values: Floats) -> Bools:
        """Say which of these values of its feature a split sends right."""
        is_missing = np.isnan(values)
        if node in self.sets:
            codes = np.floor(np.where(is_missing, -1, values).clip(-1, 2.0**31)).astype(np.int64)
            passes = np.isin(codes, self.sets[node])
        else:
            passes = values > self.nodes.cuts[node]
        return np.where(is_missing, self.nodes.missing_right[node], passes)

    def _parent_counts(self) -> Ints:
        splits = self.splits
        roots = self.tree_starts[self.node_trees[splits]]
        children = [self.nodes.lefts[splits] + roots, self.nodes.rights[splits] + roots]
        return np.bincount(np.concatenate(children))


def joined(
    trees: Sequence[Nodes], sets: Iterable[dict[int, Ints]]
) -> tuple[Nodes, Ints, dict[int, Ints]]:
    """Return all the trees' nodes, where each tree starts, and all their sets."""
    if any(len(set(map(len, tree))) > 1 for tree in trees):
        raise ValueError("a tree's arrays differ in length")
    empty = Nodes(*(np.empty(0, kind) for kind in "qqqd??ddd"))
    parts = (np.concatenate(own) for own in zip(empty, *trees, strict=True))
    starts = np.cumsum([0, *(len(tree.lefts) for tree in trees)])
    by_tree = zip(starts[:-1].tolist(), sets, strict=True)
    all_sets = {start + node: codes for start, own in by_tree for node, codes in own.items()}
    return Nodes(*parts), starts, all_sets

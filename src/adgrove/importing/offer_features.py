"""The features that describe the offer, and their values for each offer."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from adgrove.errors import suggest
from adgrove.features.variables import Coded, Number, Unreadable
from adgrove.importing.foreign import Foreign, Unconvertible
from adgrove.importing.naming import find_feature
from adgrove.importing.tree_layout import OPEN, Output
from adgrove.runtime.arrays import Floats, Ints
from adgrove.tables import offer_name
from adgrove.tables.cells import listed, shown, spell
from adgrove.tables.options import underscored

Attributes: TypeAlias = Mapping[str, Mapping[str, Any]]
Fixed: TypeAlias = dict[int, Floats]
"""For each feature that describes the offer, its value for each offer."""

_ONE_HOT_MARKS = ("_", "=")
# How far from 1 a one-hot column's cuts may be. XGBoost puts them just below 0 or above 2.
_ONE_HOT_REACH = 1.001


def own_offers(model: Foreign, column: str, attributes: Attributes) -> Sequence[object]:
    """Return the offers of a model for which the user has listed none."""
    feature = find_feature(model, column)
    if feature in model.categories:
        return model.categories[feature]
    if attributes:
        return list(attributes)
    if feature is not None:
        raise Unconvertible(
            f"its feature {column!r} holds numbers. List the offers' numbers as `offers`, or give "
            f"their names, in the order of their codes, as the `categories` of {column!r}"
        )
    if suffixes := _one_hot_suffixes(model, column):
        found = listed(map(repr, suffixes.values()))
        raise Unconvertible(
            f"it seems to have a one-hot column for each offer: {found}. List all the offers as "
            "`offers`, with any whose column was dropped"
        )
    raise Unconvertible(_no_offer(model, column))


def offer_values(model: Foreign, column: str, offers: Sequence[str], described: Fixed) -> Fixed:
    """Return the offer's own feature, or its one-hot columns."""
    feature = find_feature(model, column)
    if feature is None:
        fixed = _one_hot(model, column, offers, described)
        if not (fixed or described):
            raise Unconvertible(_no_offer(model, column))
        if not fixed:
            _require_no_offer_feature(model, offers, described)
        return fixed
    if feature not in model.categories:
        return {feature: _values(model, feature, offers, offers)}
    codes = {_name(value): code for code, value in enumerate(model.categories[feature])}
    for offer in offers:
        if offer not in codes:
            raise Unconvertible(f"it knows no offer {offer!r}. {suggest(offer, codes)}")
    return {feature: np.array([codes[offer] for offer in offers], float)}


def own_value(model: Foreign, column: str, offer: str) -> Fixed:
    """Return the offer feature's value, for a model of one offer that was trained on several."""
    is_used = find_feature(model, column) in model.nodes.features[model.splits]
    return offer_values(model, column, [offer], {}) if is_used else {}


def attribute_values(model: Foreign, offers: Sequence[str], attributes: Attributes) -> Fixed:
    if not attributes:
        return {}
    if undescribed := [offer for offer in offers if offer not in attributes]:
        raise Unconvertible(f"`attributes` does not describe {listed(map(repr, undescribed))}")
    fixed = {}
    for key in dict.fromkeys(key for own in attributes.values() for key in own):
        if (feature := find_feature(model, str(key))) is not None:
            values = [attributes[offer].get(key) for offer in offers]
            fixed[feature] = _values(model, feature, offers, values)
    if not fixed:
        raise Unconvertible(f"no attribute is among its features: {listed(map(repr, model.names))}")
    return fixed


def unused_attributes(model: Foreign, fixed: Fixed, attributes: Attributes) -> Iterator[str]:
    """Note unused attributes and unknown values, since either may be a typing mistake."""
    keys = dict.fromkeys(str(key) for own in attributes.values() for key in own)
    if strangers := [repr(key) for key in keys if find_feature(model, key) is None]:
        yield f"These attributes are not features, and are left out: {listed(strangers)}."
    if gappy := [repr(model.names[at]) for at, own in fixed.items() if np.isnan(own).any()]:
        yield f"For some offers, these attributes are missing or unseen: {listed(gappy)}."


def splits_on(model: Foreign, fixed: Fixed) -> Ints:
    return model.splits[np.isin(model.nodes.features[model.splits], list(fixed))]


def outputs_of(model: Foreign, fixed: Fixed, trees: Ints, count: int) -> Iterator[Output]:
    """Yield these trees for each of `count` offers, with the way of each split on the offer."""
    splits, has_blank = splits_on(model, fixed), model.nodes.has_blank
    turns = np.empty((len(splits), count), np.int8)
    for place, node in enumerate(splits.tolist()):
        values = fixed[int(model.nodes.features[node])]
        turns[place] = model.goes_right(node, model.blanked(values) if has_blank[node] else values)
    for own in turns.T:
        ways = np.full(len(model.nodes.lefts), OPEN, np.int8)
        ways[splits] = own
        yield Output(trees, ways, model.base)


def _name(value: object) -> str:
    return offer_name(value) if (spell(value) or "").strip() else ""


def _no_offer(model: Foreign, column: str) -> str:
    return (
        f"it has no feature {column!r}. Name the one that holds the offer as `offer`, or give one "
        f"model for each offer. {suggest(column, model.names)}"
    )


def _require_no_offer_feature(model: Foreign, offers: Sequence[str], described: Fixed) -> None:
    """Refuse an unnamed offer feature, which would be read from contexts and always be missing."""
    for feature, values in model.categories.items():
        if feature not in described and set(map(_name, values)).issuperset(offers):
            raise Unconvertible(
                f"its feature {model.names[feature]!r} seems to hold the offer. Name it as "
                "`offer`, or if it does not, give this model for each offer"
            )


def _values(model: Foreign, feature: int, offers: Sequence[str], values: Sequence[Any]) -> Floats:
    name, known = model.names[feature], model.categories.get(feature)
    variable = Number(name) if known is None else Coded(name, tuple(map(str, map(spell, known))))
    numbers = []
    for offer, value in zip(offers, values, strict=True):
        try:
            numbers.append(variable.encode_one(value))
        except Unreadable:
            raise Unconvertible(
                f"its feature {name!r} holds numbers, but is {shown(value)} for the offer "
                f"{offer!r}. If they are codes, give their names in order as its `categories`"
            ) from None
    return np.array(numbers, float)


def _one_hot_suffixes(model: Foreign, column: str) -> dict[int, str]:
    starts = tuple(underscored(column) + mark for mark in _ONE_HOT_MARKS)
    return {
        feature: name[len(column) + 1 :]
        for feature, name in enumerate(model.names)
        if underscored(name).startswith(starts)
    }


def _one_hot(model: Foreign, column: str, offers: Sequence[str], described: Fixed) -> Fixed:
    places = {underscored(offer): place for place, offer in enumerate(offers)}
    fixed: Fixed = {}
    others = []
    for feature, suffix in _one_hot_suffixes(model, column).items():
        if (place := places.pop(underscored(_name(suffix)), None)) is not None:
            fixed[feature] = (np.arange(len(offers)) == place).astype(float)
        elif feature not in described:
            others.append(feature)
    # Left alone, another offer's column would be read from contexts, where it is always missing.
    for feature in others if fixed else ():
        cuts = model.nodes.cuts[splits_on(model, {feature: np.empty(0)})]
        if len(cuts) and (np.abs(cuts - 1) < _ONE_HOT_REACH).all():
            raise Unconvertible(
                f"its feature {model.names[feature]!r} seems to be the column of an offer that "
                "`offers` leaves out. List that offer, or rename the feature with `features`"
            )
    if fixed and len(places) > 1:
        absent = listed(repr(offers[place]) for place in places.values())
        raise Unconvertible(f"only one offer can lack a one-hot column, and these do: {absent}")
    cuts = model.nodes.cuts[splits_on(model, fixed)]
    if model.blank is None and ((cuts < 0) | (cuts >= 1)).any():
        raise Unconvertible(
            "its splits on the one-hot offers do not part 0 from 1, as after training on a sparse "
            "matrix. Give 0 as `missing`"
        )
    return fixed

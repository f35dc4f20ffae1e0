"""The names of a model's features and categories: its file's, checked against the user's."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from adgrove.errors import suggest
from adgrove.importing.foreign import Foreign, Unconvertible
from adgrove.tables.cells import listed, spell
from adgrove.tables.options import underscored


def find_feature(model: Foreign, name: str) -> int | None:
    return next(
        (at for at, own in enumerate(model.names) if underscored(own) == underscored(name)), None
    )


def with_names(model: Foreign, features: Sequence[str] | None) -> Foreign:
    names, count = model.names if features is None else features, model.feature_count
    if not names:
        raise Unconvertible(
            "it was trained on an array, and contexts are matched by name. Give the names of its "
            f"{count:,} columns, in order, as `features`"
        )
    if len(names) != count:
        raise Unconvertible(f"it has {count:,} features, but `features` names {len(names):,}")
    if features is None and model.has_lost_spaces:
        used = (names[at] for at in np.unique(model.nodes.features[model.splits]))
        if padded := [name for name in used if name != name.strip("_")]:
            raise Unconvertible(
                f"LightGBM stores a space as an underscore, so {listed(map(repr, padded))} may "
                "have had an outer space. Name all its columns, in order, as `features`"
            )
    spellings: dict[str, int] = {}
    for at, name in enumerate(names):
        if (first := spellings.setdefault(underscored(name), at)) != at:
            raise Unconvertible(
                f"its features {names[first]!r} and {name!r} would read the same column. Give "
                "other names as `features`"
            )
    if _moves_any([*map(underscored, model.names)], spellings):
        raise Unconvertible(
            f"`features` has another order than its own: {listed(map(repr, model.names))}"
        )
    return replace(model, names=names)


def with_categories(model: Foreign, given: Mapping[str, Sequence[object]]) -> Foreign:
    named = {}
    for name, values in given.items():
        if (feature := find_feature(model, name)) is None:
            hint = suggest(name, model.names)
            raise Unconvertible(
                f"`categories` names {name!r}, which is not among its features. {hint}"
            )
        named[feature] = values
    stored = _stored_categories(model, named)
    categories = stored | named
    for feature, values in categories.items():
        if not 0 <= feature < model.feature_count:
            raise Unconvertible("it has categories for a feature that it does not have")
        spelled = set(map(spell, values))
        if None in spelled or len(spelled) < len(values):
            raise Unconvertible(f"a category of {model.names[feature]!r} is missing or named twice")
    for feature in named.keys() & stored.keys():
        own, new = _spelled(stored[feature]), _spelled(named[feature])
        if len(own) != len(new) or _moves_any(own, new):
            raise Unconvertible(
                f"`categories` gives {model.names[feature]!r} another number or order of "
                f"categories than its own: {listed(map(repr, own))}"
            )
    _require_mended(model, named)
    for node, codes in model.sets.items():
        known = categories.get(feature := int(model.nodes.features[node]))
        if known is not None and codes.max(initial=-1) >= len(known):
            raise Unconvertible(
                f"{model.names[feature]!r} has at least {codes.max() + 1:,} categories, and only "
                f"{len(known):,} are named"
            )
    return replace(model, categories=categories)


def _stored_categories(
    model: Foreign, named: Mapping[int, Sequence[object]]
) -> dict[int, Sequence[object]]:
    """Return the file's categories by feature. A guess at whose they are yields to the user's."""
    if not model.ownerless:
        return model.categories
    lists = Counter(map(_spelled, model.ownerless))
    if not (left := lists - Counter(map(_spelled, named.values()))):
        return {}
    if not model.categories or any(
        _spelled(named[feature]) in lists for feature in named.keys() - model.categories.keys()
    ):
        raise Unconvertible(
            f"it has the categories of {len(model.ownerless)} pandas columns, and does not say "
            "which columns. Give each one's categories, in the order of their codes, as "
            f"`categories`. None is given as {listed(map(repr, next(iter(left))))}"
        )
    return model.categories


def _require_mended(model: Foreign, named: Mapping[int, Sequence[object]]) -> None:
    wrong = [
        model.names[feature]
        for feature, start in model.garbled.items()
        if not "".join(_spelled(named.get(feature, ()))).encode().startswith(start)
    ]
    if wrong:
        raise Unconvertible(
            "XGBoost can spoil the names of categories that are not ASCII. Give those of "
            f"{listed(map(repr, wrong))}, in the order of their codes, as `categories`"
        )


def _spelled(values: Iterable[object]) -> tuple[str, ...]:
    return tuple(str(spell(value)) for value in values)


def _moves_any(own: Sequence[str], new: Iterable[str]) -> bool:
    """Whether one of a model's own names is given another place."""
    known = set(own)
    return any(name != old and name in known for old, name in zip(own, new, strict=False))

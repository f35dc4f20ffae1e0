"""A user's model, from a file or an object, with a name for each feature."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np

from adgrove.errors import AdgroveError, suggest
from adgrove.importing.foreign import Foreign, Refused
from adgrove.importing.lightgbm_format import read_lightgbm
from adgrove.importing.xgboost_format import read_xgboost
from adgrove.models.archive import read_bytes
from adgrove.tables.cells import spell
from adgrove.tables.options import underscored

_SAVE_IT = (
    "Save the model with its library's save_model: as .json or .ubj from XGBoost, or as text from "
    "LightGBM"
)
_OTHER_FILES = {
    b"\x80": "a pickle, which is never opened, since that can run code",
    b"PK": "a zip file, such as adgrove's own model file, which needs no import",
    b"binf": "in XGBoost's old binary format",
    b"booster[": "a dump for people to read",
    b"[": "a dump for people to read",
}
# What reading raises on altered bytes.
_FAULTS = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)


@dataclass(frozen=True)
class Reading:
    """What a model's file may not say."""

    features: Sequence[str] | None
    categories: Mapping[str, Sequence[object]]
    missing: float | None
    rounds: int | None


def load(source: Any, name: str, reading: Reading) -> Foreign:
    try:
        with np.errstate(all="ignore"):
            model = _read(source, reading)
    except AdgroveError:
        raise
    except _FAULTS as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise AdgroveError(
            f"{name} is damaged, or is not an XGBoost or LightGBM model: {cause}. {_SAVE_IT}."
        ) from error
    return _with_categories(_with_names(model, reading.features), reading.categories)


def find_feature(model: Foreign, name: str) -> int | None:
    return next(
        (at for at, own in enumerate(model.names) if underscored(own) == underscored(name)), None
    )


def listed(names: Iterable[str], most: int = 8) -> str:
    shown = [*map(repr, names)]
    return ", ".join(shown[:most]) + f" and {len(shown) - most:,} more" * (len(shown) > most)


def _read(source: Any, reading: Reading) -> Foreign:
    missing, is_wrapped = reading.missing, hasattr(source, "get_booster")
    if isinstance(source, str | PathLike):
        data = read_bytes(source).removeprefix(b"\xef\xbb\xbf")
    elif hasattr(source, "__sklearn_is_fitted__") and not source.__sklearn_is_fitted__():
        raise Refused("it is not fitted")
    elif is_wrapped or hasattr(source, "save_raw"):
        data = bytes((source.get_booster() if is_wrapped else source).save_raw("ubj"))
        missing = getattr(source, "missing", None) if missing is None else missing
    elif hasattr(booster := getattr(source, "booster_", source), "model_to_string"):
        data = booster.model_to_string(num_iteration=reading.rounds).encode()
    else:
        raise Refused(
            f"it is a {type(source).__name__}, and not a path, or a Booster or scikit-learn "
            "estimator of XGBoost or LightGBM"
        )
    if missing is not None and np.isinf(np.float32(missing)):
        raise Refused(f"missing={missing} is too large for float32")
    if data.lstrip().startswith(b"{"):
        return read_xgboost(data, missing, reading.rounds, wrapped=is_wrapped)
    if not data.startswith((b"tree\n", b"tree\r\n")):
        kinds = (kind for start, kind in _OTHER_FILES.items() if data.startswith(start))
        raise Refused(f"it is {next(kinds, 'in no format that adgrove reads')}. {_SAVE_IT}")
    if missing is not None:
        raise Refused("`missing` is XGBoost's setting, and this is a LightGBM model")
    return read_lightgbm(data, reading.rounds)


def _with_names(model: Foreign, features: Sequence[str] | None) -> Foreign:
    names, count = model.names if features is None else features, model.feature_count
    if not names:
        raise Refused(
            "it was trained on an array, and contexts are matched by name. Give the names of its "
            f"{count:,} columns, in order, as `features`"
        )
    if len(names) != count:
        raise Refused(f"it has {count:,} features, but `features` names {len(names):,}")
    given, own = [*map(underscored, names)], [*map(underscored, model.names)]
    if given != own and set(given) == set(own):
        raise Refused(f"`features` has another order than its own: {listed(model.names)}")
    spellings: dict[str, int] = {}
    for at, name in enumerate(names):
        if (first := spellings.setdefault(underscored(name), at)) != at:
            raise Refused(
                f"its features {names[first]!r} and {name!r} would read the same column. Give "
                "other names as `features`"
            )
    return replace(model, names=names)


def _with_categories(model: Foreign, given: Mapping[str, Sequence[object]]) -> Foreign:
    named = {}
    for name, values in given.items():
        if (feature := find_feature(model, name)) is None:
            hint = suggest(name, model.names)[:-1]
            raise Refused(f"`categories` names {name!r}, which is not among its features. {hint}")
        named[feature] = values
    if garbled := [model.names[feature] for feature in model.garbled if feature not in named]:
        raise Refused(
            "XGBoost can spoil the names of categories that are not ASCII. Give those of "
            f"{listed(garbled)}, in the order of their codes, as `categories`"
        )
    if len(named) < model.unplaced:
        raise Refused(
            f"it has the categories of {model.unplaced} pandas columns, and does not say which "
            "columns. Give each one's categories, in the order of their codes, as `categories`"
        )
    categories = model.categories | named
    for feature, values in categories.items():
        if not 0 <= feature < model.feature_count:
            raise Refused("it has categories for a feature that it does not have")
        spelled = set(map(spell, values))
        if None in spelled or len(spelled) < len(values):
            raise Refused(f"a category of {model.names[feature]!r} is missing or named twice")
    for node, codes in model.sets.items():
        known = categories.get(feature := int(model.nodes.features[node]))
        if known is not None and codes.max(initial=-1) >= len(known):
            raise Refused(
                f"{model.names[feature]!r} has at least {codes.max() + 1:,} categories, and only "
                f"{len(known):,} are named"
            )
    return replace(model, categories=categories)

"""A user's model, from a file or an object."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np

from adgrove.errors import AdgroveError
from adgrove.importing.foreign import Foreign, Unconvertible
from adgrove.importing.lightgbm_format import read_lightgbm
from adgrove.importing.naming import with_categories, with_names
from adgrove.importing.xgboost_format import read_xgboost
from adgrove.models.model_file import read_bytes
from adgrove.tables.types.convert import BOOLEAN_WORDS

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
# The exceptions that reading a damaged file can raise.
_FAULTS = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)


@dataclass(frozen=True)
class Supplied:
    """Settings that the user supplies, since a model's file may lack them."""

    features: Sequence[str] | None
    categories: Mapping[str, Sequence[object]]
    missing: float | None
    rounds: int | None


def load(source: Any, name: str, supplied: Supplied) -> Foreign:
    try:
        with np.errstate(all="ignore"):
            model = _read(source, supplied)
    except AdgroveError:
        raise
    except _FAULTS as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise AdgroveError(
            f"{name} is damaged, or is not an XGBoost or LightGBM model: {cause}. {_SAVE_IT}."
        ) from error
    return with_categories(with_names(model, supplied.features), supplied.categories)


def _read(source: Any, supplied: Supplied) -> Foreign:
    missing, is_wrapped = supplied.missing, hasattr(source, "get_booster")
    if isinstance(source, str | PathLike):
        data = read_bytes(source).removeprefix(b"\xef\xbb\xbf")
    elif hasattr(source, "__sklearn_is_fitted__") and not source.__sklearn_is_fitted__():
        raise Unconvertible("it is not fitted")
    elif is_wrapped or hasattr(source, "save_raw"):
        data = bytes((source.get_booster() if is_wrapped else source).save_raw("ubj"))
        missing = getattr(source, "missing", None) if missing is None else missing
    elif hasattr(booster := getattr(source, "booster_", source), "model_to_string"):
        _require_clicks_last(getattr(source, "classes_", ()))
        data = booster.model_to_string(num_iteration=supplied.rounds).encode()
    else:
        raise Unconvertible(
            f"it is a {type(source).__name__}, and not a path, or a Booster or scikit-learn "
            "estimator of XGBoost or LightGBM"
        )
    if missing is not None and np.isinf(np.float32(missing)):
        raise Unconvertible(f"missing={missing} is too large for float32")
    if data.lstrip().startswith(b"{"):
        return read_xgboost(data, missing, supplied.rounds, wrapped=is_wrapped)
    if not data.startswith((b"tree\n", b"tree\r\n")):
        kinds = (kind for start, kind in _OTHER_FILES.items() if data.startswith(start))
        raise Unconvertible(f"it is {next(kinds, 'in no format that adgrove reads')}. {_SAVE_IT}")
    if missing is not None:
        raise Unconvertible("`missing` is XGBoost's setting, and this is a LightGBM model")
    return read_lightgbm(
        data, supplied.rounds, weighted=bool(getattr(source, "class_weight", None))
    )


def _require_clicks_last(classes: Sequence[object]) -> None:
    """A classifier predicts the class that sorts last, and "no click" comes after "click"."""
    labels = [str(label) for label in classes if isinstance(label, str)]
    words = BOOLEAN_WORDS | {"0": False, "1": True}
    if len(labels) == 2 and not words.get(labels[1].lower()):
        raise Unconvertible(
            f"its classes are {labels[0]!r} and {labels[1]!r}, and it predicts the chance of "
            f"{labels[1]!r}. If that is a click, import its `booster_`. If not, train on 0 and 1"
        )

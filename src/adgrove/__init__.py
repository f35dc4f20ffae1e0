"""Decide which offer or ad each visitor sees.

Names load on first use, so that importing the package, and `adgrove --help`, stay instant.
"""

import importlib
from typing import TYPE_CHECKING, Any

from adgrove.errors import AdgroveError as AdgroveError

if TYPE_CHECKING:
    from adgrove.engine.policy import Choice as Choice
    from adgrove.engine.policy import Choices as Choices
    from adgrove.engine.policy import Policy as Policy
    from adgrove.evaluation.study import evaluate as evaluate
    from adgrove.trees.estimators import BoostedClassifier as BoostedClassifier
    from adgrove.trees.estimators import BoostedRegressor as BoostedRegressor
    from adgrove.trees.estimators import ForestRegressor as ForestRegressor

_MODULES = {
    "BoostedClassifier": "trees.estimators",
    "BoostedRegressor": "trees.estimators",
    "Choice": "engine.policy",
    "Choices": "engine.policy",
    "ForestRegressor": "trees.estimators",
    "Policy": "engine.policy",
    "evaluate": "evaluation.study",
}
__all__ = ["AdgroveError", *_MODULES]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'adgrove' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"adgrove.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__

"""Decide which offer or ad each visitor sees.

Names load on first use, so that importing the package, and `adgrove --help`, stay instant.
"""

import importlib
from typing import TYPE_CHECKING, Any

from adgrove.display import Displayed
from adgrove.errors import AdgroveError as AdgroveError

if TYPE_CHECKING:
    from adgrove.allocation.allocator import Allocator as Allocator
    from adgrove.allocation.bipartite.matching import Matcher as Matcher
    from adgrove.allocation.comparison import allocate as allocate
    from adgrove.allocation.readers.bid_file import BidOptions as BidOptions
    from adgrove.allocation.readers.bid_file import read_bids as read_bids
    from adgrove.allocation.readers.edge_file import match as match
    from adgrove.budgets.auction import Auction as Auction
    from adgrove.engine.chooser import Choice as Choice
    from adgrove.engine.chooser import Choices as Choices
    from adgrove.engine.policy import Policy as Policy
    from adgrove.evaluation.study import evaluate as evaluate
    from adgrove.importing.policies import import_model as import_model
    from adgrove.reports.pages import write_report as write_report
    from adgrove.simulation.market_simulator import simulate_market as simulate_market
    from adgrove.training import train as train
    from adgrove.trees.estimators import BoostedClassifier as BoostedClassifier
    from adgrove.trees.estimators import BoostedRegressor as BoostedRegressor
    from adgrove.trees.estimators import ForestRegressor as ForestRegressor

_MODULES = {
    "Allocator": "allocation.allocator",
    "Auction": "budgets.auction",
    "BidOptions": "allocation.readers.bid_file",
    "BoostedClassifier": "trees.estimators",
    "BoostedRegressor": "trees.estimators",
    "Choice": "engine.chooser",
    "Choices": "engine.chooser",
    "ForestRegressor": "trees.estimators",
    "Matcher": "allocation.bipartite.matching",
    "Policy": "engine.policy",
    "train": "training",
    "allocate": "allocation.comparison",
    "evaluate": "evaluation.study",
    "import_model": "importing.policies",
    "match": "allocation.readers.edge_file",
    "read_bids": "allocation.readers.bid_file",
    "simulate_market": "simulation.market_simulator",
    "write_report": "reports.pages",
}
__all__ = ["AdgroveError", *_MODULES]

Displayed.draw = lambda result: importlib.import_module("adgrove.reports.pages").fragment(result)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'adgrove' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"adgrove.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__

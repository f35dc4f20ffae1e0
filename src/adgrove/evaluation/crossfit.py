"""Fitting policies on some rows and recording what they do on the others."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self, TypeAlias

import numpy as np

from adgrove.evaluation.accuracy import auc_by_trees
from adgrove.evaluation.estimators import is_binary
from adgrove.evaluation.guards import CheckedLog
from adgrove.evaluation.offers import Profit, standings_of
from adgrove.evaluation.results import TreePoint
from adgrove.evaluation.traffic import Fold, in_parts, sample_of
from adgrove.explore import Explorer
from adgrove.models import Model, ModelSettings, fit_model
from adgrove.runtime.arrays import Floats, Ints
from adgrove.runtime.threads import in_threads

MODELS = ("auto", "forest", "boosted", "logistic")
POLICIES = (*MODELS, "best_offer", "random")

# Told some held-out rows, and each policy's probabilities for them. Simulations score those.
Watcher: TypeAlias = Callable[[Ints, dict[str, Floats]], None]

LARGE_LOG = 200_000

_PROBE_ROWS = 4_000
_PROBE_CELLS = 200_000


@dataclass
class Behavior:
    """What one policy did on each row while that row was held out."""

    shown: Floats  # Its probability of the logged offer.
    direct: Floats  # The reward that the default model expects of it.
    cost: Floats
    choices: Floats  # Its probabilities: folds x probe rows x offers.

    @classmethod
    def empty(cls, rows: int, choices: tuple[int, int, int]) -> Self:
        return cls(np.zeros(rows), np.zeros(rows), np.zeros(rows), np.zeros(choices, np.float32))


@dataclass
class HeldOut:
    tested: Ints  # The rows that were held out. The arrays below have a place for every row.
    policies: dict[str, Behavior]
    fitted: dict[str, Floats]  # Each model's estimate for the logged offer.
    picks: Ints  # The default policy's likeliest offer.
    probe: Ints  # A sample of rows on which every fold's policies are compared.
    probe_gains: Floats  # Shaped as the choices: what the default policy expects to gain.
    importance: Floats  # Folds x variables, for the default model.
    curve: list[TreePoint] = field(default_factory=list)


class FoldPolicies:
    """Every policy, as chosen on one fold's training rows."""

    def __init__(
        self, checked: CheckedLog, train: Ints, profit: Profit, settings: ModelSettings
    ) -> None:
        self._checked, self._profit, self._threads = checked, profit, settings.threads
        seen = checked.observations(train)
        default = fit_model(seen, settings)
        self.models: dict[str, Model] = {
            "auto": default,
            # The blend's own forest has too few trees to stand alone.
            "forest": fit_model(seen, replace(settings, name="forest")),
            "boosted": default.only("boosted"),
            "logistic": default.only("logistic"),
        }
        merits = standings_of(checked.traffic.take(train), profit).merits
        self._ranks = np.unique(merits, return_inverse=True)[1].astype(float)

    def act(self, index: Ints) -> tuple[dict[str, Floats], dict[str, Floats]]:
        """Return each model's estimates and each policy's probabilities, as rows x offers."""
        rows, eligible = self._checked.rows.take(index), self._checked.traffic.allowed_at(index)
        means, choices, untried = {}, {}, self.models["auto"].rates.rows == 0
        for name in MODELS:
            means[name], spread = self.models[name].estimate(rows, self._threads)
            explorer = Explorer("auto" if name == "auto" else "greedy")
            profits, spread = self._profit.of(means[name]), self._profit.value * spread
            choices[name] = explorer.probabilities(profits, spread, None, eligible, untried)
        ranks = np.tile(self._ranks, (len(index), 1))
        for name, explore in (("best_offer", "greedy"), ("random", "random")):
            choices[name] = Explorer(explore).probabilities(ranks, 0 * ranks, eligible=eligible)
        return means, choices


def cross_fit(
    checked: CheckedLog,
    folds: list[Fold],
    profit: Profit,
    settings: ModelSettings,
    watch: Watcher | None = None,
) -> HeldOut:
    size, count = len(checked.traffic), checked.traffic.offer_count
    tested = np.sort(np.concatenate([fold.test for fold in folds]))
    probe = sample_of(tested, min(_PROBE_ROWS, _PROBE_CELLS // count), settings.seed)
    choices = (len(folds), len(probe), count)
    held = HeldOut(
        tested=tested,
        policies={name: Behavior.empty(size, choices) for name in POLICIES},
        fitted={name: np.zeros(size) for name in MODELS},
        picks=np.zeros(size, np.int32),
        probe=probe,
        probe_gains=np.zeros(choices),
        importance=np.zeros((len(folds), checked.rows.variable_count)),
    )
    # Small fits keep few cores busy, so they run side by side. Large ones would take the memory.
    at_once = min(settings.threads, len(folds)) if size <= LARGE_LOG else 1
    threads = min(settings.threads, settings.threads // at_once + 1)

    def run(number: int) -> None:
        own = replace(settings, seed=settings.seed + number, threads=threads)
        policies = FoldPolicies(checked, folds[number].train, profit, own)
        for part in in_parts(folds[number].test, count):
            means, choices = policies.act(part)
            _record(held, part, checked.traffic.offers[part], means, choices, profit)
            if watch:
                watch(part, choices)
        _record_probe(held, number, *policies.act(probe), profit)
        held.importance[number] = policies.models["auto"].importance
        if number == len(folds) - 1 and is_binary(checked.traffic.rewards):
            held.curve = auc_by_trees(checked, policies.models["forest"], folds[-1].test, own.seed)

    in_threads(run, range(len(folds)), at_once, "Fitting and testing")
    return held


def _record(
    held: HeldOut,
    part: Ints,
    offers: Ints,
    means: dict[str, Floats],
    choices: dict[str, Floats],
    profit: Profit,
) -> None:
    logged = np.arange(len(part)), offers
    held.picks[part] = choices["auto"].argmax(axis=1)
    for name, mean in means.items():
        held.fitted[name][part] = mean[logged]
    for name, table in choices.items():
        behavior = held.policies[name]
        behavior.shown[part] = table[logged]
        behavior.direct[part] = np.einsum("ro,ro->r", table, means["auto"])
        behavior.cost[part] = table @ np.broadcast_to(profit.costs, table.shape[1])


def _record_probe(
    held: HeldOut, fold: int, means: dict[str, Floats], choices: dict[str, Floats], profit: Profit
) -> None:
    for name, table in choices.items():
        held.policies[name].choices[fold] = table
    profits = profit.of(means["auto"])
    baseline = (choices["best_offer"] * profits).sum(axis=1, keepdims=True)
    held.probe_gains[fold] = choices["auto"] * np.maximum(profits - baseline, 0)

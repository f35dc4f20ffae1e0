"""Fitting policies on some rows and recording what they do on the others."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from adgrove.evaluation.estimates.accuracy import auc_by_trees
from adgrove.evaluation.estimates.emphasis import emphasized
from adgrove.evaluation.estimates.off_policy import is_binary
from adgrove.evaluation.estimates.profit import Profit
from adgrove.evaluation.estimates.standings import standings_of
from adgrove.evaluation.guards.checks import CheckedLog
from adgrove.evaluation.results import TreePoint
from adgrove.evaluation.traffic import Fold, in_parts, sample_of
from adgrove.explore import Explorer
from adgrove.models import Model, ModelSettings, fit_model
from adgrove.runtime.arrays import Floats, Ints
from adgrove.runtime.progress import tracked
from adgrove.runtime.workers import Threads, cluster

MODELS = ("auto", "forest", "boosted", "logistic")
POLICIES = (*MODELS, "best_offer", "random")

# Told some held-out rows, and each policy's probabilities for them. Simulations score those.
Watcher: TypeAlias = Callable[[Ints, dict[str, Floats]], None]

LARGE_LOG = 200_000

_PROBE_ROWS = 4_000
_PROBE_CELLS = 200_000
_NUMBERS_LIKE_ONE_OFFER = 30  # In the memory that a row takes while it is scored.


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

    @classmethod
    def empty(cls, checked: CheckedLog, tested: Ints, probe: Ints, rows: int, folds: int) -> Self:
        choices = (folds, len(probe), checked.traffic.offer_count)
        return cls(
            tested=tested,
            policies={name: Behavior.empty(rows, choices) for name in POLICIES},
            fitted={name: np.zeros(rows) for name in MODELS},
            picks=np.zeros(rows, np.int32),
            probe=probe,
            probe_gains=np.zeros(choices),
            importance=np.zeros((folds, checked.rows.variable_count)),
        )

    def add_fold(self, number: int, fold: Self) -> None:
        test = fold.tested
        for name, own in fold.policies.items():
            whole = self.policies[name]
            whole.shown[test], whole.direct[test] = own.shown, own.direct
            whole.cost[test] = own.cost
            whole.choices[number] = own.choices[0]
        for name, estimates in fold.fitted.items():
            self.fitted[name][test] = estimates
        self.picks[test], self.curve = fold.picks, fold.curve or self.curve
        self.probe_gains[number], self.importance[number] = fold.probe_gains[0], fold.importance[0]


class FoldPolicies:
    """Every policy, as chosen on one fold's training rows."""

    def __init__(
        self, checked: CheckedLog, train: Ints, profit: Profit, settings: ModelSettings
    ) -> None:
        self._checked, self._profit, self._threads = checked, profit, settings.threads
        seen = checked.observations(checked.fitted_among(train))
        default = fit_model(seen, settings)
        self.models: dict[str, Model] = {"auto": default}
        for name in MODELS[1:]:
            # A blend's forest has too few trees to stand alone, and a catalog's model has no parts.
            is_apart = name == "forest" or default.is_for_catalog
            own = replace(settings, name=name)
            self.models[name] = fit_model(seen, own) if is_apart else default.only(name)
        times = None if checked.log.times is None else checked.log.times[train]
        merits = standings_of(emphasized(checked.traffic.take(train), times), profit).merits
        self._ranks = np.unique(merits, return_inverse=True)[1][None].astype(float)

    def act(self, index: Ints) -> tuple[dict[str, Floats], dict[str, Floats]]:
        """Return each model's estimates and each policy's probabilities, as rows x offers."""
        rows = self._checked.rows.take(index).in_memory()
        traffic, profit, default = self._checked.traffic, self._profit, self.models["auto"]
        mean, spread = default.estimate(rows, self._threads)
        means, untried = {"auto": mean}, default.rates.rows == 0
        spread *= profit.value
        choices = {"auto": traffic.choices(Explorer(), index, profit.of(mean), spread, untried)}

        def without_doubt(explore: str, scores: Floats) -> Floats:
            return traffic.choices(Explorer(explore), index, scores, np.zeros(scores.shape), None)

        for name in MODELS[1:]:
            means[name] = self.models[name].predict(rows, self._threads)
            choices[name] = without_doubt("greedy", profit.of(means[name]))
        choices["best_offer"] = without_doubt("greedy", self._ranks)
        choices["random"] = without_doubt("random", self._ranks)
        return means, choices


class _Plan(NamedTuple):
    """What every fold needs."""

    checked: CheckedLog
    folds: list[Fold]
    probe: Ints
    profit: Profit
    settings: ModelSettings
    watch: Watcher | None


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
    held = HeldOut.empty(checked, tested, probe, size, len(folds))
    if workers := cluster.get():
        threads = min(settings.threads, max(1, workers.size // len(folds)))
    else:
        # Small fits keep few cores busy, so they run side by side. Large ones take too much memory.
        workers = Threads(min(settings.threads, len(folds)) if size <= LARGE_LOG else 1)
        threads = min(settings.threads, settings.threads // workers.size + 1)
    plan = _Plan(checked, folds, probe, profit, replace(settings, threads=threads), watch)
    results = workers.map(_run_fold, plan, range(len(folds)))
    for number, result in enumerate(tracked(results, "Fitting and testing", len(folds))):
        held.add_fold(number, result)
    return held


def _run_fold(plan: _Plan, number: int) -> HeldOut:
    """Return what is held out of one fold, with a place for each of its test rows only."""
    checked, profit, (train, test) = plan.checked, plan.profit, plan.folds[number]
    settings = replace(plan.settings, seed=plan.settings.seed + number)
    policies = FoldPolicies(checked, train, profit, settings)
    held = HeldOut.empty(checked, test, plan.probe, len(test), 1)
    cells = checked.traffic.offer_count + checked.rows.number_count // _NUMBERS_LIKE_ONE_OFFER
    for part in in_parts(np.arange(len(test)), cells):
        means, choices = policies.act(test[part])
        _record(held, part, checked.traffic.offers[test[part]], means, choices, profit)
        if plan.watch:
            plan.watch(test[part], choices)
    _record_probe(held, *policies.act(plan.probe), profit)
    held.importance[0] = policies.models["auto"].importance
    if (
        number == len(plan.folds) - 1
        and is_binary(checked.traffic.rewards)
        and not checked.log.totals
    ):
        held.curve = auc_by_trees(checked, policies.models["forest"], test, settings.seed)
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
        if profit.costs.any():
            behavior.cost[part] = table @ profit.costs


def _record_probe(
    held: HeldOut, means: dict[str, Floats], choices: dict[str, Floats], profit: Profit
) -> None:
    for name, table in choices.items():
        held.policies[name].choices[0] = table
    profits = profit.of(means["auto"])
    baseline = (choices["best_offer"] * profits).sum(axis=1, keepdims=True)
    held.probe_gains[0] = choices["auto"] * np.maximum(profits - baseline, 0)

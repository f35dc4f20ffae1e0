"""Fitting policies on some rows and recording what they do on the others."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from adgrove.evaluation.estimates.accuracy import auc_by_trees
from adgrove.evaluation.estimates.choosing import Fitted, Requests, in_parts
from adgrove.evaluation.estimates.emphasis import emphasized
from adgrove.evaluation.estimates.off_policy import is_binary
from adgrove.evaluation.estimates.profit import Profit
from adgrove.evaluation.estimates.standings import standings_of
from adgrove.evaluation.guards.checks import CheckedLog
from adgrove.evaluation.results import TreePoint
from adgrove.evaluation.traffic import MOST_OFFERS_APART, Fold, sample_of
from adgrove.explore import Explorer
from adgrove.models import ModelSettings
from adgrove.runtime.arrays import Floats, Ints
from adgrove.runtime.progress import tracked
from adgrove.runtime.workers import Threads, cluster

MODELS = ("auto", "forest", "boosted", "logistic")

# Told some held-out rows, and each policy's probabilities as rows x offers, for simulations.
Watcher: TypeAlias = Callable[[Ints, dict[str, Floats]], None]

LARGE_LOG = 200_000

_PROBE_ROWS = 4_000
_PROBE_CELLS = 200_000
_WIDEST_PROBED = 4  # Times a row's mean number of candidates.
_NUMBERS_LIKE_ONE_OFFER = 30  # In the memory that a row takes while it is scored.


def models_of(checked: CheckedLog) -> tuple[str, ...]:
    """All but the default model fit each offer apart."""
    return MODELS if checked.traffic.offer_count <= MOST_OFFERS_APART else MODELS[:1]


def policies_of(checked: CheckedLog) -> tuple[str, ...]:
    own = () if checked.log.baselines is None else ("baseline",)
    return (*models_of(checked), *own, "best_offer", "random")


@dataclass
class Behavior:
    """What one policy did on each row while that row was held out."""

    shown: Floats  # Its probability of the logged offer.
    direct: Floats  # The reward that the default model expects of it.
    cost: Floats
    choices: Floats  # Its probabilities: folds x probe rows x candidates.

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
        choices = (folds, len(probe), int(checked.traffic.candidate_counts[probe].max()))
        return cls(
            tested=tested,
            policies={name: Behavior.empty(rows, choices) for name in policies_of(checked)},
            fitted={name: np.zeros(rows) for name in models_of(checked)},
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


class _Acts(NamedTuple):
    """Each model's estimates and each policy's probabilities, as rows x candidates."""

    requests: Requests
    means: dict[str, Floats]
    choices: dict[str, Floats]


class FoldPolicies:
    """Every policy, as chosen on one fold's training rows."""

    def __init__(
        self, checked: CheckedLog, train: Ints, profit: Profit, settings: ModelSettings
    ) -> None:
        self._checked, self._profit, self._threads = checked, profit, settings.threads
        seen = checked.observations(*checked.to_fit.among(checked.traffic, train))
        default = Fitted.on(seen, settings)
        self.models = {"auto": default}
        for name in models_of(checked)[1:]:
            # A blend's forest has too few trees to stand alone, and a catalog's model has no parts.
            if name == "forest" or default.model.is_for_catalog:
                self.models[name] = Fitted.on(seen, replace(settings, name=name))
            else:
                self.models[name] = replace(default, model=default.model.only(name))
        times = None if checked.log.times is None else checked.log.times[train]
        merits = standings_of(emphasized(checked.traffic.take(train), times), profit).merits
        self._ranks = np.unique(merits, return_inverse=True)[1].astype(float)

    def act(self, index: Ints) -> _Acts:
        requests, baselines = Requests.of(self._checked, index), self._checked.log.baselines
        means, choices = {}, {}

        def without_doubt(explore: str, scores: Floats) -> Floats:
            return requests.chances(Explorer(explore), scores, np.zeros(scores.shape))

        for name, fitted in self.models.items():
            means[name], spread = fitted.estimate(requests, self._threads)
            profits = self._profit.of(means[name], requests.offers)
            if name == "auto":
                doubts = self._profit.value * spread, fitted.owed_even_share(requests)
                choices[name] = requests.chances(Explorer(), profits, *doubts)
            else:
                choices[name] = without_doubt("greedy", profits)
        if baselines is not None:
            choices["baseline"] = requests.always(baselines[index])
        choices["best_offer"] = without_doubt("greedy", self._ranks[requests.offers])
        choices["random"] = without_doubt("random", self._ranks[requests.offers])
        return _Acts(requests, means, choices)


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
    size, counts = len(checked.traffic), checked.traffic.candidate_counts
    tested = np.sort(np.concatenate([fold.test for fold in folds]))
    usual = tested[counts[tested] <= _WIDEST_PROBED * counts[tested].mean()]
    most = min(_PROBE_ROWS, max(_PROBE_CELLS // int(counts[usual].max()), 1))
    probe = sample_of(usual, most, settings.seed)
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
    for part in in_parts(
        checked.traffic, test, checked.rows.number_count // _NUMBERS_LIKE_ONE_OFFER
    ):
        acts = policies.act(part)
        _record(held, np.searchsorted(test, part), acts, profit)
        if plan.watch:
            plan.watch(part, {n: acts.requests.by_offer(own) for n, own in acts.choices.items()})
    _record_probe(held, policies.act(plan.probe), profit)
    held.importance[0] = policies.models["auto"].model.importance
    if (
        number == len(plan.folds) - 1
        and "forest" in policies.models
        and is_binary(checked.traffic.rewards)
        and not checked.log.totals
    ):
        held.curve = auc_by_trees(checked, policies.models["forest"], test, settings.seed)
    return held


def _record(held: HeldOut, part: Ints, acts: _Acts, profit: Profit) -> None:
    requests = acts.requests
    held.picks[part] = requests.likeliest(acts.choices["auto"])
    for name, mean in acts.means.items():
        held.fitted[name][part] = requests.of_logged(mean)
    for name, table in acts.choices.items():
        behavior = held.policies[name]
        behavior.shown[part] = requests.of_logged(table)
        behavior.direct[part] = np.einsum("ro,ro->r", table, acts.means["auto"])
        if profit.costs.any():
            behavior.cost[part] = (table * profit.costs[requests.offers]).sum(axis=1)


def _record_probe(held: HeldOut, acts: _Acts, profit: Profit) -> None:
    for name, table in acts.choices.items():
        held.policies[name].choices[0] = table
    profits = profit.of(acts.means["auto"], acts.requests.offers)
    of_best_offer = (acts.choices["best_offer"] * profits).sum(axis=1, keepdims=True)
    held.probe_gains[0] = acts.choices["auto"] * np.maximum(profits - of_best_offer, 0)

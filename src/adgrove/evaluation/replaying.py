"""Li, Chu, Langford and Wang's replay: a policy learns while a log plays.

The policy draws an offer for each row, and learns from the row only if the log showed the same
one. Where propensities differ, rows are first thinned by rejection sampling until they are even.
Its reward is the mean over the rows that match. Each row is counted by its chance of matching,
which has the same expectation as counting the matches, without the noise of the draw.
Of a row of totals, a policy learns from the share of the showings that would match.
"""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from adgrove.errors import require_count
from adgrove.evaluation.assumptions import assumptions_of
from adgrove.evaluation.estimates.choosing import Fitted, Requests, in_parts
from adgrove.evaluation.estimates.crossfit import Watcher
from adgrove.evaluation.estimates.intervals import Scores
from adgrove.evaluation.estimates.off_policy import self_normalized
from adgrove.evaluation.estimates.profit import Profit
from adgrove.evaluation.estimates.scoreboard import possible_lift, reach_of, sampling_of
from adgrove.evaluation.guards.checks import CheckedLog, check_for_comparison
from adgrove.evaluation.results import Replay, ReplayedPolicy
from adgrove.evaluation.totals.splitting_rows import keep_share
from adgrove.evaluation.traffic import MOST_OFFERS_APART, Traffic, folds_of
from adgrove.explore import Explorer, draw
from adgrove.explore.explorer import ROWS_TO_ADAPT
from adgrove.models import ModelSettings
from adgrove.runtime.arrays import Bools, Floats, Ints
from adgrove.runtime.notes import noted
from adgrove.runtime.progress import tracked
from adgrove.runtime.threads import thread_count
from adgrove.runtime.workers import Threads, Workers, cluster
from adgrove.tables import Log

# Each policy's model, and its way to explore. Lifts are over the first.
POLICIES = {
    "random": ("rates", "random"),
    "epsilon": ("rates", "epsilon"),
    "softmax": ("rates", "softmax"),
    "adaptive-softmax": ("rates", "adaptive-softmax"),
    "auto": ("auto", "auto"),
    "forest+epsilon": ("forest", "epsilon"),
    "forest+softmax": ("forest", "softmax"),
    "forest+adaptive-softmax": ("forest", "adaptive-softmax"),
}
MAX_RUNS = 1_000

_TUNING_FOLDS = 5  # One of them tunes.
_BATCHES = 10  # They grow geometrically, so refitting costs a few fits of the whole log.
_FIRST_BATCH = 0.02
_RARE_PROPENSITIES = 0.01


class _Trial(NamedTuple):
    name: str
    setting: dict[str, float]
    seed: Sequence[int]
    watch: Watcher | None = None


@dataclass(frozen=True)
class _Run:
    weights: Floats
    visitors: int


@dataclass(frozen=True)
class _Stream:
    """Rows in the order in which every run plays them, so that no row depends on a later one."""

    checked: CheckedLog
    order: Ints
    traffic: Traffic
    level: float  # Rejection sampling thins every propensity to this.

    @property
    def stops(self) -> list[int]:
        shares = np.geomspace(_FIRST_BATCH, 1, _BATCHES)
        return sorted(set(np.ceil(len(self.order) * shares).astype(int).tolist()))

    def play(self, trial: _Trial) -> _Run:
        name, setting, seed, watch = trial
        traffic, rng = self.traffic, np.random.default_rng(seed)
        explorer = Explorer(POLICIES[name][1], **setting)
        shown, kept = np.zeros(len(traffic)), np.zeros(len(traffic), bool)
        fitted, seen = None, deepcopy(traffic) if traffic.weighing else traffic
        for start, stop in pairwise([0, *self.stops]):
            previous, fitted = fitted, self._fit(name, seen, kept, shown, int(rng.integers(2**31)))
            if previous:
                explorer = explorer.adapted(previous, fitted, partial(self._next_estimates, start))
            for part in in_parts(traffic, np.arange(start, stop)):
                requests = Requests.of(self.checked, self.order[part])
                untried = fitted.owed_even_share(requests)
                table = requests.chances(explorer, *fitted.estimate(requests), untried)
                shown[part] = requests.of_logged(table)
                if seen.weighing:
                    shares = shown[part] * np.minimum(self.level / traffic.propensities[part], 1)
                    kept[part] = keep_share(seen, seen.weighing, part, shares, rng)
                else:
                    survives = rng.random(len(part)) * traffic.propensities[part] <= self.level
                    kept[part] = survives & (draw(table, rng) == requests.logged)
                if watch:
                    watch(self.order[part], {name: requests.by_offer(table)})
        weights = traffic.relative_sizes * shown / traffic.propensities
        return _Run(weights, round(seen.sizes[kept].sum()))

    def _fit(self, name: str, traffic: Traffic, kept: Bools, shown: Floats, seed: int) -> Fitted:
        own = replace(traffic.take(np.flatnonzero(kept)), propensities=shown[kept])
        seen = self.checked.observations(self.order[kept], own)
        return Fitted.on(seen, ModelSettings(POLICIES[name][0], seed=seed))

    def _next_estimates(self, start: int, fitted: Fitted) -> Floats:
        parts = in_parts(self.checked.traffic, self.order[start : start + ROWS_TO_ADAPT])
        return fitted.estimate(Requests.of(self.checked, max(parts, key=len)))[0]

    def value(self, weights: Floats) -> float:
        return float(weights @ self.traffic.rewards / (weights.sum() or 1))


def replay_log(
    log: Log,
    runs: int,
    keep: Sequence[str] = (),
    seed: int = 0,
    threads: int = -1,
    watch: Watcher | None = None,
) -> Replay:
    """Tune each policy on a fifth of the log, and replay the rest `runs` times."""
    require_count("runs", runs, MAX_RUNS)
    threads = thread_count(threads)
    checked = check_for_comparison(log, keep, seed, threads)
    tuning, stream = _streams(checked, seed)
    has_forests = checked.traffic.offer_count <= MOST_OFFERS_APART
    names = [name for name, (model, _) in POLICIES.items() if has_forests or model != "forest"]
    workers = cluster.get() or Threads(threads)
    settings = _tuned(tuning, names, seed, workers)
    trials = [_Trial(n, settings[n], [seed, 3, run], watch) for n in names for run in range(runs)]
    played = tracked(workers.map(_Stream.play, stream, trials), "Replaying", len(trials))
    sampling, results = sampling_of(stream.traffic), {}
    reach = reach_of(checked.traffic)
    for name in names:
        # The last policy reads on to the end, which closes the work.
        own = played if name == names[-1] else islice(played, runs)
        scores, visitors = _averaged(stream, own, runs)
        if name == "random":
            of_random = scores
        is_known = sampling.supports(scores)
        has_lift = is_known and sampling.supports(of_random)
        lift = sampling.lift(scores, of_random) if has_lift else None
        results[name] = ReplayedPolicy(
            reward=sampling.estimate(scores).clipped(*reach) if is_known else None,
            lift_over_random=possible_lift(lift, log.rewards),
            setting=settings[name],
            visitors=visitors,
            curve=_curve(stream, scores.weights),
        )
    notes = [*checked.notes, *noted(_notes(stream, results["random"].visitors))]
    sizes = checked.traffic.showings, tuning.traffic.showings, runs
    checkpoints = [round(stream.traffic.sizes[:stop].sum()) for stop in stream.stops]
    assumed = assumptions_of(checked.log, Profit(), "snips")
    return Replay(
        *sizes, checked.traffic.measure, checkpoints, results, notes, log.reward_name, assumed
    )


def _streams(checked: CheckedLog, seed: int) -> tuple[_Stream, _Stream]:
    log, traffic = checked.log, checked.traffic
    first = folds_of(log, _TUNING_FOLDS, seed)[0]
    # A file may be sorted by offer or by outcome, so only times are trusted to give an order.
    order = np.random.default_rng([seed, 1]).permutation(len(traffic))
    if log.visitors is not None:  # Apart, a visitor's row would give away the next one's reward.
        order = np.argsort(order[log.visitors], kind="stable")
    if log.times is not None:
        order = order[np.argsort(log.times[order], kind="stable")]
    tunes = np.isin(order, first.test if log.times is None else first.train)
    level = float(np.quantile(traffic.propensities, _RARE_PROPENSITIES, method="lower"))
    tuning, rest = order[tunes], order[~tunes]
    return (
        _Stream(checked, tuning, traffic.take(tuning), level),
        _Stream(checked, rest, traffic.take(rest), level),
    )


def _candidates(explore: str, typical_reward: float) -> list[dict[str, float]]:
    """The first wins a tie."""
    grids = {
        "epsilon": [{"epsilon": epsilon} for epsilon in (0.1, 0.02, 0.3)],
        "softmax": [{"temperature": share * typical_reward} for share in (0.1, 0.03, 0.3)],
        "adaptive-softmax": [{"sensitivity": sensitivity} for sensitivity in (0.2, 0.05, 1.0)],
    }
    return grids.get(explore, [{}])


def _tuned(
    stream: _Stream, names: Sequence[str], seed: int, workers: Workers
) -> dict[str, dict[str, float]]:
    typical = float(f"{stream.traffic.typical_reward:.2g}") or 1.0
    grids = {name: _candidates(POLICIES[name][1], typical) for name in names}
    trials = [(name, setting) for name in names if len(grids[name]) > 1 for setting in grids[name]]
    played = workers.map(_Stream.play, stream, [_Trial(*trial, [seed, 2]) for trial in trials])
    values = [stream.value(run.weights) for run in tracked(played, "Tuning", len(trials))]
    best_last = [trials[at] for at in np.argsort(np.negative(values), kind="stable")[::-1]]
    return {name: {} for name in names} | dict(best_last)


def _averaged(stream: _Stream, played: Iterable[_Run], runs: int) -> tuple[Scores, float]:
    weights, values, visitors = np.zeros(len(stream.order)), [], 0.0
    for run in played:
        weights += run.weights / runs
        visitors += run.visitors / runs
        values.append(stream.value(run.weights))
    between = float(np.var(values, ddof=1)) / runs if runs > 1 else 0.0
    scores = self_normalized(weights, stream.traffic.rewards)
    return Scores(scores, weights, run_variance=between), visitors


def _curve(stream: _Stream, weights: Floats) -> list[float]:
    ends = np.array(stream.stops) - 1
    earned, seen = np.cumsum(weights * stream.traffic.rewards)[ends], np.cumsum(weights)[ends]
    return [float(mean) for mean in earned / np.maximum(seen, 1e-300)]


def _notes(stream: _Stream, visitors: float) -> list[str]:
    played = f"{stream.traffic.showings:,} {'showings' if stream.traffic.weighing else 'rows'}"
    kept = f"A policy learned from about {visitors:,.0f} of the {played} played"
    if stream.level >= 0.9 * stream.traffic.propensities.mean():
        return [f"{kept}: those where it chose the logged offer."]
    return [f"{kept}. The log is not uniform, so rejection sampling thinned it first."]

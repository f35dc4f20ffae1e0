"""Would personalizing pay on this log?"""

from collections.abc import Mapping, Sequence

import numpy as np

from adgrove.cluster.jobs import on_log
from adgrove.errors import require_known
from adgrove.evaluation.assumptions import assumptions_of
from adgrove.evaluation.estimates.choosing import Requests
from adgrove.evaluation.estimates.crossfit import (
    LARGE_LOG,
    MODELS,
    HeldOut,
    Watcher,
    cross_fit,
)
from adgrove.evaluation.estimates.emphasis import emphasized
from adgrove.evaluation.estimates.off_policy import ESTIMATORS
from adgrove.evaluation.estimates.profit import profit_of
from adgrove.evaluation.estimates.scoreboard import Scoreboard
from adgrove.evaluation.estimates.segments import explain
from adgrove.evaluation.estimates.standings import standings_of
from adgrove.evaluation.guards.checks import CheckedLog, check_for_comparison
from adgrove.evaluation.guards.propensities import check_blindness
from adgrove.evaluation.offer_results import (
    as_logged,
    offer_results,
    shares_shown,
    showings_by_offer,
)
from adgrove.evaluation.results import Driver, Evaluation, GainSegment, PolicyResult
from adgrove.evaluation.traffic import MOST_OFFERS_APART, folds_of
from adgrove.evaluation.verdict import against_baseline, decide
from adgrove.models import ModelSettings
from adgrove.models.fitting import FEW_OFFERS
from adgrove.runtime.notes import noted
from adgrove.runtime.threads import thread_count
from adgrove.tables import Log, LogColumns, ReadOptions, Source
from adgrove.tables.cells import listed

_FOLDS = 5
_FOLDS_OF_LARGE_LOGS = 3
_EMPHASIS = "In the offers' rates, the periods in which the log explored most count for more."


def evaluate(
    log: Source,
    offer: str = "offer",
    reward: str | None = None,
    propensity: str | None = None,
    ignore: Sequence[str] = (),
    seed: int = 0,
    *,
    eligible: str | None = None,
    visitor: str | None = None,
    time: str | None = None,
    impressions: str | None = None,
    id: str | Sequence[str] = (),
    outcomes: Source | None = None,
    empty_as_zero: bool = False,
    skip_empty: bool = False,
    baseline: str | None = None,
    keep: Sequence[str] = (),
    cost: Mapping[str, float] | None = None,
    value: float = 1.0,
    estimator: str = "dr",
    threads: int = -1,
    reading: ReadOptions | None = None,
    cluster: str | None = None,
) -> Evaluation:
    """Estimate what each policy would earn on a log: files, a frame or a list of dicts.

    `offer` to `ignore`, and `eligible` to `baseline`, are described in `LogColumns`.
    Columns to `keep` pass the leak guard. `cost` by offer and the `value` of a unit of reward turn
    rewards into profit. `estimator` is "dr" (doubly robust), "snips" or "ips". `cluster` is the
    address of a Dask scheduler.
    """
    roles = offer, reward, propensity, eligible, visitor, time, ignore
    columns = LogColumns(*roles, impressions, id, outcomes, empty_as_zero, skip_empty, baseline)
    settings, reading = (keep, cost, value, estimator, seed, threads), reading or ReadOptions()
    return on_log(lambda own: evaluate_log(own, *settings), log, columns, reading, cluster)


def evaluate_log(
    log: Log,
    keep: Sequence[str] = (),
    cost: Mapping[str, float] | None = None,
    value: float = 1.0,
    estimator: str = "dr",
    seed: int = 0,
    threads: int = -1,
    watch: Watcher | None = None,
) -> Evaluation:
    require_known("estimator called", estimator, ESTIMATORS)
    profit, threads = profit_of(log, cost or {}, value), thread_count(threads)
    by_time = log.times is not None
    checked = check_for_comparison(log, keep, seed, threads)
    fold_count = _FOLDS if by_time or len(log.offers) <= LARGE_LOG else _FOLDS_OF_LARGE_LOGS
    folds = folds_of(checked.log, fold_count, seed)
    held = cross_fit(
        checked, folds, profit, ModelSettings("auto", threads=threads, seed=seed), watch
    )
    board = Scoreboard(checked.traffic, held, profit, estimator, by_time)
    _check_policy(checked, held, board)
    policies = {name: board.result(name) for name in held.policies}
    compared = emphasized(checked.traffic, checked.log.times)
    standings = standings_of(compared, profit)
    personal = {name: policies[name] for name in held.fitted}
    verdict = decide(log.offer_names, standings, personal, checked.traffic)
    if log.baselines is not None:
        verdict = against_baseline(verdict, policies)
    drivers, segments = _gains(checked, held, board) if verdict.name == "personalize" else ([], [])
    return Evaluation(
        rows=int(showings_by_offer(checked.log).sum()),
        verdict=verdict.name,
        summary=verdict.summary,
        best_offer=log.offer_names[standings.best],
        order=verdict.order,
        best_offer_shares=shares_shown(checked, held, "best_offer"),
        tied_offers=verdict.tied,
        rows_needed=verdict.rows_needed,
        measure=checked.traffic.measure if profit.is_plain else "profit",
        reward_name=log.reward_name,
        reward_measure=checked.traffic.measure,
        value=profit.value,
        as_logged=as_logged(checked.traffic, profit),
        estimator=estimator,
        offers=offer_results(checked, standings, held, board, folds, profit),
        policies=policies,
        drivers=drivers,
        segments=segments,
        auc_by_trees=held.curve,
        assumptions=assumptions_of(checked.log, profit, estimator),
        notes=[
            *checked.notes,
            *noted([] if compared.emphasis is None else [_EMPHASIS]),
            *noted(_notes(checked, held, policies, verdict.name == "too_little_data")),
        ],
    )


def _check_policy(checked: CheckedLog, held: HeldOut, board: Scoreboard) -> None:
    leading = [checked.schema.names[at] for at in np.argsort(-held.importance.sum(axis=0))[:3]]
    leading += checked.values.schema.names[:3] if checked.values else []
    shown = held.policies["auto"].shown[held.tested]
    if leading and not board.traffic.weighing:
        check_blindness(checked.log, board.traffic, shown, ", ".join(map(repr, leading)))


def _gains(
    checked: CheckedLog, held: HeldOut, board: Scoreboard
) -> tuple[list[Driver], list[GainSegment]]:
    gains = held.probe_gains.mean(axis=0)
    if checked.traffic.eligible is not None:
        # A column for each of the offers that are shown most, and one for the rest.
        ranks = np.argsort(np.argsort(-checked.traffic.by_offer(), kind="stable"))
        gains = Requests.of(checked, held.probe).by_offer(gains, np.minimum(ranks, FEW_OFFERS))
    explanation = explain(checked.schema, checked.rows, held.probe, gains)
    segments = []
    for rule, everywhere in explanation.segments.items():
        members = everywhere[held.tested]
        offer = checked.log.offer_names[np.bincount(held.picks[held.tested][members]).argmax()]
        share = float((board.traffic.relative_sizes * members).mean())
        segments.append(GainSegment(rule, share, offer, board.gain_among(members)))
    # The tree sees only the context, and would credit it with the gain from candidates' values.
    drivers = [] if checked.values else explanation.drivers
    return drivers, sorted(segments, key=lambda part: -part.share * part.gain.value)


def _notes(
    checked: CheckedLog, held: HeldOut, policies: Mapping[str, PolicyResult], is_undecided: bool
) -> list[str]:
    log, notes = checked.log, []
    lifts = [policy.lift_over_best_offer for policy in policies.values()]
    lifts += [policy.lift_over_random for policy in policies.values()]
    if (is_undecided or None in lifts) and checked.traffic.explores_little:
        notes.append(
            "The log explores little: many offers had almost no chance with many visitors. So "
            "policies unlike its own get wide intervals, and a lift is unknown where its baseline "
            "may be zero. To compare them, serve some traffic at random, as a policy does with "
            f"floor=0.2. As served, the mean reward was {checked.traffic.mean_reward:.4g}."
        )
    if log.times is not None:
        noun = "showings" if log.totals else "rows"
        scored = f"{checked.traffic.sizes[held.tested].sum():,.0f} {noun}"
        notes.append(
            f"Split by time: policies were scored on the last {scored}, each "
            "period by what was learned before it."
        )
    if checked.values:
        used = listed(map(repr, checked.values.schema.names))
        notes.append(f"The models also read what each candidate came with: {used}.")
    if len(held.fitted) < len(MODELS):
        notes.append(
            f"With more than {MOST_OFFERS_APART:,} offers only the default model is tried, since "
            "the others fit each offer apart."
        )
    earned = np.bincount(log.offers, log.rewards != 0)
    if idle := [log.offer_names[at] for at in np.flatnonzero(earned == 0)]:
        notes.append(
            f"No reward was seen for {listed(map(repr, idle))}, so only an upper bound is known."
        )
    if unsupported := [name for name, result in policies.items() if result.reward is None]:
        notes.append(
            f"No estimate for {', '.join(unsupported)}: too much of what such a policy picks is "
            "never shown to those visitors in the log."
        )
    return notes

"""What an evaluation says of each offer, and of the offers as the log served them."""

from collections.abc import Sequence

import numpy as np

from adgrove.evaluation.estimates.accuracy import auc_by_offer
from adgrove.evaluation.estimates.choosing import Requests
from adgrove.evaluation.estimates.crossfit import MODELS, HeldOut
from adgrove.evaluation.estimates.intervals import Estimate
from adgrove.evaluation.estimates.off_policy import is_binary
from adgrove.evaluation.estimates.profit import Profit
from adgrove.evaluation.estimates.scoreboard import Scoreboard, reach_of
from adgrove.evaluation.estimates.standings import Standings
from adgrove.evaluation.guards.checks import CheckedLog
from adgrove.evaluation.results import OfferResult
from adgrove.evaluation.traffic import Fold, Traffic
from adgrove.runtime.arrays import Floats
from adgrove.tables import Log


def showings_by_offer(log: Log) -> Floats:
    """Count each offer's showings."""
    return np.round(np.bincount(log.offers, log.totals.impressions if log.totals else None))


def offer_results(
    checked: CheckedLog,
    standings: Standings,
    held: HeldOut,
    board: Scoreboard,
    folds: list[Fold],
    profit: Profit,
) -> dict[str, OfferResult]:
    log, counts = checked.log, showings_by_offer(checked.log)
    aucs: dict[str, Sequence[float | None]] = {name: [None] * len(counts) for name in MODELS}
    if is_binary(log.rewards) and not log.totals and len(held.fitted) == len(MODELS):
        places = np.zeros(len(log.offers), np.int64)
        for place, fold in enumerate(folds):
            places[fold.test] = place
        aucs = {
            name: auc_by_offer(board.traffic, held.fitted[name][held.tested], places[held.tested])
            for name in MODELS
        }
    table = np.column_stack([standings.rates, standings.lows, standings.highs])
    bounds = table[: len(counts)].tolist()  # Offers that were never shown come last.
    reach = reach_of(checked.traffic)
    rewards = [Estimate(*own).clipped(*reach) for own in bounds]
    costs = np.broadcast_to(profit.costs, len(table)).tolist()
    eligible = (checked.traffic.chances() / checked.traffic.sizes.sum()).round(9).tolist()
    return {
        name: OfferResult(
            rows=int(counts[at]),
            rate=bounds[at][0],
            reward=rewards[at],
            auc={model: aucs[model][at] for model in MODELS},
            eligible=eligible[at],
            cost=costs[at],
            profit=None if profit.is_plain else _profit(rewards[at], profit.value, costs[at]),
        )
        for at, name in enumerate(log.offer_names[: len(counts)])
    }


def _profit(reward: Estimate, value: float, cost: float) -> Estimate:
    return Estimate(*(value * own - cost for own in (reward.value, reward.low, reward.high)))


def as_logged(traffic: Traffic, profit: Profit) -> float:
    costs = np.broadcast_to(profit.costs, traffic.offer_count)[traffic.offers]
    return profit.value * traffic.mean_reward - float(np.mean(traffic.relative_sizes * costs))


def shares_shown(checked: CheckedLog, held: HeldOut, policy: str) -> dict[str, float]:
    choices = held.policies[policy].choices.mean(axis=0, dtype=float)
    offers = np.broadcast_to(Requests.of(checked, held.probe).offers, choices.shape)
    shares = np.bincount(offers.ravel(), choices.ravel()) / len(choices)
    names = checked.log.offer_names
    return {names[at]: float(shares[at]) for at in np.argsort(-shares) if shares[at] > 0}

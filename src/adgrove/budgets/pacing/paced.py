"""The `paced` rule: MSVV, corrected by a plan as far as the traffic has proved predictable.

A plan solves the linear program for the budgets left and the traffic seen so far. Between plans,
MSVV's own shade pushes back on whoever spends too fast. When the mix of queries shifts, the
corrections fade to 1, which is plain MSVV with its guarantee against any order of queries.
"""

import math
from typing import NamedTuple

import numpy as np

from adgrove.budgets.auction import msvv_shade, scheduled_left
from adgrove.budgets.pacing.planner import UNWANTED
from adgrove.runtime.arrays import Array, Floats
from adgrove.runtime.jit import kernel

FIRST_PLAN_QUERIES = 32
TRUSTED = 0.5  # The trust in the forecast that it takes to hold an advertiser back.
# Drift is how far the recent mix of queries is from the earlier one, as Cramér's V. Trust falls
# to 0 at this much.
_WILD_DRIFT = 0.7
# From this much drift on, the forecast follows recent traffic alone.
_CLEAR_DRIFT = 0.2
# The most that a binding budget's shade is scaled, up or down, to meet the even schedule.
_MAX_STEER = 1.5
# A clock of time does not say how many queries remain, so plans do not count on the last of them.
_DOUBTFUL_END = 0.04
_LEAST_RELIED_ON = 0.3


class Forecast(NamedTuple):
    traffic: Floats  # Queries of each kind in a whole period, at the present pace.
    trust: float  # From 0, where the past says nothing of the future, to 1.


def forecast(seen: Floats, recent: Floats, queries_per_period: float) -> Forecast:
    """Forecast from each kind's count in all, and in the latest part of the same traffic."""
    drift, total, recent_total = _drift(seen, recent)
    recent_weight = min(1.0, drift / _CLEAR_DRIFT)
    traffic = seen * ((1 - recent_weight) * queries_per_period / total)
    if recent_weight:
        traffic += recent * (recent_weight * queries_per_period / recent_total)
    return Forecast(traffic, max(0.0, 1 - (drift / _WILD_DRIFT) ** 2))


def relied_on(progress: Floats | float) -> Floats:
    """Return the share of the traffic forecast for the remaining time that a plan counts on."""
    remaining = np.maximum(1 - progress, _DOUBTFUL_END)
    return np.asarray(np.maximum(1 - _DOUBTFUL_END / remaining, _LEAST_RELIED_ON))


@kernel
def _drift(seen: Floats, recent: Floats) -> tuple[float, float, float]:
    """Return Cramér's V between earlier and recent queries, less chance, and the two totals."""
    total = recent_total = 0.0
    for kind in range(len(seen)):
        total += seen[kind]
        recent_total += recent[kind]
    share = recent_total / total
    chi_square = kinds = 0.0
    for kind in range(len(seen)):
        if seen[kind] > 0:
            kinds += 1
            chi_square += (recent[kind] - share * seen[kind]) ** 2 / seen[kind]
    if not 0 < share < 1 or kinds == total:
        return 0.0, total, recent_total
    excess = chi_square / (share * (1 - share)) - kinds - 2 * math.sqrt(2 * kinds)
    return math.sqrt(max(excess, 0.0) / (total - kinds)), total, recent_total


@kernel
def allowances(accounts: Array, progress: Floats) -> Floats:
    """Return the worth that each advertiser can afford to win, as a pace for a whole period."""
    allowance = np.zeros(len(accounts))
    for index in range(len(accounts)):
        account = accounts[index]
        price_share = max((account["paid"] + 1) / (account["won"] + 1), 0.01)
        allowance[index] = account["left"] / max(1 - progress[index], 1e-6) / price_share
    return allowance


@kernel
def adopt_plan(
    accounts: Array, log_shade: Floats, pace: Floats, progress: Floats, trust: float, step: float
) -> None:
    """Correct MSVV's shades so that they meet the plan's halfway through the coming `step`."""
    for index in range(len(accounts)):
        account = accounts[index]
        left = max(account["left"] - pace[index] * step / 2, account["left"] / 2)
        planned = math.exp(log_shade[index])
        account["throttled"] = trust > TRUSTED and planned < UNWANTED
        if planned < 1:
            due = scheduled_left(account["budget"], progress[index] + step / 2)
            planned *= min(max(left / max(due, 1.0), 1 / _MAX_STEER), _MAX_STEER)
        plain = msvv_shade(left, account["budget"])
        account["correction"] = (planned / plain) ** trust if plain > 0 else 1.0
        account["shade"] = account["correction"] * msvv_shade(account["left"], account["budget"])

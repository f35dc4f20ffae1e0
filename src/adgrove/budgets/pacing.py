"""The `paced` rule: MSVV, corrected by a plan as far as the traffic has proved predictable.

A plan solves the linear program for the budgets left and the traffic seen so far. Between plans,
MSVV's own shade pushes back on whoever spends too fast. When the mix of queries shifts, the
corrections fade to 1, which is plain MSVV with its guarantee against any order of queries.
"""

import math
from typing import NamedTuple

import numpy as np

from adgrove.budgets.planner import UNWANTED, Demand, sharpened, solve_shades
from adgrove.budgets.rules import msvv_shade, scheduled_left
from adgrove.budgets.stream import LAST_COINS
from adgrove.runtime.arrays import Array, Floats, Ints
from adgrove.runtime.jit import kernel

FIRST_PLAN_QUERIES = 32
TRUSTED = 0.5  # The trust in the forecast that it takes to hold an advertiser back.
# Trust falls to 0 at this much drift, as Cramér's V.
_WILD_DRIFT = 0.7
# From this much drift on, the forecast follows recent traffic alone.
_CLEAR_DRIFT = 0.2
# The most that a binding budget's shade is scaled, up or down, to meet the even schedule.
_MAX_STEER = 1.5
_MAX_STEP = 0.02
# A clock of time does not say how many queries remain, so plans do not count on the last of them.
_DOUBTFUL_END = 0.04
_LEAST_RELIED_ON = 0.3
_MARK_GROWTH = 1.15
# A plan may visit this many bids, or more where it follows many queries.
_FREE_VISITS = 100_000
_VISITS_PER_QUERY = 30


class Forecast(NamedTuple):
    traffic: Floats  # Queries of each keyword in a whole period, at the present pace.
    trust: float  # From 0, where the past says nothing of the future, to 1.


def forecast(seen: Floats, recent: Floats, queries_per_period: float) -> Forecast:
    """Forecast from each keyword's count in all, and in the latest part of the same traffic."""
    drift, total, recent_total = _drift(seen, recent)
    lean = min(1.0, drift / _CLEAR_DRIFT)
    traffic = seen * ((1 - lean) * queries_per_period / total)
    if lean:
        traffic += recent * (lean * queries_per_period / recent_total)
    return Forecast(traffic, max(0.0, 1 - (drift / _WILD_DRIFT) ** 2))


def relied_on(progress: Floats | float) -> Floats:
    """Return the share of the traffic forecast for the remaining time that a plan counts on."""
    remaining = np.maximum(1 - progress, _DOUBTFUL_END)
    return np.asarray(np.maximum(1 - _DOUBTFUL_END / remaining, _LEAST_RELIED_ON))


@kernel
def _drift(seen: Floats, recent: Floats) -> tuple[float, float, float]:
    """Return Cramér's V between earlier and recent queries, less chance, and the two totals."""
    total = recent_total = 0.0
    for keyword in range(len(seen)):
        total += seen[keyword]
        recent_total += recent[keyword]
    share = recent_total / total
    chi_square = keywords = 0.0
    for keyword in range(len(seen)):
        if seen[keyword] > 0:
            keywords += 1
            chi_square += (recent[keyword] - share * seen[keyword]) ** 2 / seen[keyword]
    if not 0 < share < 1 or keywords == total:
        return 0.0, total, recent_total
    excess = chi_square / (share * (1 - share)) - keywords - 2 * math.sqrt(2 * keywords)
    return math.sqrt(max(excess, 0.0) / (total - keywords)), total, recent_total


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


@kernel
def _choose_coins(
    accounts: Array, starts: Ints, bidder: Ints, worth: Floats, bid: Ints, coming: Floats
) -> None:
    """Find each advertiser's lowest bid that is charged whole and has enough queries `coming`."""
    for index in range(len(accounts)):
        accounts[index]["coin"] = 0
    for keyword in range(len(coming)):
        if coming[keyword] < 1:
            continue
        for entry in range(starts[keyword], starts[keyword + 1]):
            account = accounts[bidder[entry]]
            enough = coming[keyword] >= min(account["left"] / bid[entry], LAST_COINS)
            if enough and worth[entry] == bid[entry] and not 0 < account["coin"] < bid[entry]:
                account["coin"] = bid[entry]


class StreamPacer:
    """Counts a stream's queries, and replans when the clock or the count says so."""

    def __init__(
        self, accounts: Array, demand: Demand, weights: Floats, prices: Ints | None
    ) -> None:
        """`prices` has each bid's price for a click, where that is known in advance."""
        self._prices = prices
        self._accounts, self._demand, self._weights = accounts, demand, weights
        self._pull = sharpened(demand.starts, demand.worth)
        self._log_shade = np.zeros(len(accounts))
        self.seen = np.zeros(len(demand.starts) - 1)
        # The counts at two earlier moments. What came after the older is the recent traffic.
        self._marks = [_Mark(0, 0.0, self.seen.copy())] * 2
        self._planned_queries = 0
        self.due_queries = FIRST_PLAN_QUERIES
        self.due_progress = math.inf

    def replan(self, queries: int, progress: float, timed: bool) -> None:
        """Plan after `queries` queries, `progress` of the way through a period of time or count."""
        step = min(_MAX_STEP, max((1 - progress) / 10, _MAX_STEP / 10))
        fresh, self._planned_queries = queries - self._planned_queries, queries
        self.due_queries, self.due_progress = 2 * queries, progress + step
        if queries >= _MARK_GROWTH * self._marks[1].queries:
            self._marks = [self._marks[1], _Mark(queries, progress, self.seen.copy())]
        mark = self._marks[0]
        if progress <= mark.progress or not self.seen.any():
            return
        pace = min(queries / progress, (queries - mark.queries) / (progress - mark.progress))
        pace *= float(relied_on(progress)) if timed else 1
        expected = forecast(self.seen, self.seen - mark.seen, pace * self.seen.sum() / queries)
        visits = _FREE_VISITS + _VISITS_PER_QUERY * fresh
        rounds = min(max(visits // (len(self._pull) + 1), 4), 30)
        self._solve(expected, progress, rounds, min(step, progress))

    def _solve(self, expected: Forecast, progress: float, rounds: int, step: float) -> None:
        clocks = np.full(len(self._accounts), progress)
        allowance = allowances(self._accounts, clocks)
        spend = solve_shades(
            *self._demand,
            self._pull,
            expected.traffic,
            self._weights,
            allowance,
            self._log_shade,
            rounds,
        )
        pace = np.minimum(spend, allowance)
        adopt_plan(self._accounts, self._log_shade, pace, clocks, expected.trust, step)
        if self._prices is not None:
            coming = expected.traffic * (1 - progress)
            _choose_coins(self._accounts, *self._demand, self._prices, coming)


class _Mark(NamedTuple):
    queries: int
    progress: float
    seen: Floats

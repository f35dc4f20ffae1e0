"""`paced` for a stream of queries, planned from the count of each keyword so far."""

import math
from typing import NamedTuple

import numpy as np

from adgrove.allocation.stream import LAST_COINS
from adgrove.budgets.pacing.paced import (
    FIRST_PLAN_QUERIES,
    Forecast,
    adopt_plan,
    allowances,
    forecast,
    relied_on,
)
from adgrove.budgets.pacing.planner import Demand, sharpened, solve_shades
from adgrove.runtime.arrays import Array, Floats, Ints
from adgrove.runtime.jit import kernel

_MAX_STEP = 0.02
_MARK_GROWTH = 1.15
# A plan may visit this many bids, or more where it follows many queries.
_FREE_VISITS = 100_000
_VISITS_PER_QUERY = 30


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

"""`paced` for a stream of queries, planned from the count of each kind of query so far."""

import math
from typing import NamedTuple

import numpy as np

from adgrove.allocation.kinds import QueryKinds
from adgrove.allocation.stream import CLOSING_CLICKS
from adgrove.budgets.pacing.paced import (
    FIRST_PLAN_QUERIES,
    Forecast,
    adopt_plan,
    allowances,
    forecast,
    relied_on,
)
from adgrove.budgets.pacing.planner import sharpened, solve_shades
from adgrove.runtime.arrays import Array, Floats, Ints
from adgrove.runtime.jit import kernel

_MAX_STEP = 0.02  # The longest wait for the next plan, as a share of the period.
_SNAPSHOT_GROWTH = 1.15  # The counts are saved each time that they have grown by this factor.
# A plan may visit this many bids, or more where it follows many queries.
_FREE_VISITS = 100_000
_VISITS_PER_QUERY = 30


@kernel
def _choose_closing_bids(
    accounts: Array, starts: Ints, bidder: Ints, worth: Floats, bid: Ints, coming: Floats
) -> None:
    """Find each advertiser's lowest bid that is charged whole and has enough queries `coming`."""
    for index in range(len(accounts)):
        accounts[index]["closing_bid"] = 0
    for kind in range(len(coming)):
        if coming[kind] < 1:
            continue
        for entry in range(starts[kind], starts[kind + 1]):
            account = accounts[bidder[entry]]
            enough = coming[kind] >= min(account["left"] / bid[entry], CLOSING_CLICKS)
            is_lowest = not 0 < account["closing_bid"] < bid[entry]
            if enough and is_lowest and worth[entry] == bid[entry]:
                account["closing_bid"] = bid[entry]


class StreamPacer:
    """Plans for a stream, and says at what count of queries or progress the next plan is due."""

    def __init__(
        self, accounts: Array, kinds: QueryKinds, weights: Floats, is_first_price: bool
    ) -> None:
        self._accounts, self._kinds, self._weights = accounts, kinds, weights
        self._is_first_price = is_first_price
        self._sharp_worth: Floats = np.zeros(0)
        self._log_shade = np.zeros(len(accounts))
        # The counts at two earlier moments. What came after the older is the recent traffic.
        self._snapshots = [_Snapshot(0, 0.0, np.zeros(0))] * 2
        self._planned_queries = 0
        self.due_queries = FIRST_PLAN_QUERIES
        self.due_progress = math.inf

    def replan(self, seen: Floats, queries: int, progress: float, timed: bool) -> None:
        """Plan after `queries` queries, `progress` of the way through a period of time or count.

        `seen` counts them by kind.
        """
        # Kinds that a batch has numbered ahead of their turn must not change the plan.
        seen = np.trim_zeros(seen, "b")
        step = min(_MAX_STEP, max((1 - progress) / 10, _MAX_STEP / 10))
        fresh, self._planned_queries = queries - self._planned_queries, queries
        self.due_queries, self.due_progress = 2 * queries, progress + step
        if queries >= _SNAPSHOT_GROWTH * self._snapshots[1].queries:
            self._snapshots = [self._snapshots[1], _Snapshot(queries, progress, seen.copy())]
        older = self._snapshots[0]
        if progress <= older.progress or not seen.any():
            return
        pace = min(queries / progress, (queries - older.queries) / (progress - older.progress))
        pace *= float(relied_on(progress)) if timed else 1
        recent = seen - np.pad(older.seen, (0, len(seen) - len(older.seen)))
        expected = forecast(seen, recent, pace * seen.sum() / queries)
        visits = _FREE_VISITS + _VISITS_PER_QUERY * fresh
        rounds = min(max(visits // (int(self._kinds.demand.starts[len(seen)]) + 1), 4), 30)
        self._solve(expected, progress, rounds, min(step, progress))

    def _solve(self, expected: Forecast, progress: float, rounds: int, step: float) -> None:
        demand = self._kinds.demand
        if len(self._sharp_worth) != len(demand.worth):
            self._sharp_worth = sharpened(demand.starts, demand.worth)
        clocks = np.full(len(self._accounts), progress)
        allowance = allowances(self._accounts, clocks)
        spend = solve_shades(
            *demand,
            self._sharp_worth,
            expected.traffic,
            self._weights,
            allowance,
            self._log_shade,
            rounds,
        )
        pace = np.minimum(spend, allowance)
        adopt_plan(self._accounts, self._log_shade, pace, clocks, expected.trust, step)
        if self._is_first_price:
            coming = expected.traffic * (1 - progress)
            _choose_closing_bids(self._accounts, *demand, self._kinds.bid_micros, coming)


class _Snapshot(NamedTuple):
    queries: int
    progress: float
    seen: Floats

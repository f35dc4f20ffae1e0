"""`paced` for live traffic, planned from a sample of recent requests.

Each sampled request is a kind of query of its own in the linear program. So one plan covers every
placement, and click rates that depend on the visitor.
"""

from collections import deque
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from adgrove.budgets.auction import ACCOUNT
from adgrove.budgets.pacing.paced import (
    FIRST_PLAN_QUERIES,
    TRUSTED,
    adopt_plan,
    allowances,
    forecast,
    relied_on,
)
from adgrove.budgets.pacing.planner import Demand, sharpened, solve_shades
from adgrove.runtime.arrays import Array, Floats, Ints

_SAMPLES = 1000
_WINDOW_S = 900
_DAY_S = 86_400
_ROUNDS = 30
_GOLDEN = (5**0.5 - 1) / 2
_VISITS = 10_000_000  # The bids that one plan may visit, over all its rounds.


class _Sampled(NamedTuple):
    time_s: float
    number: int
    query: Hashable
    rows: Ints
    worth: Floats
    weights: Sequence[float]


class LivePacer:
    def __init__(self) -> None:
        self._sample: deque[_Sampled] = deque(maxlen=_SAMPLES)
        self._requests = 0
        self._stride = 1  # One request in this many is sampled.
        self._log_shade = np.zeros(0)

    def count_requests(self, count: int) -> list[int]:
        """Count some requests, and say which of them to `record`."""
        first, stride = self._requests + 1, self._stride
        self._requests += count
        # Multiples of the golden ratio fall in step with no cycle of placements or queries.
        return [at for at in range(count) if (first + at) * _GOLDEN % 1 * stride < 1]

    def record(
        self, now_s: float, query: Hashable, rows: Ints, worth: Floats, weights: Sequence[float]
    ) -> None:
        """Keep the bidders' accounts and worths. A shift in the mix of `query` counts as drift."""
        self._sample.append(_Sampled(now_s, self._requests, query, rows, worth, weights))

    def plan(self, table: Callable[[], Array], now_s: float, workers: int) -> Array | None:
        """Return the live accounts with new corrections, or None for want of traffic."""
        sample = list(self._sample)
        fresh = sum(request.time_s > now_s - _WINDOW_S for request in sample)
        sample = sample[-max(fresh, _SAMPLES // 4) :]
        if len(sample) < FIRST_PLAN_QUERIES:
            return None
        if sample[0].time_s > now_s:  # The clock went back, so the sample tells no rate.
            self._sample.clear()
            self._stride = 1
            return None
        per_s = (self._requests - sample[0].number) / max(now_s - sample[0].time_s, 1e-3)
        self._stride = max(1, int(per_s * _WINDOW_S / _SAMPLES))
        # Copied after the sample, so that it has a row for every sampled bidder.
        live, demand = table().copy(), _demand(sample)
        accounts = live[list(ACCOUNT.names or ())].astype(ACCOUNT)
        accounts["left"] = np.maximum(live["left"] - live["held"] - live["held_elsewhere"], 0)
        length_s = np.maximum(live["day_end_s"] - live["day_start_s"], 1)
        progress = np.clip((now_s - live["day_start_s"]) / length_s, 0, 1)
        allowance = allowances(accounts, progress) * _DAY_S / length_s * live["active"]
        allowance /= relied_on(progress)
        # An `asap` advertiser gets no limit, and nor does one with few bids in the sample.
        unplanned = np.bincount(demand.advertiser, minlength=len(live)) < FIRST_PLAN_QUERIES
        allowance[(allowance > 0) & (unplanned | (live["asap"] == 1))] = np.inf
        self._log_shade = np.append(self._log_shade, np.zeros(len(live) - len(self._log_shade)))
        solve_shades(
            *demand,
            sharpened(demand.starts, demand.worth),
            np.full(len(sample), per_s * workers * _DAY_S / len(sample)),
            _mean_weights(sample),
            allowance,
            self._log_shade,
            min(max(_VISITS // (len(demand.worth) + 1), 4), _ROUNDS),
        )
        trust = _trust(sample)
        adopt_plan(accounts, self._log_shade, np.zeros(len(live)), progress, trust, 0.0)
        accounts["correction"][unplanned] = 1
        # Exploration and control draws heed shades little, so any budget can outrun its schedule.
        accounts["throttled"] = ~unplanned & (trust > TRUSTED)
        return accounts


def _demand(sample: list[_Sampled]) -> Demand:
    return Demand(
        np.append(0, np.cumsum([len(request.rows) for request in sample])),
        np.concatenate([request.rows for request in sample]),
        np.concatenate([request.worth for request in sample]),
    )


def _mean_weights(sample: list[_Sampled]) -> Floats:
    slots = np.concatenate([np.arange(len(request.weights)) for request in sample])
    weights = [weight for request in sample for weight in request.weights]
    return np.bincount(slots, weights) / len(sample)


def _trust(sample: list[_Sampled]) -> float:
    numbers: dict[Hashable, int] = {}
    queries = [numbers.setdefault(request.query, len(numbers)) for request in sample]
    recent = np.bincount(queries[-len(queries) // 4 :], minlength=len(numbers))
    return forecast(np.bincount(queries).astype(np.float64), recent.astype(np.float64), 1).trust

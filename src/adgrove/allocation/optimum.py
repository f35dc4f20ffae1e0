"""An upper bound on any rule's expected revenue, from the linear program that knows all queries.

Any shades from 0 to 1 give a bound, by duality. So the figure is computed from the shades, and is
a true bound however roughly they were found. The program's own duals give the least one.
"""

from typing import NamedTuple

import numpy as np

from adgrove.allocation.bids import Bids
from adgrove.allocation.stream import NOBODY
from adgrove.budgets.auction import Auction
from adgrove.budgets.pacing.planner import UNWANTED, Demand, sharpened, solve_shades
from adgrove.runtime.arrays import Floats, Ints

# HiGHS takes up to a second at this size, and its time grows faster than the program does.
_MAX_EXACT_VARIABLES = 30_000
_TIME_LIMIT_S = 20
_ROUGH_ROUNDS = 150


class Bound(NamedTuple):
    micros: int
    exact: bool  # False for a looser bound, where solving the program would take too long.


def upper_bound(
    bids: Bids, kinds: Ints, auction: Auction, slots: int, repeats: Floats | None = None
) -> Bound:
    """Bound the revenue from a stream of queries, given by their kinds, each with its `repeats`."""
    bids = bids.playable(auction.least_bid_micros)
    demand, kind, weights = bids.demand, bids.kind, np.array(auction.weights(slots))
    traffic = np.bincount(kinds - NOBODY, repeats, len(bids.starts))[1:].astype(float)
    budgets = bids.budget_micros.astype(np.float64)
    exact = _exact_shades(demand, kind, budgets, traffic, weights)
    candidates = [exact] if exact is not None else _rough_shades(demand, budgets, traffic, weights)
    least = min(_dual(demand, kind, budgets, traffic, weights, shades) for shades in candidates)
    return Bound(round(least), exact is not None)


def _dual(
    demand: Demand, kind: Ints, budgets: Floats, traffic: Floats, weights: Floats, shades: Floats
) -> float:
    """Return the budgets' worth, plus what the best shaded bids on each query would pay."""
    scores = demand.worth * shades[demand.advertiser]
    ranked = scores[np.lexsort((-scores, kind))]
    slot = np.minimum(np.arange(len(kind)) - demand.starts[kind], len(weights))
    shown = ranked * np.append(weights, 0)[slot] * traffic[kind]
    return float((budgets * (1 - shades)).sum() + shown.sum())


def _exact_shades(
    demand: Demand, kind: Ints, budgets: Floats, traffic: Floats, weights: Floats
) -> Floats | None:
    """Solve for how often each bid is among the top j, for each j after which the weight drops."""
    drops = -np.diff(weights, append=0)
    (levels,) = np.nonzero(drops)
    (asked,) = np.nonzero(traffic[kind] * demand.worth)
    if not len(asked):
        return np.ones(len(budgets))
    if len(asked) * len(levels) > _MAX_EXACT_VARIABLES:
        return None
    from scipy import optimize, sparse

    bid, level = np.tile(asked, len(levels)), np.repeat(levels, len(asked))
    unit = demand.worth[asked].mean()  # HiGHS has absolute tolerances.
    revenue = demand.worth[bid] * drops[level] / unit
    groups, group = np.unique(kind[bid] * len(weights) + level, return_inverse=True)
    rows = np.concatenate([demand.advertiser[bid], len(budgets) + group])
    limits = traffic[groups // len(weights)] * (groups % len(weights) + 1)
    solution = optimize.linprog(  # type: ignore[call-overload]  # The stubs lack sparse input.
        -revenue,
        A_ub=sparse.coo_array(
            (np.append(revenue, np.ones(len(bid))), (rows, np.tile(np.arange(len(bid)), 2)))
        ),
        b_ub=np.append(budgets / unit, limits),
        bounds=np.column_stack([np.zeros(len(bid)), traffic[kind[bid]]]),
        method="highs-ipm",
        options={"time_limit": _TIME_LIMIT_S},
    )
    if not solution.success:
        return None
    return np.asarray(np.clip(1 + solution.ineqlin.marginals[: len(budgets)], 0, 1))


def _rough_shades(
    demand: Demand, budgets: Floats, traffic: Floats, weights: Floats
) -> list[Floats]:
    log_shade = np.zeros(len(budgets))
    sharp_worth = sharpened(demand.starts, demand.worth)
    solve_shades(*demand, sharp_worth, traffic, weights, budgets, log_shade, _ROUGH_ROUNDS)
    shades = np.exp(log_shade)
    return [np.where(shades < UNWANTED, 0, shades), np.ones(len(budgets))]

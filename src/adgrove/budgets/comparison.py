"""The AdWords problem on a whole stream: each rule's revenue beside the offline optimum."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from adgrove.budgets.allocator import ALGORITHMS, Allocator
from adgrove.budgets.bid_file import as_bids
from adgrove.budgets.bids import Bids
from adgrove.budgets.optimum import upper_bound
from adgrove.budgets.query_file import Queries, read_queries
from adgrove.budgets.rules import Auction
from adgrove.budgets.stream import ADVERTISER, COST, NOBODY, PRICE
from adgrove.display import Displayed
from adgrove.errors import AdgroveError
from adgrove.money import MICROS, format_micros
from adgrove.runtime.arrays import Floats, Ints
from adgrove.runtime.progress import tracked
from adgrove.tables import Source

_CHECKPOINTS = 48
_SLOTS_AT_ONCE = 1 << 16
_log = logging.getLogger("adgrove")


@dataclass(frozen=True, eq=False)
class RuleResult:
    revenue_micros: int
    ratio: float  # To the optimum.
    ads: int
    unfilled: int  # Queries that showed no ad.
    spend_micros: Ints  # By advertiser.
    revenue_over_time_micros: list[int]  # So far, at each of the comparison's `times`.
    assignments: pl.DataFrame | None

    @property
    def revenue(self) -> float:
        return self.revenue_micros / MICROS


@dataclass(frozen=True, eq=False)
class Allocation(Displayed):
    queries: int
    without_bidder: int
    advertisers: list[str]
    budget_micros: Ints
    optimum_micros: int  # An upper bound on any rule's expected revenue.
    optimum_exact: bool  # False where a cheaper, looser bound stands in for the linear program.
    times: list[float]  # Shares of the period.
    algorithms: dict[str, RuleResult]

    @property
    def optimum(self) -> float:
        return self.optimum_micros / MICROS

    def to_dict(self) -> dict[str, Any]:
        return {
            "queries": self.queries,
            "without_bidder": self.without_bidder,
            "optimum": self.optimum,
            "optimum_kind": "linear_program" if self.optimum_exact else "cheaper_bound",
            "budgets": self._by_advertiser(self.budget_micros),
            "times": self.times,
            "algorithms": {
                name: {
                    "revenue": result.revenue,
                    "ratio": result.ratio,
                    "ads": result.ads,
                    "unfilled": result.unfilled,
                    "spend": self._by_advertiser(result.spend_micros),
                    "revenue_over_time": [at / MICROS for at in result.revenue_over_time_micros],
                }
                for name, result in self.algorithms.items()
            },
        }

    def _by_advertiser(self, micros: Ints) -> dict[str, float]:
        return dict(zip(self.advertisers, (micros / MICROS).tolist(), strict=True))


def allocate(
    bids: Bids | Source,
    queries: Queries | Source | Iterable[str],
    algorithms: str | Sequence[str] = tuple(ALGORITHMS),
    *,
    slots: int = 1,
    horizon: int | None = None,
    period_s: float | None = None,
    auction: Auction | None = None,
    draw_clicks: bool = False,
    assignments: bool = False,
    seed: int | None = 0,
) -> Allocation:
    """Run each rule over the queries, and compare it with the offline optimum.

    The budgets are for one period. If the queries have times, it starts at the first and lasts
    `period_s`, or until the last. Otherwise it is `horizon` queries long, or as long as the stream.
    """
    bids = as_bids(bids)
    queries = queries if isinstance(queries, Queries) else read_queries(queries)
    auction = auction or Auction()
    allocators = {
        name: Allocator(
            bids,
            name,
            horizon=len(queries.places) if horizon is None else horizon,
            slots=slots,
            auction=auction,
            draw_clicks=draw_clicks,
            seed=seed,
        )
        for name in ([algorithms] if isinstance(algorithms, str) else algorithms)
    }
    keywords = bids.numbered(queries.texts)[queries.places]
    clock = _clock(queries, horizon, period_s)
    if "paced" in allocators and (horizon or period_s) and clock[-1] < 0.85:
        _log.info(f"The queries end {clock[-1]:.0%} into the period: paced saves for the rest.")
    without_bidder = _count_without_bidder(queries, keywords)
    bound = upper_bound(bids, keywords, auction, slots)
    if not bound.exact:
        _log.info("The linear program would take too long, so the optimum is a cheaper bound.")
    times = np.linspace(0, max(1.0, clock[-1]), _CHECKPOINTS + 1)
    stops = [*clock.searchsorted(times[:-1]).tolist(), len(keywords)]
    results = {}
    for name, allocator in tracked(allocators.items(), "Allocating", len(allocators)):
        run = _Run(allocator, slots, keep=assignments)
        run.serve(keywords, clock if _is_timed(queries, period_s) else None, stops)
        table = _assignments(np.concatenate(run.shown), bids, queries) if assignments else None
        results[name] = run.result(bound.micros, table)
    return Allocation(
        len(keywords),
        without_bidder,
        bids.advertisers,
        bids.budget_micros,
        *bound,
        times.tolist(),
        results,
    )


def _count_without_bidder(queries: Queries, keywords: Ints) -> int:
    unwanted = keywords == NOBODY
    count = int(np.count_nonzero(unwanted))
    if 2 * count > len(keywords):  # More likely a misread file than a real stream.
        example = queries.texts[queries.places[unwanted.argmax()]][:60]
        _log.info(f"Nobody bids on {count:,} of {len(keywords):,} queries, such as {example!r}.")
    return count


def _is_timed(queries: Queries, period_s: float | None) -> bool:
    return queries.seconds is not None and bool(period_s or queries.seconds[-1])


def _clock(queries: Queries, horizon: int | None, period_s: float | None) -> Floats:
    """Return the share of the period that has passed at each query."""
    if period_s is not None and not 0 < period_s < np.inf:
        raise AdgroveError("The period must be longer than 0.")
    if queries.seconds is not None and _is_timed(queries, period_s):
        if horizon is not None:
            _log.info("The queries have times, so the clock follows them and not the horizon.")
        return queries.seconds / (period_s or float(queries.seconds[-1]))
    if period_s is not None:
        raise AdgroveError("A period in time needs queries with a time column. Give --horizon.")
    return np.arange(len(queries.places)) / (horizon or len(queries.places))


class _Run:
    """Serves a stream in pieces, so that memory does not grow with it."""

    def __init__(self, allocator: Allocator, slots: int, keep: bool) -> None:
        self._allocator, self._piece, self._keep = allocator, _SLOTS_AT_ONCE // slots, keep
        self._ads = self._unfilled = 0
        self._revenue_micros = [0]
        self.shown: list[Ints] = []

    def serve(self, keywords: Ints, clock: Floats | None, stops: list[int]) -> None:
        for stop in stops[1:]:
            while (start := self._allocator.queries) < stop:
                piece = slice(start, min(start + self._piece, stop))
                progress = None if clock is None else clock[piece]
                shown = self._allocator.assign_numbered(keywords[piece], progress)
                filled = shown[:, :, ADVERTISER] != NOBODY
                self._ads += int(np.count_nonzero(filled))
                self._unfilled += len(shown) - int(np.count_nonzero(filled[:, 0]))
                if self._keep:
                    self.shown.append(shown)
            self._revenue_micros.append(self._allocator.revenue_micros)

    def result(self, optimum_micros: int, assignments: pl.DataFrame | None) -> RuleResult:
        revenue = self._revenue_micros[-1]
        return RuleResult(
            revenue,
            revenue / optimum_micros if optimum_micros else 1.0,
            self._ads,
            self._unfilled,
            self._allocator.spend_micros,
            self._revenue_micros,
            assignments,
        )


def _assignments(shown: Ints, bids: Bids, queries: Queries) -> pl.DataFrame:
    """Return a row for each query and slot, with a `cost` too where that is not the price."""
    flat = shown.reshape(-1, shown.shape[2])
    columns = {
        "query": _texts(queries.texts, queries.places.repeat(shown.shape[1])),
        "advertiser": _texts([None, *bids.advertisers], flat[:, ADVERTISER] - NOBODY),
        "price": _amounts(flat[:, PRICE]),
    }
    if (flat[:, PRICE] != flat[:, COST]).any():
        columns["cost"] = _amounts(flat[:, COST])
    return pl.DataFrame(columns)


def _texts(texts: Sequence[str | None], places: Ints) -> pl.Series:
    return pl.Series(texts, dtype=pl.String).gather(places)


def _amounts(micros: Ints) -> pl.Series:
    values = pl.Series(micros)
    distinct = values.unique()
    return values.replace_strict(distinct, [format_micros(amount) for amount in distinct])

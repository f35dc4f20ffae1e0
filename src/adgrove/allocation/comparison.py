"""The AdWords problem on a whole stream: each rule's revenue beside the offline optimum."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from adgrove.allocation.allocator import ALGORITHMS, Allocator
from adgrove.allocation.assignments import Assignments
from adgrove.allocation.bids import Bids
from adgrove.allocation.counted import MOST_SERVED, Stream, stream_of
from adgrove.allocation.kinds import QueryKinds
from adgrove.allocation.optimum import upper_bound
from adgrove.allocation.readers.bid_file import as_bids
from adgrove.allocation.readers.query_file import Queries, read_queries
from adgrove.allocation.revenues import Allocation, RuleResult
from adgrove.allocation.stream import ADVERTISER, NOBODY
from adgrove.allocation.terms import period_of, terms_of_sale
from adgrove.budgets.auction import Auction
from adgrove.errors import AdgroveError
from adgrove.runtime.arrays import Floats, Ints
from adgrove.runtime.notes import gathered_notes, note
from adgrove.runtime.progress import tracked
from adgrove.tables import Source

_CHECKPOINTS = 48
_SLOTS_AT_ONCE = 1 << 16


class _Options(NamedTuple):
    """The options of `allocate`."""

    algorithms: Sequence[str]
    slots: int
    horizon: int | None
    period_s: float | None
    auction: Auction
    draw_clicks: bool
    assignments: bool
    seed: int | None


def allocate(
    bids: Bids | Source,
    queries: Queries | Source | Iterable[str],
    algorithms: str | Sequence[str] = tuple(ALGORITHMS),
    *,
    impressions: str | None = None,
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
    `impressions` names a column that says how many queries each row stands for.
    """
    bids = as_bids(bids)
    listed = queries if isinstance(queries, Queries) else read_queries(queries, None, impressions)
    names = [algorithms] if isinstance(algorithms, str) else algorithms
    options = _Options(
        names, slots, horizon, period_s, auction or Auction(), draw_clicks, assignments, seed
    )
    with gathered_notes() as notes:
        result = _compare(bids, listed, options)
    return replace(result, notes=[*bids.notes, *listed.notes, *notes])


def _compare(bids: Bids, listed: Queries, options: _Options) -> Allocation:
    stream, horizon = stream_of(listed, options.seed), options.horizon
    queries, period_s = stream.queries, options.period_s
    if stream.scale > 1:
        _announce_sample(stream, options.assignments)
        horizon = horizon and math.ceil(horizon / stream.scale)
    known = QueryKinds(bids)
    numbers, bids = known.numbered(queries.texts), known.as_bids()
    allocators = {
        name: Allocator(
            stream.bids(bids),
            name,
            horizon=len(queries.places) if horizon is None else horizon,
            slots=options.slots,
            auction=options.auction,
            draw_clicks=options.draw_clicks,
            seed=options.seed,
        )
        for name in options.algorithms
    }
    kinds = numbers[queries.places]
    clock = _clock(queries, horizon, period_s)
    if "paced" in allocators and (horizon or period_s) and clock[-1] < 0.85:
        note(f"The queries end {clock[-1]:.0%} into the period: paced saves for the rest.")
    of_rows = kinds if listed.counts is None else numbers[listed.places]
    count, without_bidder = _count_queries(listed, of_rows)
    bound = upper_bound(bids, of_rows, options.auction, options.slots, listed.counts)
    if not bound.exact:
        note("The linear program would take too long, so the optimum is a cheaper bound.")
    times = np.linspace(0, max(1.0, clock[-1]), _CHECKPOINTS + 1)
    stops = [*clock.searchsorted(times[1:-1]).tolist(), len(kinds)]
    timed_clock, results = clock if _is_timed(queries, period_s) else None, {}
    for name, allocator in tracked(allocators.items(), "Allocating", len(allocators)):
        kept = Assignments(bids.advertisers, queries) if options.assignments else None
        results[name] = _serve(allocator, kinds, timed_clock, stops, bound.micros, kept)
        if stream.scale > 1:
            results[name] = _scaled_up(results[name], stream, bids, bound.micros)
    return Allocation(
        count,
        without_bidder,
        bids.advertisers,
        bids.budget_micros,
        *bound,
        times.tolist(),
        results,
        assumptions=[
            *terms_of_sale(bids, options.auction, options.slots, options.draw_clicks),
            period_of(timed_clock is not None, period_s, options.horizon),
        ],
        notes=[],
    )


def _announce_sample(stream: Stream, assignments: bool) -> None:
    if assignments:
        raise AdgroveError(
            f"Assignments can be listed for at most {MOST_SERVED:,} counted queries."
        )
    note(
        f"The rules see one query in {stream.scale:,.1f}, with the budgets cut alike, and their "
        "results are scaled up. So they are estimates, and rough for a budget that buys few clicks."
    )


def _scaled_up(sampled: RuleResult, stream: Stream, bids: Bids, optimum_micros: int) -> RuleResult:
    spend = stream.spend(sampled.spend_micros, bids)
    revenue = int(spend.sum())
    growth = revenue / (sampled.revenue_micros or 1)
    return RuleResult(
        revenue_micros=revenue,
        ratio=revenue / optimum_micros if optimum_micros else 1.0,
        ads=round(sampled.ads * stream.scale),
        unfilled=round(sampled.unfilled * stream.scale),
        spend_micros=spend,
        revenue_over_time_micros=[round(own * growth) for own in sampled.revenue_over_time_micros],
        assignments=None,
    )


def _count_queries(queries: Queries, kinds: Ints) -> tuple[int, int]:
    """Count all the queries, and those that nobody bids on."""
    unwanted = kinds == NOBODY
    wanted, count = map(int, np.bincount(unwanted, queries.counts, 2))
    if count > wanted:  # More likely a misread file than a real stream.
        example = queries.texts[queries.places[unwanted.argmax()]][:60]
        note(f"Nobody bids on {count:,} of {wanted + count:,} queries, such as {example!r}.")
    return wanted + count, count


def _is_timed(queries: Queries, period_s: float | None) -> bool:
    return queries.seconds is not None and bool(period_s or queries.seconds[-1])


def _clock(queries: Queries, horizon: int | None, period_s: float | None) -> Floats:
    """Return the share of the period that has passed at each query."""
    if period_s is not None and not 0 < period_s < np.inf:
        raise AdgroveError("The period must be longer than 0.")
    if queries.seconds is not None and _is_timed(queries, period_s):
        if horizon is not None:
            note("The queries have times, so the clock follows them and not the horizon.")
        return queries.seconds / (period_s or float(queries.seconds[-1]))
    if period_s is not None:
        raise AdgroveError("A period in time needs queries with a time column. Give --horizon.")
    return np.arange(len(queries.places)) / (horizon or len(queries.places))


def _serve(
    allocator: Allocator,
    kinds: Ints,
    clock: Floats | None,
    stops: list[int],
    optimum_micros: int,
    assignments: Assignments | None,
) -> RuleResult:
    """Serve a stream in pieces, so that memory does not grow with it. Note the revenue at stops."""
    ads, unfilled, revenues = 0, 0, [0]
    for stop in stops:
        while (start := allocator.queries) < stop:
            piece = slice(start, min(start + _SLOTS_AT_ONCE // allocator.slots, stop))
            progress = None if clock is None else clock[piece]
            shown = allocator.assign_numbered(kinds[piece], progress)
            filled = shown[:, :, ADVERTISER] != NOBODY
            ads += int(np.count_nonzero(filled))
            unfilled += len(shown) - int(np.count_nonzero(filled[:, 0]))
            if assignments:
                assignments.add(piece, shown)
        revenues.append(allocator.revenue_micros)
    ratio = revenues[-1] / optimum_micros if optimum_micros else 1.0
    table = assignments.table() if assignments else None
    return RuleResult(revenues[-1], ratio, ads, unfilled, allocator.spend_micros, revenues, table)

"""One rule at work on the AdWords problem, a query at a time or a stream at once."""

from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from adgrove.allocation import stream
from adgrove.allocation.bids import Bids
from adgrove.allocation.kinds import QueryKinds
from adgrove.allocation.readers.bid_file import as_bids
from adgrove.allocation.stream import NOBODY
from adgrove.allocation.stream_pacer import StreamPacer
from adgrove.budgets.auction import ACCOUNT, FIRST_PRICE, Auction
from adgrove.errors import AdgroveError, require_known
from adgrove.money import to_decimal
from adgrove.runtime.arrays import Floats, Ints
from adgrove.tables import Source

ALGORITHMS = {
    "greedy": stream.GREEDY,
    "balance": stream.BALANCE,
    "msvv": stream.MSVV,
    "paced": stream.PACED,
}
_NO_DRAWS, _NO_CLOCK = np.empty((0, 0)), np.empty(0)


class Ad(NamedTuple):
    advertiser: str
    price: Decimal  # For a click.
    cost: Decimal  # What was charged: the expected cost, or the price if a click was drawn.


class Allocator:
    """Gives queries to advertisers as they come, and keeps the budgets.

    `paced` needs a clock. Give either `horizon`, the number of queries expected in the period, or
    with each query its `progress`, the share of the period's time that has passed.
    """

    def __init__(
        self,
        bids: Bids | Source,
        algorithm: str = "paced",
        *,
        horizon: int | None = None,
        slots: int = 1,
        auction: Auction | None = None,
        draw_clicks: bool = False,
        seed: int | None = None,
    ) -> None:
        require_known("algorithm", algorithm, ALGORITHMS)
        if horizon is not None and horizon < 1:
            raise AdgroveError(f"The horizon must be at least 1 query, not {horizon}.")
        bids, auction = as_bids(bids), auction or Auction()
        self._advertisers = bids.advertisers
        self._kinds = QueryKinds(bids, auction.least_bid_micros)
        self._rule, self._horizon = ALGORITHMS[algorithm], horizon
        self._weights = np.array(auction.weights(slots))
        self._price_floor = auction.price_floor
        self._rng = np.random.default_rng(seed) if draw_clicks else None
        self._accounts = np.zeros(len(bids.advertisers), ACCOUNT)
        self._accounts["budget"] = self._accounts["left"] = bids.budget_micros
        self._accounts["correction"] = self._accounts["shade"] = 1
        self._seen = np.zeros(len(self._kinds))  # Queries so far, by kind.
        self._pacer = None
        if self._rule == stream.PACED:
            is_first_price = self._price_floor == FIRST_PRICE
            self._pacer = StreamPacer(self._accounts, self._kinds, self._weights, is_first_price)
        self._placed_at = np.full(len(bids.advertisers), -1)
        self._progress = 0.0
        self.slots, self.queries = slots, 0

    @property
    def spend_micros(self) -> Ints:
        """Each advertiser's spend so far, in the order of the bids' advertisers."""
        return np.asarray(self._accounts["budget"] - self._accounts["left"])

    @property
    def spend(self) -> dict[str, Decimal]:
        amounts = map(to_decimal, self.spend_micros.tolist())
        return dict(zip(self._advertisers, amounts, strict=True))

    @property
    def revenue_micros(self) -> int:
        return int(self.spend_micros.sum())

    @property
    def revenue(self) -> Decimal:
        return to_decimal(self.revenue_micros)

    def assign_one(self, query: str, progress: float | None = None) -> list[Ad]:
        """Return the ads for one query, best slot first. The list is empty if nobody can pay."""
        return self.assign([query], None if progress is None else [progress])[0]

    def assign(
        self, queries: Iterable[str], progress: Iterable[float] | None = None
    ) -> list[list[Ad]]:
        """Return the ads for each query, just as `assign_one` would in turn."""
        if isinstance(queries, str):
            raise AdgroveError("assign takes a list of queries. Use assign_one for a single one.")
        kinds = self._kinds.numbered(queries)
        if len(self._kinds) > len(self._seen):
            self._seen = np.pad(self._seen, (0, len(self._kinds)))
        clock = None if progress is None else np.fromiter(progress, np.float64)
        if clock is not None and (len(clock) != len(kinds) or not (clock >= 0).all()):
            raise AdgroveError("Each query needs one progress, a number from 0 to 1.")
        names = self._advertisers
        return [
            [
                Ad(names[advertiser], to_decimal(price), to_decimal(cost))
                for advertiser, price, cost in slots
                if advertiser != NOBODY
            ]
            for slots in self.assign_numbered(kinds, clock).tolist()
        ]

    def assign_numbered(self, kinds: Ints, progress: Floats | None = None) -> Ints:
        """Serve queries given by kind. Return queries x slots x (advertiser, price, cost)."""
        shown = np.empty((len(kinds), len(self._weights), 3), np.int64)
        if self._pacer is None:
            self._serve(kinds, _NO_CLOCK, shown)
            return shown
        pacer, clock, done = self._pacer, self._clock(len(kinds), progress), 0
        while done < len(kinds):
            if self.queries >= pacer.due_queries or clock[done] >= pacer.due_progress:
                pacer.replan(self._seen, self.queries, float(clock[done]), progress is not None)
            stop = min(
                done + pacer.due_queries - self.queries, int(clock.searchsorted(pacer.due_progress))
            )
            self._serve(kinds[done:stop], clock[done:stop], shown[done:stop])
            done = stop
        return shown

    def _clock(self, queries: int, progress: Floats | None) -> Floats:
        if progress is not None:
            clock = np.maximum.accumulate(np.clip(progress, self._progress, 1.0))
            self._progress = float(clock[-1]) if queries else self._progress
            return np.asarray(clock)
        if self._horizon is None:
            raise AdgroveError(
                "paced needs a clock. Give horizon=, the number of queries in the period, or "
                "each query's progress= through it."
            )
        return np.minimum(np.arange(self.queries, self.queries + queries) / self._horizon, 1.0)

    def _serve(self, kinds: Ints, clock: Floats, shown: Ints) -> None:
        stream.serve(
            *self._kinds.demand,
            self._kinds.bid_micros,
            self._kinds.click_rate,
            self._accounts,
            self._rule,
            self._weights,
            self._price_floor,
            kinds,
            clock,
            self._rng.random(shown.shape[:2]) if self._rng else _NO_DRAWS,
            self._seen,
            self._placed_at,
            self.queries,
            shown,
        )
        self.queries += len(kinds)

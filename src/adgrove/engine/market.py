"""The one decision pipeline:

    eligible -> predict -> budget-aware score -> probabilities -> draw -> price -> hold

It does no I/O, and is handed its clock and its randomness. Nothing vetoes an offer after the draw,
so each logged probability is the true one.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from adgrove.budgets import delivery
from adgrove.budgets.accounts import Accounts, Advertiser
from adgrove.budgets.auction import Auction
from adgrove.budgets.keywords import keyword_key
from adgrove.budgets.offer_book import Offer, OfferBook
from adgrove.budgets.pacing.paced import FIRST_PLAN_QUERIES
from adgrove.engine.offer_list import OfferList
from adgrove.engine.policy import Policy
from adgrove.errors import AdgroveError
from adgrove.explore import draw_one
from adgrove.features.request import Drift
from adgrove.runtime.arrays import Bools, Floats, Ints

QUERY = "query"  # The context's name for the query, by which click rates are learned.


class Shown(NamedTuple):
    offer: str
    slot: int  # From 0.
    probability: float  # Given the earlier slots.
    price_micros: int  # For a click.
    advertiser: str | None
    date: str | None  # The advertiser's day, which a click is billed to.
    hold_micros: int
    rate: float  # The predicted reward, before the position's weight.
    position_weight: float
    eligible: Bools  # Which of the book's offers were in this slot's draw.


class Score(NamedTuple):
    """How an offer stood for the first slot."""

    rate: float
    bid_micros: int
    score: float  # Rate x bid x budget shade, or the rate for a house offer. 0 if not in the draw.
    probability: float


class Decision(NamedTuple):
    context: Mapping[str, Any]  # As the model saw it.
    shown: list[Shown]
    lost: dict[str, str] | None = None  # With `explain`: each offer's `delivery.STANDINGS`.
    scores: dict[str, Score] | None = None


class Estimate(NamedTuple):
    """What the model expects of each of the book's offers, for one request."""

    context: Mapping[str, Any]  # With the query.
    key: str | None  # The query's `keyword_key`.
    mean: Floats
    spread: Floats


class Market:
    """One placement's offers, policy and auction. Build a new one when the offers change."""

    def __init__(self, book: OfferBook, policy: Policy, auction: Auction | None = None) -> None:
        self.book, self.policy, self.auction = book, policy, auction or Auction()
        known = OfferList(policy.offers)
        places = [known.place(name) for name in book.ids]
        same_order = places == list(range(len(known.names)))
        self._columns = slice(None) if same_order else np.array(places, np.intp)
        self._least_bid, self._price_floor = self.auction.least_bid_micros, self.auction.price_floor
        self._weights: dict[int, list[float]] = {}

    def decide(
        self,
        context: Mapping[str, Any],
        now_s: float,
        rng: np.random.Generator,
        *,
        query: str | None = None,
        slots: int = 1,
        eligible: Iterable[str] | None = None,
        control: bool = False,
        explain: bool = False,
        drift: Drift | None = None,
        hold: bool = True,
    ) -> Decision:
        """Fill up to `slots` slots, paid offers first, and hold each ad's expected cost.

        `control` draws uniformly from the same offers. `drift` goes to `Policy.estimate_one`.
        Without `hold` this is a trial, which leaves the holds and the pacing as they were.
        """
        return self.decide_on(
            self.estimate(context, query, drift),
            now_s,
            rng,
            slots=slots,
            eligible=eligible,
            control=control,
            explain=explain,
            hold=hold,
        )

    def estimate(
        self, context: Mapping[str, Any], query: str | None, drift: Drift | None
    ) -> Estimate:
        """The first half of `decide`. No budget affects it, so it can be done ahead."""
        context, key = _with_query(context, query)
        mean, spread = self.policy.estimate_one(context, drift)
        return Estimate(context, key, mean[self._columns], spread[self._columns])

    def estimate_each(
        self, requests: Sequence[tuple[Mapping[str, Any], str | None]], drift: Drift | None
    ) -> list[Estimate]:
        """Like `estimate`, for several pairs of a context and a query, in less time."""
        contexts, keys = zip(*(_with_query(*request) for request in requests), strict=True)
        means, spreads = (
            np.ascontiguousarray(table[:, self._columns])
            for table in self.policy.estimate_each(contexts, drift)
        )
        return list(map(Estimate, contexts, keys, means, spreads))

    def decide_on(
        self,
        estimate: Estimate,
        now_s: float,
        rng: np.random.Generator,
        *,
        slots: int,
        eligible: Iterable[str] | None,
        control: bool,
        explain: bool,
        hold: bool,
    ) -> Decision:
        """The second half of `decide`."""
        context, key, mean, spread = estimate
        book, accounts = self.book, self.book.accounts
        weights = self._weights.get(slots) or self._weights.setdefault(
            slots, self.auction.weights(slots)
        )
        bids, allowed = book.bids_on(key), book.allowed(eligible)
        untried = self.policy.untried[self._columns]

        accounts.advance(now_s)
        table = accounts.table if hold else accounts.table.copy()
        count = len(bids)
        standing, worth = np.empty(count, np.uint8), np.empty(count)
        delivery.admit(table, book.rows, bids, allowed, self._least_bid, float(now_s), standing)
        if hold and book.has_paid and accounts.pacer.count_request():
            bidders = delivery.bidders(book.rows, bids, allowed, self._least_bid, mean)
            accounts.pacer.record(now_s, key, *bidders, weights)

        shown: list[Shown] = []
        scores = self._scores(mean, bids, np.zeros(count), np.zeros(count)) if explain else None
        for slot, weight in enumerate(weights):
            drawn = np.empty(count, np.bool_)
            rivals = delivery.contenders(table, book.rows, bids, standing, drawn, worth)
            if not rivals:
                break
            if control:
                chances: Floats = drawn / rivals
            else:
                chances = self.policy.explorer.probabilities(mean, spread, worth, drawn, untried)
            if explain and not slot:
                scores = self._scores(mean, bids, worth * drawn, chances)
            winner = draw_one(chances, rng)
            price, held = delivery.settle(
                table, book.rows, bids, mean, standing, winner, weight, self._price_floor
            )
            advertiser = book.advertisers[winner]
            date = None if advertiser is None else accounts.days[book.rows.item(winner)].date
            chance, rate = chances.item(winner), mean.item(winner)
            offer = book.ids[winner]
            shown.append(
                Shown(offer, slot, chance, price, advertiser, date, held, rate, weight, drawn)
            )
        return Decision(context, shown, self._reasons(standing, shown) if explain else None, scores)

    def _scores(self, mean: Floats, bids: Ints, worth: Floats, chances: Floats) -> dict[str, Score]:
        columns = (column.tolist() for column in (mean, bids, mean * worth, chances))
        return dict(zip(self.book.ids, map(Score, *columns), strict=True))

    def _reasons(self, standing: Ints, shown: list[Shown]) -> dict[str, str]:
        if shown:  # A house offer that reached the last draw lost like any other.
            standing[shown[-1].eligible & (standing == delivery.FREE)] = delivery.PAID
        return {
            offer: delivery.STANDINGS[code]
            for offer, code in zip(self.book.ids, standing.tolist(), strict=True)
            if code != delivery.SHOWN
        }


def _with_query(
    context: Mapping[str, Any], query: str | None
) -> tuple[Mapping[str, Any], str | None]:
    key = None if query is None else keyword_key(query)
    try:
        return {**context, QUERY: key} if key else context, key
    except TypeError:
        raise AdgroveError(f"A context is a dict, not {type(context).__name__}.") from None


def warm_up() -> None:
    """Load the kernels of decisions and plans, so that no request waits for them."""
    accounts, rng = Accounts(), np.random.default_rng(0)
    accounts.put(Advertiser("a", 1), 0.0)
    market = Market(OfferBook([Offer("o", "a", 1)], accounts), Policy(["o"]))
    for _ in range(FIRST_PLAN_QUERIES):
        market.decide({}, 0.0, rng)
    market.estimate_each([({}, None)], None)
    accounts.replan(1.0)

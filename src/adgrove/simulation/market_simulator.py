"""A simulated ad market, served by the live pipeline.

The pipeline knows the bids and the daily budgets, but not the click rates. Clicks arrive late, a
ledger bills them, and the policy learns from the ads whose click window has closed.
"""

import heapq
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from adgrove.allocation.bids import Bids
from adgrove.allocation.kinds import QueryKinds
from adgrove.allocation.optimum import upper_bound
from adgrove.allocation.readers.bid_file import as_bids
from adgrove.budgets.accounts import Accounts, AdvertiserTerms
from adgrove.budgets.auction import Auction
from adgrove.budgets.keywords.syntax import bid_keyword
from adgrove.engine.decision import QUERY, Request
from adgrove.engine.market import Market
from adgrove.engine.offer_book import Listing, OfferBook
from adgrove.engine.policy import Policy
from adgrove.errors import AdgroveError
from adgrove.money import MICROS
from adgrove.runtime.arrays import Floats, Ints
from adgrove.runtime.progress import tracked
from adgrove.simulation.market_instances import random_instance, zipf_stream
from adgrove.simulation.market_ledger import DAY_S, HOUR_S, MarketResult, SimulatedLedger
from adgrove.tables import Source

MAX_ADVERTISERS = 1000
MAX_DAYS = 366
MAX_VISITORS = 20_000_000
# Quiet at night and busiest in the afternoon.
USUAL_TRAFFIC = tuple(1 - 0.6 * math.cos((hour - 3) * math.tau / 24) for hour in range(24))

_WINDOW_DELAYS = 10
_REPLAN_S, _REPLAN_VISITORS = 300, 50
_FIRST_LESSON, _LESSON_GROWTH = 200, 0.3


def simulate_market(
    bids: Bids | Source | None = None,
    *,
    days: int = 2,
    visitors: int = 50_000,
    traffic: Sequence[float] = USUAL_TRAFFIC,
    click_delay_s: float = 60.0,
    pacing: str = "even",
    slots: int = 1,
    auction: Auction | None = None,
    model: str = "auto",
    explore: str = "auto",
    seed: int = 0,
) -> MarketResult:
    """Serve `visitors` simulated queries a day, spread over 24 hours in proportion to `traffic`.

    `bids` gives the daily budgets and the true click rates, and is made up if it is left out.
    The queries are the keywords' own words, asked for by Zipf's law, the first most often.
    """
    rng, auction = np.random.default_rng(seed), auction or Auction()
    _check(days, visitors, traffic, click_delay_s)
    if bids is None:
        bids = _made_up_bids(visitors, rng)
    bids = as_bids(bids)
    if len(bids.advertisers) > MAX_ADVERTISERS:
        raise AdgroveError(
            f"The simulator takes at most {MAX_ADVERTISERS:,} advertisers, "
            f"not {len(bids.advertisers):,}."
        )
    policy = Policy(bids.advertisers, model=model, explore=explore, seed=seed)
    queries = list(dict.fromkeys(bid_keyword(text).spelling for text in bids.keywords))
    known = QueryKinds(bids)
    kinds, bids = known.numbered(queries), known.as_bids()
    world = _World(bids, policy, auction, pacing, days, slots, click_delay_s, rng)
    optimum_micros = 0
    for day in range(days):
        times_s, asked = _visits(day, visitors, traffic, len(queries), rng)
        optimum_micros += upper_bound(bids, kinds[asked], auction, slots).micros
        hours = np.array_split(np.arange(visitors), 24)
        for part in tracked(hours, f"Day {day + 1}", len(hours)):
            for now_s, query in zip(times_s[part].tolist(), asked[part].tolist(), strict=True):
                world.visit(now_s, queries[query], kinds.item(query))
    world.deliver_clicks(math.inf)
    return world.ledger.result(days * visitors, optimum_micros)


def _check(days: int, visitors: int, traffic: Sequence[float], click_delay_s: float) -> None:
    if not (1 <= days <= MAX_DAYS and 1 <= days * visitors <= MAX_VISITORS):
        raise AdgroveError(
            f"The simulator takes 1 to {MAX_DAYS} days, and 1 to {MAX_VISITORS:,} visitors in all."
        )
    if len(traffic) != 24 or min(traffic) < 0 or not 0 < sum(traffic) < math.inf:
        raise AdgroveError("The traffic needs 24 weights, one for each hour, and none negative.")
    if not 0 <= click_delay_s <= DAY_S:
        raise AdgroveError(f"The click delay must be from 0 to {DAY_S:,} seconds.")


def _made_up_bids(visitors: int, rng: np.random.Generator) -> Bids:
    """Return a market in which some budgets bind and others don't."""
    bids, _ = random_instance(
        advertisers=8, keywords=12, queries=visitors, bidders=5, seed=int(rng.integers(2**31))
    )
    rates = rng.uniform(0.01, 0.12, len(bids.click_rate))
    budgets = np.ceil(bids.budget_micros * 0.08 / MICROS).astype(np.int64) * MICROS
    return replace(bids, click_rate=rates, budget_micros=budgets)


def _market(bids: Bids, policy: Policy, auction: Auction, pacing: str) -> Market:
    accounts = Accounts()
    for name, budget in zip(bids.advertisers, bids.budget_micros.tolist(), strict=True):
        accounts.put(AdvertiserTerms(name, budget, pacing=pacing), 0.0)
    named = zip(bids.advertisers, bids.keywords_by_advertiser(), strict=True)
    offers = [Listing(name, name, 0, own) for name, own in named]
    return Market(OfferBook(offers, accounts, auction), policy)


def _visits(
    day: int, visitors: int, traffic: Sequence[float], queries: int, rng: np.random.Generator
) -> tuple[Floats, Ints]:
    hours = rng.choice(24, visitors, p=np.divide(traffic, sum(traffic))) + rng.random(visitors)
    return day * DAY_S + np.sort(hours) * HOUR_S, zipf_stream(queries, visitors, rng)


@dataclass(slots=True)
class _Lesson:
    time_s: float
    query: str
    offer: str
    probability: float
    clicked: bool


class _World:
    """What lies outside the pipeline: visitors, their clicks, the ledger and the retraining."""

    def __init__(
        self,
        bids: Bids,
        policy: Policy,
        auction: Auction,
        pacing: str,
        days: int,
        slots: int,
        click_delay_s: float,
        rng: np.random.Generator,
    ) -> None:
        self.ledger = SimulatedLedger(bids.advertisers, bids.budget_micros, days)
        self._policy, self._market = policy, _market(bids, policy, auction, pacing)
        self._accounts, self._slots = self._market.book.accounts, slots
        self._delay_s, self._rng = click_delay_s, rng
        self._numbers = {name: number for number, name in enumerate(bids.advertisers)}
        pairs = zip(bids.kind.tolist(), bids.advertiser.tolist(), strict=True)
        self._true_rates = dict(zip(pairs, bids.click_rate.tolist(), strict=True))
        self._clicks: list[tuple[float, float, str, str, int]] = []
        self._lessons: deque[_Lesson] = deque()
        self._learned = self._unplanned = 0
        self._planned_at_s = 0.0

    def visit(self, now_s: float, query: str, kind: int) -> None:
        self.deliver_clicks(now_s)
        self._keep_up(now_s)
        request = Request(query=query, slots=self._slots)
        for slot, ad in enumerate(self._market.decide(request, now_s, self._rng).shown):
            self.ledger.ads += 1
            chance = self._true_rates[kind, self._numbers[ad.offer]] * ad.position_weight
            if clicked := self._rng.random() < chance:
                delay_s = self._delay_s * min(self._rng.exponential(), _WINDOW_DELAYS)
                click = (now_s + delay_s, now_s, ad.offer, ad.date or "", ad.price_micros)
                heapq.heappush(self._clicks, click)
            if slot == 0:
                self._lessons.append(_Lesson(now_s, query, ad.offer, ad.probability, clicked))

    def deliver_clicks(self, until_s: float) -> None:
        while self._clicks and self._clicks[0][0] <= until_s:
            clicked_s, shown_s, name, date, price = heapq.heappop(self._clicks)
            billed = self.ledger.bill(self._numbers[name], shown_s, price)
            self._accounts.set_billed(name, date, billed)
            self._accounts.note_click_delay(clicked_s - shown_s)

    def _keep_up(self, now_s: float) -> None:
        """Do what a service does in the background."""
        self._unplanned += 1
        if self._unplanned >= _REPLAN_VISITORS and now_s - self._planned_at_s >= _REPLAN_S:
            self._accounts.replan(now_s)
            self._unplanned, self._planned_at_s = 0, now_s
        due = max(_FIRST_LESSON, int(self._learned * _LESSON_GROWTH))
        closed_s = now_s - _WINDOW_DELAYS * self._delay_s
        if len(self._lessons) >= due and self._lessons[due - 1].time_s <= closed_s:
            lessons = [self._lessons.popleft() for _ in range(due)]
            self._policy.learn(
                pl.DataFrame({QUERY: [lesson.query for lesson in lessons]}),
                [lesson.offer for lesson in lessons],
                [int(lesson.clicked) for lesson in lessons],
                [lesson.probability for lesson in lessons],
            )
            self._market.use(self._policy, self._policy.explorer)
            self._learned += due

"""The one decision pipeline:

    request -> candidates -> filters -> estimate -> score -> probabilities -> draw -> price -> hold

It does no I/O, and is handed its clock and its randomness. Nothing vetoes an offer after the draw,
so each logged probability is the true one.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise, starmap
from typing import Any

import numpy as np
from msgspec import structs

from adgrove.budgets.accounts import Accounts, Advertiser
from adgrove.budgets.campaign_table import Campaign
from adgrove.budgets.keywords.keys import Keywords
from adgrove.budgets.keywords.words import spelling_of
from adgrove.budgets.pacing.paced import FIRST_PLAN_QUERIES
from adgrove.engine.campaigns import filters as campaigns
from adgrove.engine.campaigns.thousands import as_click_bids
from adgrove.engine.decision import NO_TESTS, QUERY, Candidates, MarketDecision, Request
from adgrove.engine.levels import Level, Levels
from adgrove.engine.offer_book import Offer, OfferBook
from adgrove.engine.offer_list import NO_VALUES
from adgrove.engine.offer_rules import conditions, sticky
from adgrove.engine.policy import Policy
from adgrove.engine.reasons import IN_THE_RUNNING, Reason
from adgrove.engine.steps import baseline, slots
from adgrove.engine.steps.eligibility import FILTERS, named_offers
from adgrove.engine.steps.sale import Sale
from adgrove.explore import Explorer
from adgrove.features.request import Drift
from adgrove.runtime.arrays import Ints

# In a placement up to this size, `explain` also lists the offers that a request left out.
_MOST_EXPLAINED = 1_000


class Market:
    """One placement's offers and model. Change its offers through it, and not through the book."""

    def __init__(self, book: OfferBook, policy: Policy) -> None:
        self.book, self._shelf, self.levels = book, policy.shelf(), Levels()
        self._shelve(0)
        self.use(policy, policy.explorer)

    def use(self, policy: Policy, explorer: Explorer) -> None:
        """Take up a policy's present model, and the book's present settings."""
        self._shelf, self._explorer = policy.shelf(self._shelf), explorer
        self._weights: dict[int, list[float]] = {}  # By the number of slots.
        self._choose_filters()

    def change(
        self, put: Iterable[Offer] = (), removed: Iterable[tuple[str, str | None]] = ()
    ) -> None:
        """`removed` has each listing's offer and campaign."""
        first = len(self.book.ids)
        for name, campaign in removed:
            self.book.remove(name, campaign)
        for offer in put:
            self.book.put(offer)
        self._shelve(first)
        self._choose_filters()

    def put_level(self, offer: str, level: Level) -> None:
        self.levels.put(offer, self.book.listings(offer), level)

    def decide(self, request: Request, now_s: float, rng: np.random.Generator) -> MarketDecision:
        """Take one request through `candidates`, `estimate` and `draw`."""
        candidates = self.candidates(request, now_s)
        self.estimate([candidates], None)
        return self.draw(candidates, now_s, rng)

    def candidates(self, request: Request, now_s: float) -> Candidates:
        """Return the offers worth estimating. With `explain`, those ruled out stay in the list."""
        book, query = self.book, None if request.query is None else spelling_of(request.query)
        values, matches = request.values, book.matches(query)
        places: Ints | None = None
        if request.eligible is not None:
            named = named_offers(book, request)
            if request.places and len(request.places) == len(named) and not book.has_shared_offers:
                places = np.fromiter(request.places, np.int64, len(named))
            else:
                places = book.places_of(named)
            if values and len(named) < len(places):
                values = [*values, *[NO_VALUES] * (len(named) - len(values))]
                values += [values[at] for at in book.repeats_among(named)]
            if request.explain and len(book.places) <= _MOST_EXPLAINED:
                places = np.append(places, np.setdiff1d(book.every_place(), places))
            if values and len(values) < len(places):
                values = [*values, *[NO_VALUES] * (len(places) - len(values))]
        elif request.explain:
            places = book.every_place()
        passed = book.conditions.passed_tests(request.context) if book.has_conditions else NO_TESTS
        bidders = book.bidders(places, matches, passed)
        reasons = np.zeros(len(bidders.places), np.uint8)
        found = Candidates(request, query, *bidders, reasons, values, matches, passed)
        for apply in self._early_filters:
            apply(book, found, now_s)
        if np.count_nonzero(found.reasons) and not request.explain:
            found.keep(found.reasons == IN_THE_RUNNING)
        return found

    def estimate(self, group: Sequence[Candidates], drift: Drift | None) -> None:
        """Set `mean` and `spread`, for several requests in one call to the model."""
        contexts = [with_query(own.request.context, own.query) for own in group]
        places, values = [own.places for own in group], [own.values for own in group]
        encoded, named = self._shelf.joined(contexts, places, values, drift)
        model_mean, model_spread = self._shelf.estimate_named(encoded, named)
        mean, spread = self.levels.updated(named.places, model_mean, model_spread)
        for own, part in zip(group, starmap(slice, pairwise(named.starts.tolist())), strict=True):
            own.model_mean, own.mean, own.spread = model_mean[part], mean[part], spread[part]

    def draw(
        self, candidates: Candidates, now_s: float, rng: np.random.Generator
    ) -> MarketDecision:
        """Fill the request's slots, and hold each ad's expected cost."""
        request, book, pacer = candidates.request, self.book, self.book.accounts.pacer
        weights = self._position_weights(request.slots)
        if book.has_paid and not request.is_trial and pacer.count_request():
            self._sample(candidates, weights, now_s)
        for apply in self._late_filters:
            apply(book, candidates, now_s)
        sale = Sale(book, self._shelf, self.levels, self._explorer, candidates, weights)
        named = baseline.find(book, candidates) if request.baseline else None
        if named and request.held_out:
            return sale.show(named)
        return sale.draw(rng, bool(named and named.is_comparable))

    def repeat(
        self, candidates: Candidates, earlier: Sequence[sticky.Earlier], now_s: float
    ) -> MarketDecision | None:
        """Return None unless all of a visitor's last offers may be shown again. Then `draw`."""
        own = structs.replace(candidates, reasons=candidates.reasons.copy())
        for apply in self._late_filters:
            apply(self.book, own, now_s)
        return sticky.repeat(self.book, own, earlier)

    def reasons(self, offers: Sequence[str], now_s: float) -> dict[str, Reason]:
        """Run the filters alone, with each offer's easiest bid. Return why some are ruled out."""
        book, places = self.book, self.book.places_of(offers)
        least = book.auction.least_bid_micros
        bids = np.array([book.offers[at].easiest_bid_micros(least) for at in places], np.int64)
        reasons = np.zeros(len(places), np.uint8)
        found = Candidates(Request(), None, places, book.table["account"][places], bids, reasons)
        found.mean = found.spread = found.model_mean = np.ones(len(places))
        for own in FILTERS:
            if own.is_needed(book) and not own.is_personal:
                own.apply(book, found, now_s)
        pairs = zip(book.names_at(found.places), found.reasons.tolist(), strict=True)
        return {name: Reason(reason) for name, reason in pairs if reason != IN_THE_RUNNING}

    def _sample(self, candidates: Candidates, weights: list[float], now_s: float) -> None:
        """A plan must know who would bid if their advertiser could pay, so skip that filter."""
        book, own = self.book, candidates
        if book.has_campaigns:
            campaigns.budgets(book, own := structs.replace(own, reasons=own.reasons.copy()), now_s)
        bids, count = as_click_bids(book, own, own.mean, weights[0]), len(weights)
        bidders = slots.bidders(own.accounts, bids.bids_micros, bids.mean, own.reasons, count)
        book.accounts.pacer.record(now_s, own.query, *bidders, weights)

    def _shelve(self, first_place: int) -> None:
        offers = self.book.offers[first_place:]
        places = range(first_place, len(self.book.ids))
        self._shelf.put_all(places, [own.id for own in offers], [own.attributes for own in offers])
        self.levels.list_at(places, self.book.ids[first_place:])

    def _choose_filters(self) -> None:
        needed = [own for own in FILTERS if own.is_needed(self.book)]
        self._early_filters = [own.apply for own in needed if not own.follows_draws]
        self._late_filters = [own.apply for own in needed if own.follows_draws]

    def _position_weights(self, count: int) -> list[float]:
        if count not in self._weights:
            self._weights[count] = self.book.auction.weights(count)
        return self._weights[count]


def with_query(context: Mapping[str, Any], query: str | None) -> Mapping[str, Any]:
    return {**context, QUERY: query} if query else context


def warm_up() -> None:
    """Load the kernels of decisions and plans, so that no request waits for them."""
    accounts, rng = Accounts(), np.random.default_rng(0)
    accounts.put(Advertiser("a", 1), 0.0)
    accounts.put_campaign(Campaign("c", "a"), 0.0)
    offers = [
        Offer("paid", "a", 1, Keywords({"+a": 1})),
        Offer("picky", keywords=Keywords(negative=["b"])),
        Offer("paused", paused=True),
        Offer("owed", when=conditions.parse({"a": None}), min_share=0.1),
    ]
    market = Market(OfferBook(offers, accounts), Policy([offer.id for offer in offers]))
    market.put_level("paid", Level())
    for _ in range(FIRST_PLAN_QUERIES):
        market.decide(Request(query="a", slots=2), 0.0, rng)
    market.change([Offer("paid", "a", 1000, campaign="c", per_thousand=True)])
    market.decide(Request(), 0.0, rng)
    accounts.replan(1.0)
    market.book.conditions.gated_places(NO_TESTS)

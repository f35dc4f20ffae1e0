"""The one decision pipeline:

    request -> candidates -> filters -> estimate -> score -> probabilities -> draw -> price -> hold

Each step takes a group of requests at once, which costs little more than one.
It does no I/O, and is handed its clock and its randomness. Nothing vetoes an offer after the draw,
so each logged probability is the true one.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from adgrove.budgets.accounts import Accounts, AdvertiserTerms
from adgrove.budgets.auction import MAX_SLOTS
from adgrove.budgets.campaign_table import CampaignTerms
from adgrove.budgets.keywords.keys import Keywords
from adgrove.budgets.keywords.words import spelling_of
from adgrove.budgets.pacing.paced import FIRST_PLAN_QUERIES
from adgrove.engine.decision import NO_TESTS, QUERY, Candidates, Lookup, MarketDecision, Request
from adgrove.engine.levels import Level, Levels
from adgrove.engine.offer_book import Listing, OfferBook
from adgrove.engine.offer_list import NO_VALUES
from adgrove.engine.offer_rules import conditions, sticky
from adgrove.engine.policy import Policy
from adgrove.engine.reasons import IN_THE_RUNNING, Reason
from adgrove.engine.shown import Slot
from adgrove.engine.steps import funding, sale
from adgrove.engine.steps.eligibility import FILTERS, named_offers
from adgrove.engine.steps.kernel_views import Bidders
from adgrove.engine.steps.selling import Terms
from adgrove.errors import require_count
from adgrove.explore import Explorer
from adgrove.features.request import Drift
from adgrove.runtime.arrays import Bools, Ints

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
        self._weights = np.array(self.book.auction.weights(MAX_SLOTS))
        self._choose_filters()

    def change(
        self, put: Iterable[Listing] = (), removed: Iterable[tuple[str, str | None]] = ()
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
        candidates = self.candidates([request], now_s)
        self.estimate(candidates, None)
        return self.draw(candidates, now_s, rng)[0]

    def candidates(self, requests: Sequence[Request], now_s: float) -> Candidates:
        """Return the offers worth estimating. With `explain`, those ruled out stay in the list."""
        book, lookups = self.book, list(map(Lookup, requests))
        each = list(map(self._look_up, lookups))
        starts, places = np.array([0, *accumulate(map(len, each))]), np.concatenate(each)
        accounts, bids = book.bids_at(starts, places, [own.matches for own in lookups])
        found = Candidates(lookups, starts, places, accounts, bids, np.zeros(len(places), np.uint8))
        for apply in self._early_filters:
            apply(book, found, now_s)
        if not np.count_nonzero(found.reasons):
            return found
        is_explained = np.repeat([own.explain for own in requests], np.diff(starts))
        return found.only((found.reasons == IN_THE_RUNNING) | is_explained)

    def estimate(self, candidates: Candidates, drift: Drift | None) -> None:
        """Set `mean` and `spread`, in one call to the model."""
        lookups, places = candidates.lookups, candidates.places
        contexts = [with_query(own.request.context, own.query) for own in lookups]
        values = [own.values for own in lookups]
        encoded = self._shelf.encoded(contexts, candidates.starts, places, values, drift)
        mean, spread = self._shelf.estimate_named(*encoded)
        candidates.model_mean = mean
        candidates.mean, candidates.spread = self.levels.updated(places, mean, spread)

    def draw(
        self, candidates: Candidates, now_s: float, rng: np.random.Generator
    ) -> list[MarketDecision]:
        """Fill the requests' slots in order, and hold each ad's expected cost.

        It stops early once `Accounts.is_overdrawn`. A trial must come alone, and no two requests
        may share a history.
        """
        book = self.book
        for apply in self._late_filters:
            apply(book, candidates, now_s)
        own = candidates.with_own_reasons()
        bidders = Bidders.of(own, self._shelf.net(own.mean, own.places), self._untried(own))
        terms = Terms(self._explorer.rule, self._weights, len(book.ids))
        decisions = sale.sell(book, terms, own, bidders, now_s, rng)
        if book.has_paid and not own.lookups[0].request.is_trial:
            for at in book.accounts.pacer.count_requests(len(decisions)):
                weights = self._weights[: own.lookups[at].request.slots].tolist()
                funding.sample(book, candidates.part(at, at + 1), weights, now_s)
        return decisions

    def repeat(
        self, candidates: Candidates, earlier: Sequence[Slot], now_s: float
    ) -> MarketDecision | None:
        """Return None unless all of a visitor's last offers may be shown again. Then `draw`."""
        for apply in self._late_filters:
            apply(self.book, candidates, now_s)
        return sticky.repeat(self.book, funding.checked(self.book, candidates, now_s), earlier)

    def reasons(self, offers: Sequence[str], now_s: float) -> dict[str, Reason]:
        """Run the filters alone, with each offer's easiest bid. Return why some are ruled out."""
        book, places = self.book, self.book.places_of(offers)
        least, count = book.auction.least_bid_micros, len(places)
        bids = np.array([book.offers[at].easiest_bid_micros(least) for at in places], np.int64)
        arrays = (book.table["account"][places], bids, np.zeros(count, np.uint8))
        found = Candidates([Lookup(Request())], np.array([0, count]), places, *arrays)
        found.mean = found.spread = found.model_mean = np.ones(count)
        for own in FILTERS:
            if own.is_needed(book) and not own.is_personal:
                own.apply(book, found, now_s)
        found = funding.checked(book, found, now_s)
        pairs = zip(book.names_at(found.places), found.reasons.tolist(), strict=True)
        return {name: Reason(reason) for name, reason in pairs if reason != IN_THE_RUNNING}

    def _look_up(self, lookup: Lookup) -> Ints:
        """Fill in a lookup, and return the places of its request's candidates."""
        book, request = self.book, lookup.request
        if request.slots != 1:
            require_count("slots", request.slots, MAX_SLOTS)
        if request.query is not None:
            lookup.query = spelling_of(request.query)
            lookup.matches = book.matches(lookup.query)
        if book.has_conditions:
            lookup.passed_tests = book.conditions.passed_tests(request.context)
        if request.eligible is not None:
            return self._named_places(lookup)
        if request.explain:
            return book.every_place()
        return book.places_for(lookup.matches, lookup.passed_tests)

    def _named_places(self, lookup: Lookup) -> Ints:
        book, request = self.book, lookup.request
        named, values = named_offers(book, request), request.values
        places = request.places
        if places is None or len(places) < len(named) or book.has_shared_offers:
            places = book.places_of(named)
        if values and len(named) < len(places):
            values = [*values, *[NO_VALUES] * (len(named) - len(values))]
            values += [values[at] for at in book.repeats_among(named)]
        if request.explain and len(book.places) <= _MOST_EXPLAINED:
            places = np.append(places, np.setdiff1d(book.every_place(), places))
        if values and len(values) < len(places):
            values = [*values, *[NO_VALUES] * (len(places) - len(values))]
        lookup.values = values
        return places

    def _untried(self, own: Candidates) -> Bools | None:
        """Mark those that are owed an even share, which no auction gives."""
        if not (self.book.has_house and self._explorer.tries_new_offers):
            return None
        untried = self._shelf.owed_even_share(own.places, len(self.book.places))
        return self.levels.still_untried(own.places, own.mean, untried)

    def _shelve(self, first_place: int) -> None:
        offers = self.book.offers[first_place:]
        places = range(first_place, len(self.book.ids))
        self._shelf.put_all(places, [own.id for own in offers], [own.attributes for own in offers])
        self.levels.list_at(places, self.book.ids[first_place:])

    def _choose_filters(self) -> None:
        needed = [own for own in FILTERS if own.is_needed(self.book)]
        self._early_filters = [own.apply for own in needed if not own.follows_draws]
        self._late_filters = [own.apply for own in needed if own.follows_draws]


def with_query(context: Mapping[str, Any], query: str | None) -> Mapping[str, Any]:
    return {**context, QUERY: query} if query else context


def warm_up() -> None:
    """Load the kernels of decisions and plans, so that no request waits for them."""
    accounts, rng = Accounts(), np.random.default_rng(0)
    accounts.put(AdvertiserTerms("a", 1), 0.0)
    accounts.put_campaign(CampaignTerms("c", "a"), 0.0)
    offers = [
        Listing("paid", "a", 1, Keywords({"+a": 1})),
        Listing("picky", keywords=Keywords(negative=["b"])),
        Listing("paused", paused=True),
        Listing("owed", when=conditions.parse({"a": None}), min_share=0.1),
        *(Listing(f"more {number}") for number in range(8)),  # So that the index of names grows.
    ]
    market = Market(OfferBook(offers, accounts), Policy([offer.id for offer in offers]))
    market.put_level("paid", Level())
    for _ in range(FIRST_PLAN_QUERIES):
        market.decide(Request(query="a", slots=2), 0.0, rng)
    market.change([Listing("paid", "a", 1000, campaign="c", per_thousand=True)])
    candidates = market.candidates([Request(baseline=["paid"])], 0.0)
    market.estimate(candidates, None)
    market.repeat(candidates, market.draw(candidates, 0.0, rng)[0].shown, 0.0)
    market.reasons(["paid"], 0.0)
    accounts.replan(1.0)
    market.book.conditions.gated_places(NO_TESTS)

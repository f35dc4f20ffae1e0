"""Filling one request's slots: the probabilities, the draw, the price and the hold."""

import numpy as np

from adgrove.engine.campaigns.thousands import ClickBids, as_click_bids, impression_price
from adgrove.engine.decision import Candidates, MarketDecision, Shown
from adgrove.engine.levels import Levels
from adgrove.engine.offer_book import OfferBook
from adgrove.engine.offer_rules.min_shares import raised
from adgrove.engine.reasons import IN_THE_RUNNING, Reason
from adgrove.engine.shelf import Shelf
from adgrove.engine.steps import explaining, slots
from adgrove.engine.steps.baseline import Baseline
from adgrove.engine.steps.mobility import Mobility
from adgrove.explore import Explorer, draw_one
from adgrove.explore.sellers import BLIND, FAVORED, RANKED_RATE, auction_odds
from adgrove.runtime.arrays import Bools, Floats


class Sale:
    """Make one once the filters have run. Offers with a bid or a value fill the slots first."""

    __slots__ = (
        *("_book", "_shelf", "_levels", "_explorer", "_candidates", "_weights", "_table", "_shown"),
        *("_bids", "_in_draw", "_worth", "_favored", "_blind", "_ranked_rates"),
    )
    # For the slot on sale, by candidate.
    _bids: ClickBids
    _in_draw: Bools
    _worth: Floats  # Of a click, after the budget's shade.
    _favored: Floats  # The explorer's probabilities.
    _blind: Floats  # The control group's.
    _ranked_rates: Floats  # Click rates with their bonus.

    def __init__(
        self,
        book: OfferBook,
        shelf: Shelf,
        levels: Levels,
        explorer: Explorer,
        candidates: Candidates,
        weights: list[float],
    ) -> None:
        """`weights` has the position weight of each slot."""
        self._book, self._shelf, self._levels, self._explorer = book, shelf, levels, explorer
        self._candidates, self._weights, table = candidates, weights, book.accounts.table
        self._table = table.copy() if candidates.request.is_trial else table
        self._worth = np.empty(len(candidates.places))
        self._shown: list[Shown] = []

    def draw(self, rng: np.random.Generator, is_comparable: bool) -> MarketDecision:
        book, candidates, request = self._book, self._candidates, self._candidates.request
        control_share, had_choice, scores, lost = request.control_share, False, None, None
        above = None  # The chances in the slot before.
        for slot in range(len(self._weights)):
            count = self._open_slot()
            chances = self._blind if request.control else self._favored
            if request.explain and not slot:
                first_slot = self._expected().copy(), chances.copy()
            had_choice |= count + len(candidates.withheld) > 1
            if not count:
                break
            winner = draw_one(chances, rng)
            probability = propensity = chances.item(winner)
            if control_share:
                as_control = control_share * self._blind.item(winner)
                propensity = (1 - control_share) * self._favored.item(winner) + as_control
                control_share = as_control / propensity  # By Bayes' rule, given the slots so far.
            self._sell(winner, probability, propensity, self._in_draw)
            if request.slots > 1:
                self._shown[-1].mobility = self._mobility(winner, chances, above)
                above = chances
        if request.explain:
            scores = explaining.scores(book, candidates, *first_slot)
            lost = explaining.lost(book, candidates, self._shown)
        return MarketDecision(self._shown, lost, scores, had_choice, is_comparable)

    def show(self, baseline: Baseline) -> MarketDecision:
        """A paid offer is priced against the other candidates, as if it had won the draw."""
        book, candidates, shown = self._book, self._candidates, self._shown
        reasons = candidates.reasons
        for name, place in baseline.offers.items():
            slot, alone = len(shown), np.arange(len(reasons)) == place
            if place is None:
                weight = self._weights[slot]
                shown.append(Shown(name, slot, 1.0, 1.0, 0, None, None, 0, 0.0, weight, alone))
            else:
                self._open_slot()
                self._sell(place, 1.0, 1.0, alone)
        if not candidates.request.explain:
            return MarketDecision(shown, is_comparable=baseline.is_comparable)
        reasons[reasons == IN_THE_RUNNING] = Reason.HELD_OUT
        first = shown[0].eligible * 1.0 if shown else np.zeros(len(reasons))
        scores = explaining.scores(book, candidates, first * candidates.mean, first)
        lost = explaining.lost(book, candidates, shown)
        return MarketDecision(shown, lost, scores, is_comparable=baseline.is_comparable)

    def _open_slot(self) -> int:
        """Work out the next slot's draw, and return how many offers are in it."""
        candidates, explorer = self._candidates, self._explorer
        mean = self._shelf.net(candidates.mean, candidates.places)
        weight, rows = self._weights[len(self._shown)], candidates.accounts
        own = self._bids = as_click_bids(self._book, candidates, mean, weight)
        bids, mean, spread = own.bids_micros, own.mean, own.spread
        in_draw = self._in_draw = np.empty(len(rows), np.bool_)
        worth = self._worth
        count, is_auction = slots.contenders(
            self._table, rows, bids, candidates.reasons, in_draw, worth
        )
        if is_auction:
            odds = np.empty((3, len(rows)))
            count = auction_odds(explorer.rule, mean, spread, worth, rows, in_draw, odds)
            self._favored, self._blind = odds[FAVORED], odds[BLIND]
            self._ranked_rates = odds[RANKED_RATE]
        else:
            untried = self._shelf.owed_even_share(candidates.places, len(self._book.places))
            untried = self._levels.still_untried(candidates.places, candidates.mean, untried)
            self._favored = explorer.probabilities(mean, spread, worth, in_draw, untried)
            self._blind, self._ranked_rates = worth / (count or 1), mean
        return self._give_min_shares(count) if self._book.has_min_shares else count

    def _mobility(self, winner: int, chances: Floats, above: Floats | None) -> Mobility:
        """An ad also misses the next slot if another of its advertiser's wins this one."""
        accounts, own = self._candidates.accounts, chances.item(winner)
        gone = chances.dot(accounts == accounts[winner]) if self._shown[-1].advertiser else own
        return Mobility(1 - float(gone), 0.0 if above is None else above.item(winner) / own)

    def _expected(self) -> Floats:
        """Return what showing each candidate is worth, for `explain`."""
        candidates = self._candidates
        per_thousand = self._book.table["per_thousand"][candidates.places]
        return self._worth * np.where(per_thousand, self._bids.mean, candidates.mean)

    def _give_min_shares(self, count: int) -> int:
        """Both groups owe them, even to an offer that is outbid or has no bid."""
        candidates = self._candidates
        least = self._book.table["min_share"][candidates.places]
        least[candidates.reasons != IN_THE_RUNNING] = 0.0
        if not np.count_nonzero(least):
            return count
        self._favored, self._blind = raised(self._favored, least), raised(self._blind, least)
        self._in_draw = self._favored + self._blind > 0
        return int(np.count_nonzero(self._in_draw))

    def _sell(self, winner: int, probability: float, propensity: float, in_draw: Bools) -> None:
        book, candidates, slot = self._book, self._candidates, len(self._shown)
        rows, rate, weight = candidates.accounts, candidates.mean.item(winner), self._weights[slot]
        offer, bids = book.offers[place := candidates.places.item(winner)], self._bids.bids_micros
        paying_rate = self._bids.mean.item(winner) if offer.per_thousand else rate
        bidders = (rows, bids, self._ranked_rates, candidates.reasons)
        price, hold = slots.settle(
            self._table, *bidders, winner, paying_rate, weight, book.auction.price_floor
        )
        if offer.per_thousand:
            price = impression_price(candidates.bids_micros.item(winner), bids.item(winner), price)
        if offer.campaign:
            campaigns = book.accounts.campaigns
            slots.hold_for(self._table, campaigns.table, campaigns.number(offer.campaign), hold)
        shown = Shown(
            offer=offer.id,
            slot=slot,
            probability=probability,
            propensity=propensity,
            price_micros=price,
            advertiser=offer.advertiser,
            date=offer.advertiser and book.accounts.days[rows.item(winner)].date,
            hold_micros=hold,
            rate=rate,
            position_weight=weight,
            eligible=in_draw,
            model_rate=candidates.model_mean.item(winner),
            keyword=book.keyword_of(place, candidates.matches) if candidates.query else None,
            campaign=offer.campaign,
            per_impression=offer.per_thousand,
        )
        self._shown.append(shown)

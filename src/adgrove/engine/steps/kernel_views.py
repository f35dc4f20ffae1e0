"""The book, the candidates and one slot's draw, as kernels take them."""

from typing import NamedTuple, Self

import numpy as np

from adgrove.engine.decision import Candidates
from adgrove.engine.offer_book import OfferBook
from adgrove.runtime.arrays import Array, Bools, Floats, Ints
from adgrove.runtime.jit import inlined


class BookView(NamedTuple):
    """At one moment. The three tables are the book's own, and those of its accounts."""

    listings: Array
    accounts: Array
    campaigns: Array
    now_s: float
    price_floor: int
    confirmed_share: float
    has_campaigns: bool
    has_shared_offers: bool
    has_thousands: bool
    has_min_shares: bool

    @classmethod
    def of(cls, book: OfferBook, now_s: float, is_trial: bool = False) -> Self:
        """A trial gets a copy of the accounts, so that it holds nothing."""
        (accounts := book.accounts).advance(now_s)
        return cls(
            listings=book.table,
            accounts=accounts.table.copy() if is_trial else accounts.table,
            campaigns=accounts.campaigns.table,
            now_s=float(now_s),
            price_floor=book.auction.price_floor,
            confirmed_share=book.confirmed_share,
            has_campaigns=book.has_campaigns,
            has_shared_offers=book.has_shared_offers,
            has_thousands=book.has_thousands,
            has_min_shares=book.has_min_shares,
        )


class Bidders(NamedTuple):
    """The arrays of `Candidates`, and two more."""

    places: Ints
    accounts: Ints
    bids_micros: Ints
    reasons: Ints
    mean: Floats
    spread: Floats
    model_mean: Floats
    net: Floats  # The mean less the offer's cost, which is what a choice compares.
    untried: Bools  # Whether it is owed an even share.

    @classmethod
    def of(cls, own: Candidates, net: Floats | None = None, untried: Bools | None = None) -> Self:
        net = own.mean if net is None else net
        untried = np.zeros(len(net), np.bool_) if untried is None else untried
        return cls(
            own.places,
            own.accounts,
            own.bids_micros,
            own.reasons,
            own.mean,
            own.spread,
            own.model_mean,
            net,
            untried,
        )


@inlined
def bidders_between(own: Bidders, first: int, end: int) -> Bidders:
    return Bidders(
        own.places[first:end],
        own.accounts[first:end],
        own.bids_micros[first:end],
        own.reasons[first:end],
        own.mean[first:end],
        own.spread[first:end],
        own.model_mean[first:end],
        own.net[first:end],
        own.untried[first:end],
    )


class Draw(NamedTuple):
    """Room for one slot's draw, with an entry for each candidate."""

    in_draw: Bools
    was_in_draw: Bools  # For any of the request's slots so far.
    odds: Floats  # With the rows that `auction_odds` fills. They may be longer than the rest.
    above: Floats  # The chances in the slot before.
    worth: Floats  # Of a click, after the budget's shade.
    # What it competes with. For an ad by the thousand, they are not the candidate's own.
    bids_micros: Ints
    mean: Floats
    spread: Floats


@inlined
def room_for(count: int) -> Draw:
    marks, rows = np.empty((2, count), np.bool_), np.empty((7, count))
    bids = np.empty(count, np.int64)
    return Draw(marks[0], marks[1], rows[:3], rows[3], rows[4], bids, rows[5], rows[6])


@inlined
def narrowed(room: Draw, count: int) -> Draw:
    return Draw(
        room.in_draw[:count],
        room.was_in_draw[:count],
        room.odds,
        room.above[:count],
        room.worth[:count],
        room.bids_micros[:count],
        room.mean[:count],
        room.spread[:count],
    )

"""From candidates to decisions, through the kernel in `selling`.

It works on whole columns, since a Python loop over the slots would take longer than the kernel.
"""

from array import array
from collections.abc import Iterable
from itertools import chain, repeat
from typing import Any

import numpy as np

from adgrove.budgets.delivery import HOUSE
from adgrove.engine.campaigns.thousands import impression_price
from adgrove.engine.decision import Candidates, Lookup, MarketDecision
from adgrove.engine.offer_book import Listing, OfferBook
from adgrove.engine.reasons import Reason
from adgrove.engine.shown import Mobility, Slot
from adgrove.engine.steps import baseline, explaining, selling
from adgrove.engine.steps.kernel_views import Bidders, BookView
from adgrove.engine.steps.selling import CHANCE, EXPECTED, Sales, Terms
from adgrove.runtime.arrays import Array, Floats

_NONE = repeat(None)


def sell(
    book: OfferBook,
    terms: Terms,
    candidates: Candidates,
    bidders: Bidders,
    now_s: float,
    rng: np.random.Generator,
) -> list[MarketDecision]:
    """Return the decisions of the requests, or of as many as `Accounts.is_overdrawn` allows."""
    lookups, is_trial = candidates.lookups, candidates.lookups[0].request.is_trial
    sales = selling.sell(
        BookView.of(book, now_s, is_trial),
        terms,
        _orders(lookups),
        candidates.starts,
        bidders,
        baseline.wanted(book, lookups),
        rng.random(sum([own.request.slots for own in lookups])),
    )
    rows, slots = sales.decisions, _slots(book, candidates, sales)
    book.accounts.is_overdrawn |= bool(rows[-1]["is_overdrawn"]) and not is_trial
    spans = map(slice, rows["first_sold"].tolist(), rows["end_sold"].tolist())
    flags = rows["had_choice"].tolist(), rows["is_comparable"].tolist()
    decisions = list(map(MarketDecision, map(slots.__getitem__, spans), *flags))
    starts = candidates.starts.tolist()
    for at, is_by_place in enumerate(rows["is_by_place"].tolist()):
        decision, lookup = decisions[at], lookups[at]
        request = lookup.request
        if not is_by_place:
            decision.listed = candidates.places[starts[at] : starts[at + 1]]
        if lookup.query or (request.slots > 1 and not request.held_out):
            _add_details(book, lookup, decision.shown, sales.sold[rows[at]["first_sold"] :])
        if request.explain:
            first_slot = sales.first_slots[:, starts[at] : starts[at + 1]]
            _explain(book, candidates.part(at, at + 1), first_slot, decision)
    return decisions


def _orders(lookups: list[Lookup]) -> Floats:
    """Return a row for each request, with the columns that `selling` names."""
    rows = [
        (
            (request := own.request).slots,
            request.control,
            request.control_share,
            request.held_out,
            request.explain,
            len(request.baseline),
            len(own.withheld),
            request.eligible is None,
        )
        for own in lookups
    ]
    return np.frombuffer(array("d", [*chain.from_iterable(rows)])).reshape(len(rows), -1)


def _slots(book: OfferBook, candidates: Candidates, sales: Sales) -> list[Slot]:
    sold, masks, days = sales.sold, sales.masks.tobytes(), book.accounts.days
    places = sold["place"].tolist()
    if min(places, default=0) >= 0:
        offers = list(map(book.offers.__getitem__, places))
    else:
        names = [name for own in candidates.lookups for name in own.request.baseline]
        offers = [book.offers[place] if place >= 0 else Listing(names[~place]) for place in places]
    spans = map(slice, sold["mask_start"].tolist(), sold["mask_end"].tolist())
    columns: dict[str, Iterable[Any]] = {
        "offer": [offer.id for offer in offers],
        "advertiser": [offer.advertiser for offer in offers],
        "date": [None if row == HOUSE else days[row].date for row in sold["account"].tolist()],
        "eligible": map(masks.__getitem__, spans),
        "keyword": _NONE,
        "campaign": [offer.campaign for offer in offers],
        "per_impression": [offer.per_thousand for offer in offers],
        "mobility": _NONE,
    }
    fields = Slot.__struct_fields__
    slots = list(
        map(Slot, *[columns[own] if own in columns else sold[own].tolist() for own in fields])
    )
    for at, slot in enumerate(slots if book.has_thousands else ()):
        if slot.per_impression:
            bid = candidates.bids_micros.item(sold["candidate"][at])
            click_bid = sold["click_bid_micros"].item(at)
            slot.price_micros = impression_price(bid, click_bid, slot.price_micros)
    return slots


def _add_details(book: OfferBook, lookup: Lookup, shown: list[Slot], sold: Array) -> None:
    for at, slot in enumerate(shown):
        if lookup.query:
            slot.keyword = book.keyword_of(sold["place"].item(at), lookup.matches)
        if lookup.request.slots > 1 and not lookup.request.held_out:
            slot.mobility = Mobility(sold["down"].item(at), sold["up"].item(at))


def _explain(
    book: OfferBook, own: Candidates, first_slot: Floats, decision: MarketDecision
) -> None:
    is_kept = own.reasons != Reason.OTHER_LISTING
    own, first_slot = own.only(is_kept), first_slot[:, is_kept]
    decision.scores = explaining.scores(book, own, first_slot[EXPECTED], first_slot[CHANCE])
    decision.lost = explaining.lost(book, own)

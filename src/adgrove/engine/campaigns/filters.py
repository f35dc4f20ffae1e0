"""The filters of campaigns. `eligibility` and `funding` have their order."""

import math

import numpy as np

from adgrove.budgets.auction import Record, can_pay, is_ahead
from adgrove.budgets.campaign_table import NO_CAMPAIGN
from adgrove.budgets.delivery import is_ahead_today, unclaimed_micros
from adgrove.budgets.keywords.index import NO_MATCHES
from adgrove.engine.campaigns.thousands import LEAST_RATE, highest_price
from adgrove.engine.decision import Candidates
from adgrove.engine.offer_book import OfferBook
from adgrove.engine.reasons import IN_THE_RUNNING, Reason
from adgrove.engine.steps.kernel_views import Bidders, BookView
from adgrove.runtime.arrays import Array, Floats, Ints
from adgrove.runtime.jit import inlined, kernel, lean_part, part

_NONE = -1


def terms(book: OfferBook, candidates: Candidates, now_s: float) -> None:
    """Apply each campaign's pause, dates and negative keywords."""
    table, negatives = book.accounts.campaigns.table, book.accounts.campaigns.negatives
    numbers, reasons = book.table["campaign"][candidates.places], candidates.reasons
    _check_terms(table, numbers, NO_MATCHES.bidders, float(now_s), reasons)
    for lookup, span in candidates.spans() if negatives else ():
        if lookup.query and len(barred := negatives.find(lookup.query).bidders):
            _check_terms(table, numbers[span], barred, float(now_s), reasons[span])


@lean_part
def check_budgets(book: BookView, own: Bidders) -> None:
    for candidate, place in enumerate(own.places):
        listing = book.listings[place]
        if listing["campaign"] != NO_CAMPAIGN and own.reasons[candidate] == IN_THE_RUNNING:
            own.reasons[candidate] = _budget_reason(
                book.accounts,
                book.campaigns[listing["campaign"]],
                book.accounts[own.accounts[candidate]],
                highest_price(listing, own.bids_micros[candidate]),
                book.now_s,
            )


@part
def keep_best_listings(book: BookView, own: Bidders) -> None:
    """Keep one listing of each offer: its best bid in the running, or else the last to drop out.

    So several campaigns bring an offer no more chances, and it never sets its own price.
    """
    offers, bids = np.empty(len(own.places), np.int64), np.empty(len(own.places))
    leaders = np.full(2 * len(offers) + 1, _NONE)  # A hash table of candidates, by offer.
    for candidate, place in enumerate(own.places):
        listing, reasons = book.listings[place], own.reasons
        offer = offers[candidate] = listing["offer"]
        bids[candidate] = highest_price(listing, own.bids_micros[candidate])
        if listing["per_thousand"]:
            bids[candidate] *= book.confirmed_share / max(own.mean[candidate], LEAST_RATE)
        at = offer * 2_654_435_761 % len(leaders)
        while leaders[at] != _NONE and offers[leaders[at]] != offer:
            at = (at + 1) % len(leaders)
        leader = leaders[at]
        if leader == _NONE or _rank(bids, reasons, candidate) > _rank(bids, reasons, leader):
            leaders[at] = candidate
        if leader != _NONE:
            reasons[leader if leaders[at] == candidate else candidate] = Reason.OTHER_LISTING


@kernel
def _check_terms(table: Array, numbers: Ints, barred: Ints, now_s: float, reasons: Ints) -> None:
    for candidate, number in enumerate(numbers):
        if number == NO_CAMPAIGN or reasons[candidate] != IN_THE_RUNNING:
            continue
        campaign, at = table[number], np.searchsorted(barred, number)
        if not campaign["active"]:
            reasons[candidate] = Reason.CAMPAIGN_PAUSED
        elif now_s < campaign["starts_s"]:
            reasons[candidate] = Reason.CAMPAIGN_NOT_STARTED
        elif now_s >= campaign["ends_s"]:
            reasons[candidate] = Reason.CAMPAIGN_ENDED
        elif at < len(barred) and barred[at] == number:
            reasons[candidate] = Reason.CAMPAIGN_NEGATIVE_KEYWORD


@inlined
def _budget_reason(
    accounts: Array, campaign: Record, advertiser: Record, price: int, now_s: float
) -> Reason:
    daily, total = accounts[campaign["daily"]], accounts[campaign["total"]]
    if not can_pay(total["left"], price):
        return Reason.TOTAL_BUDGET_SPENT
    if not can_pay(daily["left"], price):
        return Reason.CAMPAIGN_BUDGET_SPENT
    if min(unclaimed_micros(daily), unclaimed_micros(total)) <= 0:
        return Reason.CAMPAIGN_BUDGET_HELD
    if is_ahead_today(daily, advertiser, price, now_s) or _is_ahead(campaign, total, price, now_s):
        return Reason.CAMPAIGN_AHEAD_OF_PACE
    return Reason.OUTRANKED


@inlined
def _is_ahead(campaign: Record, total: Record, price: int, now_s: float) -> bool:
    """With no end, a total budget has no schedule."""
    length_s = campaign["ends_s"] - campaign["paced_from_s"]
    if not 0 < length_s < math.inf:
        return False
    progress = max(now_s - campaign["paced_from_s"], 0.0) / length_s
    return is_ahead(unclaimed_micros(total), campaign["paced_micros"], price, progress)


@inlined
def _rank(bids: Floats, reasons: Ints, candidate: int) -> tuple[bool, int, float]:
    return reasons[candidate] == IN_THE_RUNNING, reasons[candidate], bids[candidate]

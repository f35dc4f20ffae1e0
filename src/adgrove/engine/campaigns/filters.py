"""The filters of campaigns. `eligibility.FILTERS` has their order."""

import math

import numpy as np

from adgrove.budgets.auction import Record, can_pay, is_ahead
from adgrove.budgets.campaign_table import NO_CAMPAIGN
from adgrove.budgets.delivery import is_ahead_today, unclaimed_micros
from adgrove.budgets.keywords.index import NO_MATCHES
from adgrove.engine.campaigns.thousands import LEAST_RATE, highest_prices
from adgrove.engine.decision import Candidates
from adgrove.engine.offer_book import OfferBook
from adgrove.engine.reasons import IN_THE_RUNNING, Reason
from adgrove.runtime.arrays import Array, Bools, Floats, Ints
from adgrove.runtime.jit import inlined, kernel

_NONE = -1


def terms(book: OfferBook, candidates: Candidates, now_s: float) -> None:
    """Apply each campaign's pause, dates and negative keywords."""
    campaigns, query = book.accounts.campaigns, candidates.query
    barred = campaigns.negatives.find(query) if query and campaigns.negatives else NO_MATCHES
    numbers = book.table["campaign"][candidates.places]
    _check_terms(campaigns.table, numbers, barred.bidders, float(now_s), candidates.reasons)


def budgets(book: OfferBook, candidates: Candidates, now_s: float) -> None:
    (accounts := book.accounts).advance(now_s)
    _check_budgets(
        accounts.table,
        accounts.campaigns.table,
        book.table["campaign"][candidates.places],
        candidates.accounts,
        highest_prices(book, candidates),
        float(now_s),
        candidates.reasons,
    )


def best_listings(book: OfferBook, candidates: Candidates, now_s: float) -> None:
    """Keep one listing of each offer: its best bid in the running, or else the last to drop out.

    So several campaigns bring an offer no more chances, and it never sets its own price.
    """
    places, bids = candidates.places, candidates.bids_micros.astype(np.float64)
    if book.has_thousands:
        as_clicks = highest_prices(book, candidates) * book.confirmed_share
        as_clicks /= np.maximum(candidates.mean, LEAST_RATE)
        bids = np.where(book.table["per_thousand"][places], as_clicks, bids)
    kept = _best_of_each(book.table["offer"][places], bids, candidates.reasons)
    if np.count_nonzero(kept) < len(kept):
        candidates.keep(kept)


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


@kernel
def _check_budgets(
    accounts: Array,
    campaigns: Array,
    numbers: Ints,
    advertisers: Ints,
    prices: Ints,
    now_s: float,
    reasons: Ints,
) -> None:
    for candidate, number in enumerate(numbers):
        if number != NO_CAMPAIGN and reasons[candidate] == IN_THE_RUNNING:
            advertiser = accounts[advertisers[candidate]]
            reasons[candidate] = _budget_reason(
                accounts, campaigns[number], advertiser, prices[candidate], now_s
            )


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


@kernel
def _best_of_each(offers: Ints, bids: Floats, reasons: Ints) -> Bools:
    kept = np.ones(len(offers), np.bool_)
    leaders = np.full(2 * len(offers) + 1, _NONE)  # A hash table of candidates, by offer.
    for candidate, offer in enumerate(offers):
        at = offer * 2_654_435_761 % len(leaders)
        while leaders[at] != _NONE and offers[leaders[at]] != offer:
            at = (at + 1) % len(leaders)
        leader = leaders[at]
        if leader == _NONE or _rank(bids, reasons, candidate) > _rank(bids, reasons, leader):
            leaders[at] = candidate
        if leader != _NONE:
            kept[leader if leaders[at] == candidate else candidate] = False
    return kept


@inlined
def _rank(bids: Floats, reasons: Ints, candidate: int) -> tuple[bool, int, float]:
    return reasons[candidate] == IN_THE_RUNNING, reasons[candidate], bids[candidate]

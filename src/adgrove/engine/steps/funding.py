"""The last filters: who can pay. A hold may change their answer, so they run before each draw."""

from collections.abc import Sequence

from adgrove.budgets.auction import Record, can_pay
from adgrove.budgets.delivery import HOUSE, is_ahead_today, unclaimed_micros
from adgrove.engine.campaigns import filters as campaigns
from adgrove.engine.campaigns.thousands import as_click_bids, highest_price
from adgrove.engine.decision import Candidates
from adgrove.engine.offer_book import OfferBook
from adgrove.engine.reasons import IN_THE_RUNNING, Reason
from adgrove.engine.steps import slots
from adgrove.engine.steps.kernel_views import Bidders, BookView, room_for
from adgrove.runtime.arrays import Floats, Ints
from adgrove.runtime.jit import inlined, kernel, lean_kernel, undispatched


def checked(book: OfferBook, candidates: Candidates, now_s: float) -> Candidates:
    """Return a copy of one request's candidates after these filters, with one listing of each."""
    own = candidates.with_own_reasons()
    if book.has_paid:
        _rule_out(BookView.of(book, now_s), Bidders.of(own))
    return own.only(own.reasons != Reason.OTHER_LISTING) if book.has_shared_offers else own


def sample(book: OfferBook, candidates: Candidates, weights: Sequence[float], now_s: float) -> None:
    """Give the pacer one request's bidders."""
    view, own = BookView.of(book, now_s), Bidders.of(candidates.with_own_reasons())
    bidders = _demand(view, own, weights[0], len(weights))
    book.accounts.pacer.record(now_s, candidates.lookups[0].query, *bidders, weights)


@lean_kernel
def rule_out(book: BookView, own: Bidders) -> None:
    for candidate, row in enumerate(own.accounts):
        if row != HOUSE and own.reasons[candidate] == IN_THE_RUNNING:
            price = highest_price(book.listings[own.places[candidate]], own.bids_micros[candidate])
            own.reasons[candidate] = _budget_reason(book.accounts[row], price, book.now_s)
    if book.has_campaigns:
        campaigns.check_budgets(book, own)
    if book.has_shared_offers:
        campaigns.keep_best_listings(book, own)


_rule_out = undispatched(rule_out)


@inlined
def _budget_reason(account: Record, price: int, now_s: float) -> Reason:
    if not account["active"]:
        return Reason.ADVERTISER_INACTIVE
    if not can_pay(account["left"], price):
        return Reason.BUDGET_SPENT
    if unclaimed_micros(account) <= 0:
        return Reason.BUDGET_HELD
    if is_ahead_today(account, account, price, now_s):
        return Reason.AHEAD_OF_PACE
    return Reason.OUTRANKED


@undispatched
@kernel
def _demand(book: BookView, own: Bidders, weight: float, count: int) -> tuple[Ints, Floats]:
    """A plan must know who would bid if their advertiser could pay, so skip that filter."""
    campaigns.check_budgets(book, own)
    draw = room_for(len(own.places))
    as_click_bids(book, own, weight, draw)
    return slots.bidders(own.accounts, draw.bids_micros, draw.mean, own.reasons, count)

"""Bids by the thousand impressions, in an auction that ranks on bid x click rate.

Such an ad earns the same whether or not it is clicked. So it enters the auction with a click rate
that is certain, the mean of the candidates', and with the bid for a click that would earn as much.
"""

from adgrove.budgets.auction import Record
from adgrove.budgets.payers import NO_LIMIT, THOUSAND
from adgrove.engine.reasons import Reason
from adgrove.engine.steps.kernel_views import Bidders, BookView, Draw
from adgrove.runtime.jit import inlined, lean_part

LEAST_RATE = 1e-4


@lean_part
def as_click_bids(book: BookView, own: Bidders, weight: float, draw: Draw) -> None:
    """Give `draw` the bid, the mean and the spread that each candidate competes with.

    A slot's position `weight` lowers its clicks, but not its impressions.
    """
    for at, bid in enumerate(own.bids_micros):
        draw.bids_micros[at], draw.mean[at], draw.spread[at] = bid, own.net[at], own.spread[at]
    if not book.has_thousands:
        return
    total = count = 0.0
    for at, reason in enumerate(own.reasons):
        if reason != Reason.OTHER_LISTING.value:
            total, count = total + own.net[at], count + 1
    rate, scale = min(max(total / max(count, 1), LEAST_RATE), 1.0), book.confirmed_share / weight
    for at, bid in enumerate(own.bids_micros):
        if book.listings[own.places[at]]["per_thousand"] and bid > 0:
            draw.bids_micros[at] = max(round(min(bid / THOUSAND * scale / rate, NO_LIMIT)), 1)
            draw.mean[at], draw.spread[at] = rate, 0.0


@inlined
def highest_price(listing: Record, bid_micros: int) -> int:
    """Return the most that one click, or one impression, may cost."""
    return bid_micros // THOUSAND if listing["per_thousand"] else bid_micros


def impression_price(bid_micros: int, click_bid_micros: int, click_price_micros: int) -> int:
    """Turn a price for a click back into one for an impression. It is the same share of the bid."""
    return max(bid_micros // THOUSAND * click_price_micros // click_bid_micros, 1)

"""Bids by the thousand impressions, in an auction that ranks on bid x click rate.

Such an ad earns the same whether or not it is clicked. So it enters the auction with a click rate
that is certain, the mean of the candidates', and with the bid for a click that would earn as much.
"""

from adgrove.budgets.auction import Record
from adgrove.budgets.payers import NO_LIMIT, THOUSAND
from adgrove.engine.reasons import Reason
from adgrove.engine.steps.kernel_views import Bidders, BookView
from adgrove.runtime.arrays import Floats, Ints
from adgrove.runtime.jit import inlined, part

LEAST_RATE = 1e-4


@part
def as_click_bids(
    book: BookView, own: Bidders, mean: Floats, weight: float
) -> tuple[Ints, Floats, Floats]:
    """Return the bid, the mean and the spread that each candidate competes with.

    A slot's position `weight` lowers its clicks, but not its impressions.
    """
    bids, rates, spread = own.bids_micros.copy(), mean.copy(), own.spread.copy()
    total = count = 0.0
    for candidate, reason in enumerate(own.reasons):
        if reason != Reason.OTHER_LISTING.value:
            total, count = total + mean[candidate], count + 1
    rate, scale = min(max(total / max(count, 1), LEAST_RATE), 1.0), book.confirmed_share / weight
    for candidate, bid in enumerate(bids):
        if book.listings[own.places[candidate]]["per_thousand"] and bid > 0:
            bids[candidate] = max(round(min(bid / THOUSAND * scale / rate, NO_LIMIT)), 1)
            rates[candidate], spread[candidate] = rate, 0.0
    return bids, rates, spread


@inlined
def highest_price(listing: Record, bid_micros: int) -> int:
    """Return the most that one click, or one impression, may cost."""
    return bid_micros // THOUSAND if listing["per_thousand"] else bid_micros


def impression_price(bid_micros: int, click_bid_micros: int, click_price_micros: int) -> int:
    """Turn a price for a click back into one for an impression. It is the same share of the bid."""
    return max(bid_micros // THOUSAND * click_price_micros // click_bid_micros, 1)

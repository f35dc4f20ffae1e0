"""Bids by the thousand impressions, in an auction that ranks on bid x click rate.

Such an ad earns the same whether or not it is clicked. So it enters the auction with a click rate
that is certain, the mean of the candidates', and with the bid for a click that would earn as much.
"""

import numpy as np
from msgspec import Struct

from adgrove.budgets.payers import NO_LIMIT, THOUSAND
from adgrove.engine.decision import Candidates
from adgrove.engine.offer_book import OfferBook
from adgrove.runtime.arrays import Bools, Floats, Ints
from adgrove.runtime.jit import kernel

LEAST_RATE = 1e-4


class ClickBids(Struct, gc=False):
    """What each candidate competes with."""

    bids_micros: Ints
    mean: Floats
    spread: Floats


def as_click_bids(
    book: OfferBook, candidates: Candidates, mean: Floats, weight: float
) -> ClickBids:
    """A slot's position `weight` lowers its clicks, but not its impressions."""
    own = (candidates.bids_micros, mean, candidates.spread)
    if not book.has_thousands:
        return ClickBids(*own)
    per_thousand = book.table["per_thousand"][candidates.places]
    return ClickBids(*_converted(*own, per_thousand, book.confirmed_share / weight))


def highest_prices(book: OfferBook, candidates: Candidates) -> Ints:
    """Return the most that one click, or one impression, of each candidate may cost."""
    bids = candidates.bids_micros
    if not book.has_thousands:
        return bids
    return np.where(book.table["per_thousand"][candidates.places], bids // THOUSAND, bids)


def impression_price(bid_micros: int, click_bid_micros: int, click_price_micros: int) -> int:
    """Turn a price for a click back into one for an impression. It is the same share of the bid."""
    return max(bid_micros // THOUSAND * click_price_micros // click_bid_micros, 1)


@kernel
def _converted(
    bids: Ints, mean: Floats, spread: Floats, per_thousand: Bools, scale: float
) -> tuple[Ints, Floats, Floats]:
    bids, rates, spread = bids.copy(), mean.copy(), spread.copy()
    rate = min(max(mean.sum() / max(len(mean), 1), LEAST_RATE), 1.0)
    for candidate, bid in enumerate(bids):
        if per_thousand[candidate] and bid > 0:
            bids[candidate] = max(round(min(bid / THOUSAND * scale / rate, NO_LIMIT)), 1)
            rates[candidate], spread[candidate] = rate, 0.0
    return bids, rates, spread

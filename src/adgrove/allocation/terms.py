"""The terms of sale that an allocation assumed, in sentences for its report."""

from adgrove.allocation.bids import Bids
from adgrove.budgets.auction import FIRST_PRICE, Auction
from adgrove.money import format_micros


def terms_of_sale(bids: Bids, auction: Auction, slots: int, draws_clicks: bool) -> list[str]:
    weights = ", ".join(f"{100 * weight:g}%" for weight in auction.weights(slots))
    if auction.price_floor == FIRST_PRICE:
        pricing = "First price: a click costs the advertiser its own bid."
    else:
        pricing = (
            "Second price: a click costs the least that would have kept the ad in its slot, and "
            f"at least {format_micros(auction.price_floor)}."
        )
    if auction.reserve_micros:
        pricing += (
            f" Bids below the reserve, {format_micros(auction.reserve_micros)}, are left out."
        )
    if (bids.click_rate == 1).all():
        clicks = "With no click rates, every ad that is shown counts as clicked."
    elif draws_clicks:
        clicks = "Clicks are drawn at random, at each bid's click rate."
    else:
        clicks = "An ad that is shown is charged its expected cost: its price x its click rate."
    return [
        f"A query has {slots} slots, at {weights} of an ad's click rate."
        if auction.weights(slots) != [1]
        else "A query has 1 slot.",
        pricing,
        clicks,
        *bids.defaults,
    ]


def period_of(is_timed: bool, period_s: float | None, horizon: int | None) -> str:
    length = "all of these queries"
    if is_timed:
        length = (
            f"{period_s / 3600:g} hours" if period_s else "the first query's time to the last's"
        )
    elif horizon:
        length = f"{horizon:,} queries"
    return f"Each budget is for one period, and is not renewed. The period is {length}."

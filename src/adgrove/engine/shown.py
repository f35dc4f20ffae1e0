"""One offer as it was shown. The log stores these records, so a new field goes at the end."""

from msgspec import Struct


class Mobility(Struct, array_like=True, gc=False):
    """How readily a shown offer could have stood one slot away. Position weights rest on it."""

    down: float  # The chance that this slot's draw would have left it for the next.
    up: float  # Its chance in the draw for the slot above, over its chance in this one.


class Slot(Struct, array_like=True, gc=False):
    offer: str
    probability: float  # Given the earlier slots.
    price_micros: int  # For a click, or else `per_impression`.
    advertiser: str | None
    date: str | None  # The advertiser's day, which it is billed to.
    hold_micros: int
    rate: float  # The predicted reward, before the position's weight.
    position_weight: float
    # Who was in this slot's draw: a bit for each of `MarketDecision.listed`, the first the highest.
    eligible: bytes
    # The probability over the personalized and control groups together. Older formats lack it.
    propensity: float | None = None
    keyword: str | None = None  # The one that gave the bid, as it is written in the offer's `bids`.
    model_rate: float | None = None  # The rate before the offer's level corrected it.
    campaign: str | None = None
    per_impression: bool = False  # Whether the price is for confirming it, and not for a click.
    mobility: Mobility | None = None  # Where the request has several slots.

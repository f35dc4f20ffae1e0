"""The terms of offers' rules, copied out of their settings so that queries can use them.

Only an offer with a cap, a `stop_after` or a minimum share has a row.
"""

from adgrove.store.backend import Transaction
from adgrove.store.catalog.settings import OfferSettings
from adgrove.store.log.records import to_us
from adgrove.store.refusals import Refusal

# The rows of offers that are not deleted. A query goes on with `AND`.
IN_FORCE = (
    "rule_terms AS terms WHERE (SELECT deleted FROM offers "
    "WHERE offers.placement = terms.placement AND offers.id = terms.offer) = 0"
)
_ROUNDING = 1e-9


def put(db: Transaction, placement: str, offer: str, settings: OfferSettings) -> None:
    db.run("DELETE FROM rule_terms WHERE placement = ? AND offer = ?", placement, offer)
    if settings.cap or settings.stop_after or settings.min_share:
        cap_us = to_us(settings.cap.per_s) if settings.cap else None
        share = float(settings.min_share or 0)
        db.insert("rule_terms", [(placement, offer, cap_us, settings.stop_after, share)])


def check_shares(db: Transaction, placement: str) -> None:
    """Paused and dated offers count too, since they may all run at once."""
    sql = f"SELECT coalesce(sum(min_share), 0) FROM {IN_FORCE} AND placement = ? AND min_share > 0"
    if (total := db.one(sql, placement)[0]) > 1 + _ROUNDING:
        raise Refusal(
            f"The minimum shares in {placement!r} would add up to {total:.10g}, which is more "
            "than 1. Lower this offer's min_share, or another's.",
            "min_share",
        )

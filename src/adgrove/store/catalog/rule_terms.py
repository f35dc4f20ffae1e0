"""The terms of offers' rules, copied out of their settings so that queries can use them.

Only an offer with a cap, a `stop_after` or a minimum share has a row.
"""

from collections.abc import Mapping

from adgrove.store.backend import Transaction, rows_among
from adgrove.store.catalog.settings import CampaignOfferSettings
from adgrove.store.log.records import to_us
from adgrove.store.refusals import Refusal

_DELETED = """CASE WHEN rule_terms.campaign = '' THEN (
    SELECT deleted FROM offers
    WHERE offers.placement = rule_terms.placement AND offers.id = rule_terms.offer
) ELSE (
    SELECT listed.deleted + link.deleted FROM campaign_offers AS listed, campaign_placements AS link
    WHERE listed.campaign = rule_terms.campaign AND listed.id = rule_terms.offer
    AND link.placement = rule_terms.placement AND link.campaign = rule_terms.campaign
) END"""
# The rows of offers that are not deleted. A query may add conditions with `AND`.
IN_FORCE = f"rule_terms WHERE {_DELETED} = 0"
LAPSED = f"coalesce({_DELETED}, 1) > 0"  # The condition that the other rows meet.
_ROUNDING = 1e-9


def put(
    db: Transaction, placement: str, campaign: str, offers: Mapping[str, CampaignOfferSettings]
) -> None:
    """Call it once the offers are stored. Those made directly in the placement have no campaign."""
    own = "FROM rule_terms WHERE placement = ? AND campaign = ? AND offer"
    for (name,) in list(rows_among(db, f"SELECT offer {own} IN", [*offers], placement, campaign)):
        db.run(f"DELETE {own} = ?", placement, campaign, name)
    rows = []
    for name, settings in offers.items():
        if settings.cap or settings.stop_after or settings.min_share:
            cap_us = to_us(settings.cap.per_s) if settings.cap else None
            share = float(settings.min_share or 0)
            rows.append((placement, name, campaign, cap_us, settings.stop_after, share))
    db.insert("rule_terms", rows)
    if any(settings.min_share for settings in offers.values()):
        check_shares(db, placement, {})


def check_shares(db: Transaction, placement: str, coming: Mapping[str, float]) -> None:
    """Paused and dated offers count too, since they may all run at once."""
    shared = f"{IN_FORCE} AND placement = ? AND min_share > 0"
    shares = dict(db.rows(f"SELECT offer, max(min_share) FROM {shared} GROUP BY offer", placement))
    shares |= {offer: max(share, shares.get(offer, 0)) for offer, share in coming.items()}
    if (total := sum(shares.values())) > 1 + _ROUNDING:
        raise Refusal(
            f"The minimum shares in {placement!r} would add up to {total:.10g}, which is more "
            "than 1. Lower this offer's min_share, or another's.",
            "min_share",
        )

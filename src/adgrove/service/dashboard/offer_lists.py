"""The offers of a placement or of an advertiser, and why some cannot be shown."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

from adgrove.engine.reasons import WORDS, Reason
from adgrove.money import to_decimal, to_micros
from adgrove.service.dashboard.visit import Paged, PageVisit, link
from adgrove.service.worker import Worker
from adgrove.store.backend import Transaction, marks
from adgrove.store.catalog import items
from adgrove.store.catalog.browsing import Query
from adgrove.store.catalog.items import LISTINGS, OfferRow
from adgrove.store.catalog.settings import OfferSettings

# These say more of an offer than the playground's words, which are about one query.
_WORDS = {**WORDS, Reason.NO_BID: "Its bid is 0"}


class OfferLine(NamedTuple):
    row: OfferRow
    bid: str
    reason: str = ""  # Why it cannot be shown now.

    @property
    def address(self) -> str:
        row = self.row
        owner = ("campaigns", row.campaign) if row.campaign else ("placements", row.placement)
        return link(*owner, "offers", row.id)


def of_placement(
    db: Transaction, visit: PageVisit, placement: str, busiest: Mapping[str, int]
) -> tuple[Paged[Any], list[OfferLine]]:
    """The `busiest` come first, even if they are deleted, and then the others by name."""
    listed = f"FROM {LISTINGS} WHERE placement = ? AND deleted = 0"
    direct = f"SELECT id {listed} AND campaign = ''"
    # Only campaigns can list an offer twice, so the direct offers need no grouping.
    of_campaigns = f"SELECT DISTINCT id {listed} AND campaign <> '' AND id NOT IN ({direct})"
    sql = f"SELECT id, 0 AS shown FROM ({direct} UNION ALL {of_campaigns}) AS offered"
    if busiest:
        sql += f" WHERE id NOT IN {marks(len(busiest))} UNION ALL"
        sql += f" SELECT * FROM (VALUES {marks(2, len(busiest))}) AS busiest"
    values = (*[placement] * 3, *busiest, *chain.from_iterable(busiest.items()))
    paged = visit.paged_rows(db, Query(sql, values, "shown DESC, id"))
    return paged, _lines([_first_listing(db, placement, name) for name, _ in paged.items])


def of_advertiser(
    db: Transaction, visit: PageVisit, advertiser: str
) -> tuple[Paged[Any], list[OfferLine]]:
    sql = f"SELECT id, placement, campaign FROM {LISTINGS} WHERE advertiser = ? AND deleted = 0"
    paged = visit.paged_rows(db, Query(sql, (advertiser,), "id, placement, campaign"))
    where = "id = ? AND placement = ? AND campaign = ?"
    return paged, _lines([items.listings(db, where, *key)[0] for key in paged.items])


async def with_reasons(worker: Worker, lines: Sequence[OfferLine]) -> list[OfferLine]:
    names = defaultdict(list)
    for line in lines:
        names[line.row.placement].append(line.row.id)
    reasons = {own: await worker.reasons(own, listed) for own, listed in names.items()}
    return [
        line._replace(reason=_WORDS[reason])
        if (reason := reasons[line.row.placement].get(line.row.id))
        else line
        for line in lines
    ]


def _first_listing(db: Transaction, placement: str, name: str) -> OfferRow:
    """A baseline may have been shown though it was never an offer."""
    found = items.listings(db, "placement = ? AND id = ?", placement, name)
    unlisted = OfferRow(placement, name, True, OfferSettings())
    return min(found, key=lambda row: row.deleted, default=unlisted)


def _lines(rows: Sequence[OfferRow]) -> list[OfferLine]:
    flat = _aligned(row.settings.bid for row in rows)
    lines = []
    for row, bid in zip(rows, flat, strict=True):
        count = len(row.settings.bids or {})
        keywords = f"{count:,} keyword{'s' * (count > 1)}" if count else ""
        lines.append(OfferLine(row, " + ".join(filter(None, (keywords, bid)))))
    return lines


def _aligned(amounts: Iterable[str | None]) -> list[str]:
    """Write amounts exactly, and all with the same number of decimal places."""
    exact = [None if own is None else to_decimal(to_micros(own)) for own in amounts]
    places = max((-int(own.as_tuple().exponent) for own in exact if own is not None), default=0)
    return ["" if own is None else f"{own:,.{places}f}" for own in exact]

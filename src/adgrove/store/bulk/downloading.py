"""The catalog as the rows of a spreadsheet that `uploading` takes back with no change."""

from collections.abc import Iterator
from typing import Any

from adgrove.budgets.keywords.syntax import Keyword, bid_keyword, negative_keyword
from adgrove.runtime.gil import giving_way
from adgrove.store.backend import Transaction
from adgrove.store.bulk.sheet_columns import COLUMNS, SETTINGS, Level, cell_of
from adgrove.store.catalog import items

Cells = dict[str, str | None]


def rows(db: Transaction, advertiser: str | None) -> list[list[str | None]]:
    """Return cells in the order of `COLUMNS`: everyone's, or one advertiser's."""
    return [list(map(cells.get, COLUMNS)) for cells in giving_way(_rows(db, advertiser))]


def _rows(db: Transaction, advertiser: str | None) -> Iterator[Cells]:
    owned = ("deleted = 0 AND advertiser = ?", advertiser) if advertiser else ("deleted = 0",)
    for seller in items.advertisers(db):
        if advertiser in (None, seller.id):
            yield {"advertiser": seller.id} | _settings("advertiser", seller.settings)
    for campaign in items.campaigns(db, *owned):
        terms = campaign.settings
        names: Cells = {"advertiser": terms.advertiser, "campaign": campaign.id}
        first, *others = terms.placements or [None]
        yield names | {"placement": first} | _settings("campaign", terms)
        yield from (names | {"placement": placement} for placement in others)
        yield from (names | _keyword(negative_keyword(text)) for text in terms.negative or ())
        for name, settings in items.campaign_offers(db, campaign.id).items():
            yield from _offer(names | {"offer": name}, settings)
    for row in items.offers(db, *owned):
        names = {"advertiser": row.settings.advertiser, "placement": row.placement, "offer": row.id}
        yield from _offer(names, row.settings)


def _offer(names: Cells, settings: Any) -> Iterator[Cells]:
    yield names | _settings("offer", settings)
    for text, bid in (settings.bids or {}).items():
        yield names | _keyword(bid_keyword(text)) | {"bid": cell_of(bid, "money")}
    yield from (names | _keyword(negative_keyword(text)) for text in settings.negative or ())


def _settings(level: Level, settings: Any) -> Cells:
    return {
        column: cell_of(getattr(settings, own.field), own.form)
        for column, own in SETTINGS.items()
        if own.level == level
    }


def _keyword(keyword: Keyword) -> Cells:
    """It needs its marks only where its own characters could be taken for marks."""
    is_plain = keyword.spelling[0].isalnum() and "+" not in keyword.spelling
    match_type = "negative " * keyword.is_negative + keyword.match.name.lower()
    return {"keyword": keyword.spelling if is_plain else keyword.text, "match type": match_type}

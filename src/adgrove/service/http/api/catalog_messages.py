"""What the catalog's routes take and answer."""

from datetime import date
from typing import Self

from msgspec import Struct, field, structs

from adgrove.money import format_micros
from adgrove.service.http.api.edits import Edits
from adgrove.store.backend import Transaction
from adgrove.store.billing import ledger
from adgrove.store.catalog import items
from adgrove.store.catalog.settings import (
    AdvertiserSettings,
    Money,
    Name,
    OfferSettings,
    PlacementSettings,
)
from adgrove.store.refusals import NotFound


class Advertiser(AdvertiserSettings, frozen=True, kw_only=True):
    """Clicks cost `served_today` in all, of which `waived_today` came beyond the budget."""

    id: str
    date: str
    billed_today: Money
    waived_today: Money
    served_today: Money
    clicks_today: int

    @classmethod
    def of(cls, row: items.AdvertiserRow, bill: ledger.Bill) -> Self:
        return cls(
            **structs.asdict(row.settings),
            id=row.id,
            date=bill.date,
            billed_today=format_micros(bill.billed_micros),
            waived_today=format_micros(bill.waived_micros),
            served_today=format_micros(bill.billed_micros + bill.waived_micros),
            clicks_today=bill.clicks,
        )


class Placement(PlacementSettings, frozen=True, kw_only=True):
    id: str
    model_version: int
    model_pinned: bool

    @classmethod
    def of(cls, row: items.PlacementRow) -> Self:
        settings = structs.asdict(row.settings)
        return cls(**settings, id=row.id, model_version=row.model, model_pinned=row.pinned)


class Offer(OfferSettings, frozen=True, kw_only=True):
    id: str

    @classmethod
    def of(cls, row: items.OfferRow) -> Self:
        return cls(**structs.asdict(row.settings), id=row.id)


class Dates(Struct):
    """Both days are included."""

    first: date | None = field(default=None, name="from")
    last: date | None = field(default=None, name="to")

    def __post_init__(self) -> None:
        if self.first and self.last and self.first > self.last:
            raise ValueError("`from` must not be after `to`")


class Whose(Struct):
    advertiser: Name | None = None

    def owner(self, db: Transaction, seller: str | None) -> str | None:
        """Return the advertiser whose items to list, or None for everyone's."""
        if (name := self.advertiser or seller) is None:
            return None
        if seller not in (None, name):
            raise NotFound("There is no such advertiser.", "advertiser")
        return items.advertiser(db, name, even_deleted=True).id


class Advertisers(Struct):
    advertisers: list[Advertiser]


class Placements(Struct):
    placements: list[Placement]


class Offers(Struct):
    offers: list[Offer]


class Deleted(Struct):
    deleted: str


ADVERTISER_EDITS = Edits(AdvertiserSettings, Advertiser)
# A change to one of these discards the model or starts the lift afresh, so it must be spelled out.
PLACEMENT_EDITS = Edits(PlacementSettings, Placement, kept=("goal", "model", "control", "holdout"))
OFFER_EDITS = Edits(OfferSettings, Offer)

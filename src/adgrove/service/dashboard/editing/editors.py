"""What differs between the kinds of item that the forms edit."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from msgspec import Struct

from adgrove.service.dashboard.editing import fields
from adgrove.service.dashboard.editing.forms import Field
from adgrove.service.dashboard.visit import link
from adgrove.store.backend import Transaction
from adgrove.store.catalog import browsing, campaigns, changes, items, settings

_LIVE = "id = ? AND deleted = 0"


class Editor(ABC):
    """`parent` is the placement or campaign that an offer is in."""

    noun: ClassVar[str]  # Also the name of the item's part of the path.
    kind: ClassVar[type[Struct]]
    blank: ClassVar[dict[str, Any]] = {}  # What a new item has where `kind` gives no default.

    def __init__(self, now_s: float, parent: str = "") -> None:
        self.now_s, self.parent = now_s, parent

    @abstractmethod
    def ask(self, db: Transaction, is_new: bool) -> Sequence[Field]: ...

    @abstractmethod
    def find(self, db: Transaction, name: str) -> Struct | None: ...

    @abstractmethod
    def put(self, db: Transaction, name: str, given: Any) -> None: ...

    @abstractmethod
    def pause(self, db: Transaction, name: str, paused: bool) -> None: ...

    @abstractmethod
    def delete(self, db: Transaction, name: str) -> None: ...

    @abstractmethod
    def what_deleting_does(self, db: Transaction, name: str) -> str: ...

    @property
    def list_page(self) -> str:
        return link(f"{self.noun}s")

    @property
    def new_page(self) -> str:
        return link(f"new-{self.noun}")

    def address(self, name: str) -> str:
        return link(f"{self.noun}s", name)

    def page_after_saving(self, name: str) -> str:
        return self.address(name)


class PlacementEditor(Editor):
    noun, kind = "placement", settings.PlacementSettings
    list_page = "/"

    def ask(self, db: Transaction, is_new: bool) -> Sequence[Field]:
        return fields.PLACEMENT

    def find(self, db: Transaction, name: str) -> Struct | None:
        return _settings(items.placements(db, _LIVE, name))

    def put(self, db: Transaction, name: str, given: Any) -> None:
        changes.put_placement(db, name, given)

    def pause(self, db: Transaction, name: str, paused: bool) -> None:
        changes.pause_placement(db, name, paused)

    def delete(self, db: Transaction, name: str) -> None:
        changes.delete_placement(db, name)

    def what_deleting_does(self, db: Transaction, name: str) -> str:
        offers = _counted(db, browsing.offers_of_placement(name), "offer")
        return (
            f"This also deletes its {offers}, and takes it out of campaigns. Your site's requests "
            "for it will be refused. Its log stays."
        )


class AdvertiserEditor(Editor):
    noun, kind = "advertiser", settings.AdvertiserSettings

    def ask(self, db: Transaction, is_new: bool) -> Sequence[Field]:
        return fields.of_advertiser()

    def find(self, db: Transaction, name: str) -> Struct | None:
        return _settings(items.advertisers(db, _LIVE, name))

    def put(self, db: Transaction, name: str, given: Any) -> None:
        changes.put_advertiser(db, name, given, self.now_s)

    def pause(self, db: Transaction, name: str, paused: bool) -> None:
        changes.pause_advertiser(db, name, paused)

    def delete(self, db: Transaction, name: str) -> None:
        changes.delete_advertiser(db, name)

    def what_deleting_does(self, db: Transaction, name: str) -> str:
        offers = _counted(db, browsing.offers_of_advertiser(name), "offer")
        own = _counted(db, browsing.campaigns_of(name), "campaign")
        return f"This also deletes its {own} and {offers}, and revokes its keys. Its bills stay."


class CampaignEditor(Editor):
    noun, kind = "campaign", settings.CampaignSettings
    blank: ClassVar[dict[str, Any]] = {"placements": ()}

    def ask(self, db: Transaction, is_new: bool) -> Sequence[Field]:
        placements = sorted(row.id for row in items.placements(db) if row.settings.goal == "clicks")
        asked = fields.of_campaign(browsing.advertiser_ids(db) if is_new else [], placements)
        return [field for field in asked if is_new or field.name != "advertiser"]

    def find(self, db: Transaction, name: str) -> Struct | None:
        return _settings(items.campaigns(db, _LIVE, name))

    def put(self, db: Transaction, name: str, given: Any) -> None:
        campaigns.put(db, name, given, self.now_s)

    def pause(self, db: Transaction, name: str, paused: bool) -> None:
        campaigns.pause(db, name, paused, self.now_s)

    def delete(self, db: Transaction, name: str) -> None:
        campaigns.delete(db, name)

    def what_deleting_does(self, db: Transaction, name: str) -> str:
        offers = _counted(db, browsing.offers_of_campaign(name), "offer")
        return f"This also deletes its {offers}. Its bills stay."


class _AnyOfferEditor(Editor):
    """An offer has no page but its form, so saving leads back to its parent's."""

    noun = "offer"
    parents: ClassVar[str]  # The first part of the path.

    def what_deleting_does(self, db: Transaction, name: str) -> str:
        return "Its results stay, and clicks on what was already shown still count."

    @property
    def list_page(self) -> str:
        return link(self.parents, self.parent)

    @property
    def new_page(self) -> str:
        return link(self.parents, self.parent, "new-offer")

    def address(self, name: str) -> str:
        return link(self.parents, self.parent, "offers", name)

    def page_after_saving(self, name: str) -> str:
        return self.list_page


class OfferEditor(_AnyOfferEditor):
    kind, parents = settings.OfferSettings, "placements"

    def ask(self, db: Transaction, is_new: bool) -> Sequence[Field]:
        items.placement(db, self.parent, even_deleted=True)
        return fields.of_offer(browsing.advertiser_ids(db))

    def find(self, db: Transaction, name: str) -> Struct | None:
        return _settings(items.offers(db, f"placement = ? AND {_LIVE}", self.parent, name))

    def put(self, db: Transaction, name: str, given: Any) -> None:
        changes.put_offer(db, self.parent, name, given)

    def pause(self, db: Transaction, name: str, paused: bool) -> None:
        changes.pause_offer(db, self.parent, name, paused)

    def delete(self, db: Transaction, name: str) -> None:
        changes.delete_offer(db, self.parent, name)


class CampaignOfferEditor(_AnyOfferEditor):
    kind, parents = settings.CampaignOfferSettings, "campaigns"

    def ask(self, db: Transaction, is_new: bool) -> Sequence[Field]:
        campaign = items.campaign(db, self.parent, even_deleted=True)
        return fields.of_campaign_offer(campaign.settings.charge)

    def find(self, db: Transaction, name: str) -> Struct | None:
        return items.offers_among(db, self.parent, "", [name]).get(name)

    def put(self, db: Transaction, name: str, given: Any) -> None:
        campaigns.put_offer(db, self.parent, name, given)

    def pause(self, db: Transaction, name: str, paused: bool) -> None:
        campaigns.pause_offer(db, self.parent, name, paused)

    def delete(self, db: Transaction, name: str) -> None:
        campaigns.delete_offer(db, self.parent, name)


def _settings(rows: Sequence[Any]) -> Struct | None:
    return rows[0].settings if rows else None


def _counted(db: Transaction, query: browsing.Query, noun: str) -> str:
    count = query.total(db)
    return f"{count:,} {noun}{'s' * (count != 1)}"

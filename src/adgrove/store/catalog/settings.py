"""What users say of the catalog's items. The API and the store share these forms."""

from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, Struct

from adgrove.store.log.records import DAY_S

MAX_KEYWORDS = 1_000_000
LONGEST_WINDOW_S = 90 * DAY_S
LONGEST_REPEAT_WINDOW_S = DAY_S
MAX_URL = 8000
MOST_PLACEMENTS = 1_000  # Of one campaign.

Money: TypeAlias = Annotated[str, Meta(max_length=40, examples=["0.30"])]
Share: TypeAlias = Annotated[float, Meta(ge=0, le=1)]
Name: TypeAlias = Annotated[str, Meta(min_length=1, max_length=200)]
Url: TypeAlias = Annotated[str, Meta(max_length=MAX_URL, examples=["https://shop.example/hats"])]
Moment: TypeAlias = Annotated[str, Meta(max_length=40, examples=["2030-12-24"])]


class AdvertiserSettings(Struct, frozen=True, forbid_unknown_fields=True):
    daily_budget: Money
    timezone: Annotated[str, Meta(max_length=64, examples=["Europe/Paris"])] = "UTC"
    pacing: Literal["even", "asap"] = "even"
    paused: bool = False


class PlacementSettings(Struct, frozen=True, forbid_unknown_fields=True):
    goal: Literal["clicks", "amount"] = "clicks"
    model: Name = "auto"
    explore: Name = "auto"
    epsilon: Share | None = None
    temperature: Annotated[float, Meta(gt=0)] | None = None
    floor: Share | None = None
    control: Share = 0.05
    holdout: Share = 0.1
    click_window_s: Annotated[float, Meta(gt=0, le=LONGEST_WINDOW_S)] = 1800
    reward_window_s: Annotated[float, Meta(gt=0, le=LONGEST_WINDOW_S)] = 7 * DAY_S
    repeat_window_s: Annotated[float, Meta(ge=0, le=LONGEST_REPEAT_WINDOW_S)] = 1800
    retrain_interval_s: Annotated[float, Meta(gt=0, le=365 * DAY_S)] | None = None
    training_window: Annotated[int, Meta(ge=100, le=100_000_000)] = 250_000
    confirm_shown: bool = False
    position_weights: Annotated[tuple[float, ...], Meta(max_length=100)] | None = None
    pricing: Literal["bid", "second"] = "bid"
    reserve: Money = "0.00"
    paused: bool = False
    sticky_s: Annotated[float, Meta(ge=0, le=90 * DAY_S)] = 0

    @property
    def amount_window_s(self) -> float:
        """How long amounts are taken, which is never less than clicks are."""
        return max(self.reward_window_s, self.click_window_s)


class CapSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """One visitor is shown the offer at most `count` times in any `per_s` seconds."""

    count: Annotated[int, Meta(ge=1)]
    per_s: Annotated[float, Meta(gt=0, le=3650 * DAY_S)]


class CampaignSettings(Struct, frozen=True, forbid_unknown_fields=True):
    advertiser: Name
    placements: Annotated[tuple[Name, ...], Meta(max_length=MOST_PLACEMENTS)]
    daily_budget: Money | None = None
    total_budget: Money | None = None
    starts: Moment | None = None
    ends: Moment | None = None
    negative: Annotated[list[str], Meta(max_length=MAX_KEYWORDS)] | None = None
    charge: Literal["click", "thousand"] = "click"
    paused: bool = False


class CampaignOfferSettings(Struct, frozen=True, forbid_unknown_fields=True):
    bid: Money | None = None
    bids: Annotated[dict[str, Money], Meta(max_length=MAX_KEYWORDS)] | None = None
    value: Money | None = None
    url: Url | None = None
    payload: Any = None
    attributes: Annotated[dict[str, Any], Meta(max_length=200)] | None = None
    starts: Moment | None = None
    ends: Moment | None = None
    paused: bool = False
    negative: Annotated[list[str], Meta(max_length=MAX_KEYWORDS)] | None = None
    when: dict[str, Any] | None = None
    cap: CapSettings | None = None
    stop_after: Literal["click", "purchase"] | None = None
    min_share: Share | None = None


class OfferSettings(CampaignOfferSettings, frozen=True):
    advertiser: Name | None = None

"""What the forms for the catalog's items ask."""

from collections.abc import Iterable, Sequence
from typing import Any

from adgrove.budgets.auction import Auction
from adgrove.budgets.days import places_zones, zone_named
from adgrove.engine.offer_rules import conditions
from adgrove.explore.rules import EXPLORERS
from adgrove.models.model_settings import MODELS
from adgrove.service.dashboard.editing import notations
from adgrove.service.dashboard.editing.forms import Field
from adgrove.service.dashboard.editing.notations import (
    CHOICE,
    DURATION,
    JSON,
    MONEY,
    NUMBER,
    PERCENT,
)
from adgrove.store.catalog import conversions, validation
from adgrove.store.catalog.flights import flight
from adgrove.store.catalog.settings import OfferSettings

_MOST_CHECKBOXES = 40
_MORE = "More settings"
_AFRESH = "After a change, lift is measured afresh."


def plain(names: Iterable[str]) -> dict[str, str]:
    return {name: name for name in names}


def _folded(title: str, *fields: Field) -> list[Field]:
    return [field._replace(fold=title) for field in fields]


def _checked_alone(field: Field) -> Field:
    """Check a field as if it were an offer's only one, so that no other's error hides its own."""

    def check(value: Any) -> None:
        settings = OfferSettings(**{field.name: value})
        validation.check_content(settings)
        flight(settings, "UTC")

    return field._replace(check=check)


ID = Field(
    "id",
    "Name",
    help="The id in API calls. It cannot be changed later.",
    required=True,
    check=validation.check_id,
)
_DATES = [
    _checked_alone(Field("starts", "First day", help="Such as 2030-12-01, or 2030-12-01T09:00.")),
    _checked_alone(Field("ends", "Last day", help="In the advertiser's time zone, or else UTC.")),
]
_BIDS = Field(
    "bids",
    "Keyword bids",
    notations.BIDS,
    'One a line, such as: rain boots = 0.40. Write "rain boots" for queries with that phrase, '
    "and +rain +boots for those with both words.",
    check=lambda bids: conversions.keywords_of(bids, []),
)
_NEGATIVE = Field(
    "negative",
    "Negative keywords",
    notations.KEYWORDS,
    "One a line. A query with all the words of one is left alone.",
    check=lambda negative: conversions.keywords_of({}, negative),
)
_RULES = _folded(
    "Rules",
    Field(
        "when",
        "Show only when",
        JSON,
        'A test of the context, such as {"country": {"$in": ["FR", "BE"]}, "age": {"$gte": 18}}.',
        check=conditions.parse,
    ),
    Field("cap", "Frequency cap", notations.CAP, "Showings to one visitor, such as: 3 per day."),
    Field(
        "stop_after",
        "Stop showing it to a visitor",
        CHOICE,
        choices={"": "Never", "click": "After a click", "purchase": "After a purchase"},
    ),
    Field("min_share", "Minimum share (%)", PERCENT, "Of the decisions that may show it."),
    *_DATES,
)
_CONTENT = _folded(
    _MORE,
    _checked_alone(Field("payload", "Payload", JSON, "JSON that comes back with each decision.")),
    _checked_alone(
        Field("attributes", "Attributes", JSON, "A JSON object. Like offers learn together.")
    ),
)
_LINK = _checked_alone(
    Field("url", "Link", help="Where a click leads, such as https://shop.example/hats.")
)

PLACEMENT = [
    Field(
        "goal",
        "Goal",
        CHOICE,
        "A change drops the live model, and lift is measured afresh.",
        {"clicks": "Clicks", "amount": "An amount, such as revenue"},
    ),
    Field(
        "control",
        "Control group (%)",
        PERCENT,
        f"They get a random offer, or one drawn by bids. {_AFRESH}",
    ),
    Field(
        "holdout",
        "Holdout (%)",
        PERCENT,
        f"These visitors get the baseline, where a request names one. {_AFRESH}",
    ),
    Field(
        "click_window_s", "Click window", DURATION, "How long a click counts, such as 30 minutes."
    ),
    Field(
        "reward_window_s",
        "Reward window",
        DURATION,
        "How long an amount or a purchase counts. It is never less than the click window.",
    ),
    Field(
        "sticky_s",
        "Sticky decisions",
        DURATION,
        "A returning visitor sees the same offers for this long. With 0, each visit is drawn anew.",
    ),
    *_folded(
        _MORE,
        Field("model", "Model", CHOICE, choices=plain(MODELS)),
        Field("explore", "Exploration", CHOICE, choices=plain(EXPLORERS)),
        Field("epsilon", "Epsilon (%)", PERCENT, "For the epsilon rule. Empty for the default."),
        Field("temperature", "Temperature", NUMBER, "For softmax. Empty for the default."),
        Field("floor", "Probability floor (%)", PERCENT, "Traffic that all offers share evenly."),
        Field(
            "retrain_interval_s",
            "Least time between trainings",
            DURATION,
            "Empty to train often at first, and every 5 minutes once the log is large.",
        ),
        Field("training_window", "Most rows to train on", NUMBER),
        Field(
            "confirm_shown",
            "Learn from",
            notations.YES_OR_NO,
            choices={"False": "Every decision", "True": "Offers that were confirmed as shown"},
        ),
        Field(
            "position_weights",
            "Position weights",
            notations.NUMBERS,
            "Each slot's share of the first slot's click rate, such as 1, 0.6, 0.4. "
            "Empty to learn them.",
            check=Auction,
        ),
        Field(
            "repeat_window_s",
            "Repeat window",
            DURATION,
            "A visitor's further clicks on a paid offer are not billed for this long.",
        ),
        Field("pricing", "Pricing", CHOICE, choices={"bid": "The bid", "second": "Second price"}),
        Field("reserve", "Reserve", MONEY, "The least price of a click."),
    ),
]


def of_advertiser() -> list[Field]:
    budget = "Such as 100.00. A day's bill never passes it. A change applies today."
    paces = {"even": "Evenly through the day", "asap": "As soon as possible"}
    zones = plain(["UTC", *places_zones()])
    return [
        Field("daily_budget", "Daily budget", MONEY, budget, required=True),
        Field("timezone", "Time zone", CHOICE, "Budget days follow it.", zones, check=zone_named),
        Field("pacing", "Pacing", CHOICE, choices=paces),
    ]


def of_offer(advertisers: Iterable[str]) -> list[Field]:
    owners = {"": "None: a free house offer", **plain(advertisers)}
    value = "Of a click on a house offer, which then rivals bids."
    return [
        _LINK,
        Field("advertiser", "Advertiser", CHOICE, choices=owners),
        Field("bid", "Bid", MONEY, "The most for a click, on any query without its own bid."),
        _BIDS,
        _NEGATIVE,
        *_RULES,
        Field("value", "Value", MONEY, value, fold=_MORE),
        *_CONTENT,
    ]


def of_campaign_offer(charge: str) -> list[Field]:
    what = "a click" if charge == "click" else "a thousand impressions"
    bid = Field("bid", "Bid", MONEY, f"The most for {what}, on any query without its own bid.")
    return [_LINK, bid, _BIDS, _NEGATIVE, *_RULES, *_CONTENT]


def of_campaign(advertisers: Sequence[str], placements: Sequence[str]) -> list[Field]:
    owners = {"": "Choose one", **plain(advertisers)}
    where = Field("placements", "Placements", notations.NAMES, "One a line.")
    if len(placements) <= _MOST_CHECKBOXES:
        hint = "Its offers compete in each. Only those whose goal is clicks are listed."
        where = where._replace(
            notation=notations.CHECKED_NAMES, help=hint, choices=plain(placements)
        )
    charges = {"click": "For each click", "thousand": "For each thousand impressions"}
    return [
        Field("advertiser", "Advertiser", CHOICE, "It cannot be changed later.", owners, True),
        where,
        Field("daily_budget", "Daily budget", MONEY, "Empty for only the advertiser's own limit."),
        Field("total_budget", "Total budget", MONEY, "Empty for no limit."),
        *_DATES,
        Field("charge", "Charge", CHOICE, "It is fixed once the campaign has offers.", charges),
        _NEGATIVE,
    ]

"""What the forms for placements, offers and advertisers ask."""

from collections.abc import Iterable

from adgrove.explore.rules import EXPLORERS
from adgrove.models.model_settings import MODELS
from adgrove.service.dashboard import forms
from adgrove.service.dashboard.forms import CHOICE, JSON, MONEY, NUMBER, PERCENT, Field

MOST_KEYWORDS_IN_A_FORM = 2_000


def _plain(names: Iterable[str]) -> dict[str, str]:
    return {name: name for name in names}


def _advanced(*fields: Field) -> list[Field]:
    return [field._replace(advanced=True) for field in fields]


ID = Field("id", "Name", help="The id in API calls. It cannot be changed later.", required=True)

ADVERTISER = [
    Field(
        "daily_budget",
        "Daily budget",
        MONEY,
        "Such as 100.00. A day's bill never passes it. A change applies today.",
        required=True,
    ),
    Field("timezone", "Time zone", help="Such as Europe/Paris. Budget days follow it."),
    Field(
        "pacing",
        "Pacing",
        CHOICE,
        choices={"even": "Evenly through the day", "asap": "As soon as possible"},
    ),
]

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
        "They get a random offer, or one drawn by bids. After a change, lift is measured afresh.",
    ),
    Field(
        "holdout",
        "Holdout (%)",
        PERCENT,
        "These visitors get the baseline, where a request names one. After a change, lift is "
        "measured afresh.",
    ),
    Field("click_window_s", "Click window (seconds)", NUMBER, "How long a click still counts."),
    Field(
        "reward_window_s",
        "Reward window (seconds)",
        NUMBER,
        "How long an amount still counts. It is never less than the click window.",
    ),
    *_advanced(
        Field("model", "Model", CHOICE, choices=_plain(MODELS)),
        Field("explore", "Exploration", CHOICE, choices=_plain(EXPLORERS)),
        Field("epsilon", "Epsilon (%)", PERCENT, "For the epsilon rule. Empty for the default."),
        Field("temperature", "Temperature", NUMBER, "For softmax. Empty for the default."),
        Field("floor", "Probability floor (%)", PERCENT, "Traffic that all offers share evenly."),
        Field(
            "retrain_interval_s",
            "Least time between trainings (seconds)",
            NUMBER,
            "Empty to train often at first, and every 5 minutes once the log is large.",
        ),
        Field("training_window", "Most rows to train on", NUMBER),
        Field(
            "confirm_shown",
            "Learn from",
            forms.YES_OR_NO,
            choices={"False": "Every decision", "True": "Offers that were confirmed as shown"},
        ),
        Field(
            "position_weights",
            "Position weights",
            forms.NUMBERS,
            "Each slot's share of the first slot's click rate, such as 1, 0.6, 0.4. "
            "Empty to learn them.",
        ),
        Field(
            "repeat_window_s",
            "Repeat window (seconds)",
            NUMBER,
            "A visitor's further clicks on a paid offer are not billed for this long.",
        ),
        Field("pricing", "Pricing", CHOICE, choices={"bid": "The bid", "second": "Second price"}),
        Field("reserve", "Reserve", MONEY, "The least price of a click."),
    ),
]

_KEYWORDS = [
    Field(
        "bids",
        "Keyword bids",
        forms.BIDS,
        'One a line, such as: rain boots = 0.40. Write "rain boots" for queries with that phrase, '
        "and +rain +boots for those with both words.",
    ),
    Field(
        "negative",
        "Negative keywords",
        forms.KEYWORDS,
        "One a line. The offer is not shown for a query with all the words of one.",
    ),
]


def of_offer(advertisers: Iterable[str], keywords: int) -> list[Field]:
    owners = {"": "None: a free house offer", **_plain(advertisers)}
    return [
        Field("url", "Link", help="Where a click leads, such as https://shop.example/hats."),
        Field("advertiser", "Advertiser", CHOICE, choices=owners),
        Field("bid", "Bid", MONEY, "The most for a click, on any query without its own bid."),
        *_KEYWORDS * (keywords <= MOST_KEYWORDS_IN_A_FORM),
        *_advanced(
            Field("value", "Value", MONEY, "Of a click on a house offer, which then rivals bids."),
            Field("starts", "First day", help="Such as 2030-12-01, or 2030-12-01T09:00."),
            Field("ends", "Last day", help="In the advertiser's time zone, or else in UTC."),
            Field("payload", "Payload", JSON, "JSON that comes back with each decision."),
            Field("attributes", "Attributes", JSON, "A JSON object. Like offers learn together."),
        ),
    ]

"""The bodies of decisions and outcomes, and their limits."""

from typing import Annotated, Any, Literal, TypeAlias, get_args

from msgspec import Meta, Struct

from adgrove.budgets.auction import MAX_SLOTS
from adgrove.engine.offer_list import MOST_OFFERS
from adgrove.money import MICROS, to_micros
from adgrove.store.billing.books import ClickStatus, Status
from adgrove.store.catalog.nesting import MAX_FIELDS
from adgrove.store.catalog.settings import Money, Name
from adgrove.store.log.lineups import Candidate
from adgrove.store.refusals import Refusal, about

MAX_AMOUNT = 1_000_000_000

Text: TypeAlias = Annotated[str, Meta(max_length=2000)]
# It spells two ids, each of up to 200 characters of 4 bytes, in base 64.
TokenText: TypeAlias = Annotated[str, Meta(max_length=2400)]
GroupName: TypeAlias = Literal["personalized", "control", "baseline"]

GROUP_NAMES: tuple[GroupName, ...] = get_args(GroupName)  # By `records.Group`.


class DecisionRequest(Struct, forbid_unknown_fields=True, gc=False):
    placement: Name
    context: Annotated[dict[str, Any], Meta(max_length=MAX_FIELDS)] = {}
    query: Text | None = None
    slots: Annotated[int, Meta(ge=1, le=MAX_SLOTS)] = 1
    eligible: Annotated[list[Candidate], Meta(max_length=MOST_OFFERS)] | None = None
    visitor: Text | int | None = None
    explain: bool = False
    baseline: Text | int | Annotated[list[Text | int], Meta(max_length=MAX_SLOTS)] | None = None
    confirm_shown: bool = False


class ShownOffer(Struct, omit_defaults=True, gc=False):
    """`price` is for a click, or, where it has a `charge`, for this impression once confirmed."""

    offer: str
    probability: float
    price: Money
    token: str
    payload: Any
    campaign: str | None = None
    charge: Literal["thousand"] | None = None


class Standing(Struct):
    """How an offer stood for the first slot, and why it was not shown."""

    reason: str
    rate: float | None = None
    bid: Money | None = None
    score: float | None = None
    probability: float = 0.0
    keyword: str | None = None


class DecisionAnswer(Struct, omit_defaults=True, gc=False):
    id: str
    offers: list[ShownOffer]
    group: GroupName
    explain: dict[str, Standing] | None = None
    unknown: list[str] | None = None


class TokenRequest(Struct, forbid_unknown_fields=True, gc=False):
    token: TokenText


class RewardRequest(Struct, forbid_unknown_fields=True, gc=False):
    token: TokenText
    amount: Money | int | float
    id: Annotated[str, Meta(max_length=200, pattern=r"^[^\x00]*$")] = ""


class ClickAnswer(Struct, gc=False):
    status: ClickStatus
    charged: Money


class OutcomeAnswer(Struct, omit_defaults=True):
    status: Status
    note: str | None = None
    charged: Money | None = None  # For an impression of an ad that is charged by the thousand.


class LoggedOffer(Struct):
    offer: str
    slot: int
    probability: float
    eligible: list[Candidate]
    rate: float
    position_weight: float
    advertiser: str | None
    date: str | None
    price: Money
    keyword: str | None
    campaign: str | None
    charge: Literal["click", "thousand"]
    clicked: bool
    charged: Money
    confirmed: bool
    amount: Money


class LoggedDecision(Struct):
    id: str
    placement: str
    time: str
    closes: str
    visitor: str | None
    group: GroupName
    control: bool
    model_version: int
    context: dict[str, Any] | None
    offers: list[LoggedOffer]


def amount_micros(amount: str | int | float, signed: bool = False) -> int:
    with about("amount"):
        exact = round(amount, 6) if isinstance(amount, float) else amount
        micros = to_micros(exact, "amount", signed)
    if abs(micros) > MAX_AMOUNT * MICROS:
        raise Refusal(f"amount may be at most {MAX_AMOUNT:,}.", "amount")
    return micros

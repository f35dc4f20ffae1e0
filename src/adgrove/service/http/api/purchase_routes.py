"""Purchases by visitor."""

from datetime import datetime
from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct

from adgrove.money import format_micros
from adgrove.service import tokens
from adgrove.service.http.endpoints import Route
from adgrove.service.messages import Text, amount_micros
from adgrove.service.worker import Worker
from adgrove.store.catalog.settings import Moment, Money
from adgrove.store.log.decision_log import END_OF_TIME_US
from adgrove.store.log.records import US, iso_time, to_us
from adgrove.store.purchases.attribution import Cause, CreditedSlot, ReportedPurchase
from adgrove.store.refusals import Refusal
from adgrove.tables import offer_name

MAX_BOUGHT = 1_000
_CLOCK_ERROR_S = 300

Id: TypeAlias = Annotated[str, Meta(min_length=1, max_length=200, pattern=r"^[^\x00]*$")] | int


class PurchaseRequest(Struct, forbid_unknown_fields=True):
    """`time` has a zone, or is seconds since 1970. `corrects` is the id of an earlier purchase."""

    visitor: Text | int
    id: Id
    amount: Money | int | float
    time: Moment | float | None = None
    offers: Annotated[list[Id], Meta(max_length=MAX_BOUGHT)] | None = None
    corrects: Id | None = None


class CreditedOffer(Struct):
    placement: str
    offer: str
    decision: str
    slot: int
    by: Cause
    amount: Money


class PurchaseAnswer(Struct, omit_defaults=True):
    status: Literal["recorded", "duplicate"]
    credited: list[CreditedOffer]
    note: str | None = None


async def purchase(worker: Worker, body: PurchaseRequest) -> PurchaseAnswer:
    """Report a purchase, or with a negative amount a refund. Each id counts once."""
    if body.visitor == "":
        raise Refusal("visitor is empty. Send the one that decisions were made for.", "visitor")
    now_s = worker.clock()
    time_us = to_us(now_s if body.time is None else _time_s(body.time, now_s))
    receipt = await worker.outcomes.purchase(
        ReportedPurchase(
            id=str(body.id),
            visitor=worker.signer.visitor(str(body.visitor)),
            amount_micros=amount_micros(body.amount, signed=True),
            time_us=time_us,
            # Sites often keep whole seconds, so a time stands for all of its second.
            until_us=END_OF_TIME_US if body.time is None else (time_us // US + 1) * US,
            offers=[offer_name(str(own)) for own in body.offers or ()],
            corrects=None if body.corrects is None else str(body.corrects),
        )
    )
    answer = PurchaseAnswer(receipt.status, list(map(_credited_offer, receipt.credited)))
    if receipt.unmatched_micros:
        answer.note = (
            f"No earlier purchase of this visitor covers {format_micros(receipt.unmatched_micros)} "
            "of the refund, so that is not subtracted."
        )
    return answer


def _time_s(time: str | float, now_s: float) -> float:
    time_s = _seconds(time) if isinstance(time, str) else time
    if not 0 <= time_s <= now_s + _CLOCK_ERROR_S:
        raise Refusal(
            f"time must be from 1970 up to now, which is {iso_time(to_us(now_s))}, not {time!r}. "
            "A number counts seconds, not milliseconds.",
            "time",
        )
    return time_s


def _seconds(text: str) -> float:
    """A time with no zone could be hours off, and so miss the click that led to the purchase."""
    refusal = Refusal(
        f"time must be a time with its zone, such as 2030-12-24T09:00:00Z, not {text!r}.", "time"
    )
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise refusal from None
    if moment.tzinfo is None:
        raise refusal
    return moment.timestamp()


def _credited_offer(credited: CreditedSlot) -> CreditedOffer:
    event = credited.event
    return CreditedOffer(
        placement=event.placement,
        offer=event.offer,
        decision=tokens.id_of(event.placement, event.time_us, event.worker),
        slot=credited.slot + 1,
        by=credited.cause,
        amount=format_micros(event.amount_micros),
    )


ROUTES = [Route("POST", "/v1/purchases", purchase, "decide")]

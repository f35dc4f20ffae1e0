"""Credits to advertisers."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from adgrove.money import format_micros
from adgrove.service import tokens
from adgrove.service.http.api.catalog_messages import Whose
from adgrove.service.http.api.purchase_routes import Id
from adgrove.service.http.endpoints import Route
from adgrove.service.messages import TokenText, amount_micros
from adgrove.service.worker import Worker
from adgrove.store.backend import Transaction
from adgrove.store.billing import credit_notes
from adgrove.store.catalog.settings import Money, Name
from adgrove.store.log.records import iso_time
from adgrove.store.refusals import Refusal


class CreditRequest(Struct, forbid_unknown_fields=True):
    """With a `token` and no `amount`, all of that charge that is not yet credited."""

    id: Id
    reason: Annotated[str, Meta(min_length=1, max_length=400, pattern=r"^[^\x00]*$")]
    token: TokenText | None = None
    advertiser: Name | None = None
    campaign: Name | None = None
    amount: Money | int | float | None = None


class Credit(Struct):
    id: str
    reason: str
    time: str
    date: str
    advertiser: str
    campaign: str | None
    amount: Money
    decision: str | None
    offer: str | None


class CreditAnswer(Struct):
    status: Literal["credited", "duplicate"]
    credit: Credit


class Credits(Struct):
    credits: list[Credit]


async def give_credit(worker: Worker, body: CreditRequest) -> CreditAnswer:
    """Give back a charge, or an amount as goodwill. Each id counts once."""
    if (micros := None if body.amount is None else amount_micros(body.amount)) == 0:
        raise Refusal("A credit's amount must be above 0.", "amount")
    token = None if body.token is None else worker.signer.read(body.token)
    claim = credit_notes.Claim(
        id=str(body.id),
        reason=body.reason,
        slot=(token.key, token.slot) if token else None,
        advertiser=body.advertiser,
        campaign=body.campaign,
        amount_micros=micros,
    )
    credit, is_new = await worker.change(credit_notes.give, claim, worker.clock())
    return CreditAnswer("credited" if is_new else "duplicate", credit_answer(credit))


async def list_credits(worker: Worker, query: Whose, seller: str | None) -> Credits:
    """List the credits, or one advertiser's, the oldest first."""

    def read(db: Transaction) -> list[credit_notes.CreditRow]:
        if (owner := query.owner(db, seller)) is None:
            return credit_notes.where(db, "TRUE")
        return credit_notes.where(db, "advertiser = ?", owner)

    return Credits(list(map(credit_answer, await worker.read(read))))


def credit_answer(credit: credit_notes.CreditRow) -> Credit:
    decision = None
    if credit.placement and credit.time_us is not None and credit.worker is not None:
        decision = tokens.id_of(credit.placement, credit.time_us, credit.worker)
    return Credit(
        id=credit.id,
        reason=credit.reason,
        time=iso_time(credit.received_us),
        date=credit.date,
        advertiser=credit.advertiser,
        campaign=credit.campaign,
        amount=format_micros(credit.amount_micros),
        decision=decision,
        offer=credit.offer,
    )


ROUTES = [
    Route("POST", "/v1/credits", give_credit),
    Route("GET", "/v1/credits", list_credits, sellers="by_handler"),
]

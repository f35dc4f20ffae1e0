"""Credits: money given back to an advertiser, for an invalid click or as goodwill.

A credit is a row of its own, dated the day that it is given. It edits no charge and frees no
budget, so a past day's bill never changes. Credits never add up to more than was charged.
"""

from typing import NamedTuple

from msgspec import Struct

from adgrove.budgets.payers import ALL_TIME, Budget, campaign_accounts
from adgrove.money import format_micros
from adgrove.store.backend import Transaction, json_text
from adgrove.store.billing import ledger
from adgrove.store.billing.open_slots import SlotKey
from adgrove.store.catalog import items
from adgrove.store.counters import count_up
from adgrove.store.log.decision_log import KEY
from adgrove.store.log.records import to_us
from adgrove.store.refusals import Conflict, Refusal


class Claim(Struct, frozen=True, omit_defaults=True):
    """What is asked for: a slot's charge or a part of it, or else an amount for an advertiser."""

    id: str
    reason: str
    slot: SlotKey | None = None
    advertiser: str | None = None
    campaign: str | None = None
    amount_micros: int | None = None


class CreditRow(NamedTuple):
    """The columns of `credits` after its `revision` and `claim`. The last six name its charge."""

    id: str
    reason: str
    received_us: int
    advertiser: str
    date: str  # The advertiser's day on which it was given.
    amount_micros: int
    campaign: str | None
    placement: str | None = None
    time_us: int | None = None
    worker: int | None = None
    slot: int | None = None
    offer: str | None = None
    keyword: str | None = None


class _Charged(NamedTuple):
    advertiser: str
    campaign: str | None
    offer: str
    keyword: str | None
    charged_micros: int


def give(db: Transaction, claim: Claim, now_s: float) -> tuple[CreditRow, bool]:
    """Return the credit, and whether it is new. It needs a `books` transaction."""
    asked = json_text(claim)
    if earlier := db.one("SELECT claim FROM credits WHERE id = ?", claim.id):
        if earlier[0] != asked:
            raise Conflict(f"Another credit has the id {claim.id!r}. Give this one its own.", "id")
        return where(db, "id = ?", claim.id)[0], False
    credit = _of_charge(db, claim, claim.slot, now_s) if claim.slot else _goodwill(db, claim, now_s)
    if campaign := credit.campaign:
        total = Budget(campaign_accounts(credit.advertiser, campaign)[1], ALL_TIME)
        billed = ledger.bills(db, [total])[total].billed_micros
        own = _credited(db, "advertiser = ? AND campaign = ?", credit.advertiser, campaign)
        _check_within(credit.amount_micros, f"The campaign {campaign!r}", billed, own)
    billed = sum(bill.billed_micros for bill in ledger.statement(db, credit.advertiser))
    own = _credited(db, "advertiser = ?", credit.advertiser)
    _check_within(credit.amount_micros, f"The advertiser {credit.advertiser!r}", billed, own)
    db.insert("credits", [(count_up(db, items.REVISION), asked, *credit)])
    return credit, True


def where(db: Transaction, condition: str, *values: object) -> list[CreditRow]:
    """Return credits in the order in which they were given."""
    sql = f"SELECT {', '.join(CreditRow._fields)} FROM credits WHERE {condition} ORDER BY revision"
    return list(map(CreditRow._make, db.rows(sql, *values)))


def _goodwill(db: Transaction, claim: Claim, now_s: float) -> CreditRow:
    if claim.advertiser is None or claim.amount_micros is None:
        missing = "advertiser" if claim.advertiser is None else "amount"
        raise Refusal("A credit needs a token, or else an advertiser and an amount.", missing)
    advertiser = items.advertiser(db, claim.advertiser, even_deleted=True)
    if claim.campaign is not None:
        owner = items.campaign(db, claim.campaign, even_deleted=True).settings.advertiser
        if owner != advertiser.id:
            raise Refusal(f"The campaign {claim.campaign!r} belongs to {owner!r}.", "campaign")
    return CreditRow(
        id=claim.id,
        reason=claim.reason,
        received_us=to_us(now_s),
        advertiser=advertiser.id,
        date=advertiser.day(now_s).date,
        amount_micros=claim.amount_micros,
        campaign=claim.campaign,
    )


def _of_charge(db: Transaction, claim: Claim, slot: SlotKey, now_s: float) -> CreditRow:
    key, one = (*slot[0], slot[1]), f"{KEY} AND slot = ?"
    columns = ", ".join(_Charged._fields)
    for table in ("clicks", "impression_charges"):
        if row := db.one(f"SELECT {columns} FROM {table} WHERE {one} AND charged_micros > 0", *key):
            break
    else:
        raise Refusal("Nothing was charged for this token, so there is nothing to credit.", "token")
    charged, credited = _Charged(*row), _credited(db, one, *key)
    for field in ("advertiser", "campaign"):
        if getattr(claim, field) not in (None, getattr(charged, field)):
            raise Refusal(f"This token was charged to another {field}.", field)
    # With nothing left, the whole charge is asked for again, and refused.
    amount = claim.amount_micros or charged.charged_micros - credited or charged.charged_micros
    _check_within(amount, "This token", charged.charged_micros, credited)
    whole = Claim(claim.id, claim.reason, None, charged.advertiser, charged.campaign, amount)
    return _goodwill(db, whole, now_s)._replace(
        **slot[0]._asdict(), slot=slot[1], offer=charged.offer, keyword=charged.keyword
    )


def _credited(db: Transaction, condition: str, *values: object) -> int:
    sql = f"SELECT coalesce(sum(amount_micros), 0) FROM credits WHERE {condition}"
    return int(db.one(sql, *values)[0])


def _check_within(amount: int, whose: str, charged: int, credited: int) -> None:
    if amount > charged - credited:
        already = f", of which {format_micros(credited)} is already credited" if credited else ""
        raise Refusal(
            f"A credit of {format_micros(amount)} is above the charge. "
            f"{whose} was charged {format_micros(charged)}{already}.",
            "amount",
        )

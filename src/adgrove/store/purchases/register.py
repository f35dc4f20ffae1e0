"""Recording each purchase once, and taking corrections from where their purchase counted.

A row's `open_micros` is what is left of a purchase after its corrections. For a refund it is the
negative part that no purchase has covered, which waits in case the two were sent out of order.
"""

import secrets
from typing import Literal, NamedTuple

import msgspec

from adgrove.money import format_micros
from adgrove.store.backend import Transaction, json_text
from adgrove.store.purchases import sent_twice
from adgrove.store.purchases.attribution import Attribution, CreditedSlot, Found, ReportedPurchase
from adgrove.store.refusals import Conflict, NotFound
from adgrove.store.rollups import journal
from adgrove.store.visitors import histories

_MOST_MATCHED = 1_000  # A refund that names no purchase is matched among the newest so many.


class Receipt(NamedTuple):
    status: Literal["recorded", "duplicate"]
    credited: list[CreditedSlot]
    unmatched_micros: int  # Of a refund.


class _Row(NamedTuple):
    id: str
    visitor: bytes | None  # None once erased.
    time_us: int
    received_us: int
    amount_micros: int
    is_correction: int
    open_micros: int
    offers: str  # JSON, like `attribution`.
    attribution: str

    @property
    def counted(self) -> Attribution:
        return msgspec.json.decode(self.attribution, type=Attribution)


_ROWS = f"SELECT {', '.join(_Row._fields)} FROM purchases"


def record(db: Transaction, now_us: int, purchase: ReportedPurchase, found: Found) -> Receipt:
    """It needs the lock `books`, and refuses only before it has changed anything."""
    if earlier := _row(db, purchase.id):
        _check_same(earlier, purchase)
        return Receipt("duplicate", earlier.counted.credited, max(-earlier.open_micros, 0))
    if purchase.is_correction:
        counted, open_micros = _correct(db, purchase)
    else:
        counted = found.attribution.worth(purchase.amount_micros, purchases=1)
        open_micros = _take_early_refunds(db, now_us, purchase, counted)
        histories.note_purchase(db, purchase.visitor, purchase.offers, found.seen)
    _count(db, now_us, counted)
    row = _Row(
        id=purchase.id,
        visitor=purchase.visitor,
        time_us=purchase.time_us,
        received_us=now_us,
        amount_micros=purchase.amount_micros,
        is_correction=int(purchase.is_correction),
        open_micros=open_micros,
        offers=json_text(purchase.offers),
        attribution=json_text(counted),
    )
    db.insert("purchases", [row])
    sent_twice.replace(db, now_us, sent_twice.rewards_before(db, purchase, found))
    return Receipt("recorded", counted.credited, max(-open_micros, 0))


def erase(db: Transaction, visitor: bytes) -> None:
    """The id and the amount stay, so that a retry still counts once."""
    cleared = "visitor = NULL, open_micros = 0, offers = '[]', attribution = ?"
    db.run(f"UPDATE purchases SET {cleared} WHERE visitor = ?", json_text(Attribution()), visitor)


def _check_same(earlier: _Row, purchase: ReportedPurchase) -> None:
    if earlier.amount_micros != purchase.amount_micros:
        raise Conflict(
            f"Purchase {purchase.id!r} was already reported with the amount "
            f"{format_micros(earlier.amount_micros)}. To change it, send the difference with an "
            "`id` of its own, and this one in `corrects`.",
            "id",
        )
    if earlier.visitor not in (None, purchase.visitor):
        raise Conflict(f"Purchase {purchase.id!r} was already reported for another visitor.", "id")


def _correct(db: Transaction, correction: ReportedPurchase) -> tuple[Attribution, int]:
    """Return where a correction counts, and the part of it that no purchase covers."""
    counted, left = Attribution(), correction.amount_micros
    for row in _likely(db, correction) if correction.corrects is None else _named(db, correction):
        part = max(left, -row.open_micros)
        _add_open(db, row, part)
        own = row.counted.worth(part)
        counted.credited += own.credited
        counted.lifts += own.lifts
        if not (left := left - part):
            break
    return counted, left


def _named(db: Transaction, correction: ReportedPurchase) -> list[_Row]:
    name = str(correction.corrects)
    if (row := _row(db, name)) is None or row.is_correction:
        raise NotFound(f"There is no purchase {name!r} to correct.", "corrects")
    if row.visitor is None and correction.amount_micros < 0:  # Erased, with where it counted.
        return []
    if row.visitor not in (None, correction.visitor):
        raise Conflict(f"Purchase {name!r} is another visitor's.", "corrects")
    if row.open_micros + correction.amount_micros < 0:
        left = format_micros(row.open_micros)
        raise Conflict(f"The refund is more than the {left} left of purchase {name!r}.", "amount")
    return [row]


def _likely(db: Transaction, refund: ReportedPurchase) -> list[_Row]:
    """Prefer a purchase of the same offers, then of the same amount, then one that covers it."""
    offers, size = set(refund.offers), -refund.amount_micros

    def likeness(row: _Row) -> tuple[bool, ...]:
        has_offer = not offers.isdisjoint(msgspec.json.decode(row.offers))
        return has_offer, row.open_micros == size, row.open_micros > size

    earlier = _open_rows(db, refund.visitor, "open_micros > 0 AND time_us < ?", refund.until_us)
    return sorted(earlier, key=likeness, reverse=True)  # Ties keep the newest first.


def _take_early_refunds(
    db: Transaction, now_us: int, purchase: ReportedPurchase, counted: Attribution
) -> int:
    """Subtract refunds that were made later but reported sooner. Return what is left."""
    left = purchase.amount_micros
    for row in _open_rows(
        db, purchase.visitor, "open_micros < 0 AND time_us > ?", purchase.time_us
    ):
        if part := min(left, -row.open_micros):
            _add_open(db, row, part)
            _count(db, now_us, counted.worth(-part))
            left -= part
    return left


def _count(db: Transaction, now_us: int, counted: Attribution) -> None:
    """An outcome's name is random, so that nothing ties an erased decision to an order."""
    outcomes = [
        (
            *(own.event.placement, own.event.time_us, own.event.worker, own.slot),
            "purchase" if own.event.purchases else "correction",
            *(secrets.token_hex(8), own.event.amount_micros, now_us, own.event.offer),
        )
        for own in counted.credited
    ]
    db.insert("outcomes", outcomes)
    events = [own.event for own in counted.credited]
    journal.append(db, journal.Entry(events=events, lifts=counted.lifts))


def _row(db: Transaction, name: str) -> _Row | None:
    row = db.one(f"{_ROWS} WHERE id = ?", name)
    return _Row(*row) if row else None


def _open_rows(db: Transaction, visitor: bytes, where: str, time_us: int) -> list[_Row]:
    sql = f"{_ROWS} WHERE visitor = ? AND {where} ORDER BY time_us DESC LIMIT ?"
    return list(map(_Row._make, db.rows(sql, visitor, time_us, _MOST_MATCHED)))


def _add_open(db: Transaction, row: _Row, micros: int) -> None:
    db.run("UPDATE purchases SET open_micros = open_micros + ? WHERE id = ?", micros, row.id)

"""Recording clicks, rewards and impressions, each at most once."""

from typing import Literal, NamedTuple

from adgrove.money import format_micros
from adgrove.store import ledger, log
from adgrove.store.backend import Transaction
from adgrove.store.journal import Event
from adgrove.store.records import US, Decision, Key
from adgrove.store.refusals import Conflict

ClickStatus = Literal["billed", "free", "over_budget", "duplicate", "expired"]
Status = Literal["recorded", "duplicate", "expired"]

_SLOT = f"{log.KEY} AND slot = ?"


class Books(NamedTuple):
    """A `books` transaction, its time, and the events that its caller will put in the journal."""

    db: Transaction
    now_us: int
    events: list[Event]


class Click(NamedTuple):
    status: ClickStatus
    charged_micros: int = 0
    bill: tuple[str, str, int] | None = None  # The advertiser, the date and the day's new total.
    delay_s: float = 0.0
    left_micros: int = 0  # Of the day's budget.


def click(books: Books, key: Key, slot: int) -> Click:
    if books.db.one(f"SELECT 1 FROM clicks WHERE {_SLOT}", *key, slot):
        return Click("duplicate")
    if (decision := _still_open(books, key)) is None:
        return Click("expired")
    shown = decision.shown[slot]
    event, price = Event.of(decision, shown.offer), shown.price_micros
    result = Click("free")
    if shown.advertiser is not None and shown.date is not None:
        charged, total, budget = ledger.charge(books.db, shown.advertiser, shown.date, price)
        status: ClickStatus = "billed" if charged else "over_budget" if price else "free"
        delay_s = (books.now_us - key.time_us) / US
        result = Click(
            status, charged, (shown.advertiser, shown.date, total), delay_s, budget - total
        )
        event.advertiser, event.date, event.received_us = shown.advertiser, shown.date, books.now_us
        event.billed_micros, event.waived_micros = charged, price - charged
    sale = (shown.offer, shown.advertiser, shown.date, price, result.charged_micros)
    books.db.insert("clicks", [(*key, slot, books.now_us, *sale)])
    event.clicks = 1
    books.events.append(event)
    return result


def invalid_click(books: Books, key: Key, slot: int) -> None:
    """Count a visit by a robot. The visitor's own click can still follow."""
    if decision := _still_open(books, key):
        books.events.append(event := Event.of(decision, decision.shown[slot].offer))
        event.invalid = 1


def reward(books: Books, key: Key, slot: int, name: str, micros: int) -> Status:
    """`name` tells several rewards for one offer apart, such as two orders."""
    status, event = _record(books, key, slot, "reward", name, micros)
    if event:
        event.amount_micros = micros
        books.events.append(event)
    return status


def impression(books: Books, key: Key, slot: int) -> Status:
    status, event = _record(books, key, slot, "impression", "", 0)
    if event:
        event.confirmed = 1
        books.events.append(event)
    return status


def _record(
    books: Books, key: Key, slot: int, kind: str, name: str, micros: int
) -> tuple[Status, Event | None]:
    sql = f"SELECT amount_micros FROM outcomes WHERE {_SLOT} AND kind = ? AND event = ?"
    if earlier := books.db.one(sql, *key, slot, kind, name):
        if earlier[0] != micros:
            raise Conflict(
                f"This token already has a reward of {format_micros(earlier[0])}. "
                "To add another, give it an `id` of its own.",
                "id",
            )
        return "duplicate", None
    if (decision := _still_open(books, key)) is None:
        return "expired", None
    books.db.insert("outcomes", [(*key, slot, kind, name, micros, books.now_us)])
    return "recorded", Event.of(decision, decision.shown[slot].offer)


def _still_open(books: Books, key: Key) -> Decision | None:
    decision = log.recent_decision(books.db, key)
    return decision if decision and books.now_us < decision.closes_us else None

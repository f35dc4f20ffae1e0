"""Counting once an order that a site sends both as a reward on a token and as a purchase.

Whichever comes first, the purchase stands, since refunds follow it. The reward is taken back from
wherever the purchase counts in its placement: an offer's amount, the lift, or both. All of this
needs the lock `books`.
"""

import secrets
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
from msgspec import structs

from adgrove.store.backend import Transaction, json_text, rows_among
from adgrove.store.log.records import US, Key
from adgrove.store.purchases.attribution import Attribution, Found, ReportedPurchase, RewardKey
from adgrove.store.rollups import journal
from adgrove.store.rollups.journal import Event
from adgrove.store.visitors.visits import Visit


class Reward(NamedTuple):
    key: RewardKey
    event: Event  # As it was counted.


class _Order(NamedTuple):
    id: str
    time_us: int
    amount_micros: int
    counted: Attribution

    def is_sent_as(self, reward: Reward) -> bool:
        """A reward with no id is known by its amount, and stands for one order in its placement."""
        event, name = reward.event, reward.key.name
        if self.time_us + US <= event.time_us:  # Sites often keep whole seconds.
            return False
        if name:
            return name == self.id
        is_taken = any(own.decision.placement == event.placement for own in self.counted.replaced)
        return self.amount_micros == event.amount_micros and not is_taken


def rewards_before(db: Transaction, purchase: ReportedPurchase, found: Found) -> list[Reward]:
    """Return those that may be the same order. Past the reward window, amounts agree by chance."""
    older = _rewards_of(db, purchase.visitor, found.older)
    named = [own for own in older if own.key.name == purchase.id]
    return [*_rewards_of(db, purchase.visitor, found.seen), *named]


def _rewards_of(db: Transaction, visitor: bytes, seen: Iterable[Visit]) -> list[Reward]:
    by_placement: defaultdict[str, dict[Key, Visit]] = defaultdict(dict)
    for visit in seen:
        by_placement[visit.key.placement][visit.key] = visit
    sql = (
        "SELECT time_us, worker, slot, event, amount_micros FROM outcomes "
        "WHERE placement = ? AND kind = 'reward' AND time_us IN"
    )
    found = []
    for placement, visits in by_placement.items():
        times_us = [key.time_us for key in visits]
        for time_us, worker, slot, name, micros in rows_among(db, sql, times_us, placement):
            if own := visits.get(key := Key(placement, time_us, worker)):
                event = Event(*key, own.experiment, own.group_code, visitor, own.offers[slot])
                event.rivals, event.amount_micros = own.rivals, micros
                found.append(Reward(RewardKey(key, slot, name), event))
    return found


def replace(db: Transaction, now_us: int, rewards: Sequence[Reward]) -> None:
    """Take back those of these rewards that are also stored as purchases."""
    orders, taken_back = _orders(db, rewards), journal.Entry()
    for reward in sorted(rewards, key=lambda own: not own.key.name):  # An id is the surer sign.
        own = orders.get(reward.event.visitor, [])
        if any(reward.key in order.counted.replaced for order in own):
            continue
        if order := next((order for order in own if order.is_sent_as(reward)), None):
            order.counted.replaced.append(reward.key)
            sql = "UPDATE purchases SET attribution = ? WHERE id = ?"
            db.run(sql, json_text(order.counted), order.id)
            _take_back(db, now_us, reward, order.counted, taken_back)
    journal.append(db, taken_back)


def _orders(db: Transaction, rewards: Sequence[Reward]) -> dict[bytes | None, list[_Order]]:
    """Return each visitor's purchases, the oldest first."""
    visitors = list({own.event.visitor for own in rewards} - {None})
    since_us = min((own.event.time_us for own in rewards), default=0) - US
    sql = (
        "SELECT time_us, id, visitor, amount_micros, attribution FROM purchases "
        "WHERE is_correction = 0 AND time_us > ? AND visitor IN"
    )
    orders = defaultdict(list)
    for time_us, name, visitor, micros, text in sorted(rows_among(db, sql, visitors, since_us)):
        counted = msgspec.json.decode(text, type=Attribution)
        orders[visitor].append(_Order(name, time_us, micros, counted))
    return orders


def _take_back(
    db: Transaction, now_us: int, reward: Reward, purchase: Attribution, entry: journal.Entry
) -> None:
    key, event = (
        reward.key,
        structs.replace(reward.event, amount_micros=-reward.event.amount_micros),
    )
    if any(own.placement == event.placement for own in purchase.lifts):
        entry.lifts.append(event)
    if any(own.event.placement == event.placement for own in purchase.credited):
        entry.events.append(structs.replace(event, experiment=None))
        outcome = ("correction", secrets.token_hex(8), event.amount_micros, now_us, event.offer)
        db.insert("outcomes", [(*key.decision, key.slot, *outcome)])

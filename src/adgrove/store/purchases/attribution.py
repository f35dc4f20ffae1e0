"""Where a purchase counts: for one offer in each placement, and for the visitor's group there.

The two follow different rules. An offer is credited only within the reward window. The lift takes
all that a group buys, or else offers that merely draw clicks from buyers would seem to raise sales.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple, Self

from msgspec import Struct, structs

from adgrove.store.backend import Transaction, rows_among
from adgrove.store.billing.open_slots import last_shown_us
from adgrove.store.catalog import items
from adgrove.store.catalog.settings import LONGEST_WINDOW_S
from adgrove.store.log import decision_log
from adgrove.store.log.records import OVER_BASELINE, OVER_CONTROL, Key, to_us
from adgrove.store.rollups.journal import Event
from adgrove.store.visitors import visits
from adgrove.store.visitors.visits import Visit

Cause = Literal["click", "view"]


class ReportedPurchase(NamedTuple):
    """As a site reports it. A correction names the purchase that it `corrects`, or is negative."""

    id: str
    visitor: bytes
    amount_micros: int
    time_us: int
    until_us: int  # Later decisions and clicks did not lead to it.
    offers: list[str]  # What was bought. Empty if that is not known.
    corrects: str | None

    @property
    def is_correction(self) -> bool:
        return self.amount_micros < 0 or self.corrects is not None


class CreditedSlot(Struct, array_like=True):
    slot: int
    cause: Cause
    event: Event


class RewardKey(NamedTuple):
    decision: Key
    slot: int
    name: str  # The reward's id, or "".


class Attribution(Struct, array_like=True):
    credited: list[CreditedSlot] = []
    lifts: list[Event] = []  # One for each placement and rival.
    replaced: list[RewardKey] = []  # The rewards that were this same order. See `sent_twice`.

    def worth(self, micros: int, purchases: int = 0) -> Self:
        """Return the same places, each with this amount."""
        sold = {"amount_micros": micros, "sales_micros": micros, "purchases": purchases}
        return type(self)(
            [
                CreditedSlot(own.slot, own.cause, structs.replace(own.event, **sold))
                for own in self.credited
            ],
            [structs.replace(own, **sold) for own in self.lifts],
        )


class Found(NamedTuple):
    attribution: Attribution
    seen: list[Visit]  # Those within their placement's reward window.
    older: list[Visit]  # The rest. The lift still counts the purchase for these.
    too_late: list[str]  # The placements whose visits are all older than that.


def find(db: Transaction, purchase: ReportedPurchase) -> Found:
    """A correction follows its purchase, so it finds nothing of its own."""
    found = Found(Attribution(), [], [], [])
    if purchase.is_correction:
        return found
    by_placement: defaultdict[str, list[Visit]] = defaultdict(list)
    since_us = purchase.time_us - to_us(LONGEST_WINDOW_S)
    for visit in visits.of_visitor(db, purchase.visitor, since_us):
        if visit.key.time_us < purchase.until_us:
            by_placement[visit.key.placement].append(visit)
    for placement, own in sorted(by_placement.items()):
        row = items.placement(db, placement, even_deleted=True)
        seen = _seen_since(db, row, own, purchase.time_us - to_us(row.settings.amount_window_s))
        if credited := _credited(db, row, purchase, seen):
            found.attribution.credited.append(credited)
        found.attribution.lifts.extend(_lifts(purchase.visitor, own))
        found.seen.extend(seen)
        found.older.extend(own[len(seen) :])
        if not seen:
            found.too_late.append(placement)
    _report_once(found.attribution.credited)
    return found


def _report_once(credited: list[CreditedSlot]) -> None:
    """Reports add placements up, so an advertiser's sale counts only where its last click was."""
    events = sorted((own.event for own in credited), key=lambda own: (own.received_us, own.time_us))
    last = {event.advertiser: event for event in events}
    for event in events:
        event.is_in_reports = event is last[event.advertiser]


def _seen_since(
    db: Transaction, placement: items.PlacementRow, visited: list[Visit], since_us: int
) -> list[Visit]:
    """Of the earlier visits, only the newest can have been repeated since."""
    settings, seen = placement.settings, [own for own in visited if own.key.time_us >= since_us]
    for earlier in visited[len(seen) : len(seen) + 1]:
        if earlier.key.time_us + to_us(settings.sticky_s) >= since_us:
            decision = decision_log.find(db, earlier.key)
            if decision and last_shown_us(decision, settings) >= since_us:
                seen.append(earlier)
    return seen


def _credited(
    db: Transaction, placement: items.PlacementRow, purchase: ReportedPurchase, seen: list[Visit]
) -> CreditedSlot | None:
    """Take the last click, or else the last house offer shown, the first slot before the others."""
    bought = set(purchase.offers)
    shown = {
        (visit.key, slot): offer
        for visit in seen
        for slot, offer in enumerate(visit.offers)
        if offer in bought or not bought
    }
    times_us = list({key.time_us for key, _ in shown})

    def received(table: str) -> Iterator[tuple[int, tuple[Key, int]]]:
        sql = f"SELECT received_us, time_us, worker, slot FROM {table} AND time_us IN"
        for received_us, time_us, worker, slot in rows_among(db, sql, times_us, placement.id):
            yield received_us, (Key(placement.id, time_us, worker), slot)

    for received_us, place in sorted(received("clicks WHERE placement = ?"), reverse=True):
        if place in shown and received_us < purchase.until_us:
            if credited := _credit(db, place, "click"):
                credited.event.received_us = received_us
            return credited
    confirmed = {place for _, place in received("outcomes WHERE placement = ?")}
    # The catalog rules most out first, since an archived decision is slow to read.
    paid = _paid_among(db, placement.id, set(shown.values()))
    for place, offer in shown.items():
        is_confirmed = place in confirmed
        if offer in paid or (placement.settings.confirm_shown and not is_confirmed):
            continue
        if credited := _credit(db, place, "view", is_confirmed):
            return credited
    return None


def _credit(
    db: Transaction, place: tuple[Key, int], cause: Cause, is_confirmed: bool = True
) -> CreditedSlot | None:
    key, slot = place
    if (decision := decision_log.find(db, key)) is None:  # Retention has deleted it.
        return None
    shown = decision.shown[slot]
    if cause == "view" and (shown.advertiser or (decision.needs_confirming and not is_confirmed)):
        return None
    event = Event.of(decision, shown)
    event.experiment = None  # `_lifts` counts it there.
    return CreditedSlot(slot, cause, event)


def _paid_among(db: Transaction, placement: str, offers: Collection[str]) -> set[str]:
    """Leave out an offer that is also listed as a house offer."""
    sql = f"SELECT id, advertiser FROM {items.NAMED_LISTINGS} WHERE placement = ? AND id IN"
    listings = list(rows_among(db, sql, list(offers), placement))
    house = {offer for offer, advertiser in listings if advertiser is None}
    return {offer for offer, _ in listings} - house


def _lifts(visitor: bytes, visited: list[Visit]) -> Iterator[Event]:
    """Count in the comparison of the last visit, over each rival that any visit there counts for.

    A visitor's group can differ between the two, since only some requests may name a baseline.
    """
    latest = [visit for visit in visited if visit.experiment == visited[0].experiment]
    for rival in (OVER_CONTROL, OVER_BASELINE):
        if last := next((visit for visit in latest if visit.rivals & rival), None):
            yield Event(*last.key, last.experiment, last.group_code, visitor, "", rivals=rival)

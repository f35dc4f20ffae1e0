"""Each visitor's history in a placement: only what its rules need to know of them.

`showings` has each time that a capped offer was shown, and `sticky_decisions` the decision that is
being repeated. Both are written in the decision's own commit. A showing is a row of its own, so
workers never overwrite each other's. `stops` has the clicks and purchases that ended an offer.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from adgrove.engine.offer_rules.frequency import StopCause
from adgrove.store.backend import Store, Transaction, replace_in, rows_among
from adgrove.store.catalog import items
from adgrove.store.catalog.rule_terms import IN_FORCE
from adgrove.store.log import decision_log
from adgrove.store.log.records import DecisionRow, Key, to_us
from adgrove.store.visitors.overtaking import Premise, Whose
from adgrove.store.visitors.visits import Visit

_TABLES = ("showings", "stops", "sticky_decisions")
_ROWS_AT_ONCE = 2_000
_LAST_VISITOR = b"\xff" * 17  # After every hash.


class Needs(NamedTuple):
    """Which tables a placement's rules read."""

    showings: bool
    stops: bool
    sticky: bool

    @property
    def written_by_decisions(self) -> tuple[str, ...]:
        return ("showings",) * self.showings + ("sticky_decisions",) * self.sticky


class Sticky(NamedTuple):
    decision: DecisionRow
    slots: int  # As many as were asked for.


class Stored(NamedTuple):
    showings: list[tuple[bytes, str, int, int]]  # The visitor, the offer, the time and the worker.
    stops: list[tuple[bytes, str, StopCause]]
    sticky: list[Sticky]
    sticky_rows: list[tuple[bytes, int, int]]  # The visitor, the time and the worker.


@dataclass
class News:
    """What some decisions add to their visitors' histories."""

    showings: list[tuple[Any, ...]] = field(default_factory=list)
    sticky: dict[Whose, Sticky] = field(default_factory=dict)
    closes_us: dict[Key, int] = field(default_factory=dict)  # Of decisions that were repeated.
    premises: dict[Whose, Premise] = field(default_factory=dict)

    def leave_out(self, visitors: set[Whose]) -> None:
        self.showings = [own for own in self.showings if own[:2] not in visitors]
        self.sticky = {whose: own for whose, own in self.sticky.items() if whose not in visitors}

    def save(self, db: Transaction) -> None:
        """Rows that two workers may both change go in order, so that they cannot deadlock."""
        db.insert("showings", self.showings)
        rows = [
            (*whose, own.decision.time_us, own.decision.worker, own.slots)
            for whose, own in self.sticky.items()
        ]
        columns = ("time_us", "worker", "slots")
        replace_in(db, "sticky_decisions", "placement, visitor", columns, sorted(rows))
        sql = f"UPDATE decisions SET closes_us = ? WHERE {decision_log.KEY} AND closes_us < ?"
        for key, closes_us in sorted(self.closes_us.items()):
            db.run(sql, closes_us, *key, closes_us)


def read(db: Transaction, placement: str, visitors: Sequence[bytes], needs: Needs) -> Stored:
    def rows(columns: str, table: str, is_needed: bool) -> list[Any]:
        sql = f"SELECT {columns} FROM {table} WHERE placement = ? AND visitor IN"
        return list(rows_among(db, sql, visitors, placement)) if is_needed else []

    sticky = rows("visitor, time_us, worker, slots", "sticky_decisions", needs.sticky)
    slots = {(time_us, worker): count for _, time_us, worker, count in sticky}
    sql = f"{decision_log.DECISIONS} WHERE placement = ? AND time_us IN"
    logged = map(
        DecisionRow._make, rows_among(db, sql, [time_us for time_us, _ in slots], placement)
    )
    return Stored(
        rows("visitor, offer, time_us, worker", "showings", needs.showings),
        rows("visitor, offer, cause", "stops", needs.stops),
        [Sticky(own, count) for own in logged if (count := slots.get((own.time_us, own.worker)))],
        [row[:3] for row in sticky],
    )


def note_stops(db: Transaction, cause: StopCause, acts: Iterable[tuple[str, bytes, str]]) -> None:
    """Each act is a placement, a visitor and an offer. Only those that stop the offer are kept."""
    visitors: defaultdict[str, defaultdict[str, set[bytes]]] = defaultdict(lambda: defaultdict(set))
    for placement, visitor, offer in acts:
        visitors[placement][offer].add(visitor)
    sql = f"SELECT offer FROM {IN_FORCE} AND placement = ? AND stop_after = ? AND offer IN"
    rows = [
        (placement, visitor, offer, cause)
        for placement, by_offer in visitors.items()
        for (offer,) in rows_among(db, sql, list(by_offer), placement, cause)
        for visitor in by_offer[offer]
    ]
    db.insert("stops", rows, "DO NOTHING")


def note_purchase(
    db: Transaction, visitor: bytes, bought: Sequence[str] | None, seen: Iterable[Visit]
) -> None:
    """Stop the offers that were bought, or, where the purchase names none, those that were seen."""
    if bought:
        acts = [(own, visitor, offer) for own in items.every_placement_id(db) for offer in bought]
    else:
        acts = [(visit.key.placement, visitor, offer) for visit in seen for offer in visit.offers]
    note_stops(db, "purchase", acts)


def erase(db: Transaction, visitor: bytes) -> None:
    for placement in items.every_placement_id(db):
        for table in _TABLES:
            db.run(f"DELETE FROM {table} WHERE placement = ? AND visitor = ?", placement, visitor)


def prune(store: Store, placement: items.PlacementRow, now_us: int) -> Iterator[None]:
    """Delete what none of the placement's present rules needs, and yield after each step."""
    rule = (
        f"NOT EXISTS (SELECT 1 FROM {IN_FORCE} AND placement = own.placement AND offer = own.offer"
    )
    sticky_us = 0 if placement.deleted else to_us(placement.settings.sticky_s)
    unneeded = [
        (f"{rule} AND own.time_us + cap_us > ?)", now_us),
        (f"{rule} AND stop_after = own.cause)",),
        ("time_us < ?", now_us - sticky_us),
    ]
    for table, (test, *values) in zip(_TABLES, unneeded, strict=True):
        span = f"FROM {table} AS own WHERE placement = ? AND visitor > ? AND visitor <= ?"
        after = b""
        while after < _LAST_VISITOR:
            with store.read() as db:
                sql = f"SELECT visitor {span} ORDER BY visitor LIMIT 1 OFFSET {_ROWS_AT_ONCE}"
                (last,) = db.one(sql, placement.id, after, _LAST_VISITOR) or (_LAST_VISITOR,)
                step = (placement.id, after, last, *values)
                is_due = db.one(f"SELECT 1 {span} AND {test} LIMIT 1", *step)
            if is_due:
                with store.write("archive") as db:
                    db.run(f"DELETE {span} AND {test}", *step)
            after = last
            yield

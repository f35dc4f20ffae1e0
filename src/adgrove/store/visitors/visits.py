"""The way from a visitor to their decisions, recent or archived. A visit is one such decision.

An index on the log would make each decision's commit write a page at a random place. So `visits` is
filled when the journal is folded, and a reader also looks through the entries that still wait. Its
key starts with the day, so that writes fall in one day's pages and a day is deleted as a range.
"""

from collections.abc import Iterable, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec

from adgrove.store.backend import Transaction, rows_among
from adgrove.store.log import decision_log
from adgrove.store.log.records import DAY_US, DecisionRow, Key
from adgrove.store.rollups import journal, sharded_journal

_ROWS_AT_ONCE = 2_000
_encode = msgspec.json.Encoder().encode
_OFFERS = msgspec.json.Decoder(tuple[str, ...])


class Visit(NamedTuple):
    key: Key
    offers: tuple[str, ...]  # By slot.
    experiment: int
    group_code: int
    rivals: int


def of_visitor(db: Transaction, visitor: bytes, since_us: int = 0) -> list[Visit]:
    """Return every committed decision of a visitor from this time on, the newest first."""
    # The journals come first. An entry that is folded in between is then found twice, not never.
    entries = [
        journal.decode(entry).served
        for (entry,) in db.rows("SELECT entry FROM journal")
        if visitor in entry
    ]
    entries += [
        journal.decode_details(entry).served for _, entry in sharded_journal.entries(db, visitor[0])
    ]
    found = {
        Visit(
            Key(own.placement, own.time_us, own.worker),
            tuple(own.offers),
            own.experiment,
            own.group_code,
            own.rivals,
        )
        for own in chain.from_iterable(entries)
        if own.visitor == visitor and own.worker is not None and own.time_us >= since_us
    }
    sql = (
        f"SELECT {', '.join((*Key._fields, *Visit._fields[1:]))} FROM visits "
        "WHERE visitor = ? AND time_us >= ? AND day IN"
    )
    rows = rows_among(db, sql, _days(db, since_us // DAY_US), visitor, since_us)
    for placement, time_us, worker, offers, *standing in rows:
        found.add(Visit(Key(placement, time_us, worker), _OFFERS.decode(offers), *standing))
    return sorted(found, key=lambda visit: (visit.key.time_us, visit.key), reverse=True)


def rows_of(served: Iterable[journal.Served]) -> list[tuple[Any, ...]]:
    """An entry of an older format names no worker. `index_log` has added its decisions."""
    known = [own for own in served if own.visitor and own.worker is not None]
    return [_row(own, own.offers) for own in sorted(known, key=attrgetter("visitor"))]


def add(db: Transaction, rows: list[tuple[Any, ...]]) -> None:
    db.insert("visits", rows)


def remove(db: Transaction, visitor: bytes, visits: Iterable[Visit]) -> None:
    sql = f"DELETE FROM visits WHERE day = ? AND visitor = ? AND {decision_log.KEY}"
    for visit in visits:
        db.run(sql, visit.key.time_us // DAY_US, visitor, *visit.key)


def index_log(db: Transaction) -> None:
    """Fill the table from the log of a store of format 1 or 2."""
    for rows in db.scan("decisions", _ROWS_AT_ONCE):
        _index(db, rows)
    for part in db.rows("SELECT placement, first_us, worker FROM archive"):
        _index(db, decision_log.load_part(db, part).rows())


def _index(db: Transaction, rows: Iterable[Sequence[Any]]) -> None:
    known = (own for own in map(DecisionRow._make, rows) if own.visitor)
    add(db, sorted(_row(own, [slot.offer for slot in own.shown]) for own in known))


def _row(own: DecisionRow | journal.Served, offers: list[str]) -> tuple[Any, ...]:
    return (
        own.time_us // DAY_US,
        own.visitor,
        own.time_us,
        own.worker,
        own.placement,
        _encode(offers).decode(),
        own.experiment,
        own.group_code,
        own.rivals,
    )


def _days(db: Transaction, earliest: int) -> range:
    """Return the days from the first with a visit to the last."""
    sql = "SELECT (SELECT min(day) FROM visits WHERE day >= ?), (SELECT max(day) FROM visits)"
    first, last = db.one(sql, earliest)
    return range(0) if first is None else range(first, last + 1)

"""The visitors whose requests are on their way through this worker, with their histories.

A request holds its `Visitor` from before the store is read until its decision is committed, and
requests that overlap hold the same one. So each of this worker's showings is either in that object
or was committed before the read. `store.visitors.overtaking` covers other workers' showings.
Between requests, nothing is kept in memory.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable
from dataclasses import dataclass
from weakref import WeakValueDictionary

from adgrove.engine.offer_rules.frequency import History, Showing
from adgrove.service.deciding.live_catalog import LivePlacement
from adgrove.store.backend import Store
from adgrove.store.catalog.items import PlacementRow
from adgrove.store.log.records import US, Group
from adgrove.store.visitors import histories
from adgrove.store.visitors.histories import Needs, Sticky, Stored


@dataclass
class Repeatable:
    sticky: Sticky
    is_lost: bool = False  # Its commit failed.


class Visitor(History):
    last: Repeatable | None = None  # In a placement with `sticky_s`.
    read: frozenset[Showing] = frozenset()  # See `Premise`.

    def repeatable(
        self, row: PlacementRow, group: Group, slots: int, now_s: float
    ) -> Repeatable | None:
        """Return the last decision, if it is recent and was made for a request like this one."""
        if (last := self.last) is None or last.is_lost or last.sticky.slots != slots:
            return None
        earlier = last.sticky.decision
        is_recent = abs(now_s - earlier.time_us / US) < row.settings.sticky_s
        is_alike = (earlier.experiment, earlier.group_code) == (row.experiment, group)
        return last if is_recent and is_alike else None


class Visitors:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._held: WeakValueDictionary[tuple[str, bytes], Visitor] = WeakValueDictionary()
        self._unread: defaultdict[LivePlacement, dict[bytes, Visitor]] = defaultdict(dict)
        self._next_read: asyncio.Task[None] | None = None
        self._reading = asyncio.Lock()

    def hold(self, live: LivePlacement, hashed: bytes) -> Visitor:
        """Await `read` before using the visitor, and call it before giving way to other tasks."""
        visitor = self._unread[live][hashed] = self._held.setdefault(
            (live.row.id, hashed), Visitor()
        )
        return visitor

    def read(self) -> Awaitable[None]:
        """Add what the store has to the histories. All who arrive during a read share the next."""
        if self._next_read is None:
            self._next_read = asyncio.create_task(self._read_unread())
        return self._next_read

    async def _read_unread(self) -> None:
        async with self._reading:
            groups, self._unread, self._next_read = self._unread, defaultdict(dict), None
            wanted = [(live.row.id, list(own), needs_of(live)) for live, own in groups.items()]
            if self._store.has_one_writer:  # A local file answers sooner than a thread would start.
                found = self._read(wanted)
            else:
                found = await asyncio.to_thread(self._read, wanted)
        for visitors, stored in zip(groups.values(), found, strict=True):
            _merge(visitors, stored)

    def _read(self, wanted: list[tuple[str, list[bytes], Needs]]) -> list[Stored]:
        with self._store.read() as db:
            return [histories.read(db, *own) for own in wanted]


def needs_of(live: LivePlacement) -> Needs:
    book = live.market.book
    return Needs(book.has_caps, book.has_stops, live.row.settings.sticky_s > 0)


def _merge(visitors: dict[bytes, Visitor], stored: Stored) -> None:
    read = defaultdict(list)
    for hashed, offer, time_us, worker in stored.showings:
        visitors[hashed].showings.setdefault(offer, set()).add(showing := (time_us, worker))
        read[hashed].append(showing)
    for hashed, time_us, worker in stored.sticky_rows:
        read[hashed].append((time_us, worker))
    for hashed, rows in read.items():
        visitors[hashed].read = frozenset(rows)
    for hashed, offer, cause in stored.stops:
        visitors[hashed].stops.add((offer, cause))
    for sticky in stored.sticky:
        if visitor := visitors.get(sticky.decision.visitor or b""):  # Unless it is being erased.
            last = visitor.last
            if not last or last.is_lost or last.sticky.decision.time_us < sticky.decision.time_us:
                visitor.last = Repeatable(sticky)

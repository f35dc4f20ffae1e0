"""Folding the journal into the rollups, which stay small however long the log grows."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import zip_longest
from operator import add, attrgetter
from typing import Any, TypeAlias

from msgspec import structs

from adgrove.store.backend import Store, Transaction, add_to, marks, storable
from adgrove.store.log.records import US
from adgrove.store.rollups import journal, shard_fold, sharded_journal, traffic
from adgrove.store.rollups.journal import Details, Entry, Event, Served, Showings, Taken
from adgrove.store.rollups.traffic import ALL_OFFERS, STEP_US
from adgrove.store.rollups.visitor_totals import Gains

SPEND_SPAN_S = 60
EVENTS = "events"  # A counter of each placement's clicks and amounts.
_SPEND = ("clicks", "billed_micros", "waived_micros")
# Events with the same labels, at about the same time, are added up before they are counted.
_labels_of = attrgetter(
    *("placement", "offer", "group_code", "is_in_reports"),
    *("advertiser", "date", "campaign", "keyword"),
)
_EVENT_COUNTS = (*_SPEND, "confirmed", "invalid", "amount_micros", "purchases", "sales_micros")
_counts_of = attrgetter(*_EVENT_COUNTS)

Sums: TypeAlias = defaultdict[tuple[Any, ...], list[Any]]

_ENTRIES_AT_ONCE = 400


def fold(store: Store, pause_s: float = 0.0, shards: range = sharded_journal.SHARDS) -> None:
    """Count every entry written so far. `pause_s` lets other writers in between the steps.

    Of the rows of each visitor and each offer, only those in `shards` are then sure to be complete.
    """
    with store.read() as db:
        (newest_us,) = db.one("SELECT max(time_us) FROM journal")
    while newest_us is not None:
        with store.read() as db:
            sql = "SELECT * FROM journal WHERE time_us <= ? ORDER BY time_us, nonce LIMIT ?"
            rows = db.rows(sql, newest_us, _ENTRIES_AT_ONCE)
        if not rows:
            break
        tally = _Tally()
        for time_us, nonce, entry in rows:
            tally.add(time_us, nonce, journal.decode(entry))
        tally.save(store)
        time.sleep(pause_s)
    shard_fold.fold(store, shards, pause_s)


class _Tally:
    def __init__(self) -> None:
        self.keys: list[tuple[int, int]] = []
        self.shown: Counter[tuple[Any, ...]] = Counter()  # By the other fields of `Showings`.
        self.sizes: Counter[tuple[str, int, int, int]] = Counter()  # Decisions, by their offers.
        self.alike_events: defaultdict[tuple[int, int, Any], list[Event]] = defaultdict(list)
        self.traffic = traffic.PendingTraffic()  # Only that of `ALL_OFFERS`.
        self.spend: Sums = defaultdict(lambda: [0] * len(_SPEND))
        self.counters: Sums = defaultdict(lambda: [0])
        self.drift: Sums = defaultdict(lambda: [0])
        self.strangers = Gains()  # Decisions with no visitor id need no row of their own.
        self.details = Details()

    def add(self, time_us: int, nonce: int, entry: Entry) -> None:
        self.keys.append((time_us, nonce))
        self._add_served(entry.served)
        self.details.repeated += entry.repeated
        self.details.lifts += entry.lifts
        for event in entry.events:
            self._add_event(event)
        for name, label, value in entry.counters:
            self.counters[name, label][0] += value
        for placement, model, variable, kind, value in entry.drift:
            self.drift[placement, model, storable(variable), kind][0] += value

    def _add_served(self, served: list[Served]) -> None:
        shown, sizes, strangers = [], [], list[Served]()
        for one in served:
            step, is_new = one.time_us // STEP_US, one.worker is not None
            for offer, payer in zip_longest(one.offers, one.payers):
                shown.append((one.placement, step, offer, one.group_code, payer, is_new))
            sizes.append((one.placement, step, len(one.offers), one.group_code))
            one.payers = ()  # Or they would be stored and read once more.
            (self.details.served if one.visitor else strangers).append(one)
        self.shown.update(shown)
        self.sizes.update(sizes)
        self.strangers.add_served(strangers)

    def _add_event(self, event: Event) -> None:
        step, spend_step = event.time_us // STEP_US, event.received_us // (SPEND_SPAN_S * US)
        self.alike_events[step, spend_step, _labels_of(event)].append(event)
        if event.clicks or event.amount_micros:
            self.counters[EVENTS, event.placement][0] += 1
            self.details.lifts.append(event)

    def _count_alike(self, events: list[Event], spend_start_s: int) -> None:
        event = events[0]
        if len(events) > 1:
            sums = map(sum, zip(*map(_counts_of, events), strict=True))
            event = structs.replace(event, **dict(zip(_EVENT_COUNTS, sums, strict=True)))
        self.details.events.append(event)
        self.traffic.add_event(event, ALL_OFFERS)
        spent = (event.clicks, event.billed_micros, event.waived_micros)
        if event.advertiser is not None and any(spent):
            spend = self.spend[event.advertiser, event.date, spend_start_s]
            spend[:] = map(add, spend, spent)

    def save(self, store: Store) -> None:
        for (_, spend_step, _), events in self.alike_events.items():
            self._count_alike(events, spend_step * SPEND_SPAN_S)
        for key, count in self.sizes.items():
            self.traffic.add_decisions(*key, count)
        self.details.shown = [Showings(count, *key) for key, count in self.shown.items()]
        fields = structs.asdict(self.details).items()
        many = {name: own for name, own in fields if len(own) > shard_fold.ROWS_AT_ONCE}
        few = shard_fold.DetailedChanges(
            structs.replace(self.details, **{name: [] for name in many})
        )
        set_aside, totals = sharded_journal.rows_of(Details(**many)), self.traffic.rows()
        with suppress(Taken), store.write("tally") as db:
            self._claim(db)
            traffic.save(db, totals)
            _add_to(db, "spend", "advertiser, date, start_s", _SPEND, self.spend)
            _add_to(db, "counters", "name, label", ("value",), self.counters)
            _add_to(db, "drift", "placement, model, variable, kind", ("value",), self.drift)
            self.strangers.save(db)
            few.save(db)
            sharded_journal.add(db, set_aside)

    def _claim(self, db: Transaction) -> None:
        nonces = [nonce for _, nonce in self.keys]
        sql = f"DELETE FROM journal WHERE time_us BETWEEN ? AND ? AND nonce IN {marks(len(nonces))}"
        if db.run(sql, self.keys[0][0], self.keys[-1][0], *nonces) != len(self.keys):
            raise Taken


def _add_to(db: Transaction, table: str, key: str, columns: Sequence[str], sums: Sums) -> None:
    add_to(db, table, key, columns, [(*own_key, *values) for own_key, values in sums.items()])

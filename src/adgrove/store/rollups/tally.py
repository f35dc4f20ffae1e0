"""Folding the journal into the rollups, which stay small however long the log grows."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import Any, TypeAlias

from adgrove.money import MICROS
from adgrove.store.backend import Store, Transaction, add_to, marks, storable
from adgrove.store.log.records import DAY_S, US
from adgrove.store.reporting import sums as report_sums
from adgrove.store.rollups import journal, visitor_fold, visitor_journal
from adgrove.store.rollups.journal import Entry, Event, Payer, Served, Taken
from adgrove.store.rollups.visitor_totals import Gains

ALL_TIME_S = 2**40  # A span with only one step, which starts at 0.
SPANS_S = (10, 3600, DAY_S, ALL_TIME_S)
SPEND_SPAN_S = 60
EVENTS = "events"  # A counter of each placement's clicks and amounts.
ALL_OFFERS = ""  # In `traffic`, this offer's `shown` counts decisions, and the rest sum all offers.
_MONEY, _SOLD = ("billed_micros", "waived_micros"), ("purchases", "sales_micros")
_FILLING = ("filled", "offers_shown")  # Only under `ALL_OFFERS`.
TRAFFIC = ("shown", "confirmed", "clicks", "invalid", "amount", *_MONEY, *_SOLD, *_FILLING)
_SHOWN, _FILLED, _OFFERS_SHOWN = map(TRAFFIC.index, ("shown", *_FILLING))

Sums: TypeAlias = defaultdict[tuple[Any, ...], list[Any]]

_ENTRIES_AT_ONCE = 400
_ROWS_AT_ONCE = 500  # Of traffic and reports. Writers wait while these are updated.


def fold(store: Store, pause_s: float = 0.0, shards: range = visitor_journal.SHARDS) -> None:
    """Count every entry written so far. `pause_s` lets other writers in between the steps.

    Only the visitors of these `shards` are then sure to be in the lift.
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
            if len(tally.shown) + len(tally.report) >= _ROWS_AT_ONCE:
                tally.save(store)
                tally = _Tally()
                time.sleep(pause_s)
        tally.save(store)
    visitor_fold.fold(store, shards, pause_s)


class _Tally:
    def __init__(self) -> None:
        self.keys: list[tuple[int, int]] = []
        # Slots, by their placement, step, offer, group, payer, and whether reports count them.
        self.shown: Counter[tuple[str, int, str, int, Payer | None, bool]] = Counter()
        self.sizes: Counter[tuple[str, int, int, int]] = Counter()  # Decisions, by their offers.
        self.traffic: Sums = defaultdict(([0] * len(TRAFFIC)).copy)
        self.spend: Sums = defaultdict(lambda: [0] * 3)
        self.counters: Sums = defaultdict(lambda: [0])
        self.drift: Sums = defaultdict(lambda: [0])
        self.strangers = Gains()  # Decisions with no visitor id need no row of their own.
        self.by_visitor = Entry()
        self.report = report_sums.PendingSums()

    def add(self, time_us: int, nonce: int, entry: Entry) -> None:
        self.keys.append((time_us, nonce))
        self._add_served(entry.served)
        self.by_visitor.repeated += entry.repeated
        self.by_visitor.lifts += entry.lifts
        for event in entry.events:
            self._add_event(event)
            self.report.add_event(event)
        for name, label, value in entry.counters:
            self.counters[name, label][0] += value
        for placement, model, variable, kind, value in entry.drift:
            self.drift[placement, model, storable(variable), kind][0] += value

    def _add_served(self, served: list[Served]) -> None:
        step_us = SPANS_S[0] * US
        # An entry of an older format names no worker. The migration put its decisions in reports.
        self.shown.update(
            [
                (
                    one.placement,
                    one.time_us // step_us,
                    offer,
                    one.group_code,
                    payer,
                    one.worker is not None,
                )
                for one in served
                for offer, payer in zip_longest(one.offers, one.payers)
            ]
        )
        self.sizes.update(
            [
                (one.placement, one.time_us // step_us, len(one.offers), one.group_code)
                for one in served
            ]
        )
        named = [one for one in served if one.visitor]
        for one in named:
            one.payers = ()  # Or they would be stored and read once more.
        self.by_visitor.served += named
        if len(named) < len(served):
            self.strangers.add_served([one for one in served if not one.visitor])

    def _add_event(self, event: Event) -> None:
        amount, money = event.amount_micros / MICROS, (event.billed_micros, event.waived_micros)
        sold, time_s = (event.purchases, event.sales_micros), event.time_us // US
        values = (0, event.confirmed, event.clicks, event.invalid, amount, *money, *sold)
        for offer in (ALL_OFFERS, event.offer):
            for sums in self._traffic_at(event.placement, time_s, offer, event.group_code):
                _add(sums, values)
        if event.advertiser is not None and (event.clicks or any(money)):
            start_s = event.received_us // US // SPEND_SPAN_S * SPEND_SPAN_S
            _add(self.spend[event.advertiser, event.date, start_s], (event.clicks, *money))
        if event.clicks or event.amount_micros:
            self.counters[EVENTS, event.placement][0] += 1
            self.by_visitor.lifts.append(event)

    def _traffic_at(
        self, placement: str, time_s: int, offer: str, group_code: int
    ) -> list[list[Any]]:
        """Return the sums of each span that holds this time."""
        return [
            self.traffic[placement, span_s, time_s // span_s * span_s, offer, group_code]
            for span_s in SPANS_S
        ]

    def save(self, store: Store) -> None:
        if not self.keys:
            return
        for (placement, step, offer, group_code, payer, is_reported), count in self.shown.items():
            for sums in self._traffic_at(placement, step * SPANS_S[0], offer, group_code):
                sums[_SHOWN] += count
            if is_reported:
                self.report.add_shown(placement, offer, payer, step * SPANS_S[0] * US, count)
        for (placement, step, size, group_code), count in self.sizes.items():
            for sums in self._traffic_at(placement, step * SPANS_S[0], ALL_OFFERS, group_code):
                sums[_SHOWN] += count
                sums[_FILLED] += count * (size > 0)
                sums[_OFFERS_SHOWN] += count * size
        reported, changes, set_aside = self.report.rows(), self.by_visitor, []
        if visitor_fold.size_of(changes) > visitor_fold.ROWS_AT_ONCE:
            changes, set_aside = Entry(), visitor_journal.rows_of(changes)
        by_visitor = visitor_fold.VisitorChanges(changes)
        with suppress(Taken), store.write("tally") as db:
            self._claim(db)
            key = "placement, span_s, start_s, offer, group_code"
            _add_to(db, "traffic", key, TRAFFIC, self.traffic)
            _add_to(db, "spend", "advertiser, date, start_s", ("clicks", *_MONEY), self.spend)
            _add_to(db, "counters", "name, label", ("value",), self.counters)
            _add_to(db, "drift", "placement, model, variable, kind", ("value",), self.drift)
            report_sums.save(db, reported)
            self.strangers.save(db)
            by_visitor.save(db)
            visitor_journal.add(db, set_aside)

    def _claim(self, db: Transaction) -> None:
        nonces = [nonce for _, nonce in self.keys]
        sql = f"DELETE FROM journal WHERE time_us BETWEEN ? AND ? AND nonce IN {marks(len(nonces))}"
        if db.run(sql, self.keys[0][0], self.keys[-1][0], *nonces) != len(self.keys):
            raise Taken


def _add(sums: list[Any], values: Iterable[Any]) -> None:
    for place, value in enumerate(values):
        sums[place] += value


def _add_to(db: Transaction, table: str, key: str, columns: Sequence[str], sums: Sums) -> None:
    add_to(db, table, key, columns, [(*own_key, *values) for own_key, values in sums.items()])

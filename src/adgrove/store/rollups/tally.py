"""Folding the journal into the rollups, which stay small however long the log grows."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import msgspec
import numpy as np

from adgrove.money import MICROS
from adgrove.store.backend import Store, Transaction, marks, rows_among, storable
from adgrove.store.log.records import DAY_S, US
from adgrove.store.rollups.journal import Entry, Event, Served

SPANS_S = (10, 3600, DAY_S)
SPEND_SPAN_S = 60
ALL_OFFERS = ""  # In `traffic`, this offer's `shown` counts decisions, and the rest sum all offers.
TRAFFIC = ("shown", "confirmed", "clicks", "invalid", "amount", "billed_micros", "waived_micros")
MOMENTS = ("visitors", "decisions", "clicks", "amount", "billed")
"""`lift` holds the sum over visitors of x xᵀ, where x is 1 and then the visitor's totals."""

Sums: TypeAlias = defaultdict[tuple[Any, ...], list[Any]]
Group: TypeAlias = tuple[str, int, int]  # Placement, experiment, control.

_ENTRIES = msgspec.msgpack.Decoder(Entry)
_ENTRIES_AT_ONCE = 400
_VISITORS_AT_ONCE = 300  # Writers wait while these are updated.


class _Taken(Exception):
    """Another process folded these entries first."""


def fold(store: Store, pause_s: float = 0.0) -> None:
    """Count every entry written so far. `pause_s` lets other writers in between the steps."""
    with store.read() as db:
        (newest_us,) = db.one("SELECT max(time_us) FROM journal")
    while newest_us is not None:
        with store.read() as db:
            sql = "SELECT * FROM journal WHERE time_us <= ? ORDER BY time_us, nonce LIMIT ?"
            rows = db.rows(sql, newest_us, _ENTRIES_AT_ONCE)
        if not rows:
            return
        tally = _Tally()
        for time_us, nonce, entry in rows:
            tally.add(time_us, nonce, _ENTRIES.decode(entry))
            if tally.visitor_count >= _VISITORS_AT_ONCE:
                tally.save(store)
                tally = _Tally()
                time.sleep(pause_s)
        tally.save(store)


class _Tally:
    def __init__(self) -> None:
        self.keys: list[tuple[int, int]] = []
        self.shown: Counter[tuple[str, int, str, int]] = Counter()
        self.traffic: Sums = defaultdict(lambda: [0] * len(TRAFFIC))
        self.spend: Sums = defaultdict(lambda: [0] * 3)
        self.counters: Sums = defaultdict(lambda: [0])
        self.drift: Sums = defaultdict(lambda: [0])
        self.strangers: Counter[Group] = Counter()
        # Each visitor's last time, then the totals of `MOMENTS`.
        self.visitors: defaultdict[Group, dict[bytes, list[Any]]] = defaultdict(dict)

    @property
    def visitor_count(self) -> int:
        return sum(map(len, self.visitors.values()))

    def add(self, time_us: int, nonce: int, entry: Entry) -> None:
        self.keys.append((time_us, nonce))
        self._add_served(entry.served)
        for event in entry.events:
            self._add_event(event)
        for name, label, value in entry.counters:
            self.counters[name, label][0] += value
        for placement, model, variable, kind, value in entry.drift:
            self.drift[placement, model, storable(variable), kind][0] += value

    def _add_served(self, served: list[Served]) -> None:
        step_us = SPANS_S[0] * US
        self.shown.update(
            (one.placement, one.time_us // step_us, offer, one.control)
            for one in served
            for offer in (ALL_OFFERS, *one.offers)
        )
        for one in served:
            if not one.offers:  # Neither group could earn anything.
                continue
            group = (one.placement, one.experiment, one.control)
            if one.visitor is None:
                self.strangers[group] += 1
            else:
                self._add_visit(group, one.visitor, one.time_us, (1, 0, 0, 0))

    def _add_event(self, event: Event) -> None:
        amount, money = event.amount_micros / MICROS, (event.billed_micros, event.waived_micros)
        values = (0, event.confirmed, event.clicks, event.invalid, amount, *money)
        for offer in (ALL_OFFERS, event.offer):
            self._add_traffic(event.placement, event.time_us // US, offer, event.control, values)
        if event.advertiser is not None:
            start_s = event.received_us // US // SPEND_SPAN_S * SPEND_SPAN_S
            _add(self.spend[event.advertiser, event.date, start_s], (1, *money))
        if event.experiment is not None and (event.clicks or amount):
            group = (event.placement, event.experiment, event.control)
            visitor = event.visitor or _stranger(event)
            totals = (0, event.clicks, amount, event.billed_micros / MICROS)
            self._add_visit(group, visitor, event.time_us, totals)

    def _add_traffic(
        self, placement: str, time_s: int, offer: str, control: int, values: Iterable[Any]
    ) -> None:
        for span_s in SPANS_S:
            _add(self.traffic[placement, span_s, time_s // span_s * span_s, offer, control], values)

    def _add_visit(self, group: Group, visitor: bytes, time_us: int, totals: Sequence[Any]) -> None:
        known = self.visitors[group].get(visitor)
        if known is None:
            self.visitors[group][visitor] = [time_us, *totals]
        else:
            _add(known, (max(time_us - known[0], 0), *totals))

    def save(self, store: Store) -> None:
        if not self.keys:
            return
        for (placement, step, offer, control), count in self.shown.items():
            self._add_traffic(placement, step * SPANS_S[0], offer, control, (count,))
        try:
            with store.write("tally") as db:
                self._claim(db)
                _add_to(
                    db,
                    "traffic",
                    "placement, span_s, start_s, offer, control",
                    TRAFFIC,
                    self.traffic,
                )
                _add_to(
                    db, "spend", "advertiser, date, start_s", ("clicks", *TRAFFIC[-2:]), self.spend
                )
                _add_to(db, "counters", "name, label", ("value",), self.counters)
                _add_to(db, "drift", "placement, model, variable, kind", ("value",), self.drift)
                for group in {*self.strangers, *self.visitors}:
                    _add_to_lift(db, group, self.strangers[group], self.visitors[group])
        except _Taken:
            pass

    def _claim(self, db: Transaction) -> None:
        nonces = [nonce for _, nonce in self.keys]
        sql = f"DELETE FROM journal WHERE time_us BETWEEN ? AND ? AND nonce IN {marks(len(nonces))}"
        if db.run(sql, self.keys[0][0], self.keys[-1][0], *nonces) != len(self.keys):
            raise _Taken


def moments(db: Transaction, group: Group) -> Any:
    sql = "SELECT moments FROM lift WHERE placement = ? AND experiment = ? AND control = ?"
    row = db.one(sql, *group)
    return np.array(msgspec.json.decode(row[0])) if row else np.zeros((len(MOMENTS),) * 2)


def _stranger(event: Event) -> bytes:
    """A decision with no visitor is a visitor of its own, who gets a row only with an outcome."""
    return b"?" + event.time_us.to_bytes(8) + event.worker.to_bytes(8)


def _is_stranger(visitor: bytes) -> bool:
    return len(visitor) == 17


def _add_to_lift(
    db: Transaction, group: Group, strangers: int, gains: Mapping[bytes, list[Any]]
) -> None:
    total = moments(db, group)
    total[:2, :2] += strangers
    if gains:
        names, known = list(gains), _visitor_totals(db, group, list(gains))
        counted, unseen = (1, 1, 0, 0, 0), (0, 0, 0, 0, 0)
        olds = [known.get(name) or (counted if _is_stranger(name) else unseen) for name in names]
        old, new = np.array(olds, float), np.array(list(gains.values()), float)
        new += old
        new[:, 0] = 1
        total += new.T @ new - old.T @ old
        rows = [
            (name, *group[:2], gains[name][0], int(decisions), int(clicks), amount, billed)
            for name, (_, decisions, clicks, amount, billed) in zip(
                names, new.tolist(), strict=True
            )
        ]
        replaced = ", ".join(f"{name} = excluded.{name}" for name in ("last_us", *MOMENTS[1:]))
        db.insert("visitors", rows, f"(visitor, placement, experiment) DO UPDATE SET {replaced}")
    row = (*group, msgspec.json.encode(total.tolist()).decode())
    replaced = "(placement, experiment, control) DO UPDATE SET moments = excluded.moments"
    db.insert("lift", [row], replaced)


def _visitor_totals(db: Transaction, group: Group, names: list[bytes]) -> dict[bytes, list[Any]]:
    sql = (
        f"SELECT visitor, 1, {', '.join(MOMENTS[1:])} FROM visitors "
        "WHERE placement = ? AND experiment = ? AND visitor IN"
    )
    return {name: totals for name, *totals in rows_among(db, sql, names, *group[:2])}


def _add(sums: list[Any], values: Iterable[Any]) -> None:
    for place, value in enumerate(values):
        sums[place] += value


def _add_to(db: Transaction, table: str, key: str, columns: Sequence[str], sums: Sums) -> None:
    added = ", ".join(f"{name} = {table}.{name} + excluded.{name}" for name in columns)
    rows = [(*own_key, *values) for own_key, values in sums.items()]
    db.insert(table, rows, f"({key}) DO UPDATE SET {added}")

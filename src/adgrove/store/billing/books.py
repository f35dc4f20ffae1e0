"""Recording clicks, rewards and impressions, each at most once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

from adgrove.money import format_micros
from adgrove.store.backend import Transaction, rows_among
from adgrove.store.billing import ledger
from adgrove.store.log.records import US, Decision, Key, Slot
from adgrove.store.refusals import Conflict
from adgrove.store.rollups.journal import Event

ClickStatus = Literal["billed", "free", "over_budget", "duplicate", "expired"]
Status = Literal["recorded", "duplicate", "expired"]

_LAST_CLICKS = 10


class Click(NamedTuple):
    status: ClickStatus
    charged_micros: int = 0
    bill: tuple[str, str, int] | None = None  # The advertiser, the date and the day's new total.
    delay_s: float = 0.0
    is_among_last: bool = False  # Of those that the day's budget can pay for.


class Books:
    """The outcomes of one `books` transaction, which `save` writes together.

    Every node waits for that lock. So each table is read once, for all the `slots` that the
    outcomes will name, and the number of statements does not grow with theirs.
    """

    def __init__(self, db: Transaction, now_us: int, slots: Sequence[tuple[Key, int]]) -> None:
        self._db, self._now_us = db, now_us
        self._times: defaultdict[str, set[int]] = defaultdict(set)
        for key, _ in slots:
            self._times[key.placement].add(key.time_us)
        found = map(Decision._make, self._read("decisions", ", ".join(Decision._fields)))
        decisions = {(own.placement, own.time_us, own.worker): own for own in found}
        self._open: dict[tuple[Key, int], tuple[Decision, Slot]] = {
            (key, slot): (decision, decision.shown[slot])
            for key, slot in slots
            if (decision := decisions.get(key)) and now_us < decision.closes_us
        }
        self._new_clicks: list[tuple[Any, ...]] = []
        self._new_outcomes: list[tuple[Any, ...]] = []
        self._rings = False
        self.events: list[Event] = []  # For the journal.

    def click(self, key: Key, slot: int) -> Click:
        if (*key, slot) in self._clicked:
            return Click("duplicate")
        if (event := self._new_event(key, slot)) is None:
            return Click("expired")
        shown = self._open[key, slot][1]
        event.clicks, result = 1, self._charge(shown, event)
        sale = (shown.offer, shown.advertiser, shown.date, shown.price_micros)
        self._clicked.add((*key, slot))
        self._new_clicks.append((*key, slot, self._now_us, *sale, result.charged_micros))
        self._rings |= result.is_among_last
        return result

    def invalid_click(self, key: Key, slot: int) -> None:
        """Count a visit by a robot. The visitor's own click can still follow."""
        if event := self._new_event(key, slot):
            event.invalid = 1

    def reward(self, key: Key, slot: int, name: str, micros: int) -> Status:
        """`name` tells several rewards for one offer apart, such as two orders."""
        return self._record(key, slot, "reward", name, micros)

    def impression(self, key: Key, slot: int) -> Status:
        return self._record(key, slot, "impression", "", 0)

    def save(self) -> None:
        if self._new_clicks:
            self._till.save()
            self._db.insert("clicks", self._new_clicks)
        self._db.insert("outcomes", self._new_outcomes)
        if self._rings:
            self._db.ring()

    def _charge(self, shown: Slot, event: Event) -> Click:
        if shown.advertiser is None or shown.date is None:
            return Click("free")
        price = shown.price_micros
        charged, total, budget = self._till.charge(shown.advertiser, shown.date, price)
        event.advertiser, event.date, event.received_us = shown.advertiser, shown.date, self._now_us
        event.billed_micros, event.waived_micros = charged, price - charged
        status: ClickStatus = "billed" if charged else "over_budget" if price else "free"
        bill, delay_s = (shown.advertiser, shown.date, total), (self._now_us - event.time_us) / US
        return Click(status, charged, bill, delay_s, 0 <= budget - total < _LAST_CLICKS * charged)

    def _record(self, key: Key, slot: int, kind: str, name: str, micros: int) -> Status:
        if (earlier := self._amounts.get(which := (*key, slot, kind, name))) is not None:
            if earlier != micros:
                raise Conflict(
                    f"This token already has a reward of {format_micros(earlier)}. "
                    "To add another, give it an `id` of its own.",
                    "id",
                )
            return "duplicate"
        if (event := self._new_event(key, slot)) is None:
            return "expired"
        event.amount_micros, event.confirmed = micros, int(kind == "impression")
        self._amounts[which] = micros
        self._new_outcomes.append((*which, micros, self._now_us))
        return "recorded"

    def _new_event(self, key: Key, slot: int) -> Event | None:
        """Return None if the click window has closed."""
        if (key, slot) not in self._open:
            return None
        decision, shown = self._open[key, slot]
        self.events.append(Event.of(decision, shown.offer))
        return self.events[-1]

    @cached_property
    def _clicked(self) -> set[tuple[Any, ...]]:
        return set(self._read("clicks", "placement, time_us, worker, slot"))

    @cached_property
    def _amounts(self) -> dict[tuple[Any, ...], int]:
        columns = "placement, time_us, worker, slot, kind, event, amount_micros"
        return {row[:-1]: row[-1] for row in self._read("outcomes", columns)}

    @cached_property
    def _till(self) -> ledger.Till:
        ads = (shown for _, shown in self._open.values())
        days = ((ad.advertiser, ad.date) for ad in ads if ad.advertiser and ad.date)
        return ledger.Till(self._db, days)

    def _read(self, table: str, columns: str) -> Iterator[Any]:
        sql = f"SELECT {columns} FROM {table} WHERE placement = ? AND time_us IN"
        for placement, times in self._times.items():
            yield from rows_among(self._db, sql, list(times), placement)

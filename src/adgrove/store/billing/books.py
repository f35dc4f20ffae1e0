"""Recording clicks, rewards and impressions, each at most once."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

from adgrove.budgets.days import SETBACK_S
from adgrove.money import format_micros
from adgrove.store.backend import Transaction, rows_among
from adgrove.store.billing import ledger
from adgrove.store.billing.repeats import Clicker, LastClicks
from adgrove.store.catalog import items
from adgrove.store.log import decision_log
from adgrove.store.log.records import US, Decision, Key, Slot, to_us
from adgrove.store.refusals import Conflict
from adgrove.store.rollups.journal import Event
from adgrove.store.visitors import histories

ClickStatus = Literal["billed", "free", "over_budget", "repeat", "duplicate", "expired"]
Status = Literal["recorded", "duplicate", "expired"]

_FEW_CLICKS = 10


class Click(NamedTuple):
    status: ClickStatus
    charged_micros: int = 0
    total: ledger.Total | None = None  # The day's bill, with this click.
    delay_s: float = 0.0  # Since the ad was shown.
    is_among_last: bool = False  # Whether the day's budget can pay for only a few more like it.
    needs_cookie: bool = False  # Whether only the browser's cookie can reveal a repeat.


class _ClickRow(NamedTuple):
    """The columns of `clicks` that follow the decision's key and the slot."""

    received_us: int
    offer: str
    advertiser: str | None
    date: str | None
    price_micros: int
    charged_micros: int


class _Open(NamedTuple):
    """A slot whose window is open."""

    decision: Decision
    shown: Slot

    @property
    def day(self) -> ledger.BudgetDay | None:
        """The budget that pays for a click. A house offer has none."""
        advertiser, date = self.shown.advertiser, self.shown.date
        return ledger.BudgetDay(advertiser, date) if advertiser and date else None

    def clicker(self, browser: bytes | None) -> Clicker | None:
        """Return None where no click can be a repeat: a house offer, or an unknown visitor."""
        if self.day and (visitor := self.decision.visitor or browser):
            return Clicker(visitor, self.decision.placement, self.shown.offer)
        return None


def _is_open(decision: Decision, now_us: int, window_us: int = 0) -> bool:
    """One that a wrong clock stamped far ahead is closed, or it would bill a day to come."""
    closes_us = max(decision.closes_us, decision.time_us + window_us)
    return decision.time_us - SETBACK_S * US <= now_us < closes_us


class Books:
    """The outcomes of one `books` transaction, which `save` writes together.

    Every node waits for that lock. So each table is read once, for all the `slots` that the
    outcomes will name, and the number of statements does not grow with theirs. `browsers` has the
    hashed cookie of each slot that a browser clicked.
    """

    def __init__(
        self,
        db: Transaction,
        now_us: int,
        slots: Sequence[tuple[Key, int]],
        browsers: Mapping[tuple[Key, int], bytes],
    ) -> None:
        self._db, self._now_us, self._browsers = db, now_us, browsers
        self._times: defaultdict[str, set[int]] = defaultdict(set)
        for key, _ in slots:
            self._times[key.placement].add(key.time_us)
        found = map(Decision._make, self._read("decisions", ", ".join(Decision._fields)))
        self._decisions = {Key(own.placement, own.time_us, own.worker): own for own in found}
        self._windows_us: dict[str, int] = {}  # For amounts, by placement.
        self._open = {
            (key, slot): _Open(decision, decision.shown[slot])
            for key, slot in slots
            if (decision := self._decisions.get(key)) and _is_open(decision, now_us)
        }
        self._new_clicks: list[tuple[Any, ...]] = []
        self._new_outcomes: list[tuple[Any, ...]] = []
        self._is_budget_ending = False
        self.events: list[Event] = []  # For the journal.

    def click(self, key: Key, slot: int) -> Click:
        if (*key, slot) in self._clicked or (*key, slot, "repeat", "") in self._amounts:
            return Click("duplicate")
        if (opened := self._open.get((key, slot))) is None:
            return Click("expired")
        event = self._new_event(opened)
        if clicker := opened.clicker(self._browsers.get((key, slot))):
            if self._last_clicks.is_repeat(clicker):
                event.invalid = 1
                self._add_outcome((*key, slot, "repeat", ""), event)  # So that no retry is billed.
                return Click("repeat")
            self._last_clicks.count(clicker)
        event.clicks, result, shown = 1, self._charge(opened, event), opened.shown
        row = _ClickRow(
            received_us=self._now_us,
            offer=shown.offer,
            advertiser=shown.advertiser,
            date=shown.date,
            price_micros=shown.price_micros,
            charged_micros=result.charged_micros,
        )
        self._clicked.add((*key, slot))
        self._new_clicks.append((*key, slot, *row))
        self._is_budget_ending |= result.is_among_last
        return result

    def invalid_click(self, key: Key, slot: int) -> None:
        """Count a visit by a robot. The visitor's own click can still follow."""
        if opened := self._open.get((key, slot)):
            self._new_event(opened).invalid = 1

    def reward(self, key: Key, slot: int, name: str, micros: int) -> Status:
        """`name` tells several rewards for one offer apart, such as two orders."""
        return self._record(key, slot, "reward", name, micros)

    def impression(self, key: Key, slot: int) -> Status:
        return self._record(key, slot, "impression", "", 0)

    def save(self) -> None:
        if self._new_clicks:
            self._charges.save()
            self._last_clicks.save()
            self._db.insert("clicks", self._new_clicks)
        self._db.insert("outcomes", self._new_outcomes)
        acts = [
            (own, (own.placement, own.visitor, own.offer)) for own in self.events if own.visitor
        ]
        histories.note_stops(self._db, "click", [act for own, act in acts if own.clicks])
        histories.note_stops(self._db, "purchase", [act for own, act in acts if own.amount_micros])
        if self._is_budget_ending:  # Other machines must not wait for their next poll.
            self._db.ring()

    def _charge(self, opened: _Open, event: Event) -> Click:
        if (day := opened.day) is None:
            return Click("free")
        price = opened.shown.price_micros
        charged, bill = self._charges.charge(day, price), self._charges.bills[day]
        event.advertiser, event.date, event.received_us = day.advertiser, day.date, self._now_us
        event.billed_micros, event.waived_micros = charged, price - charged
        return Click(
            status="billed" if charged else "over_budget" if price else "free",
            charged_micros=charged,
            total=ledger.Total(day.advertiser, day.date, bill.billed_micros),
            delay_s=(self._now_us - event.time_us) / US,
            is_among_last=0 <= bill.budget_micros - bill.billed_micros < _FEW_CLICKS * charged,
            needs_cookie=opened.decision.visitor is None,
        )

    def _record(self, key: Key, slot: int, kind: str, name: str, micros: int) -> Status:
        if (earlier := self._amounts.get(which := (*key, slot, kind, name))) is not None:
            if earlier != micros:
                raise Conflict(
                    f"This token already has a reward of {format_micros(earlier)}. "
                    "To add another, give it an `id` of its own.",
                    "id",
                )
            return "duplicate"
        opened = self._open.get((key, slot))
        if opened is None and kind == "reward":
            opened = self._open_for_amounts(key, slot)
        if opened is None:
            return "expired"
        event = self._new_event(opened)
        event.amount_micros, event.confirmed = micros, int(kind == "impression")
        self._add_outcome(which, event)
        return "recorded"

    def _open_for_amounts(self, key: Key, slot: int) -> _Open | None:
        """The reward window is the placement's present one. It outlasts the move to the archive."""
        if key.placement not in self._windows_us:
            settings = items.placement(self._db, key.placement, even_deleted=True).settings
            self._windows_us[key.placement] = to_us(settings.amount_window_s)
        if self._now_us >= key.time_us + (window_us := self._windows_us[key.placement]):
            return None
        decision = self._decisions.get(key) or decision_log.find(self._db, key)
        if decision and _is_open(decision, self._now_us, window_us):
            return _Open(decision, decision.shown[slot])
        return None

    def _add_outcome(self, which: tuple[Any, ...], event: Event) -> None:
        self._amounts[which] = event.amount_micros
        self._new_outcomes.append((*which, event.amount_micros, self._now_us, event.offer))

    def _new_event(self, opened: _Open) -> Event:
        self.events.append(Event.of(opened.decision, opened.shown.offer))
        return self.events[-1]

    @cached_property
    def _clicked(self) -> set[tuple[Any, ...]]:
        return set(self._read("clicks", "placement, time_us, worker, slot"))

    @cached_property
    def _amounts(self) -> dict[tuple[Any, ...], int]:
        columns = "placement, time_us, worker, slot, kind, event, amount_micros"
        return {tuple(which): micros for *which, micros in self._read("outcomes", columns)}

    @cached_property
    def _charges(self) -> ledger.Charges:
        return ledger.Charges(self._db, (own.day for own in self._open.values() if own.day))

    @cached_property
    def _last_clicks(self) -> LastClicks:
        clickers = (own.clicker(self._browsers.get(slot)) for slot, own in self._open.items())
        return LastClicks(self._db, self._now_us, set(filter(None, clickers)))

    def _read(self, table: str, columns: str) -> Iterator[Any]:
        sql = f"SELECT {columns} FROM {table} WHERE placement = ? AND time_us IN"
        for placement, times in self._times.items():
            yield from rows_among(self._db, sql, list(times), placement)

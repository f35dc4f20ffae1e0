"""Recording clicks and rewards, each at most once."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

from adgrove.money import format_micros
from adgrove.store.backend import Transaction
from adgrove.store.billing.charges import Billing, Charge, ChargeRow, Charges
from adgrove.store.billing.open_slots import NamedSlots, OpenSlot, SlotKey, is_open, last_shown_us
from adgrove.store.billing.repeat_clicks import Clicker, LastClicks
from adgrove.store.catalog import items
from adgrove.store.catalog.settings import PlacementSettings
from adgrove.store.log.records import DecisionRow, Key, to_us
from adgrove.store.purchases import sent_twice
from adgrove.store.purchases.attribution import RewardKey
from adgrove.store.refusals import Conflict
from adgrove.store.rollups.journal import Event
from adgrove.store.visitors import histories

ClickStatus = Literal["billed", "free", "over_budget", "repeat", "duplicate", "expired"]
Status = Literal["recorded", "duplicate", "expired"]


class BookedClick(NamedTuple):
    status: ClickStatus
    charge: Charge | None = None  # For a paid offer's click that counts, even if it costs nothing.
    needs_cookie: bool = False  # Whether only the browser's cookie can reveal a repeat.

    @property
    def charged_micros(self) -> int:
        return self.charge.charged_micros if self.charge else 0


def _clicker(opened: OpenSlot, browser: bytes | None) -> Clicker | None:
    """Return None where no click can be a repeat: a house offer, or an unknown visitor."""
    if opened.shown.advertiser and (visitor := opened.decision.visitor or browser):
        return Clicker(visitor, opened.decision.placement, opened.shown.offer)
    return None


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
        slots: Sequence[SlotKey],
        browsers: Mapping[SlotKey, bytes],
    ) -> None:
        self._db, self._now_us, self._browsers = db, now_us, browsers
        self._named = NamedSlots(db, now_us, slots)
        self._open = self._named.open
        self._settings: dict[str, PlacementSettings] = {}
        self._new_clicks: list[tuple[Any, ...]] = []
        self._new_outcomes: list[tuple[Any, ...]] = []
        self._new_rewards: list[sent_twice.Reward] = []
        self.events: list[Event] = []  # For the journal.

    def click(self, key: Key, slot: int) -> BookedClick:
        if (*key, slot) in self._clicked or (*key, slot, "repeat", "") in self._amounts:
            return BookedClick("duplicate")
        if (opened := self._open.get((key, slot))) is None:
            return BookedClick("expired")
        event = self._new_event(opened)
        if clicker := _clicker(opened, self._browsers.get((key, slot))):
            if self._last_clicks.is_repeat(clicker):
                event.invalid = 1
                self._add_outcome((*key, slot, "repeat", ""), event)  # So that no retry is billed.
                return BookedClick("repeat")
            self._last_clicks.count(clicker)
        event.clicks = 1
        charge = self._charges.charge(opened, event) if opened.shown.advertiser else None
        self._clicked.add((*key, slot))
        self._new_clicks.append((*key, slot, *ChargeRow.of(opened.shown, self._now_us, charge)))
        if charge is None:
            return BookedClick("free")
        unbilled: ClickStatus = "over_budget" if charge.price_micros else "free"
        needs_cookie = opened.decision.visitor is None
        return BookedClick("billed" if charge.charged_micros else unbilled, charge, needs_cookie)

    def invalid_click(self, key: Key, slot: int) -> None:
        """Count a visit by a robot. The visitor's own click can still follow."""
        if opened := self._open.get((key, slot)):
            self._new_event(opened).invalid = 1

    def reward(
        self, key: Key, slot: int, name: str, micros: int, archived: DecisionRow | None
    ) -> Status:
        """`name` tells several rewards for one offer apart, such as two orders.

        The caller reads a decision that may be `archived`, which is too slow for this lock.
        """
        if (earlier := self._amounts.get(which := (*key, slot, "reward", name))) is not None:
            if earlier != micros:
                raise Conflict(
                    f"This token already has a reward of {format_micros(earlier)}. "
                    "To add another, give it an `id` of its own.",
                    "id",
                )
            return "duplicate"
        decision = self._named.decisions.get(key) or archived
        if not (decision and self._takes_amounts(decision)):
            return "expired"
        event = self._new_event(OpenSlot(decision, decision.shown[slot]))
        event.amount_micros = micros
        self._add_outcome(which, event)
        self._new_rewards.append(sent_twice.Reward(RewardKey(key, slot, name), event))
        return "recorded"

    def save(self, billings: list[Billing]) -> None:
        """Add any charges to `billings`."""
        if self._new_clicks:
            billings.append(self._charges.save())
            self._last_clicks.save()
            self._db.insert("clicks", self._new_clicks)
        self._db.insert("outcomes", self._new_outcomes)
        sent_twice.replace(self._db, self._now_us, self._new_rewards)
        acts = [
            (own, (own.placement, own.visitor, own.offer)) for own in self.events if own.visitor
        ]
        histories.note_stops(self._db, "click", [act for own, act in acts if own.clicks])
        histories.note_stops(self._db, "purchase", [act for own, act in acts if own.amount_micros])

    def _takes_amounts(self, decision: DecisionRow) -> bool:
        """The reward window is the placement's present one. It outlasts the move to the archive."""
        if is_open(decision, self._now_us):
            return True
        if (name := decision.placement) not in self._settings:
            self._settings[name] = items.placement(self._db, name, even_deleted=True).settings
        settings = self._settings[name]
        until_us = last_shown_us(decision, settings) + to_us(settings.amount_window_s)
        return is_open(decision, self._now_us, until_us)

    def _add_outcome(self, which: tuple[Any, ...], event: Event) -> None:
        self._amounts[which] = event.amount_micros
        self._new_outcomes.append((*which, event.amount_micros, self._now_us, event.offer))

    def _new_event(self, opened: OpenSlot) -> Event:
        self.events.append(Event.of(opened.decision, opened.shown))
        return self.events[-1]

    @cached_property
    def _clicked(self) -> set[tuple[Any, ...]]:
        return set(self._named.read("clicks", "placement, time_us, worker, slot"))

    @cached_property
    def _amounts(self) -> dict[tuple[Any, ...], int]:
        columns = "placement, time_us, worker, slot, kind, event, amount_micros"
        return {tuple(which): micros for *which, micros in self._named.read("outcomes", columns)}

    @cached_property
    def _charges(self) -> Charges:
        return Charges(self._db, self._now_us, self._open.values())

    @cached_property
    def _last_clicks(self) -> LastClicks:
        clickers = (_clicker(own, self._browsers.get(slot)) for slot, own in self._open.items())
        return LastClicks(self._db, self._now_us, set(filter(None, clickers)))

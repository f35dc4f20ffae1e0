"""The shown offers that outcomes name, as the log has them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from adgrove.budgets.days import SETBACK_S
from adgrove.budgets.payers import Budget, budgets_of
from adgrove.engine.shown import Slot
from adgrove.store.backend import Transaction, rows_among
from adgrove.store.catalog.settings import PlacementSettings
from adgrove.store.log.records import US, DecisionRow, Key, to_us

SlotKey: TypeAlias = tuple[Key, int]


class OpenSlot(NamedTuple):
    """A slot whose window is open."""

    decision: DecisionRow
    shown: Slot

    @property
    def budgets(self) -> tuple[Budget, ...]:
        """Those that pay for it. A house offer has none."""
        advertiser, date = self.shown.advertiser, self.shown.date
        return budgets_of(advertiser, self.shown.campaign, date) if advertiser and date else ()


def last_shown_us(decision: DecisionRow, settings: PlacementSettings) -> int:
    """A sticky repeat leaves no trace in the log, except that it opens the click window again."""
    repeated_us = decision.closes_us - to_us(settings.click_window_s)
    return min(max(repeated_us, decision.time_us), decision.time_us + to_us(settings.sticky_s))


def is_open(decision: DecisionRow, now_us: int, until_us: int = 0) -> bool:
    """One that a wrong clock stamped far ahead is closed, or it would bill a day to come."""
    return decision.time_us - SETBACK_S * US <= now_us < max(decision.closes_us, until_us)


class NamedSlots:
    """The slots of one transaction's outcomes. A table is read once for all of them."""

    def __init__(self, db: Transaction, now_us: int, slots: Sequence[SlotKey]) -> None:
        self._db = db
        self._times: defaultdict[str, set[int]] = defaultdict(set)
        for key, _ in slots:
            self._times[key.placement].add(key.time_us)
        found = map(DecisionRow._make, self.read("decisions", ", ".join(DecisionRow._fields)))
        self.decisions = {Key(own.placement, own.time_us, own.worker): own for own in found}
        shown = {key: own.shown for key, own in self.decisions.items() if is_open(own, now_us)}
        self.open = {
            (key, slot): OpenSlot(self.decisions[key], shown[key][slot])
            for key, slot in slots
            if key in shown
        }

    def read(self, table: str, columns: str) -> Iterator[Any]:
        """Yield a table's rows for the slots' decisions, and perhaps for some others."""
        sql = f"SELECT {columns} FROM {table} WHERE placement = ? AND time_us IN"
        for placement, times in self._times.items():
            yield from rows_among(self._db, sql, list(times), placement)

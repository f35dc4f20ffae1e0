"""Each visitor's totals in a comparison. Folding a change to them also updates the lift's sums."""

from collections import Counter, defaultdict
from typing import get_args

import numpy as np
from msgspec import Struct

from adgrove.money import MICROS
from adgrove.store.backend import Transaction, rows_among
from adgrove.store.catalog import comparisons
from adgrove.store.log.records import OVER_BASELINE, OVER_CONTROL, Group
from adgrove.store.rollups import lift_sums
from adgrove.store.rollups.journal import Event, Served
from adgrove.store.rollups.lift_sums import Cells, Measure, Side

_RIVALS = {
    0: (),
    OVER_CONTROL: (Group.CONTROL.value,),
    OVER_BASELINE: (Group.BASELINE.value,),
    OVER_CONTROL | OVER_BASELINE: (Group.CONTROL.value, Group.BASELINE.value),
}
_MEASURES: tuple[Measure, ...] = get_args(Measure)
_TOTALS = ("decisions", *_MEASURES)
_REPLACED = ", ".join(f"{name} = excluded.{name}" for name in ("last_us", *_TOTALS))


class _Gain(Struct, gc=False):
    """What one visitor adds. A stranger is a decision with no visitor id: a visitor of its own."""

    is_stranger: bool = False
    last_us: int = 0
    decisions: int = 0
    clicks: int = 0
    amount: float = 0.0
    billed: float = 0.0


class Gains:
    """What some entries of the journal add to the lift."""

    def __init__(self) -> None:
        self._visitors: defaultdict[Side, dict[bytes, _Gain]] = defaultdict(dict)
        self._strangers: Counter[Side] = Counter()  # They get a row only with an outcome.
        self._times_us: defaultdict[tuple[str, int], list[int]] = defaultdict(list)

    def __len__(self) -> int:
        return sum(map(len, self._visitors.values()))

    def add_served(self, served: Served) -> None:
        self._times_us[served.placement, served.experiment].append(served.time_us)
        # Older formats name no worker, and marked not even an empty decision as outside the lift.
        is_void = not served.offers and served.worker is None
        for rival in () if is_void else _RIVALS[served.rivals]:
            side = Side(served.placement, served.experiment, rival, served.group_code)
            if served.visitor is None:
                self._strangers[side] += 1
            else:
                self._gain(side, served.visitor, served.time_us).decisions += 1

    def add_event(self, event: Event) -> None:
        if event.experiment is None or not (event.clicks or event.amount_micros):
            return
        name = event.visitor or b"?" + event.time_us.to_bytes(8) + event.worker.to_bytes(8)
        for rival in _RIVALS[event.rivals]:
            side = Side(event.placement, event.experiment, rival, event.group_code)
            gain = self._gain(side, name, event.time_us)
            gain.is_stranger = event.visitor is None
            gain.clicks += event.clicks
            gain.amount += event.amount_micros / MICROS
            gain.billed += event.billed_micros / MICROS

    def save(self, db: Transaction) -> None:
        for side in {*self._strangers, *self._visitors}:
            _save(db, side, self._visitors[side], self._strangers[side])
        for (placement, experiment), times_us in sorted(self._times_us.items()):
            comparisons.extend(db, placement, experiment, min(times_us), max(times_us))

    def _gain(self, side: Side, visitor: bytes, time_us: int) -> _Gain:
        gains = self._visitors[side]
        if (gain := gains.get(visitor)) is None:
            gain = gains[visitor] = _Gain()
        gain.last_us = max(gain.last_us, time_us)
        return gain


def _save(db: Transaction, side: Side, gains: dict[bytes, _Gain], strangers: int) -> None:
    """Take each visitor's old totals out of the sums, and put the new ones in."""
    own = (side.placement, side.experiment, side.rival)
    sql = (
        f"SELECT visitor, {', '.join(_TOTALS)} FROM visitors "
        "WHERE placement = ? AND experiment = ? AND rival = ? AND visitor IN"
    )
    stored = {name: totals for name, *totals in rows_among(db, sql, list(gains), *own)}
    unrewarded = [1, 0, 0, 0]  # How a stranger is counted until its first outcome.
    old = np.zeros((len(gains), len(_TOTALS)))
    added, was_counted = np.zeros_like(old), np.zeros(len(gains))
    for place, (name, gain) in enumerate(gains.items()):
        added[place] = gain.decisions, gain.clicks, gain.amount, gain.billed
        if totals := stored.get(name, unrewarded if gain.is_stranger else None):
            old[place], was_counted[place] = totals, 1
    new = np.round(old + added, 6)  # To micros, so that a full refund leaves exactly 0.
    rows = [
        (name, *own, gain.last_us, int(decisions), int(clicks), amount, billed)
        for (name, gain), (decisions, clicks, amount, billed) in zip(
            gains.items(), new.tolist(), strict=True
        )
    ]
    db.insert(
        "visitors", rows, f"(visitor, placement, experiment, rival) DO UPDATE SET {_REPLACED}"
    )
    decisions, *rewards = np.vstack([old, new, unrewarded]).T
    counts = np.concatenate([-was_counted, np.ones(len(gains)), [strangers]])
    cells = [Cells.of(decisions, reward, counts) for reward in rewards]
    lift_sums.add(db, side, dict(zip(_MEASURES, cells, strict=True)))

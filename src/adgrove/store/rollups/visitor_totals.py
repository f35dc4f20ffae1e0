"""Each visitor's totals in a comparison. Folding a change to them also updates the lift's sums."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain, repeat
from operator import attrgetter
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
# A late outcome has its decision's time, which may be earlier than the visitor's last.
_REPLACING = (
    "(visitor, placement, experiment, rival) DO UPDATE SET last_us = CASE "
    "WHEN excluded.last_us > visitors.last_us THEN excluded.last_us ELSE visitors.last_us END, "
    + ", ".join(f"{name} = excluded.{name}" for name in _TOTALS)
)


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

    def add_served(self, served: Iterable[Served]) -> None:
        alike: defaultdict[tuple[str, int, int, int], list[Served]] = defaultdict(list)
        for one in served:
            # Older formats name no worker, and marked not even an empty decision as outside a lift.
            rivals = one.rivals if one.offers or one.worker is not None else 0
            alike[one.placement, one.experiment, rivals, one.group_code].append(one)
        for (placement, experiment, rivals, group_code), own in alike.items():
            self._times_us[placement, experiment] += [one.time_us for one in own]
            for rival in _RIVALS[rivals]:
                self._add_decisions(Side(placement, experiment, rival, group_code), own)

    def add_event(self, event: Event) -> None:
        if event.experiment is None or not (event.clicks or event.amount_micros):
            return
        name = event.visitor or b"?" + event.time_us.to_bytes(8) + event.worker.to_bytes(8)
        for rival in _RIVALS[event.rivals]:
            side = Side(event.placement, event.experiment, rival, event.group_code)
            gain = _gain(self._visitors[side], name, event.time_us)
            gain.is_stranger = event.visitor is None
            gain.clicks += event.clicks
            gain.amount += event.amount_micros / MICROS
            gain.billed += event.billed_micros / MICROS

    def save(self, db: Transaction) -> None:
        for side in {*self._strangers, *self._visitors}:
            _save(db, side, self._visitors[side], self._strangers[side])
        for (placement, experiment), times_us in sorted(self._times_us.items()):
            comparisons.extend(db, placement, experiment, min(times_us), max(times_us))

    def _add_decisions(self, side: Side, served: list[Served]) -> None:
        gains, strangers = self._visitors[side], 0
        for one in served:
            if one.visitor is None:
                strangers += 1
            else:
                _gain(gains, one.visitor, one.time_us).decisions += 1
        self._strangers[side] += strangers


def _gain(gains: dict[bytes, _Gain], visitor: bytes, time_us: int) -> _Gain:
    if (gain := gains.get(visitor)) is None:
        gain = gains[visitor] = _Gain(last_us=time_us)
    elif time_us > gain.last_us:
        gain.last_us = time_us
    return gain


def _save(db: Transaction, side: Side, gains: dict[bytes, _Gain], strangers: int) -> None:
    """Take each visitor's old totals out of the sums, and put the new ones in."""
    own = (side.placement, side.experiment, side.rival)
    sql = (
        f"SELECT visitor, {', '.join(_TOTALS)} FROM visitors "
        "WHERE placement = ? AND experiment = ? AND rival = ? AND visitor IN"
    )
    stored = {row[0]: row[1:] for row in rows_among(db, sql, list(gains), *own)}
    unrewarded, nothing = (1, 0, 0, 0), (0, 0, 0, 0)  # A stranger counts before its first outcome.
    totals = [
        stored.get(name, unrewarded if gain.is_stranger else nothing)
        for name, gain in gains.items()
    ]
    was_counted = np.array([own is not nothing for own in totals], float)
    old = array("d", [*chain.from_iterable(totals)])
    added = array("d", [*chain.from_iterable(map(attrgetter(*_TOTALS), gains.values()))])
    before = np.reshape(old, (-1, len(_TOTALS)))
    # To micros, so that a full refund leaves exactly 0.
    after = np.round(before + np.reshape(added, before.shape), 6)
    counted, money = after[:, :2].astype(np.int64).T.tolist(), after[:, 2:].T.tolist()
    last_us = [gain.last_us for gain in gains.values()]
    rows = list(zip(gains, *map(repeat, own), last_us, *counted, *money, strict=False))
    db.insert("visitors", rows, _REPLACING)
    decisions, *rewards = np.vstack([before, after, unrewarded]).T
    counts = np.concatenate([np.negative(was_counted), np.ones(len(gains)), [strangers]])
    cells = [Cells.of(decisions, reward, counts) for reward in rewards]
    lift_sums.add(db, side, dict(zip(_MEASURES, cells, strict=True)))

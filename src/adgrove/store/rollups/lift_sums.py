"""The sums over visitors that the lift is estimated from.

Visitors are summed in cells, by the size class of their decisions and of their reward. Class k
holds the sizes from 2^(k-1) up to 2^k. So the few largest visitors can be told from the rest and
scaled down when the lift is read, and a huge reward never rounds away the others' sums.
"""

from collections.abc import Iterable
from typing import Literal, NamedTuple, Self, TypeAlias

import msgspec
import numpy as np

from adgrove.runtime.arrays import Floats
from adgrove.store.backend import Transaction, add_to
from adgrove.store.log.records import Group

Measure: TypeAlias = Literal["clicks", "amount", "billed"]

NO_REWARD = -100  # The class of a reward of 0, below that of any other.
# In the table `lift`, which stores of formats 1 and 2 filled: the rows of each matrix of products.
_OLD_ROWS = ("visitors", "decisions", "clicks", "amount", "billed")


class Side(NamedTuple):
    """One of the two groups in the lift over one rival."""

    placement: str
    experiment: int
    rival: int
    group_code: int


class Cells(NamedTuple):
    """Each array has an entry for each cell. After the classes come sums over its visitors."""

    decisions_class: Floats
    reward_class: Floats
    visitors: Floats
    decisions: Floats
    reward: Floats
    decisions_squared: Floats
    product: Floats  # Of decisions and reward.
    reward_squared: Floats

    @classmethod
    def of(cls, decisions: Floats, reward: Floats, count: Floats | float = 1.0) -> Self:
        """Sum visitors' totals. Each stands for `count` visitors, and -1 takes one out."""
        classes = np.frexp(decisions)[1], np.where(reward, np.frexp(reward)[1], NO_REWARD)
        # A complex number holds both classes, so that a flat sort finds the cells.
        found, cell = np.unique(classes[0] + 1j * classes[1], return_inverse=True)
        terms = (np.ones(len(cell)), decisions, reward, decisions**2, decisions * reward, reward**2)
        return cls(
            *np.array([found.real, found.imag, *(np.bincount(cell, count * own) for own in terms)])
        )

    @classmethod
    def from_rows(cls, rows: Iterable[Iterable[float]]) -> Self:
        return cls(*np.array(list(rows), float).reshape(-1, len(cls._fields)).T)


_KEY = ", ".join([*Side._fields, "measure", *Cells._fields[:2]])
_OWN = " AND ".join(f"{name} = ?" for name in (*Side._fields, "measure"))


def add(db: Transaction, side: Side, changes: dict[Measure, Cells]) -> None:
    rows = [
        (*side, measure, int(decisions_class), int(reward_class), *sums)
        for measure, cells in changes.items()
        for decisions_class, reward_class, *sums in np.transpose(cells).tolist()
        if any(sums)
    ]
    add_to(db, "lift_sums", _KEY, Cells._fields[2:], rows)


def read(db: Transaction, side: Side, measure: Measure) -> Cells:
    """A comparison that an older format began has no classes, so it gives a single cell."""
    sql = f"SELECT {', '.join(Cells._fields)} FROM lift_sums WHERE {_OWN}"
    cells = Cells.from_rows(
        db.rows(f"{sql} ORDER BY decisions_class, reward_class", *side, measure)
    )
    sql = "SELECT control, moments FROM lift WHERE placement = ? AND experiment = ?"
    old = dict(db.rows(sql, side.placement, side.experiment))
    if side.rival != Group.CONTROL or not old:
        return cells
    sums = np.sum(cells[2:], axis=1)  # Of what was folded after the upgrade.
    if side.group_code in old:
        products, row = (
            np.array(msgspec.json.decode(old[side.group_code])),
            _OLD_ROWS.index(measure),
        )
        sums += products[[0, 0, 0, 1, 1, row], [0, 1, row, 1, row, row]]
    return Cells.from_rows([(0, 0 if sums[-1] else NO_REWARD, *sums)])

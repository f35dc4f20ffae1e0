"""The holds that each worker shares. A hold is the expected cost of an ad whose click may come.

A dead worker's row stays, and so its holds outlive it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from adgrove.engine.shown import Slot
from adgrove.store.backend import Transaction, json_text, replace_in
from adgrove.store.catalog import items
from adgrove.store.log import decision_log
from adgrove.store.log.records import US, DecisionRow

_UNSHARED_US = 2 * US  # A live worker shares its holds far more often than this.


class Shared(NamedTuple):
    worker: int
    time_us: int
    click_delay_s: float
    holds: list[tuple[str, str, int]]  # Account, date and micros.


def share(db: Transaction, shared: Shared) -> None:
    holds = json_text(shared.holds)
    row = (shared.worker, shared.time_us, shared.click_delay_s, holds)
    replace_in(db, "workers", "id", ("time_us", "click_delay_s", "holds"), [row])


def shared_since(db: Transaction, since_us: int) -> list[Shared]:
    """Return the workers' rows, the newest last."""
    rows = db.rows("SELECT * FROM workers WHERE time_us > ? ORDER BY time_us", since_us)
    return [Shared(worker, at, delay, msgspec.json.decode(own)) for worker, at, delay, own in rows]


def unshared(db: Transaction, shared: Shared) -> Iterator[tuple[int, Slot]]:
    """Yield the time and slot of each ad that a worker showed after it last shared its holds."""
    where = "placement = ? AND time_us > ? AND time_us < ? AND worker = ?"
    sql = f"{decision_log.DECISIONS} WHERE {where}"
    span = (shared.time_us, shared.time_us + _UNSHARED_US, shared.worker)
    for placement in items.placements(db):
        for decision in map(DecisionRow._make, db.rows(sql, placement.id, *span)):
            yield from ((decision.time_us, slot) for slot in decision.shown if slot.hold_micros)

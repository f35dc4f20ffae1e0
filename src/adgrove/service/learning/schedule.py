"""When to train: at once, then often while the log is small, and less often as it grows."""

from adgrove.store import versions
from adgrove.store.backend import Transaction
from adgrove.store.catalog import items
from adgrove.store.counters import counter
from adgrove.store.log import decision_log
from adgrove.store.log.records import US, to_us
from adgrove.store.rollups.tally import EVENTS

FEWEST_NEW_DECISIONS = 50
_FEWEST_NEW_EVENTS = 5
_NEW_SHARE = 0.01  # Training waits until decisions or outcomes have grown by this share.
# A fit's time follows its rows, so a pause that does too keeps training to a share of one core.
_ROWS_PER_S_OF_PAUSE = 500
_SHORTEST_PAUSE_S, _LONGEST_PAUSE_S = 3, 300


def last_training(db: Transaction, placement: str, now_s: float) -> versions.Training:
    """Forget the rows of one whose clock ran ahead, or no later row would count as new."""
    last = versions.training(db, placement)
    return last._replace(until_us=0, rows_used=0) if last.until_us > to_us(now_s) else last


def is_due(db: Transaction, row: items.PlacementRow, now_s: float) -> bool:
    last = last_training(db, row.id, now_s)
    if last.requested:
        return True
    pause_s = min(max(last.rows_used / _ROWS_PER_S_OF_PAUSE, _SHORTEST_PAUSE_S), _LONGEST_PAUSE_S)
    if row.pinned or abs(now_s - last.time_us / US) < (row.settings.retrain_interval_s or pause_s):
        return False
    late = counter(db, EVENTS, row.id) - last.events
    if last.until_us and late >= max(_FEWEST_NEW_EVENTS, _NEW_SHARE * last.events):
        return True
    needed = max(FEWEST_NEW_DECISIONS, int(_NEW_SHARE * last.rows_used))
    return decision_log.count_between(db, row.id, last.until_us, to_us(now_s), needed) >= needed

"""Folding changes into the tables that are keyed by visitor: their totals, and their visits."""

import time
from collections import defaultdict
from contextlib import suppress

from adgrove.store.backend import Store, Transaction
from adgrove.store.rollups import journal, visitor_journal
from adgrove.store.rollups.journal import Entry, Taken
from adgrove.store.rollups.visitor_totals import Gains
from adgrove.store.visitors import visits

# Writers wait while these are updated. A step takes more only to finish a shard.
ROWS_AT_ONCE, _MOST_ROWS_AT_ONCE = 500, 1_500


class VisitorChanges:
    """Making them does the work that needs no lock."""

    def __init__(self, entry: Entry) -> None:
        self._gains, self._visits = Gains(), visits.rows_of(entry.served)
        # Repeats count, or a group with more of them would seem to earn more for each decision.
        self._gains.add_served([*entry.served, *entry.repeated])
        for event in entry.lifts:
            self._gains.add_event(event)

    def save(self, db: Transaction) -> None:
        self._gains.save(db)
        visits.add(db, self._visits)


def size_of(entry: Entry) -> int:
    return len(entry.served) + len(entry.repeated) + len(entry.lifts)


def fold(store: Store, shards: range, pause_s: float) -> None:
    """Count all that waits in these shards of the `visitor_journal`."""
    with store.read() as db:
        waiting = visitor_journal.waiting_shards(db, shards)
    while waiting:
        with suppress(Taken):
            waiting = _step(store, waiting)
        time.sleep(pause_s)


def _step(store: Store, shards: list[int]) -> list[int]:
    """Count some of the first shards, and return those that are left."""
    joined, nonces, left = Entry(), defaultdict[int, list[int]](list), list[int]()
    with store.read() as db:
        for shard in shards:
            if left or size_of(joined) >= ROWS_AT_ONCE:
                left.append(shard)
                continue
            for nonce, text in visitor_journal.entries(db, shard):
                if size_of(joined) >= _MOST_ROWS_AT_ONCE:
                    left.append(shard)
                    break
                entry = journal.decode(text)
                joined.served += entry.served
                joined.repeated += entry.repeated
                joined.lifts += entry.lifts
                nonces[shard].append(nonce)
    changes = VisitorChanges(joined)
    with store.write("tally") as db:
        for shard, own in nonces.items():
            visitor_journal.claim(db, shard, own)
        changes.save(db)
    return left

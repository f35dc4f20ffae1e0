"""Folding `Details` into the rollups that are keyed by visitor or by offer."""

import time
from collections import defaultdict
from contextlib import suppress

from adgrove.store.backend import Store, Transaction
from adgrove.store.reporting import sums as report_sums
from adgrove.store.rollups import journal, sharded_journal, traffic
from adgrove.store.rollups.journal import Details, Taken
from adgrove.store.rollups.visitor_totals import Gains
from adgrove.store.visitors import visits

# Writers wait while these are updated. A step takes more only to finish a shard.
ROWS_AT_ONCE, _MOST_ROWS_AT_ONCE = 500, 1_500


class DetailedChanges:
    """Making them does the work that needs no lock."""

    def __init__(self, details: Details) -> None:
        self._gains, self._visits = Gains(), visits.rows_of(details.served)
        # Repeats count, or a group with more of them would seem to earn more for each decision.
        self._gains.add_served([*details.served, *details.repeated])
        for event in details.lifts:
            self._gains.add_event(event)
        counts, report = traffic.PendingTraffic(), report_sums.PendingSums()
        for own in details.shown:
            counts.add_shown(own.placement, own.step, own.offer, own.group_code, own.count)
            if own.is_in_reports:
                time_us = own.step * traffic.STEP_US
                report.add_shown(own.placement, own.offer, own.payer, time_us, own.count)
        for event in details.events:
            counts.add_event(event, event.offer)
            report.add_event(event)
        self._traffic, self._reported = counts.rows(), report.rows()

    def save(self, db: Transaction) -> None:
        self._gains.save(db)
        visits.add(db, self._visits)
        traffic.save(db, self._traffic)
        report_sums.save(db, self._reported)


def fold(store: Store, shards: range, pause_s: float) -> None:
    """Count all that waits in these shards of the `sharded_journal`."""
    with store.read() as db:
        waiting = sharded_journal.waiting_shards(db, shards)
    while waiting:
        with suppress(Taken):
            waiting = _step(store, waiting)
        time.sleep(pause_s)


def _step(store: Store, shards: list[int]) -> list[int]:
    """Count some of the first shards, and return those that are left."""
    joined, nonces, left = Details(), defaultdict[int, list[int]](list), list[int]()
    with store.read() as db:
        for shard in shards:
            if left or joined.size >= ROWS_AT_ONCE:
                left.append(shard)
                continue
            for nonce, text in sharded_journal.entries(db, shard):
                if joined.size >= _MOST_ROWS_AT_ONCE:
                    left.append(shard)
                    break
                joined.extend(journal.decode_details(text))
                nonces[shard].append(nonce)
    changes = DetailedChanges(joined)
    with store.write("tally") as db:
        for shard, own in nonces.items():
            sharded_journal.claim(db, shard, own)
        changes.save(db)
    return left

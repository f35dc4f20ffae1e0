"""What the tables that are keyed by visitor have yet to count.

Visitors' hashes are random, so each change to those tables writes a page of its own. When changes
are many, they wait here in shards, by the hash's first byte. A shard's changes then fall in a
narrow range of each table, and share its pages.
"""

import secrets
from collections import defaultdict
from typing import Any

from adgrove.store.backend import Transaction, marks
from adgrove.store.rollups import journal
from adgrove.store.rollups.journal import Entry, Taken

SHARDS = range(256)


def rows_of(changes: Entry) -> list[tuple[int, int, bytes]]:
    """Split an entry by shard. An outcome with no visitor may go in any."""
    by_shard: defaultdict[int, Entry] = defaultdict(Entry)
    for field in ("served", "repeated", "lifts"):
        parts: list[list[Any]] = [[] for _ in SHARDS]
        for own in getattr(changes, field):
            parts[own.visitor[0] if own.visitor else own.time_us % len(SHARDS)].append(own)
        for shard, part in enumerate(parts):
            if part:
                setattr(by_shard[shard], field, part)
    nonce = secrets.randbits(63)
    return [(shard, nonce, journal.encode(by_shard[shard])) for shard in sorted(by_shard)]


def add(db: Transaction, rows: list[tuple[int, int, bytes]]) -> None:
    db.insert("visitor_journal", rows)


def waiting_shards(db: Transaction, shards: range) -> list[int]:
    sql = "SELECT DISTINCT shard FROM visitor_journal WHERE shard >= ? AND shard < ? ORDER BY shard"
    return [shard for (shard,) in db.rows(sql, shards.start, shards.stop)]


def entries(db: Transaction, shard: int) -> list[tuple[int, bytes]]:
    """Return each with its nonce."""
    return db.rows("SELECT nonce, entry FROM visitor_journal WHERE shard = ?", shard)


def claim(db: Transaction, shard: int, nonces: list[int]) -> None:
    sql = f"DELETE FROM visitor_journal WHERE shard = ? AND nonce IN {marks(len(nonces))}"
    if db.run(sql, shard, *nonces) != len(nonces):
        raise Taken

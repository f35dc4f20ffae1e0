"""What the rollups that are keyed by visitor or by offer have yet to count.

Each change to those tables writes a page of its own. So when changes are many, they wait here in
shards for a few seconds. Changes to one row then merge, and a shard's rows share their pages.
"""

import secrets
from collections import defaultdict
from zlib import crc32

from msgspec import structs

from adgrove.store.backend import Transaction, marks
from adgrove.store.rollups import journal
from adgrove.store.rollups.journal import Details, Taken

SHARDS = range(256)  # A visitor's is the first byte of their hash.
_SHARDS_OF_ADVERTISER = 16  # Few, since reports keep its rows together. One might grow too large.


def rows_of(details: Details) -> list[tuple[int, int, bytes]]:
    """Split changes by shard."""
    by_shard: defaultdict[int, Details] = defaultdict(Details)
    for served in details.served:
        by_shard[served.visitor[0] if served.visitor else 0].served.append(served)
    for served in details.repeated:
        by_shard[served.visitor[0] if served.visitor else 0].repeated.append(served)
    for event in details.lifts:  # A stranger's outcomes may go in any shard.
        by_shard[event.visitor[0] if event.visitor else event.time_us & 255].lifts.append(event)
    for event in details.events:  # With no visitor, since erasing one folds only their own shard.
        nameless = structs.replace(event, visitor=None)
        by_shard[_shard_of_offer(event.offer, event.advertiser)].events.append(nameless)
    for shown in details.shown:
        by_shard[_shard_of_offer(shown.offer, shown.payer and shown.payer[0])].shown.append(shown)
    nonce = secrets.randbits(63)
    return [(shard, nonce, journal.encode(by_shard[shard])) for shard in sorted(by_shard)]


def _shard_of_offer(offer: str, advertiser: str | None) -> int:
    spread = _SHARDS_OF_ADVERTISER if advertiser else len(SHARDS)
    return (crc32((advertiser or "").encode()) + crc32(offer.encode()) % spread) % len(SHARDS)


def add(db: Transaction, rows: list[tuple[int, int, bytes]]) -> None:
    db.insert("sharded_journal", rows)


def waiting_shards(db: Transaction, shards: range) -> list[int]:
    sql = "SELECT DISTINCT shard FROM sharded_journal WHERE shard >= ? AND shard < ? ORDER BY shard"
    return [shard for (shard,) in db.rows(sql, shards.start, shards.stop)]


def entries(db: Transaction, shard: int) -> list[tuple[int, bytes]]:
    """Return each with its nonce."""
    return db.rows("SELECT nonce, entry FROM sharded_journal WHERE shard = ?", shard)


def claim(db: Transaction, shard: int, nonces: list[int]) -> None:
    sql = f"DELETE FROM sharded_journal WHERE shard = ? AND nonce IN {marks(len(nonces))}"
    if db.run(sql, shard, *nonces) != len(nonces):
        raise Taken

"""Keeping caps and sticky offers exact when one visitor's requests reach several workers at once.

A decision is *overtaken* if another worker added to its visitor's history after this one read it.
Its own commit finds that out and leaves it out, and it is drawn again. That does not depend on what
was drawn, so the logged probabilities stay true.
"""

import zlib
from collections import defaultdict
from collections.abc import Mapping
from typing import TypeAlias

from msgspec import Struct

from adgrove.engine.offer_rules.frequency import Showing
from adgrove.store.backend import Transaction, rows_among

Whose: TypeAlias = tuple[str, bytes | None]  # A placement and a visitor.

_LOCKS = 4096  # Visitors share so many, since a server can hold only a few thousand.


class Premise(Struct, gc=False):
    """What one visitor's decisions in a commit took their history to be."""

    tables: tuple[str, ...]  # Those of the history that decisions write.
    worker: int
    read: frozenset[Showing]  # The time and worker of each row that was read from them.
    is_waived: bool = False  # It was overtaken so often that it goes in unchecked.
    is_overtaken: bool = False  # The commit sets it.


def _lock_of(whose: Whose) -> str:
    return f"history {zlib.crc32(repr(whose).encode()) % _LOCKS}"


def overtaken(db: Transaction, premises: Mapping[Whose, Premise]) -> set[Whose]:
    """Mark and return them. No other worker can add to the others' histories until `db` ends."""
    checked = {whose: own for whose, own in premises.items() if not own.is_waived}
    found = set(db.try_locks(list(checked), _lock_of))
    alike = defaultdict(list)
    for (placement, visitor), own in checked.items():
        alike[placement, own.tables, own.worker].append(visitor)
    for (placement, tables, worker), visitors in alike.items():
        for table in tables:
            sql = (
                f"SELECT visitor, time_us, worker FROM {table} WHERE placement = ? AND worker <> ?"
            )
            for row in rows_among(db, f"{sql} AND visitor IN", visitors, placement, worker):
                if row[1:] not in checked[whose := (placement, row[0])].read:
                    found.add(whose)
    for whose in found:
        checked[whose].is_overtaken = True
    return found

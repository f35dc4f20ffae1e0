"""Which group of a placement's comparison a visitor is in."""

import hashlib
import random

from adgrove.store.catalog.items import PlacementRow
from adgrove.store.log.records import Group


class Groups:
    """A hash gives each visitor two positions from 0 to 1, independent of other placements'.

    The position in the holdout never changes, so lowering that share moves no visitor back to the
    baseline. The position in the control group is drawn again with the placement's `salt`.
    """

    def __init__(self, row: PlacementRow) -> None:
        self._settings = row.settings
        self._holdout = hashlib.blake2b(f"holdout/{row.id}".encode(), digest_size=8)
        self._control = hashlib.blake2b(f"control/{row.salt}/{row.id}".encode(), digest_size=8)

    def of(self, visitor: bytes | None, has_baseline: bool, draws: random.Random) -> Group:
        """`visitor` is a keyed hash. Without one, the group is drawn for this decision alone."""
        if has_baseline and _position(self._holdout, visitor, draws) < self._settings.holdout:
            return Group.BASELINE
        if _position(self._control, visitor, draws) < self._settings.control:
            return Group.CONTROL
        return Group.PERSONALIZED


def _position(salted: "hashlib.blake2b", visitor: bytes | None, draws: random.Random) -> float:
    if visitor is None:
        return draws.random()
    digest = salted.copy()
    digest.update(visitor)
    return (int.from_bytes(digest.digest()) >> 11) / 2**53

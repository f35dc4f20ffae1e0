"""The lists of offers that logged masks refer to.

A slot logs its eligible offers as a bit mask. Where a request had few candidates, the decision
lists them itself. Otherwise they are a lineup: the names in one worker's offer book, by place.
Names are only ever added to its end, so a change of one offer stores one name.
"""

import secrets
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import msgspec
import numpy as np

from adgrove.store.backend import Transaction, json_text, replace_in
from adgrove.store.log.records import DAY_US

Candidate: TypeAlias = str | dict[str, Any]  # An offer's name, or `offer` and the request's values.

NO_LINEUP = 0


class LineupPage(NamedTuple):
    """A row of `lineups`: the names from one place on."""

    id: int
    first_place: int
    offers: str  # JSON.
    used_us: int  # No later decision relies on this row.


class Lineup:
    def __init__(self, names: Sequence[str]) -> None:
        """`names` may go on growing."""
        self.id, self._names = 1 + secrets.randbits(62), names
        self._stored = self._used_us = self._failures = 0

    def next_page(self, now_us: int, failures: int) -> LineupPage | None:
        """Return what the store lacks for decisions up to this time, and count it as stored.

        All is stored again each day, since old rows expire. So it is after any of the writer's
        `failures`, since the server that comes back may be a standby that lacks some.
        """
        if now_us > self._used_us or failures != self._failures:
            self._stored, self._failures = 0, failures
            self._used_us = max(self._used_us, (now_us // DAY_US + 1) * DAY_US - 1)
        elif self._stored == len(self._names):
            return None
        first, self._stored = self._stored, len(self._names)
        names = json_text(self._names[first:])
        return LineupPage(self.id, first, names, self._used_us)


def add(db: Transaction, pages: Iterable[LineupPage]) -> None:
    replace_in(db, "lineups", "id, first_place", ("offers", "used_us"), list(pages))


def names_of(db: Transaction, lineup: int) -> list[str]:
    names: list[str] = []
    sql = "SELECT first_place, offers FROM lineups WHERE id = ? ORDER BY first_place"
    for first, offers in db.rows(sql, lineup):
        page = msgspec.json.decode(offers, type=list[str])
        names[first : first + len(page)] = page
    return names


def eligible_of(mask: bytes, listed: str | None, lineup: Sequence[str]) -> list[Candidate]:
    """Return a slot's eligible candidates, from those that its decision `listed` or its lineup.

    There are none once a decision's own list is erased with its visitor.
    """
    places = np.flatnonzero(np.unpackbits(np.frombuffer(mask, np.uint8))).tolist()
    if listed is None:
        return [*sorted(lineup[place] for place in places)] if lineup else []
    candidates = msgspec.json.decode(listed)
    return [candidates[place] for place in places]

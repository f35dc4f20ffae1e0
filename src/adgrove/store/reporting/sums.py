"""The rollup behind reports, `report_sums`.

Each count is added to its day and to its month, at each `Detail`. So a report reads about as many
rows as it answers with, however many decisions there were. A paid offer's day is the ledger's: its
advertiser's day when it was shown. A house offer's is the day in UTC.
"""

from collections.abc import Iterator
from datetime import date, timedelta
from enum import IntEnum
from functools import lru_cache
from hashlib import blake2b
from operator import add
from typing import Any, NamedTuple

from msgspec import Struct, structs

from adgrove.store.backend import Transaction, add_to, storable, summed_rows
from adgrove.store.log.records import DAY_US
from adgrove.store.rollups.journal import Event, Payer

MONTH = len("2030-12")  # So much of a date names its month.


class Detail(IntEnum):
    """How finely a row is grouped. `FLAT` rows plus `OFFER` or `KEYWORD` rows count everything."""

    CAMPAIGN = 0
    FLAT = 1  # An offer, where no keyword gave the bid.
    OFFER = 2  # An offer, over all of its keywords.
    KEYWORD = 3


class Line(NamedTuple):
    """What is counted together. A name that does not apply is None."""

    placement: str
    offer: str
    advertiser: str | None
    date: str | None
    campaign: str | None = None
    keyword: str | None = None


class LineCounts(Struct, frozen=True, gc=False):
    shown: int = 0
    confirmed: int = 0
    clicks: int = 0
    billed_micros: int = 0
    waived_micros: int = 0
    purchases: int = 0
    sales_micros: int = 0


COUNTS = LineCounts.__struct_fields__


class PendingSums:
    """Counts that are yet to be added to the table."""

    def __init__(self) -> None:
        self._counts: dict[tuple[Any, ...], tuple[int, ...]] = {}  # By `Line`.

    def add(self, line: Line, counts: LineCounts) -> None:
        if any(values := structs.astuple(counts)):
            earlier = self._counts.get(line)
            self._counts[line] = tuple(map(add, earlier, values)) if earlier else values

    def add_shown(
        self, placement: str, offer: str, payer: Payer | None, time_us: int, count: int
    ) -> None:
        names = payer or (None, utc_date(time_us // DAY_US), None, None)
        self.add(Line(placement, offer, *names), LineCounts(shown=count))

    def add_event(self, event: Event) -> None:
        if event.is_in_reports:
            counts = LineCounts(0, *(getattr(event, name) for name in COUNTS[1:]))
            day = event.date or utc_date(event.time_us // DAY_US)
            names = (event.advertiser, day, event.campaign, event.keyword)
            self.add(Line(event.placement, event.offer, *names), counts)

    def rows(self) -> list[tuple[Any, ...]]:
        """Return whole rows of the table, in the order of its key."""
        return summed_rows((key, own) for line, own in self._counts.items() for key in _keys(*line))


def save(db: Transaction, rows: list[tuple[Any, ...]]) -> None:
    add_to(db, "report_sums", "detail, period, advertiser, digest", COUNTS, rows)


@lru_cache(64)
def utc_date(day: int) -> str:
    return (date(1970, 1, 1) + timedelta(day)).isoformat()


def _keys(
    placement: str,
    offer: str,
    advertiser: str | None,
    day: str | None,
    campaign: str | None,
    keyword: str | None,
) -> Iterator[tuple[Any, ...]]:
    """Yield the start of each row that a `Line` counts in, up to the counts."""
    advertiser, day, campaign = advertiser or "", day or "", campaign or ""
    details = [(Detail.CAMPAIGN, "", "")]
    if keyword is None:
        details.append((Detail.FLAT, offer, ""))
    else:
        details += [(Detail.OFFER, offer, ""), (Detail.KEYWORD, offer, storable(keyword))]
    for detail, own_offer, own_keyword in details:
        names = (campaign, placement, own_offer, own_keyword)
        whose = (advertiser, _digest(names), *names)
        yield int(detail), day, *whose
        yield int(detail), day[:MONTH], *whose


@lru_cache(4096)
def _digest(names: tuple[str, ...]) -> bytes:
    """It stands for the names in the table's key, since they may be too long for PostgreSQL's."""
    return blake2b("\0".join(names).encode(), digest_size=12).digest()

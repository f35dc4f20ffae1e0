"""Adding to `traffic`: each offer's counts in each group, by steps of time of several spans."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from adgrove.money import MICROS
from adgrove.store.backend import Transaction, add_to, summed_rows
from adgrove.store.log.records import DAY_S, US
from adgrove.store.rollups.journal import Event

ALL_TIME_S = 2**40  # A span with only one step, which starts at 0.
SPANS_S = (10, 3600, DAY_S, ALL_TIME_S)
STEP_US = SPANS_S[0] * US
ALL_OFFERS = ""  # This offer's `shown` counts decisions, and the rest sum all offers.
_OUTCOMES = ("confirmed", "clicks", "invalid", "amount", "billed_micros", "waived_micros")
_FILLING = ("filled", "offers_shown")  # Only under `ALL_OFFERS`.
TRAFFIC = ("shown", *_OUTCOMES, "purchases", "sales_micros", *_FILLING)
_SHOWN, _FILLED, _OFFERS_SHOWN = map(TRAFFIC.index, ("shown", *_FILLING))


class PendingTraffic:
    """Counts that are yet to be added to the table. A `step` counts `STEP_US` since 1970."""

    def __init__(self) -> None:
        self._sums: defaultdict[tuple[str, int, str, int], list[Any]]
        self._sums = defaultdict(([0] * len(TRAFFIC)).copy)

    def add_shown(self, placement: str, step: int, offer: str, group_code: int, count: int) -> None:
        self._sums[placement, step, offer, group_code][_SHOWN] += count

    def add_decisions(
        self, placement: str, step: int, size: int, group_code: int, count: int
    ) -> None:
        """`size` is the number of offers that each showed."""
        sums = self._sums[placement, step, ALL_OFFERS, group_code]
        sums[_SHOWN] += count
        sums[_FILLED] += count * (size > 0)
        sums[_OFFERS_SHOWN] += count * size

    def add_event(self, event: Event, offer: str) -> None:
        sums = self._sums[event.placement, event.time_us // STEP_US, offer, event.group_code]
        counts = (event.confirmed, event.clicks, event.invalid, event.amount_micros / MICROS)
        money = (event.billed_micros, event.waived_micros, event.purchases, event.sales_micros)
        for place, value in enumerate((*counts, *money), _SHOWN + 1):
            sums[place] += value

    def rows(self) -> list[tuple[Any, ...]]:
        """Return whole rows of the table, in the order of its key."""
        return summed_rows((key, sums) for own, sums in self._sums.items() for key in _keys(*own))


def save(db: Transaction, rows: list[tuple[Any, ...]]) -> None:
    add_to(db, "traffic", "placement, span_s, start_s, offer, group_code", TRAFFIC, rows)


def _keys(placement: str, step: int, offer: str, group_code: int) -> Iterator[tuple[Any, ...]]:
    for span_s in SPANS_S:
        yield placement, span_s, step * SPANS_S[0] // span_s * span_s, offer, group_code

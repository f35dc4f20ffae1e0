"""How long outcomes take: the share of an offer's that has arrived by each age of a decision.

Slow outcomes of recent decisions are still to come, so plain counts of delays would lean early.
Instead each step of delay is judged only on decisions old enough to have passed it: of their
outcomes up to the step's end, what share came within it? The product of what the later steps leave
is the share arrived. This is Lynden-Bell's estimator, or the actuaries' chain ladder. It needs no
rates, and expects nothing later than the longest delay seen so far.
"""

from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from adgrove.runtime.arrays import Floats, Ints
from adgrove.store.backend import Transaction
from adgrove.store.catalog import items
from adgrove.store.log.records import US, to_us

_EDGES_S = np.append(0, 0.25 * 2 ** (np.arange(56) / 2))  # Up to a year and a half.
_AGES_S = (0, *(4.0**power for power in range(1, 14)))
_OUTCOMES_PER_AGE = 2_000
_PROMPT_OUTCOMES = 3  # The placement starts with so many that took no time.
_POOLED_OUTCOMES = 2  # An offer starts with so many that are like the placement's.
_MOSTLY, _FEWEST_OUTCOMES = 0.9, 5
_COLUMNS = {"time_us": pl.Int64, "worker": pl.Int64, "slot": pl.Int64, "offer": pl.String}


class Delays(NamedTuple):
    offers: list[str]
    arrived: Floats  # By each of `_EDGES_S`. A row for each offer, and a last one for any other.
    settled_s: float  # The age by which even the slowest offer has most of its outcomes.

    @classmethod
    def fit(cls, offers: pl.Series, delays_s: Floats, ages_s: Floats) -> Self:
        """Each outcome has its delay, and its decision's age. Its offer may be unknown."""
        names = offers.drop_nulls().unique(maintain_order=True).to_list()
        steps, passed = _step_of(delays_s), _step_of(ages_s)
        counts = steps < passed
        rows = _rows_of(offers, names)[counts]
        within, ended = np.zeros((2, len(names) + 1, len(_EDGES_S)))
        np.add.at(within, (rows, steps[counts]), 1)
        np.add.at(ended, (rows, passed[counts]), 1)
        so_far = np.cumsum(within - ended, axis=1)
        pooled = within.sum(axis=0) / (so_far.sum(axis=0) + _PROMPT_OUTCOMES)
        late = (within + _POOLED_OUTCOMES * pooled) / (so_far + _POOLED_OUTCOMES)
        late[-1], late[:, 0] = pooled, 1.0
        arrived = np.cumprod(1 - late[:, ::-1], axis=1)[:, ::-1]
        slowest = arrived[within.sum(axis=1) >= _FEWEST_OUTCOMES].min(axis=0, initial=1.0)
        return cls(names, arrived, _EDGES_S[np.argmax(np.minimum(slowest, arrived[-1]) >= _MOSTLY)])

    @classmethod
    def read(cls, db: Transaction, placement: items.PlacementRow, now_s: float) -> Self:
        """Sample the outcomes at each age, or heavy traffic would leave only the quick ones."""
        is_clicks = placement.settings.goal == "clicks"
        table = "clicks WHERE" if is_clicks else "outcomes WHERE amount_micros > 0 AND"
        sql = (
            f"SELECT {', '.join(_COLUMNS)}, received_us FROM {table} placement = ? "
            "AND time_us <= ? AND time_us > ? ORDER BY time_us DESC LIMIT ?"
        )
        found = []
        for young_s, old_s in pairwise(_AGES_S):
            span_us = (to_us(now_s - young_s), to_us(now_s - old_s))
            found += db.rows(sql, placement.id, *span_us, _OUTCOMES_PER_AGE)
        outcomes = (
            pl.DataFrame(found, {**_COLUMNS, "received_us": pl.Int64}, orient="row")
            .group_by(*_COLUMNS)  # So that no one showing weighs more than another.
            .agg(pl.max("received_us"))
        )
        times_us = outcomes["time_us"].to_numpy()
        delays_s = (outcomes["received_us"].to_numpy() - times_us) / US
        return cls.fit(outcomes["offer"], delays_s, now_s - times_us / US)

    def share(self, rows: pl.DataFrame, at_s: float) -> Floats:
        """Return the share of each row's expected reward that has arrived at this time."""
        ages_s = (at_s - rows["time_us"].to_numpy() / US).clip(0, _EDGES_S[-1])
        own, steps = _rows_of(rows["offer"], self.offers), _step_of(ages_s)
        before, after = self.arrived[own, steps], self.arrived[own, steps + 1]
        part = (ages_s - _EDGES_S[steps]) / np.diff(_EDGES_S)[steps]
        return np.asarray(before + part * (after - before))


def _step_of(times_s: Floats) -> Ints:
    return np.searchsorted(_EDGES_S[1:-1], times_s, "right")


def _rows_of(offers: pl.Series, names: list[str]) -> Ints:
    numbers = offers.cast(pl.Enum(names), strict=False).to_physical().cast(pl.Int64)
    return numbers.fill_null(len(names)).to_numpy()

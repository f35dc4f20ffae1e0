"""A placement's closed decisions as a table with one row for each offer shown."""

import math
from collections.abc import Iterator

import polars as pl

from adgrove.money import MICROS
from adgrove.store.backend import Transaction
from adgrove.store.catalog import items
from adgrove.store.log import decision_log
from adgrove.store.log.records import Decision, Group

ORDER = ("time_us", "worker", "slot")
_MOST_TRAINING_BYTES = 1 << 30
_MOST_READ = 20  # Decisions for each row wanted, since empty and unconfirmed ones give none.
_COLUMNS = {
    "time_us": pl.Int64,
    "worker": pl.Int64,
    "slot": pl.Int64,
    "offer": pl.String,
    "reward": pl.Float64,
    "propensity": pl.Float64,
    "rate": pl.Float64,
    "position_weight": pl.Float64,
    "lineup": pl.Int64,
    "mask": pl.Binary,
    "visitor": pl.Binary,
    "context": pl.String,
    "candidates": pl.String,
    "experiment": pl.Int64,
    "group_code": pl.Int8,
    "rivals": pl.Int8,
    "advertiser": pl.String,
    "charge": pl.Float64,
    "amount": pl.Float64,
}
_NOTHING = decision_log.Outcome()


def closed_batches(
    db: Transaction, placement: items.PlacementRow, now_s: float, most_decisions: float = math.inf
) -> Iterator[pl.DataFrame]:
    """Yield the rows in batches, roughly the newest first."""
    for decisions in decision_log.closed(db, placement.id, decision_log.settled_us(now_s)):
        yield _rows(db, decisions, placement.settings.goal)
        if (most_decisions := most_decisions - len(decisions)) < 0:
            return


def closed_rows(
    db: Transaction, placement: items.PlacementRow, now_s: float, newest: int
) -> pl.DataFrame:
    """Return the `newest` so many rows, in order of time."""
    parts, count, size = [pl.DataFrame(schema=_COLUMNS)], 0, 0.0
    for rows in closed_batches(db, placement, now_s, _MOST_READ * newest):
        parts.append(rows)
        count, size = count + rows.height, size + rows.estimated_size()
        if count >= newest or size > _MOST_TRAINING_BYTES:
            break
    return pl.concat(parts).sort(ORDER).tail(newest)


def _rows(db: Transaction, decisions: list[Decision], goal: str) -> pl.DataFrame:
    """A baseline was not drawn, so it gives no row."""
    outcomes, rows = decision_log.outcomes_of(db, decisions), []
    for decision in decisions:
        if decision.context is None or decision.group_code == Group.BASELINE:
            continue
        for place, slot in enumerate(decision.shown):
            outcome = outcomes.get((decision.time_us, decision.worker, place), _NOTHING)
            if decision.needs_confirming and outcome is _NOTHING:
                continue
            amount = outcome.amount_micros / MICROS
            reward = amount if goal == "amount" else float(outcome.clicked)
            rows.append(
                (
                    *(decision.time_us, decision.worker, place + 1, slot.offer, reward),
                    *(slot.propensity or slot.probability, slot.rate, slot.position_weight),
                    *(decision.lineup, slot.eligible, decision.visitor, decision.context),
                    *(decision.candidates, decision.experiment, decision.group_code),
                    *(decision.rivals, slot.advertiser, outcome.charged_micros / MICROS, amount),
                )
            )
    columns = zip(*rows, strict=True) if rows else [()] * len(_COLUMNS)
    return pl.DataFrame(dict(zip(_COLUMNS, map(list, columns), strict=True)), _COLUMNS)

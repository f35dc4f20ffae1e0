"""A placement's decisions as a table with one row for each offer shown."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import polars as pl

from adgrove.engine.offer_list import OFFER
from adgrove.engine.shown import Mobility
from adgrove.money import MICROS
from adgrove.service.learning.delays import Delays
from adgrove.store.backend import Transaction
from adgrove.store.catalog import items
from adgrove.store.log import decision_log
from adgrove.store.log.lineups import Candidate
from adgrove.store.log.records import DecisionRow, Group, to_us

DECISION = ("time_us", "worker")  # The columns that identify one.
ORDER = (*DECISION, "slot")
_MOST_TRAINING_BYTES = 1 << 30
_MOST_READ = 20  # Decisions for each row wanted, since empty and unconfirmed ones give none.
_FIXED = Mobility(down=0.0, up=0.0)
_SLOT_COLUMNS = {
    "slot": pl.Int64,
    "offer": pl.String,
    "propensity": pl.Float64,
    "model_rate": pl.Float64,
    "mask": pl.Binary,
    "advertiser": pl.String,
    **dict.fromkeys(Mobility.__struct_fields__, pl.Float64),
}
_OUTCOME_COLUMNS = {
    **dict.fromkeys(ORDER, pl.Int64),
    **dict.fromkeys(("reward", "charge", "amount"), pl.Float64),
    "earned_us": pl.Int64,  # When the reward came.
}


def closed_batches(
    db: Transaction, placement: items.PlacementRow, now_s: float
) -> Iterator[pl.DataFrame]:
    """Yield the rows whose click window has closed, roughly the newest first.

    Where amounts are the goal, they must also be old enough for most of theirs to have come.
    """
    until_us = settled_us = decision_log.settled_us(now_s)
    if placement.settings.goal == "amount":
        until_us = decision_log.settled_us(now_s - Delays.read(db, placement, now_s).settled_s)
    for decisions in decision_log.newest_first(db, placement.id, until_us):
        closed = [own for own in decisions if own.closes_us <= settled_us]
        yield with_rewards(db, placement, shown_rows(closed))


def newest_rows(
    db: Transaction, placement: items.PlacementRow, until_s: float, count: int
) -> pl.DataFrame:
    """Return so many rows up to a time, in order of time, with the rewards that they have now."""
    parts = [with_rewards(db, placement, shown_rows([]))]
    found, size, read = 0, 0.0, 0
    for decisions in decision_log.newest_first(db, placement.id, to_us(until_s)):
        parts.append(rows := with_rewards(db, placement, shown_rows(decisions)))
        found, size, read = found + rows.height, size + rows.estimated_size(), read + len(decisions)
        if found >= count or size > _MOST_TRAINING_BYTES or read > _MOST_READ * count:
            break
    return pl.concat(parts).sort(ORDER).tail(count)


def shown_rows(decisions: list[DecisionRow]) -> pl.DataFrame:
    """Give each slot its decision's columns too. A baseline was not drawn, so it gives no row."""
    drawn = [
        own for own in decisions if own.context is not None and own.group_code != Group.BASELINE
    ]
    owners, slots = [], []
    for owner, decision in enumerate(drawn):
        for place, slot in enumerate(decision.shown, 1):
            propensity, mobility = slot.propensity or slot.probability, slot.mobility or _FIXED
            owners.append(owner)
            slots.append(
                (
                    *(place, slot.offer, propensity, slot.model_rate or slot.rate),
                    *(slot.eligible, slot.advertiser, mobility.down, mobility.up),
                )
            )
    shared = _table(drawn, decision_log.part_schema()).drop("placement", "slots")
    return shared.select(pl.all().gather(owners)).hstack(_table(slots, pl.Schema(_SLOT_COLUMNS)))


def with_rewards(
    db: Transaction, placement: items.PlacementRow, rows: pl.DataFrame
) -> pl.DataFrame:
    """Add the outcomes so far, and drop the rows that still need confirming."""
    times, earned = rows["time_us"].sort(), []
    outcomes = decision_log.outcomes_of(db, placement.id, times[0], times[-1]) if len(rows) else {}
    for (time_us, worker, place), own in outcomes.items():
        amount, charge = own.amount_micros / MICROS, own.charged_micros / MICROS
        reward, earned_us = float(own.clicked), own.clicked_us
        if placement.settings.goal == "amount":
            reward, earned_us = amount, own.rewarded_us
        earned.append((time_us, worker, place + 1, reward, charge, amount, earned_us))
    return (
        rows.join(_table(earned, pl.Schema(_OUTCOME_COLUMNS)), ORDER, "left", maintain_order="left")
        .filter((pl.col("needs_confirming") == 0) | pl.col("reward").is_not_null())
        .with_columns(pl.col("reward", "charge", "amount", "earned_us").fill_null(0))
    )


def shown_candidates(rows: pl.DataFrame) -> list[Candidate]:
    """Return each row's offer, with the values that its request gave it."""
    shown: list[Candidate] = rows["offer"].to_list()
    has_values = rows["candidates"].str.contains("{", literal=True)
    for row, listed in zip(
        has_values.arg_true(), rows["candidates"].filter(has_values), strict=True
    ):
        name = shown[row]
        described = (own for own in msgspec.json.decode(listed) if isinstance(own, dict))
        shown[row] = next((own for own in described if str(own[OFFER]) == name), name)
    return shown


def _table(rows: Sequence[tuple[Any, ...]], schema: pl.Schema) -> pl.DataFrame:
    columns = zip(*rows, strict=True) if rows else [()] * len(schema)
    return pl.DataFrame(dict(zip(schema, map(list, columns), strict=True)), schema)

"""A placement's closed decisions as a table with one row for each offer shown."""

import logging
from functools import cache
from os import PathLike

import polars as pl

from adgrove.errors import AdgroveError
from adgrove.money import MICROS
from adgrove.service.learning.contexts import context_table
from adgrove.store.backend import Store, Transaction
from adgrove.store.catalog import items
from adgrove.store.log import decision_log
from adgrove.store.log.records import Decision, eligible_offers
from adgrove.tables import write_table
from adgrove.tables.logs.exports import CONTEXT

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
}
_NOTHING = decision_log.Outcome()


def closed_rows(
    db: Transaction, placement: items.PlacementRow, now_s: float, newest: int | None = None
) -> pl.DataFrame:
    """Return all rows or the `newest` so many, in order of time."""
    parts, count, size, read = [pl.DataFrame(schema=_COLUMNS)], 0, 0.0, 0
    for decisions in decision_log.closed(db, placement.id, decision_log.settled_us(now_s)):
        parts.append(_rows(db, decisions, placement.settings.goal))
        count, size = count + parts[-1].height, size + parts[-1].estimated_size()
        read += len(decisions)
        if newest and (
            count >= newest or size > _MOST_TRAINING_BYTES or read > _MOST_READ * newest
        ):
            break
    return pl.concat(parts).sort("time_us", "worker", "slot").tail(newest or count)


def export(store: Store, placement: str, path: str | PathLike[str], now_s: float) -> int:
    """Write the log in the form that `adgrove evaluate` knows. Return its number of rows."""
    with store.read() as db:
        row = items.placement(db, placement, even_deleted=True)
        rows = closed_rows(db, row, now_s)
        if rows.is_empty():
            raise AdgroveError(
                f"Placement {placement!r} has no offers shown whose click window "
                f"({row.settings.click_window_s:,g} s) has closed, so there is nothing to export."
            )
        eligible = _eligible(db, rows)
    contexts, notes = context_table(rows["context"])
    for note in notes:
        logging.getLogger("adgrove").info(note)
    reward = pl.col("reward") if row.settings.goal == "amount" else pl.col("reward").cast(pl.Int64)
    own = rows.select(
        *("offer", reward, "propensity", eligible.alias("eligible"), "slot"),
        time=pl.col("time_us").cast(pl.Datetime("us", "UTC")),
        visitor=pl.col("visitor").bin.encode("hex"),
    )
    write_table(own.hstack([part.alias(CONTEXT + part.name) for part in contexts]), path)
    return own.height


def _rows(db: Transaction, decisions: list[Decision], goal: str) -> pl.DataFrame:
    outcomes, rows = decision_log.outcomes_of(db, decisions), []
    for decision in decisions:
        if decision.context is None:
            continue
        for place, slot in enumerate(decision.shown):
            outcome = outcomes.get((decision.time_us, decision.worker, place), _NOTHING)
            if decision.needs_confirming and outcome is _NOTHING:
                continue
            reward = outcome.amount_micros / MICROS if goal == "amount" else float(outcome.clicked)
            rows.append(
                (
                    *(decision.time_us, decision.worker, place + 1, slot.offer, reward),
                    *(slot.probability, slot.rate, slot.position_weight, decision.lineup),
                    *(slot.eligible, decision.visitor, decision.context),
                )
            )
    columns = zip(*rows, strict=True) if rows else [()] * len(_COLUMNS)
    return pl.DataFrame(dict(zip(_COLUMNS, map(list, columns), strict=True)), _COLUMNS)


def _eligible(db: Transaction, rows: pl.DataFrame) -> pl.Series:
    """Spell each distinct set of offers once."""
    lineup = cache(lambda number: decision_log.lineup(db, number))
    sets = rows.select("lineup", "mask").unique()
    names = [eligible_offers(mask, lineup(number)) for number, mask in sets.iter_rows()]
    spelled = sets.with_columns(pl.Series("eligible", names, pl.List(pl.String)))
    joined = rows.select(sets.columns).join(spelled, sets.columns, "left", maintain_order="left")
    return joined["eligible"]

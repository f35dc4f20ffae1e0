"""Reading logged decisions with their outcomes, whether recent or archived."""

import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from adgrove.store.backend import Transaction
from adgrove.store.log.records import DAY_US, DecisionRow, Key, to_us

if TYPE_CHECKING:
    import polars as pl

KEY = "placement = ? AND time_us = ? AND worker = ?"
PART = "placement = ? AND first_us = ? AND worker = ?"
DECISIONS = f"SELECT {', '.join(DecisionRow._fields)} FROM decisions"
END_OF_TIME_US = 2**62

_WITHOUT_CANDIDATES = DECISIONS.replace("candidates", "NULL")  # They can be most of a row.
_DECISIONS_AT_ONCE = 5_000
_COMMIT_S = 0.25


@dataclass(slots=True)
class Outcome:
    clicked: bool = False
    confirmed: bool = False
    charged_micros: int = 0
    amount_micros: int = 0
    clicked_us: int = 0
    rewarded_us: int = 0  # When the last amount came, other than a refund.


Outcomes: TypeAlias = dict[tuple[int, int, int], Outcome]  # By time, worker and slot.


def find(db: Transaction, key: Key) -> DecisionRow | None:
    if row := db.one(f"{DECISIONS} WHERE {KEY}", *key):
        return DecisionRow(*row)
    for part in parts_around(db, key):
        for row in load_part(db, part).filter(time_us=key.time_us, worker=key.worker).iter_rows():
            return DecisionRow(*row)
    return None


def parts_around(db: Transaction, key: Key) -> list[Any]:
    """Return the keys of the archived parts that may have a decision."""
    sql = "SELECT placement, first_us, worker FROM archive WHERE placement = ? AND last_us >= ?"
    same_day = (key.time_us // DAY_US * DAY_US, key.time_us)  # A part never spans two.
    return db.rows(f"{sql} AND first_us BETWEEN ? AND ?", key.placement, key.time_us, *same_day)


def settled_us(now_s: float) -> int:
    """Windows that closed by this time are final. A later one may have a click still committing."""
    return to_us(now_s - _COMMIT_S)


def newest_first(
    db: Transaction, placement: str, until_us: int, after_us: int = 0, with_candidates: bool = True
) -> Iterator[list[DecisionRow]]:
    """Yield batches of the decisions in a span of time."""
    before, source = (END_OF_TIME_US, 0), DECISIONS if with_candidates else _WITHOUT_CANDIDATES
    sql = (
        f"{source} WHERE placement = ? AND (time_us, worker) < (?, ?) AND time_us <= ? "
        "AND time_us > ? ORDER BY time_us DESC, worker DESC LIMIT ?"
    )
    while rows := db.rows(
        sql, placement, *before, min(before[0], until_us), after_us, _DECISIONS_AT_ONCE
    ):
        yield list(map(DecisionRow._make, rows))
        before = rows[-1][:2]
    sql = (
        "SELECT placement, first_us, worker FROM archive WHERE placement = ? "
        "AND first_us BETWEEN ? AND ? AND last_us > ? ORDER BY first_us DESC"
    )
    for part in db.rows(sql, placement, after_us - DAY_US, until_us, after_us):
        decisions = map(DecisionRow._make, load_part(db, part).reverse().iter_rows())
        yield [own for own in decisions if after_us < own.time_us <= until_us]


def newest_us(db: Transaction, placement: str) -> int:
    """Return the time of the newest decision that is not archived, or 0."""
    return int(db.one("SELECT max(time_us) FROM decisions WHERE placement = ?", placement)[0] or 0)


def oldest_us(db: Transaction, placement: str) -> int:
    """Return the time of the oldest decision that is still stored, or `END_OF_TIME_US`."""
    recent = "SELECT min(time_us) FROM decisions WHERE placement = ?"
    archived = "SELECT min(first_us) FROM archive WHERE placement = ?"
    times_us = db.one(f"SELECT ({recent}), ({archived})", placement, placement)
    return int(min(own or END_OF_TIME_US for own in times_us))


def count_between(db: Transaction, placement: str, after_us: int, until_us: int, most: int) -> int:
    """Count decisions, up to `most` recent ones. An archived part counts if all of it is later."""
    sql = "SELECT 1 FROM decisions WHERE placement = ? AND time_us > ? AND time_us <= ?"
    counted = f"SELECT count(*) FROM ({sql} ORDER BY time_us LIMIT ?) AS some_rows"
    (recent,) = db.one(counted, placement, after_us, until_us, most)
    sql = "SELECT coalesce(sum(decisions), 0) FROM archive WHERE placement = ? AND first_us > ?"
    return int(recent + db.one(sql, placement, after_us)[0])


def outcomes_of(db: Transaction, placement: str, first_us: int, last_us: int) -> Outcomes:
    """Return those of the decisions in this span of time."""
    span = (placement, first_us, last_us)
    where = "WHERE placement = ? AND time_us BETWEEN ? AND ?"
    found: Outcomes = defaultdict(Outcome)
    sql = f"SELECT time_us, worker, slot, charged_micros, received_us FROM clicks {where}"
    for row in db.rows(sql, *span):
        found[row[:3]] = Outcome(clicked=True, charged_micros=row[3], clicked_us=row[4])
    sql = f"SELECT time_us, worker, slot, charged_micros FROM impression_charges {where}"
    for row in db.rows(sql, *span):
        found[row[:3]].charged_micros += row[3]
    sql = f"SELECT time_us, worker, slot, kind, amount_micros, received_us FROM outcomes {where}"
    for row in db.rows(sql, *span):
        outcome = found[row[:3]]
        outcome.confirmed |= row[3] == "impression"
        outcome.amount_micros += row[4]
        if row[4] > 0:
            outcome.rewarded_us = max(outcome.rewarded_us, row[5])
    return dict(found)


def parts(db: Transaction, placement: str) -> list[Any]:
    """Return the keys of a placement's archived parts, the oldest first."""
    sql = "SELECT placement, first_us, worker FROM archive WHERE placement = ? ORDER BY first_us"
    return db.rows(sql, placement)


def load_part(db: Transaction, part: Sequence[Any]) -> "pl.DataFrame":
    return read_part(db.one(f"SELECT parquet FROM archive WHERE {PART}", *part)[0])


def part_schema() -> "pl.Schema":
    import polars as pl

    kinds = dict.fromkeys(("placement", "slots", "context", "candidates"), pl.String)
    return pl.Schema(
        {**dict.fromkeys(DecisionRow._fields, pl.Int64), **kinds, "visitor": pl.Binary}
    )


def read_part(parquet: bytes) -> "pl.DataFrame":
    import polars as pl

    part = pl.scan_parquet(io.BytesIO(parquet))
    if "control" in part.collect_schema():  # It was packed by a store of format 1 or 2.
        added = {name: pl.lit(own) for name, own in DecisionRow._field_defaults.items()}
        part = part.rename({"control": "group_code"}).with_columns(**added).cast(part_schema())
    return part.select(DecisionRow._fields).collect()


def last_context(db: Transaction, placement: str) -> str | None:
    sql = "SELECT context FROM decisions WHERE placement = ? ORDER BY time_us DESC LIMIT 1"
    row = db.one(sql, placement)
    return row[0] if row else None

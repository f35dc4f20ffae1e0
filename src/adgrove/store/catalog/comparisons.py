"""A placement's comparisons: the stretches of time with one goal and the same shares of visitors.

Pooling across a change of shares would mix up the groups with the seasons, so each change begins
a new comparison. Other tables name one by its number, `experiment`.
"""

from typing import Literal, NamedTuple

import msgspec

from adgrove.store.backend import Transaction, json_text
from adgrove.store.catalog.settings import PlacementSettings


class Terms(msgspec.Struct, frozen=True):
    """The settings that a comparison keeps to. None is what an older format did not store."""

    goal: Literal["clicks", "amount"] | None = None
    control: float | None = None
    holdout: float | None = None

    @classmethod
    def of(cls, settings: PlacementSettings) -> "Terms":
        return cls(settings.goal, settings.control, settings.holdout)


class Estimate(msgspec.Struct):
    value: float
    low: float
    high: float


class BestOffer(msgspec.Struct):
    offer: str
    lift: Estimate


class ComparisonRow(NamedTuple):
    experiment: int
    terms: Terms
    first_us: int | None  # The times of its first and last decision.
    last_us: int | None
    best_offer: BestOffer | None  # As of the last training.


def begin(db: Transaction, placement: str, experiment: int, terms: Terms) -> None:
    text = json_text(terms)
    db.insert("comparisons", [(placement, experiment, text, None, None, "null")])


def extend(db: Transaction, placement: str, experiment: int, first_us: int, last_us: int) -> None:
    """Widen its dates to take in these times."""
    db.run(
        "UPDATE comparisons SET first_us = CASE WHEN first_us < ? THEN first_us ELSE ? END, "
        "last_us = CASE WHEN last_us > ? THEN last_us ELSE ? END "
        "WHERE placement = ? AND experiment = ?",
        *(first_us, first_us, last_us, last_us, placement, experiment),
    )


def note_best_offer(
    db: Transaction, placement: str, experiment: int, best: BestOffer | None
) -> None:
    sql = "UPDATE comparisons SET best_offer = ? WHERE placement = ? AND experiment = ?"
    db.run(sql, json_text(best), placement, experiment)


def newest(db: Transaction, placement: str, most: int) -> list[ComparisonRow]:
    """Return the current comparison, and then the earlier ones that had decisions."""
    sql = (
        f"SELECT {', '.join(ComparisonRow._fields)} FROM comparisons WHERE placement = ? AND "
        "(first_us IS NOT NULL OR experiment = (SELECT experiment FROM placements WHERE id = ?) "
        "OR experiment IN (SELECT experiment FROM lift WHERE placement = ?)) "
        "ORDER BY experiment DESC LIMIT ?"
    )
    rows, decode = db.rows(sql, placement, placement, placement, most), msgspec.json.decode
    return [
        ComparisonRow(
            number, decode(terms, type=Terms), first, last, decode(best, type=BestOffer | None)
        )
        for number, terms, first, last, best in rows
    ]

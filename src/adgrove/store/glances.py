"""Reads for the dashboard. None of them slows down as the log grows."""

from collections.abc import Sequence

from adgrove.store.backend import Transaction, marks
from adgrove.store.rollups import Traffic, TrafficPoint
from adgrove.store.tally import ALL_OFFERS, TRAFFIC

_OWN = "FROM traffic WHERE placement = ? AND span_s = ?"


def traffic_extent(db: Transaction, placement: str, span_s: int) -> tuple[int, int] | None:
    """Return the starts of the first and the last step that had traffic."""
    sql = f"SELECT (SELECT min(start_s) {_OWN}), (SELECT max(start_s) {_OWN})"
    first_s, last_s = db.one(sql, *(placement, span_s) * 2)
    return None if first_s is None else (first_s, last_s)


def traffic_at(
    db: Transaction, placement: str, steps: range, offers: Sequence[str]
) -> list[TrafficPoint]:
    """Naming each step lets the index skip the other offers."""
    if not offers:
        return []
    sql = (
        f"SELECT start_s, offer, control, {', '.join(TRAFFIC)} {_OWN} "
        f"AND start_s IN {marks(len(steps))} AND offer IN {marks(len(offers))} "
        "ORDER BY start_s, offer, control"
    )
    rows = db.rows(sql, placement, steps.step, *steps, *offers)
    return [TrafficPoint(at, offer, bool(own), Traffic(*sums)) for at, offer, own, *sums in rows]


def shown_by_offer(db: Transaction, placement: str, steps: range) -> dict[str, int]:
    sql = f"SELECT offer, CAST(sum(shown) AS BIGINT) {_OWN} AND start_s BETWEEN ? AND ?"
    return dict(db.rows(f"{sql} GROUP BY offer", placement, steps.step, steps[0], steps[-1]))


def shown_by_step(db: Transaction, placement: str, steps: range) -> dict[int, int]:
    """Count the offers shown, which may be more or fewer than the decisions."""
    sql = (
        f"SELECT start_s, CAST(sum(shown) AS BIGINT) {_OWN} "
        "AND start_s BETWEEN ? AND ? AND offer <> ? GROUP BY start_s"
    )
    return dict(db.rows(sql, placement, steps.step, steps[0], steps[-1], ALL_OFFERS))


def offer_ids(db: Transaction, placement: str) -> list[str]:
    sql = "SELECT id FROM offers WHERE placement = ? AND deleted = 0"
    return sorted(name for (name,) in db.rows(sql, placement))


def last_context(db: Transaction, placement: str) -> str | None:
    sql = "SELECT context FROM decisions WHERE placement = ? ORDER BY time_us DESC LIMIT 1"
    row = db.one(sql, placement)
    return row[0] if row else None

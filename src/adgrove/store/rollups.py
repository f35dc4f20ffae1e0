"""Reading the rollups. Each is up to date as of the last `tally.fold`."""

from typing import NamedTuple

from adgrove.store.backend import Transaction
from adgrove.store.records import DAY_S
from adgrove.store.tally import ALL_OFFERS, TRAFFIC

DECISIONS = "decisions"  # In `drift`, the kind that counts the decisions a model served.


class Traffic(NamedTuple):
    """Outcomes count toward the time of their decision."""

    shown: int = 0
    confirmed: int = 0
    clicks: int = 0
    invalid: int = 0
    amount: float = 0.0
    billed_micros: int = 0
    waived_micros: int = 0


class TrafficPoint(NamedTuple):
    start_s: int
    offer: str
    control: bool
    traffic: Traffic


class SpendPoint(NamedTuple):
    start_s: int
    clicks: int
    billed_micros: int
    waived_micros: int


def traffic_by_offer(db: Transaction, placement: str) -> dict[str, Traffic]:
    """Return all-time totals. Those under `ALL_OFFERS` are the placement's."""
    sums = ", ".join(
        f"sum({name})" if name == "amount" else f"CAST(sum({name}) AS BIGINT)" for name in TRAFFIC
    )
    sql = f"SELECT offer, {sums} FROM traffic WHERE placement = ? AND span_s = ? GROUP BY offer"
    totals = {
        offer: Traffic(*values)
        for offer, *values in db.rows(f"{sql} ORDER BY offer", placement, DAY_S)
    }
    return {ALL_OFFERS: Traffic(), **totals}


def traffic_over_time(
    db: Transaction, placement: str, span_s: int, since_s: float
) -> list[TrafficPoint]:
    """`span_s` is one of `tally.SPANS_S`."""
    sql = (
        f"SELECT start_s, offer, control, {', '.join(TRAFFIC)} FROM traffic "
        "WHERE placement = ? AND span_s = ? AND start_s > ? ORDER BY start_s"
    )
    rows = db.rows(sql, placement, span_s, int(since_s) - span_s)
    return [TrafficPoint(at, offer, bool(own), Traffic(*sums)) for at, offer, own, *sums in rows]


def spend_through_day(db: Transaction, advertiser: str, date: str) -> list[SpendPoint]:
    sql = f"SELECT {', '.join(SpendPoint._fields)} FROM spend WHERE advertiser = ? AND date = ?"
    return [SpendPoint(*row) for row in db.rows(f"{sql} ORDER BY start_s", advertiser, date)]


def drift(db: Transaction, placement: str, model: int) -> tuple[int, dict[str, dict[str, int]]]:
    """Return the decisions that a model served, and each variable's missing and unseen values."""
    sql = "SELECT variable, kind, value FROM drift WHERE placement = ? AND model = ?"
    decisions, counts = 0, dict[str, dict[str, int]]()
    for variable, kind, value in db.rows(f"{sql} ORDER BY variable, kind", placement, model):
        if kind == DECISIONS:
            decisions = value
        else:
            counts.setdefault(variable, {"missing": 0, "unseen": 0})[kind] = value
    return decisions, counts


def counters(db: Transaction, name: str) -> dict[str, int]:
    return dict(db.rows("SELECT label, value FROM counters WHERE name = ? ORDER BY label", name))

"""Reading the rollups. Each is up to date as of the last `tally.fold`."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from adgrove.runtime.gil import giving_way
from adgrove.store.backend import Transaction, marks
from adgrove.store.log.records import DAY_S, Group
from adgrove.store.rollups.traffic import ALL_OFFERS, ALL_TIME_S, TRAFFIC

DECISIONS = "decisions"  # In `drift`, the kind that counts the decisions a model served.
_BUSIEST = 100
_OWN = "FROM traffic WHERE placement = ? AND span_s = ?"
_SUMS = ", ".join(
    f"sum({name})" if name == "amount" else f"CAST(sum({name}) AS BIGINT)" for name in TRAFFIC
)


class TrafficSums(NamedTuple):
    """Outcomes count toward the time of their decision."""

    shown: int = 0
    confirmed: int = 0
    clicks: int = 0
    invalid: int = 0
    amount: float = 0.0
    billed_micros: int = 0
    waived_micros: int = 0
    purchases: int = 0
    sales_micros: int = 0
    filled: int = 0  # Decisions that showed an offer. Only `ALL_OFFERS` has this and the next.
    offers_shown: int = 0


class TrafficPoint(NamedTuple):
    start_s: int
    offer: str
    group: Group
    traffic: TrafficSums


class SpendPoint(NamedTuple):
    start_s: int
    clicks: int
    billed_micros: int
    waived_micros: int


def traffic_by_offer(db: Transaction, placement: str) -> dict[str, TrafficSums]:
    """Return all-time totals. Those under `ALL_OFFERS` are the placement's."""
    sql = f"SELECT offer, {_SUMS} {_OWN} AND start_s = 0 GROUP BY offer ORDER BY offer"
    rows = giving_way(db.rows(sql, placement, ALL_TIME_S))
    totals = {row[0]: TrafficSums._make(row[1:]) for row in rows}
    return {ALL_OFFERS: TrafficSums(), **totals}


def decisions(db: Transaction, placement: str) -> int:
    """Count all of a placement's."""
    sql = f"SELECT shown {_OWN} AND start_s = 0 AND offer = ?"
    return sum(shown for (shown,) in db.rows(sql, placement, ALL_TIME_S, ALL_OFFERS))


def traffic_extent(db: Transaction, placement: str, span_s: int) -> tuple[int, int] | None:
    """Return the starts of the first and the last step that had traffic."""
    sql = f"SELECT (SELECT min(start_s) {_OWN}), (SELECT max(start_s) {_OWN})"
    first_s, last_s = db.one(sql, *(placement, span_s) * 2)
    return None if first_s is None else (first_s, last_s)


def traffic_at(
    db: Transaction, placement: str, steps: range, offers: Sequence[str]
) -> list[TrafficPoint]:
    if not offers:
        return []
    sql = (
        f"SELECT start_s, offer, group_code, {', '.join(TRAFFIC)} {_OWN} "
        f"AND {_among(steps, offers)} ORDER BY start_s, offer, group_code"
    )
    rows = db.rows(sql, placement, steps.step, *steps, *offers)
    return [
        TrafficPoint(at, offer, Group(own), TrafficSums(*sums)) for at, offer, own, *sums in rows
    ]


def traffic_over(
    db: Transaction, placement: str, steps: range, offers: Sequence[str]
) -> dict[str, TrafficSums]:
    """Return the totals of those offers that have any."""
    sql = f"SELECT offer, {_SUMS} {_OWN} AND {_among(steps, offers)} GROUP BY offer"
    rows = db.rows(sql, placement, steps.step, *steps, *offers) if offers else []
    return {offer: TrafficSums(*sums) for offer, *sums in rows}


def busiest_offers(db: Transaction, placement: str, steps: range) -> dict[str, int]:
    """Return how often some offers were shown, most first, at a cost that a catalog does not raise.

    They are the offers that led on these days. In a small placement, that is all of them.
    """
    sql = (
        f"SELECT offer, shown FROM traffic WHERE span_s = {DAY_S} AND placement = ? "
        "AND start_s = ? ORDER BY shown DESC LIMIT ?"  # Only a literal span finds the index.
    )
    leading: Counter[str] = Counter()
    for day_s in range(steps[0] // DAY_S * DAY_S, steps[-1] + 1, DAY_S):
        for offer, shown in db.rows(sql, placement, day_s, len(Group) * _BUSIEST):
            leading[offer] += shown
    del leading[ALL_OFFERS]
    found = traffic_over(db, placement, steps, [name for name, _ in leading.most_common(_BUSIEST)])
    ranked = sorted(found, key=lambda name: (-found[name].shown, name))
    return {name: found[name].shown for name in ranked if found[name].shown}


def _among(steps: range, offers: Sequence[str]) -> str:
    """Naming each step lets the index skip the other offers."""
    return f"start_s IN {marks(len(steps))} AND offer IN {marks(len(offers))}"


def spend_through_day(db: Transaction, advertiser: str, date: str) -> list[SpendPoint]:
    sql = f"SELECT {', '.join(SpendPoint._fields)} FROM spend WHERE advertiser = ? AND date = ?"
    return [SpendPoint(*row) for row in db.rows(f"{sql} ORDER BY start_s", advertiser, date)]


def drift(db: Transaction, placement: str, model: int) -> tuple[int, dict[str, dict[str, int]]]:
    """Return the decisions that a model served, and each variable's missing and unseen values."""
    sql = "SELECT variable, kind, value FROM drift WHERE placement = ? AND model = ?"
    served, counts = 0, dict[str, dict[str, int]]()
    for variable, kind, value in db.rows(f"{sql} ORDER BY variable, kind", placement, model):
        if kind == DECISIONS:
            served = value
        else:
            counts.setdefault(variable, {"missing": 0, "unseen": 0})[kind] = value
    return served, counts

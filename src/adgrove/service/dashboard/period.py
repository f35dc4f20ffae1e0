"""A placement's recent traffic, step by step, and its charts."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from markupsafe import Markup

from adgrove.reports import axes, charts
from adgrove.reports.charts import Series
from adgrove.store.backend import Transaction
from adgrove.store.log.records import DAY_S, Group
from adgrove.store.rollups import summaries
from adgrove.store.rollups.summaries import Traffic, TrafficPoint
from adgrove.store.rollups.tally import ALL_OFFERS


class View(NamedTuple):
    step: str
    span_s: int
    steps: int


VIEWS = {
    "10 minutes": View("10 seconds", 10, 60),
    "48 hours": View("hour", 3600, 48),
    "60 days": View("day", DAY_S, 60),
}


class Period(NamedTuple):
    name: str
    steps: range  # The start of each.

    @property
    def edges(self) -> list[int]:
        return [*self.steps, self.steps[-1] + self.steps.step]

    @property
    def axis(self) -> axes.Axis:
        return axes.times(self.steps[0], self.edges[-1])


def periods(db: Transaction, placement: str) -> dict[str, Period]:
    """Each ends with the last traffic, and starts no earlier than the first."""
    found = {}
    for name, (_, span_s, count) in VIEWS.items():
        if extent := summaries.traffic_extent(db, placement, span_s):
            first_s = max(extent[0], extent[1] - (count - 1) * span_s)
            found[name] = Period(name, range(first_s, extent[1] + 1, span_s))
    return found


def most_telling(found: Mapping[str, Period]) -> Period | None:
    """Return the longest period that has enough steps to show a course, or else the finest."""
    enough = [period for period in found.values() if len(period.steps) >= 3]
    return enough[-1] if enough else next(iter(found.values()), None)


def totals(points: Iterable[TrafficPoint]) -> defaultdict[str, Traffic]:
    by_offer = defaultdict(list)
    for point in points:
        by_offer[point.offer].append(point.traffic)
    sums = {offer: Traffic(*map(sum, zip(*own, strict=True))) for offer, own in by_offer.items()}
    return defaultdict(Traffic, sums)


def traffic_chart(period: Period, points: Sequence[TrafficPoint]) -> Markup:
    counts = _shown(period, points, ALL_OFFERS)
    y = axes.numbers(f"Decisions per {VIEWS[period.name].step}", counts, "count")
    return charts.stack("Traffic", period.axis, y, period.edges, {"Decisions": counts})


def reward_chart(period: Period, points: Sequence[TrafficPoint], goal: str) -> Markup:
    series = [
        Series(group.name.capitalize(), sorted(_reward(period, point, goal) for point in own))
        for group in Group
        if (own := [point for point in points if point.group == group and point.traffic.shown])
    ]
    if goal == "amount":
        y = axes.numbers("Amount per decision", charts.heights(series))
        return charts.lines("Amount by group", period.axis, y, series)
    y = axes.numbers("Clicks per decision", charts.heights(series), "rate")
    return charts.lines("Click rate by group", period.axis, y, series)


def share_chart(
    db: Transaction, placement: str, period: Period, offers: Sequence[str], among: int
) -> Markup:
    """Draw the first of these offers, as many as there are colors."""
    drawn = sorted(offers[: charts.COLORS])
    points = summaries.traffic_at(db, placement, period.steps, drawn)
    every = summaries.shown_by_step(db, placement, period.steps)
    shares = {
        offer: [
            count / (every.get(start_s) or 1)
            for start_s, count in zip(period.steps, _shown(period, points, offer), strict=True)
        ]
        for offer in drawn
    }
    tops = [sum(step) for step in zip(*shares.values(), strict=True)]
    y = axes.numbers("Share of the offers shown", tops, "rate")
    title = "Each offer's share" if len(drawn) == among else f"{len(drawn)} of {among:,} offers"
    return charts.stack(title, period.axis, y, period.edges, shares)


def _shown(period: Period, points: Iterable[TrafficPoint], offer: str) -> list[float]:
    counts = dict.fromkeys(period.steps, 0.0)
    for point in points:
        if point.offer == offer:
            counts[point.start_s] += point.traffic.shown
    return list(counts.values())


def _reward(period: Period, point: TrafficPoint, goal: str) -> charts.Point:
    earned = point.traffic.amount if goal == "amount" else point.traffic.clicks
    return point.start_s + period.steps.step / 2, earned / point.traffic.shown

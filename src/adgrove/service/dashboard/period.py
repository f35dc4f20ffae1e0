"""A placement's recent traffic, step by step, and its charts."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from markupsafe import Markup

from adgrove.reports import axes, charts
from adgrove.reports.charts import Numbers, Series
from adgrove.store.backend import Transaction
from adgrove.store.catalog.items import PlacementRow
from adgrove.store.log.records import DAY_S, Group
from adgrove.store.rollups import summaries
from adgrove.store.rollups.summaries import TrafficPoint
from adgrove.store.rollups.traffic import ALL_OFFERS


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


def charts_of(
    db: Transaction,
    row: PlacementRow,
    period: Period,
    offers: Sequence[str],
    numbers: Callable[[str], Numbers],
) -> list[Markup]:
    """`numbers` gets each chart's name."""
    points = summaries.traffic_at(db, row.id, period.steps, [ALL_OFFERS])
    drawn = sorted(offers[: charts.COLORS])
    own = summaries.traffic_at(db, row.id, period.steps, drawn)
    return [
        _reward_chart(period, points, row.settings.goal, numbers("reward")),
        _share_chart(period, points, own, numbers("share")),
        _traffic_chart(period, points, numbers("traffic")),
    ]


def _traffic_chart(period: Period, points: Sequence[TrafficPoint], numbers: Numbers) -> Markup:
    every, filled = _by_step(period, points, "shown"), _by_step(period, points, "filled")
    layers = {"With an offer": filled}
    if every != filled:
        layers["Empty"] = [count - own for count, own in zip(every, filled, strict=True)]
    y = axes.numbers(f"Decisions per {VIEWS[period.name].step}", every, "count")
    return charts.stack("Traffic", period.axis, y, period.edges, layers, numbers)


def _reward_chart(
    period: Period, points: Sequence[TrafficPoint], goal: str, numbers: Numbers
) -> Markup:
    series = [
        Series(group.name.capitalize(), sorted(_reward(period, point, goal) for point in own))
        for group in Group
        if (own := [point for point in points if point.group == group and point.traffic.filled])
    ]
    if goal == "amount":
        y = axes.numbers("Amount per offer shown", charts.heights(series))
        return charts.lines("Amount by group", period.axis, y, series, numbers)
    y = axes.numbers("Clicks per offer shown", charts.heights(series), "rate")
    return charts.lines("Click rate by group", period.axis, y, series, numbers)


def _share_chart(
    period: Period, totals: Sequence[TrafficPoint], points: Sequence[TrafficPoint], numbers: Numbers
) -> Markup:
    every, shares = _by_step(period, totals, "offers_shown"), {}
    for offer in sorted({point.offer for point in points}):
        own = _by_step(period, (point for point in points if point.offer == offer), "shown")
        shares[offer] = [count / (total or 1) for count, total in zip(own, every, strict=True)]
    if not shares:
        return Markup()
    tops = [sum(step) for step in zip(*shares.values(), strict=True)]
    y = axes.numbers("Share of the offers shown", tops, "rate")
    is_whole = sum(point.traffic.shown for point in points) == sum(every)
    title = "Each offer's share" if is_whole else f"The share of {len(shares)} of the offers"
    return charts.stack(title, period.axis, y, period.edges, shares, numbers)


def _by_step(period: Period, points: Iterable[TrafficPoint], field: str) -> list[float]:
    counts: Counter[int] = Counter()
    for point in points:
        counts[point.start_s] += getattr(point.traffic, field)
    return [counts[start_s] for start_s in period.steps]


def _reward(period: Period, point: TrafficPoint, goal: str) -> charts.Point:
    earned = point.traffic.amount if goal == "amount" else point.traffic.clicks
    return point.start_s + period.steps.step / 2, earned / point.traffic.offers_shown

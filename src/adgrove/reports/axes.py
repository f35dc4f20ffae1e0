"""Axes: where a value lies, and which round values get a label."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from typing import Literal, TypeAlias

from adgrove.reports.figures import number_text

Unit: TypeAlias = Literal["count", "amount", "money", "rate", "points"]

_MOST_STEPS = 5  # More labels than this collide on a phone.
_HOUR_S, _DAY_S = 3600, 86_400
_TIME_STEPS_S = (10, 20, 30, 60, 120, 300, 600, 900, 1800)
_TIME_STEPS = (*_TIME_STEPS_S, *(hours * _HOUR_S for hours in (1, 2, 3, 6, 12, 24, 48, 168, 336)))
_HUNDREDTHS = {"rate": "%", "points": ""}
_THOUSANDS = ((1e9, "B"), (1e6, "M"), (1e3, "k"))


@dataclass(frozen=True)
class Axis:
    label: str
    low: float
    high: float
    ticks: dict[float, str]
    text: Callable[[float], str]  # Writes a value in full, for the table behind the chart.

    def share(self, value: float) -> float:
        """Return how far along the axis a value lies, in percent."""
        return round(100 * (value - self.low) / (self.high - self.low), 2)


def numbers(
    label: str,
    values: Iterable[float],
    unit: Unit = "amount",
    zero: bool = True,
    least: float = -math.inf,
) -> Axis:
    """Return an axis from one round number to another that holds all the values.

    It stops at `least`, the lowest value that has a meaning.
    """
    held = [*values, *([0.0] * zero)] or [0.0]
    low, high = min(held), max(held)
    if high - low <= 1e-9 * abs(high):
        high = low + (abs(low) / 10 or (0.01 if unit in _HUNDREDTHS else 1))
    finest = max((high - low) / _MOST_STEPS, unit == "count") * (1 - 1e-9)
    power = 10.0 ** math.floor(math.log10(finest))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= finest)
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    ticks = {at * step: _tick_text(at * step, step, unit) for at in range(first, last + 1)}
    ticks = {at: text for at, text in ticks.items() if at >= least}
    return Axis(
        label, max(first * step, least), last * step, ticks, lambda value: number_text(value, unit)
    )


def times(start_s: float, end_s: float, zone: tzinfo = UTC) -> Axis:
    """Return an axis of epoch seconds, labeled by the zone's clock."""
    length_s = end_s - start_s
    # Labels with seconds are wider, so one fewer fits.
    step_s = next((s for s in _TIME_STEPS if length_s / s < _MOST_STEPS - (s < 60)), 28 * _DAY_S)
    short = "%H:%M:%S" if step_s < 60 else "%H:%M" if step_s < _DAY_S else "%b %d"

    def written(at_s: float, style: str = "%Y-%m-%d %H:%M:%S") -> str:
        return datetime.fromtimestamp(at_s, zone).strftime(style)

    start = datetime.fromtimestamp(start_s, zone)
    into_day_s = start.hour * _HOUR_S + start.minute * 60 + start.second
    first_s = int(start_s) + -into_day_s % min(step_s, _DAY_S)
    ticks = {float(at): written(at, short) for at in range(first_s, int(end_s) + 1, step_s)}
    if length_s > 1.1 * _DAY_S:
        ticks |= {at: written(at, "%b %d") for at, text in ticks.items() if text == "00:00"}
    return Axis(f"{'Time' if step_s < _DAY_S else 'Day'} ({zone})", start_s, end_s, ticks, written)


def _tick_text(value: float, step: float, unit: Unit) -> str:
    sizes = [(0.01, _HUNDREDTHS[unit])] if unit in _HUNDREDTHS else _THOUSANDS if value else ()
    size, suffix = next((pair for pair in sizes if pair[0] <= max(step, 0.01)), (1, ""))
    places = max(0, math.ceil(-math.log10(step / size) - 1e-9))
    return f"{value / size:,.{places}f}{suffix}"

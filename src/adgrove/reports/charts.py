"""Charts as inline SVG.

Positions are percentages and text is never scaled, so one drawing fits a phone and a wide screen.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple, TypeAlias

from markupsafe import Markup

from adgrove.reports import axes
from adgrove.reports.axes import Axis, Unit
from adgrove.reports.figures import UNKNOWN, Interval
from adgrove.reports.rendering import templates

Point: TypeAlias = tuple[float, float]

COLORS = 6  # Those of Okabe and Ito, which the color-blind can tell apart.
_MOST_DOTS = 16


class Series(NamedTuple):
    """A guide is a gray line to compare with, such as a budget."""

    name: str
    points: Sequence[Point]
    kind: Literal["line", "guide", "limit"] = "line"


class Bar(NamedTuple):
    name: str
    text: str
    value: float | None
    low: float | None = None
    high: float | None = None


class Numbers(NamedTuple):
    """How a chart's table is folded. With a `link`, unfolding it goes to that address."""

    link: str = ""
    is_open: bool = False


_FOLDED = Numbers()


class _Mark(NamedTuple):
    name: str
    style: str
    path: str
    dots: list[Point]


def lines(
    title: str, x: Axis, y: Axis, series: Sequence[Series], numbers: Numbers = _FOLDED
) -> Markup:
    """Each line has its own dashes as well as its own color."""
    marks: list[_Mark] = []
    for place, (name, points, kind) in enumerate(series):
        placed, is_line = _placed(points, x, y), kind == "line"
        style = f"line c{place} d{place}" if is_line else f"line {kind}"
        dots = placed if is_line and len(placed) <= _MOST_DOTS else []
        marks.append(_Mark(name, style, _path(placed), dots))
    columns = {own.name: dict(own.points) for own in series if own.kind == "line"}
    return _plot(title, x, y, marks, columns, numbers)


def stack(
    title: str,
    x: Axis,
    y: Axis,
    edges: Sequence[float],
    layers: Mapping[str, Sequence[float]],
    numbers: Numbers = _FOLDED,
) -> Markup:
    """Pile the layers up, the first at the bottom. Value i spans from edge i to edge i + 1."""
    marks, below = [], [0.0] * (len(edges) - 1)
    for place, (name, values) in enumerate(layers.items()):
        above = [base + value for base, value in zip(below, values, strict=True)]
        outline = _placed([*_steps(edges, above), *reversed(_steps(edges, below))], x, y)
        marks.append(_Mark(name, f"area c{place}", f"{_path(outline)}Z", []))
        below = above
    columns = {name: dict(zip(edges, values, strict=False)) for name, values in layers.items()}
    return _plot(title, x, y, marks, columns, numbers)


def bars(
    title: str,
    label: str,
    rows: Sequence[Bar],
    unit: Unit = "amount",
    least: float = -math.inf,
    most: float = math.inf,
) -> Markup:
    """Draw a bar from zero for each row, or a dot on a line for a row with an interval.

    The axis ends at about `most`. An interval that goes further ends in an arrow.
    """
    ends = (end for row in rows for end in (row.value, row.low, row.high) if end is not None)
    values = [min(end, most) for end in ends]
    return _macro("bars", title, axes.numbers(label, values, unit, least=least), rows)


def interval(name: str, text: str, estimate: Interval | None) -> Bar:
    ends = (estimate.value, estimate.low, estimate.high) if estimate else (None,)
    return Bar(name, text, *ends)


def heights(series: Iterable[Series]) -> list[float]:
    return [height for own in series for _, height in own.points]


def _plot(
    title: str,
    x: Axis,
    y: Axis,
    marks: list[_Mark],
    columns: Mapping[str, Mapping[float, float]],
    numbers: Numbers,
) -> Markup:
    rows = [
        [x.text(at), *(y.text(own[at]) if at in own else UNKNOWN for own in columns.values())]
        for at in sorted({at for own in columns.values() for at in own})
    ]
    return _macro("plot", title, x, y, marks, [x.label, *columns], rows, numbers)


def _steps(edges: Sequence[float], values: Sequence[float]) -> list[Point]:
    return [(at, top) for ends, top in zip(pairwise(edges), values, strict=True) for at in ends]


def _placed(points: Iterable[Point], x: Axis, y: Axis) -> list[Point]:
    return [(x.share(at), y.share(height)) for at, height in points]


def _path(points: Sequence[Point]) -> str:
    return "M" + "L".join(f"{at:g} {100 - up:g}" for at, up in points) if points else ""


def _macro(name: str, *arguments: Any) -> Markup:
    return Markup(getattr(templates().get_template("parts.html").module, name)(*arguments))

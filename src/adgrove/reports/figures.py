"""Numbers as text for people."""

import math
from typing import Protocol

from adgrove.money import MICROS, to_decimal

UNKNOWN = "-"

_SMALL_RATE = 0.001
_MOST_PLACES = 6


class Interval(Protocol):
    @property
    def value(self) -> float: ...
    @property
    def low(self) -> float: ...
    @property
    def high(self) -> float: ...


def number_text(value: float | None, measure: str = "amount") -> str:
    return UNKNOWN if value is None else f"{value:{_style(value, measure)}}"


def brief_text(value: float, measure: str = "amount") -> str:
    """Write three significant digits, for a sentence."""
    if measure == "rate":
        return f"{brief_text(100 * value)}%"
    places = max(0, 2 - math.floor(math.log10(abs(value)))) if value else 0
    return f"{value:,.{places}f}"


def cents_text(micros: int) -> str:
    """Write an amount with two decimal places, so that a column of them lines up."""
    return "<0.01" if 0 < micros < MICROS // 100 else f"{to_decimal(micros):,.2f}"


def reward_text(estimate: Interval | None, measure: str) -> str:
    return _with_interval(estimate, _fine_style(estimate, measure))


def gain_text(estimate: Interval | None, measure: str) -> str:
    """A difference of rates is in points, since a percent sign would read as a relative lift."""
    text = _with_interval(estimate, "+" + _fine_style(estimate, measure))
    return text.replace("%", " points", 1).replace("%", "")


def lift_text(estimate: Interval | None) -> str:
    return _with_interval(estimate, "+.1%")


def _fine_style(estimate: Interval | None, measure: str) -> str:
    """A click rate may be 0.02%, so a small rate keeps three digits."""
    size = abs(estimate.value or estimate.high) if estimate else 0
    if measure == "rate" and 0 < size < _SMALL_RATE:
        return f".{min(-math.floor(math.log10(size)), _MOST_PLACES)}%"
    return _style(size, measure)


def _style(value: float, measure: str) -> str:
    styles = {"count": ",.0f", "money": ",.2f", "rate": ".2%"}
    return styles.get(measure, ",.1f" if abs(value) >= 100 else ".4g")


def _with_interval(estimate: Interval | None, style: str) -> str:
    if estimate is None:
        return UNKNOWN
    return f"{estimate.value:{style}} [{estimate.low:{style}}, {estimate.high:{style}}]"

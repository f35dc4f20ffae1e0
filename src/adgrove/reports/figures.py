"""Numbers as text for people."""

from typing import Protocol

UNKNOWN = "-"


class Interval(Protocol):
    @property
    def value(self) -> float: ...
    @property
    def low(self) -> float: ...
    @property
    def high(self) -> float: ...


def number_text(value: float | None, measure: str = "amount") -> str:
    return UNKNOWN if value is None else f"{value:{_style(value, measure)}}"


def reward_text(estimate: Interval | None, measure: str, sign: str = "") -> str:
    return _with_interval(estimate, sign + _style(estimate.value if estimate else 0, measure))


def lift_text(estimate: Interval | None) -> str:
    return _with_interval(estimate, "+.1%")


def _style(value: float, measure: str) -> str:
    styles = {"count": ",.0f", "money": ",.2f", "rate": ".2%"}
    return styles.get(measure, ",.1f" if abs(value) >= 100 else ".4g")


def _with_interval(estimate: Interval | None, style: str) -> str:
    if estimate is None:
        return UNKNOWN
    return f"{estimate.value:{style}} [{estimate.low:{style}}, {estimate.high:{style}}]"

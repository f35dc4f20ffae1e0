"""Estimates as text, for the commands that judge a log."""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from adgrove.evaluation.intervals import Estimate

UNKNOWN = "-"

Keep = Annotated[
    list[str] | None,
    typer.Option(
        metavar="COL",
        help="Looks like a leak, but was known before the offer. May be repeated.",
        rich_help_panel="Columns of the log",
    ),
]


def reward_text(estimate: "Estimate | None", measure: str, sign: str = "") -> str:
    if measure == "rate":
        return _with_interval(estimate, f"{sign}.2%")
    is_large = estimate is not None and abs(estimate.value) >= 100
    return _with_interval(estimate, f"{sign},.1f" if is_large else f"{sign}.4g")


def lift_text(estimate: "Estimate | None") -> str:
    return _with_interval(estimate, "+.1%")


def _with_interval(estimate: "Estimate | None", style: str) -> str:
    if estimate is None:
        return UNKNOWN
    return f"{estimate.value:{style}} [{estimate.low:{style}}, {estimate.high:{style}}]"

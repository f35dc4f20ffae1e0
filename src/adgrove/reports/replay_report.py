"""The report of `adgrove replay`."""

from typing import Any

from markupsafe import Markup

from adgrove.evaluation.results import Replay
from adgrove.reports import axes, charts
from adgrove.reports.charts import Series
from adgrove.reports.figures import lift_text


def parts(result: Replay) -> dict[str, Any]:
    lifts = {name: own.lift_over_random for name, own in result.policies.items()}
    lifts.pop("random")
    rows = [charts.interval(name, lift_text(lift), lift) for name, lift in lifts.items()]
    headline, summary = _verdict(result)
    played = result.rows - result.tuning_rows
    return {
        "body": "replay.html",
        "question": "What would each policy have earned while it learned?",
        "headline": headline,
        "summary": summary,
        "facts": f"{played:,} rows played, {result.tuning_rows:,} others for tuning, "
        f"{result.runs:,} {'run' if result.runs == 1 else 'runs'}",
        "notes": result.notes,
        "lifts": any(lifts.values()) and charts.bars("Lift over random", "Lift", rows, "rate"),
        "curves": [_curves(result, personal) for personal in (True, False)],
    }


def _verdict(result: Replay) -> tuple[str, str]:
    """It is about the default policy. The best of many would be flattered by its luck."""
    lift = result.policies["auto"].lift_over_random
    if lift is None:
        return "Too little data to tell", "The log cannot support a lift over random offers."
    summary = (
        f"The default policy, auto, earns {lift.value:+.1%} against random offers "
        f"(95% interval {lift.low:+.1%} to {lift.high:+.1%}), with the cost of learning included."
    )
    if lift.low > 0:
        return "Learning beats random offers", summary
    return ("Learning lost to random offers" if lift.high < 0 else "No clear gain yet"), summary


def _curves(result: Replay, personal: bool) -> Markup:
    every = {
        name: list(zip(result.checkpoints, own.curve, strict=True))
        for name, own in result.policies.items()
    }
    random = Series("random", every.pop("random"), "guide")
    series = [
        Series(name, points)
        for name, points in every.items()
        if (name == "auto" or "+" in name) == personal
    ]
    unit: axes.Unit = "rate" if result.measure == "rate" else "amount"
    rewards = [reward for own in result.policies.values() for reward in own.curve]
    return charts.lines(
        "Policies that use the context" if personal else "Policies that ignore it",
        axes.numbers("Rows played", result.checkpoints, "count"),
        axes.numbers("Mean reward so far", rewards, unit, zero=False),
        [*series, random],
    )

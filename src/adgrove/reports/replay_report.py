"""The report of `adgrove replay`."""

from typing import Any

from markupsafe import Markup

from adgrove.evaluation.results import Replay
from adgrove.reports import axes, charts
from adgrove.reports.charts import Series
from adgrove.reports.figures import brief_text, lift_text
from adgrove.reports.glossary import LEARNERS


def parts(result: Replay) -> dict[str, Any]:
    lifts = {name: own.lift_over_random for name, own in result.policies.items()}
    lifts.pop("random")
    rows = [charts.interval(name, lift_text(lift), lift) for name, lift in lifts.items()]
    headline, summary = verdict(result)
    return {
        "body": "replay.html",
        "question": "What would each policy have earned while it learned?",
        "headline": headline,
        "summary": summary,
        "briefing": briefing(result),
        "phrases": LEARNERS,
        "assumptions": result.assumptions,
        "notes": result.notes,
        "lifts": any(lifts.values())
        and charts.bars("Lift over random", "Relative lift", rows, "rate"),
        "curves": [_curves(result, personal) for personal in (True, False)],
    }


def briefing(result: Replay) -> dict[str, str]:
    name, runs = repr(result.reward_name), f"{result.runs:,} run{'s' * (result.runs > 1)}"
    what = f"share of showings that led to {name}" if result.measure == "rate" else f"mean {name}"
    lines = {
        "Measured": f"The {what}, as each policy learned from nothing over "
        f"{result.rows - result.tuning_rows:,} showings, in {runs}. Another "
        f"{result.tuning_rows:,} showings chose the policies' settings."
    }
    own, random = result.policies["auto"].reward, result.policies["random"].reward
    if own and random:
        ours, theirs = (brief_text(one.value, result.measure) for one in (own, random))
        lines["Worth"] = f"auto gets {ours}, against {theirs} for random offers."
    return lines


def verdict(result: Replay) -> tuple[str, str]:
    """It is about `auto`. The best of many would be flattered by its luck."""
    lift = result.policies["auto"].lift_over_random
    if lift is None:
        return "Too little data to tell", "The log cannot support a lift over random offers."
    summary = (
        f"adgrove's own policy, auto, has a lift of {lift.value:+.1%} over random offers "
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

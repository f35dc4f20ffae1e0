"""The report of `adgrove evaluate`."""

from collections.abc import Sequence
from typing import Any

from markupsafe import Markup

from adgrove.evaluation.results import Evaluation, TreePoint
from adgrove.reports import axes, briefing, charts
from adgrove.reports.charts import Bar, Series
from adgrove.reports.figures import gain_text, lift_text, reward_text

_HEADLINES = {
    "personalize": "Personalizing pays",
    "best_offer": "Show everyone the best offer",
    "baseline": "Keep your own rule for now",
    "too_little_data": "Too little data to tell",
}
_OFFERS_SHOWN = 12


def parts(result: Evaluation) -> dict[str, Any]:
    drivers = [Bar(own.variable, f"{own.share:.0%}", own.share) for own in result.drivers]
    has_order = result.verdict == "best_offer" and result.order
    best, *others = ((own.profit or own.reward).value for _, own in briefing.ranked(result))
    return {
        "body": "evaluation.html",
        "appendix": "accuracy.html",
        "question": "Would personalizing pay?",
        "headline": "Show offers in one fixed order" if has_order else _HEADLINES[result.verdict],
        "summary": result.summary,
        "briefing": {
            "Measured": briefing.what_was_measured(result),
            "Worth": briefing.what_it_is_worth(result),
        },
        "assumptions": result.assumptions,
        "notes": result.notes,
        "shown": _OFFERS_SHOWN,
        "is_restricted": any(own.eligible < 1 for own in result.offers.values()),
        "passes_over_higher": best < max(others),
        "rewards": _rewards(result),
        "offers": briefing.offer_grid(result),
        "terms": briefing.policy_terms(result),
        "gains": _gains(result),
        "policies": briefing.policy_grid(result),
        "why_the_best_differs": briefing.why_the_best_differs(result),
        "drivers": drivers and charts.bars("Variables behind it", "Share", drivers, "rate"),
        "aucs": briefing.auc_grid(result),
        "trees": _trees(result.auc_by_trees),
    }


def _gains(result: Evaluation) -> Markup:
    """A lift needs a rival that is clearly above zero. Without one, show the difference."""
    terms, has_rule = briefing.policy_terms(result), "baseline" in result.policies
    rival = "your own rule" if has_rule else f"the {terms['best_offer'].title.lower()}"
    others = {
        terms[name].title: own
        for name, own in result.policies.items()
        if name not in ("baseline" if has_rule else "best_offer", "random")
    }
    lifts = {
        n: o.lift_over_baseline if has_rule else o.lift_over_best_offer for n, o in others.items()
    }
    if any(lifts.values()):
        rows = [charts.interval(name, lift_text(lift), lift) for name, lift in lifts.items()]
        return charts.bars(f"Lift over {rival}", "Relative lift", rows, "rate")
    gains = {
        n: o.gain_over_baseline if has_rule else o.gain_over_best_offer for n, o in others.items()
    }
    rows = [
        charts.interval(name, gain_text(own, result.measure), own) for name, own in gains.items()
    ]
    if not any(gains.values()):
        return Markup()
    unit: axes.Unit = "points" if result.measure == "rate" else "amount"
    label = "Gain in percentage points" if unit == "points" else "Gain for each showing"
    return charts.bars(f"Gain over {rival}", label, rows, unit)


def _rewards(result: Evaluation) -> Markup:
    """Draw what the offers are ranked by, which is profit if there are costs."""
    top = {name: own.profit or own.reward for name, own in briefing.ranked(result)[:_OFFERS_SHOWN]}
    rows = [
        charts.interval(name, reward_text(own, result.measure), own) for name, own in top.items()
    ]
    which = "each offer" if len(rows) == len(result.offers) else f"the top {len(rows)} offers"
    unit: axes.Unit = "rate" if result.measure == "rate" else "amount"
    label = briefing.earned(result)
    return charts.bars(f"{label} for {which}", label, rows, unit)


def _trees(points: Sequence[TreePoint]) -> list[Markup]:
    if not points:
        return []
    trees = axes.numbers("Trees", [point.trees for point in points], "count")
    neglect = [Series("Chance", [(point.trees, point.neglect) for point in points])]
    auc = [Series("AUC", [(point.trees, point.auc) for point in points])]
    chances = axes.numbers("Chance", charts.heights(neglect), "rate")
    aucs = axes.numbers("Held-out AUC", charts.heights(auc), zero=False)
    return [
        charts.lines("Chance that a variable is never drawn", trees, chances, neglect),
        charts.lines("Accuracy as trees are added", trees, aucs, auc),
    ]

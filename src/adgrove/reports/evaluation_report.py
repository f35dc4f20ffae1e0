"""The report of `adgrove evaluate`."""

from collections.abc import Sequence
from typing import Any

from markupsafe import Markup

from adgrove.evaluation.results import Evaluation, OfferResult, TreePoint
from adgrove.reports import axes, charts
from adgrove.reports.charts import Bar, Series
from adgrove.reports.figures import UNKNOWN, lift_text, reward_text

_HEADLINES = {
    "personalize": "Personalizing pays",
    "best_offer": "Show everyone the best offer",
    "too_little_data": "Too little data to tell",
}
_POLICIES = {
    "auto": "Default policy",
    "forest": "Forest",
    "boosted": "Boosted trees",
    "logistic": "Logistic regression",
    "best_offer": "Best single offer",
    "random": "Random offer",
}
_MODELS = {"logistic": "Logistic", "forest": "Forest", "boosted": "Boosted", "auto": "Default"}
_OFFERS_SHOWN = 12


def parts(result: Evaluation) -> dict[str, Any]:
    ranked = sorted(result.offers.items(), key=lambda o: (o[0] != result.best_offer, -o[1].rate))
    models = [name for name in _MODELS if any(own.auc[name] is not None for _, own in ranked)]
    measure = "rate" if models else result.measure
    drivers = [Bar(own.variable, f"{own.share:.0%}", own.share) for own in result.drivers]
    rows = [_offer_row(name, own, measure, models) for name, own in ranked]
    return {
        "body": "evaluation.html",
        "question": "Would personalizing pay?",
        "headline": _HEADLINES[result.verdict],
        "summary": result.summary,
        "facts": f"{result.rows:,} rows, {len(ranked):,} offers",
        "notes": result.notes,
        "policy_names": _POLICIES,
        "gains": _gains(result),
        "rewards": _rewards(ranked, measure),
        "offer_header": ["Offer", "Rows", "Reward", *(f"{_MODELS[name]} AUC" for name in models)],
        "offer_rows": rows[:_OFFERS_SHOWN],
        "other_offer_rows": rows[_OFFERS_SHOWN:],
        "has_auc": bool(models),
        "drivers": drivers and charts.bars("Variables behind it", "Share", drivers, "rate"),
        "trees": _trees(result.auc_by_trees),
    }


def _gains(result: Evaluation) -> Markup:
    """A lift needs a baseline that is clearly above zero. Without one, show the difference."""
    personal = {
        _POLICIES.get(name, name): own
        for name, own in result.policies.items()
        if name not in ("best_offer", "random")
    }
    if any(own.lift_over_best_offer for own in personal.values()):
        lifts = {name: own.lift_over_best_offer for name, own in personal.items()}
        rows = [charts.interval(name, lift_text(lift), lift) for name, lift in lifts.items()]
        return charts.bars("Lift over the best single offer", "Lift", rows, "rate")
    gains = {name: own.gain_over_best_offer for name, own in personal.items()}
    rows = [
        charts.interval(name, reward_text(gain, result.measure, "+"), gain)
        for name, gain in gains.items()
    ]
    if not any(gains.values()):
        return Markup()
    unit: axes.Unit = "rate" if result.measure == "rate" else "amount"
    label = "Gain in percentage points" if unit == "rate" else "Gain for each visitor"
    return charts.bars("Gain over the best single offer", label, rows, unit)


def _rewards(ranked: Sequence[tuple[str, OfferResult]], measure: str) -> Markup:
    rows = [
        charts.interval(name, reward_text(own.reward, measure), own.reward)
        for name, own in ranked[:_OFFERS_SHOWN]
    ]
    which = "each offer" if len(rows) == len(ranked) else f"the top {len(rows)} offers"
    unit: axes.Unit = "rate" if measure == "rate" else "amount"
    return charts.bars(f"Reward of {which}", "Reward for each visitor", rows, unit)


def _offer_row(name: str, own: OfferResult, measure: str, models: list[str]) -> list[str]:
    aucs = [UNKNOWN if own.auc[model] is None else f"{own.auc[model]:.3f}" for model in models]
    return [name, f"{own.rows:,}", reward_text(own.reward, measure), *aucs]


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

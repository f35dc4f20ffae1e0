"""What a placement's page says of its lift."""

from typing import Any

from markupsafe import Markup

from adgrove.reports import charts
from adgrove.reports.figures import lift_text
from adgrove.service.lift.placement_lift import GroupTotals, Lift, lift_of, lifts_of, sales_lift_of
from adgrove.store.backend import Transaction
from adgrove.store.catalog import items

MEASURES = {"clicks": "Clicks", "amount": "Amount", "billed": "Billed value"}
RIVALS = {"baseline": "baseline", "best_offer": "best single offer", "control": "control group"}
_EARLIER_SHOWN = 10


def values(db: Transaction, row: items.PlacementRow) -> dict[str, Any]:
    current, *earlier = lifts_of(db, row.id, most=1 + _EARLIER_SHOWN)
    lifts = [current]
    if current.measure != row.settings.goal:
        lifts.append(lift_of(db, row.id, row.settings.goal))
    if row.settings.goal != "amount" and (sales := sales_lift_of(db, row.id)):
        lifts.append(sales)
    return {
        "proof": _proof(current, row),
        "lifts": lifts,
        "groups": _groups(lifts),
        "lift_chart": _chart(lifts),
        "earlier": earlier,
        "measures": MEASURES,
        "rivals": RIVALS,
    }


def _groups(lifts: list[Lift]) -> dict[str, list[GroupTotals]]:
    """Return each group's totals in each measure. The two lifts may rest on different requests."""
    named = {
        "Personalized": [own.personalized for own in lifts],
        "Control": [own.control for own in lifts],
    }
    if lifts[0].baseline.decisions:
        if (beside := [own.personalized_beside_baseline for own in lifts]) != named["Personalized"]:
            named["Personalized, beside the baseline"] = beside
        named["Baseline"] = [own.baseline for own in lifts]
    return {name: totals for name, totals in named.items() if totals[0].decisions}


def _proof(lift: Lift, row: items.PlacementRow) -> str:
    if lift.headline is None:
        if lift.baseline.decisions and row.settings.holdout == 1:
            return "In shadow mode every visitor gets the baseline. Lower the holdout to compare."
        if not (lift.baseline.decisions or row.settings.control):
            return "With no control group, lift cannot be measured."
        rival = RIVALS["baseline" if lift.baseline.decisions else "control"]
        return f"It is too early to compare with the {rival}."
    estimate, rival = lift.estimates[lift.headline], RIVALS[lift.headline]
    measure = MEASURES[lift.measure].lower()
    if estimate.low > 0:
        return f"Personalizing is {estimate.value:.0%} above the {rival} in {measure}."
    if estimate.high < 0:
        return f"Personalizing is {-estimate.value:.0%} below the {rival} in {measure}."
    return f"So far personalizing does not clearly differ from the {rival} in {measure}."


def _chart(lifts: list[Lift]) -> Markup:
    rows = [
        charts.interval(
            f"{MEASURES[own.measure]}, over the {RIVALS[rival]}", lift_text(estimate), estimate
        )
        for own in lifts
        for rival, estimate in own.estimates.items()
    ]
    if not rows:
        return Markup()
    # An early interval can reach many thousand percent, which would squeeze the rest into a dot.
    most = max(1.0, *(2 * (row.value or 0) for row in rows))
    return charts.bars("Lift", "Lift per decision", rows, "rate", least=-1, most=most)

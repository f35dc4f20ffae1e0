"""What a result rests on, in sentences for its report."""

from adgrove.evaluation.estimates.profit import Profit
from adgrove.tables import Log
from adgrove.tables.cells import listed

_ESTIMATORS = {
    "dr": "doubly robust estimation, which is right if either those chances or its model are",
    "snips": "self-normalized weighting, which is right if those chances are",
    "ips": "inverse propensity weighting, which is right if those chances are",
}
_COSTS_NAMED = 20


def assumptions_of(log: Log, profit: Profit, estimator: str) -> list[str]:
    """`log` is the checked one, in which the guards may have found the visitors."""
    chances = (
        "The log did not record the chance that each offer had of being shown, so it was worked "
        "out from how the offers appear. Nothing outside the log is taken to have steered them."
        if log.propensities is None
        else "The log's own propensities are the chances that the offers had of being shown."
    )
    return [
        _money(log, profit),
        "Any visitor may be shown any offer."
        if log.eligible is None
        else "A visitor may be shown only the offers that the log lists as eligible for them.",
        _units(log),
        f"{chances} Policies are scored by {_ESTIMATORS[estimator]}.",
        "Future visitors behave like those in the log, and one visitor's offer does not change "
        "what another does.",
    ]


def _money(log: Log, profit: Profit) -> str:
    if profit.is_plain:
        return f"Every offer is free to show, and only {log.reward_name!r} counts."
    costs = [
        f"{name!r} costs {cost:,.10g}"
        for name, cost in zip(log.offer_names, profit.costs, strict=False)
        if cost
    ]
    worth = f"One unit of {log.reward_name!r} is worth {profit.value:,.10g}."
    if not costs:
        return f"{worth} Every offer is free to show."
    rest = " The other offers cost nothing." * (len(costs) < len(log.offer_names))
    return f"{worth} Each time that it is shown, {listed(costs, _COSTS_NAMED)}.{rest}"


def _units(log: Log) -> str:
    if log.totals:
        return "Each row is a total over its showings, and rows may differ by more than chance."
    if log.visitors is None:
        return "Each showing is to a different visitor."
    return (
        f"The {len(log.offers):,} showings were to {log.visitors.max() + 1:,} visitors, and the "
        "intervals allow for a visitor's showings being alike."
    )

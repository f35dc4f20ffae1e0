"""Lift over the control group, with an interval that holds however often someone looks.

The unit is the visitor, and the measure is a ratio of sums: reward, or billed value, per decision.
The delta method gives the variance of the log of the two groups' ratio. The interval is the
asymptotic confidence sequence of Waudby-Smith, Arbour, Sinha, Kennedy and Ramdas, a normal
mixture whose clock here is the effective number of rewarded visitors.
"""

import math
from typing import Literal, TypeAlias

from msgspec import Struct

from adgrove.runtime.arrays import Floats
from adgrove.store.backend import Transaction
from adgrove.store.catalog import items
from adgrove.store.rollups import tally

Measure: TypeAlias = Literal["clicks", "amount", "billed"]

_ALPHA = 0.05
_MIXTURE = 0.04  # The interval is at its tightest near 200 rewarded visitors.
_FEWEST_EVENTS = 5
_LABELS = {
    "clicks": "Clicks per decision.",
    "amount": "Amount per decision.",
    "billed": "Billed value per decision. Both groups share the same budgets, so this is not the "
    "change in total revenue.",
}


class Estimate(Struct):
    value: float
    low: float
    high: float


class Group(Struct):
    visitors: int
    decisions: int
    per_decision: float | None


class Lift(Struct):
    measure: Measure
    label: str
    personalized: Group
    control: Group
    lift_over_control: Estimate | None


def lift_of(db: Transaction, placement: str, measure: Measure | None = None) -> Lift:
    """The measure is by default billed value where there are paid offers, and else the goal."""
    row = items.placement(db, placement)
    usual: Measure = "billed" if items.has_paid_offers(db, placement) else row.settings.goal
    treated, control = (tally.moments(db, (placement, row.experiment, own)) for own in (0, 1))
    return compare(treated, control, measure or usual)


def compare(treated: Floats, control: Floats, measure: Measure) -> Lift:
    column = tally.MOMENTS.index(measure)
    groups = [_group(moments, column) for moments in (treated, control)]
    return Lift(
        measure, _LABELS[measure], groups[0], groups[1], _interval(treated, control, column)
    )


def _group(moments: Floats, column: int) -> Group:
    visitors, decisions, total = moments[0, [0, 1, column]].tolist()
    return Group(round(visitors), round(decisions), total / decisions if decisions else None)


def _interval(treated: Floats, control: Floats, column: int) -> Estimate | None:
    rates, variance, noise = [], 0.0, 0.0
    for moments in (treated, control):
        visitors, decisions, total = moments[0, [0, 1, column]].tolist()
        squares = float(moments[column, column])
        if not (decisions and total > 0 and total**2 >= _FEWEST_EVENTS * squares * (1 - 1e-9)):
            return None
        rates.append(rate := total / decisions)
        misses = squares - 2 * rate * moments[1, column] + rate**2 * moments[1, 1]
        # One visitor's worth of doubt stays, even if all so far have behaved alike.
        variance += (max(misses, 0) + squares / visitors) / total**2
        noise += squares / total**2
    mixed = _MIXTURE / noise + 1
    radius = math.sqrt(variance * 2 * mixed / (mixed - 1) * math.log(math.sqrt(mixed) / _ALPHA))
    ratio = rates[0] / rates[1]
    return Estimate(ratio - 1, ratio * math.exp(-radius) - 1, ratio * math.exp(radius) - 1)

"""A placement's lift over each rival, as `stats` and the dashboard give it."""

from typing import Literal, TypeAlias

from msgspec import Struct, structs

from adgrove.service.lift import interval
from adgrove.store.backend import Transaction
from adgrove.store.catalog import comparisons, items
from adgrove.store.catalog.comparisons import Estimate, Terms
from adgrove.store.log.records import Group, iso_time
from adgrove.store.rollups import lift_sums
from adgrove.store.rollups.lift_sums import Measure, Side

Rival: TypeAlias = Literal["baseline", "best_offer", "control"]

MOST_COMPARISONS = 100
_LABELS = {
    "clicks": "Clicks per decision.",
    "amount": "Amount per decision.",
    "billed": "Billed value per decision. The groups share the same budgets, so this is not the "
    "change in total revenue.",
}


class GroupTotals(Struct):
    """In `per_decision`, the `capped` visitors count for less, so that none outweighs the rest."""

    visitors: int
    decisions: int
    per_decision: float | None
    capped: int


class Comparison(Terms, frozen=True, kw_only=True):
    """`first` and `last` are the times of its first and last decision."""

    number: int
    first: str | None
    last: str | None


class Lift(Struct):
    """`headline` names the hardest rival. `personalized_beside_baseline` has only the requests
    that named a baseline."""

    measure: Measure
    label: str
    comparison: Comparison
    headline: Rival | None
    personalized: GroupTotals
    control: GroupTotals
    lift_over_control: Estimate | None
    personalized_beside_baseline: GroupTotals
    baseline: GroupTotals
    lift_over_baseline: Estimate | None
    best_offer: str | None
    lift_over_best_offer: Estimate | None

    @property
    def estimates(self) -> dict[Rival, Estimate]:
        """Those that are known, from the rival that tells the most to the one that tells least."""
        every: dict[Rival, Estimate | None] = {
            "baseline": self.lift_over_baseline,
            "best_offer": self.lift_over_best_offer,
            "control": self.lift_over_control,
        }
        return {rival: estimate for rival, estimate in every.items() if estimate}

    @property
    def decisions(self) -> int:
        """Those that the headline rests on, or that the first figure will."""
        if self.headline == "baseline" or (self.headline is None and self.baseline.decisions):
            return self.personalized_beside_baseline.decisions + self.baseline.decisions
        return self.personalized.decisions + self.control.decisions


def lift_of(db: Transaction, placement: str, measure: Measure | None = None) -> Lift:
    return lifts_of(db, placement, measure, most=1)[0]


def sales_lift_of(db: Transaction, placement: str) -> Lift | None:
    """Return the lift in amount, whatever the goal, once a visitor of any group has one."""
    lift = lift_of(db, placement, "amount")
    return lift if _has_earned(lift) else None


def lifts_of(
    db: Transaction, placement: str, measure: Measure | None = None, most: int = MOST_COMPARISONS
) -> list[Lift]:
    """Return the newest comparisons, the current one first.

    The measure is by default the goal. With paid offers it is billed value, unless nothing was
    billed or only the goal has a figure, as when they have hardly been shown.
    """
    goal = items.placement(db, placement).settings.goal
    is_paid = measure is None and items.has_paid_offers(db, placement)
    found = []
    for own in comparisons.newest(db, placement, most):
        lift = _lift(db, placement, own, measure or own.terms.goal or goal)
        billed = _lift(db, placement, own, "billed") if is_paid else None
        if billed and (billed.headline or (not lift.headline and _has_earned(billed))):
            lift = billed
        found.append(lift)
    return found


def _has_earned(lift: Lift) -> bool:
    groups = (lift.personalized, lift.control, lift.personalized_beside_baseline, lift.baseline)
    return any(own.per_decision for own in groups)


def _hardest(estimates: dict[Rival, Estimate]) -> Rival | None:
    """A later rival takes over only if the lift over it is clearly lower, and not by chance."""
    hardest = next(iter(estimates), None)
    for rival, estimate in estimates.items():
        if hardest and estimate.high < estimates[hardest].value:
            hardest = rival
    return hardest


def _lift(
    db: Transaction, placement: str, row: comparisons.ComparisonRow, measure: Measure
) -> Lift:
    def sides(rival: Group) -> tuple[interval.Sums, interval.Sums]:
        keys = (
            Side(placement, row.experiment, rival.value, own.value)
            for own in (Group.PERSONALIZED, rival)
        )
        return interval.capped(*(lift_sums.read(db, side, measure) for side in keys))

    def over(rival: interval.Sums, own: interval.Sums) -> Estimate | None:
        # A rival that shows only house offers never bills, and no percentage of nothing is true.
        return None if measure == "billed" and not rival.reward else interval.estimate(own, rival)

    (personalized, control), (beside, baseline) = sides(Group.CONTROL), sides(Group.BASELINE)
    best = row.best_offer if measure == row.terms.goal else None
    first, last = (None if own is None else iso_time(own) for own in (row.first_us, row.last_us))
    terms = structs.asdict(row.terms)
    lift = Lift(
        measure=measure,
        label=_LABELS[measure],
        comparison=Comparison(**terms, number=row.experiment, first=first, last=last),
        headline=None,
        personalized=_totals(personalized),
        control=_totals(control),
        lift_over_control=over(control, personalized),
        personalized_beside_baseline=_totals(beside),
        baseline=_totals(baseline),
        lift_over_baseline=over(baseline, beside),
        best_offer=best.offer if best else None,
        lift_over_best_offer=best.lift if best else None,
    )
    lift.headline = _hardest(lift.estimates)
    return lift


def _totals(sums: interval.Sums) -> GroupTotals:
    rate = sums.reward / sums.decisions if sums.decisions else None
    return GroupTotals(sums.visitors, sums.all_decisions, rate, sums.capped)

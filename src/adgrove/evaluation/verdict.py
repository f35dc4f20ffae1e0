"""The verdict, and the sentence that states it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from adgrove.evaluation.guards import listed
from adgrove.evaluation.offers import Standings
from adgrove.evaluation.results import PolicyResult, VerdictName

NARROW = 0.1  # An interval is narrow if it reaches this share of the mean reward to each side.


@dataclass(frozen=True)
class Verdict:
    name: VerdictName
    summary: str
    tied: list[str]
    rows_needed: int | None = None


def decide(
    names: Sequence[str],
    standings: Standings,
    personal: Mapping[str, PolicyResult],
    rows: int,
    typical_reward: float,
) -> Verdict:
    """`personal` holds the policies that use context, and "auto" among them decides."""
    best, is_tied = names[standings.best], standings.tied()
    tied = [names[at] for at in np.argsort(-standings.merits) if is_tied[at] and names[at] != best]
    gain, lift = personal["auto"].gain_over_best_offer, personal["auto"].lift_over_best_offer
    if gain and gain.low > 0:
        size = f"{gain.value:.3g} more a visitor (95% interval {gain.low:.3g} to {gain.high:.3g})"
        if lift:
            size = f"{lift.value:.1%} more (95% interval {lift.low:.1%} to {lift.high:.1%})"
        summary = f"Personalize: the default policy earns {size} than the best single offer"
        return Verdict("personalize", f"{summary}, {best!r}.", tied)
    judged = np.isfinite(standings.strengths)
    margin = float(np.median((standings.highs - standings.lows)[judged])) / 2
    if is_tied[judged].all() and margin > NARROW * typical_reward:
        return _too_little_data(margin, typical_reward, rows, tied)
    ties = f", which the log cannot tell from {listed(tied)}" if tied else ""
    return Verdict("best_offer", f"Show everyone {best!r}{ties}: {_still_open(personal)}.", tied)


def _too_little_data(margin: float, typical_reward: float, rows: int, tied: list[str]) -> Verdict:
    start = "Too little data: the offers cannot be told apart"
    if typical_reward == 0:
        summary = (
            f"{start}, since none of the {rows:,} rows has a reward (rates are ±{margin:.2g})."
        )
        return Verdict("too_little_data", summary, tied)
    width = margin / typical_reward
    needed = int(float(f"{rows * (width / NARROW) ** 2:.2g}"))
    summary = (
        f"{start}, their intervals are about ±{width:.0%} of the mean reward, and narrowing them "
        f"to ±{NARROW:.0%} takes about {needed:,} rows."
    )
    return Verdict("too_little_data", summary, tied, needed)


def _still_open(personal: Mapping[str, PolicyResult]) -> str:
    """A default policy that fell back to one offer bounds nothing, so every model has its say."""
    gains = [gain.high for policy in personal.values() if (gain := policy.gain_over_best_offer)]
    lifts = [lift.high for policy in personal.values() if (lift := policy.lift_over_best_offer)]
    if not gains or personal["auto"].gain_over_best_offer is None:
        return "the log does not show enough to bound the gain from personalizing"
    if max(gains) <= 0:
        return "no personalized policy that was tried earns more"
    most = f"{max(lifts):.1%}" if lifts else f"{max(gains):.3g} a visitor"
    return f"personalizing shows no clear gain, though one of up to {most} is not ruled out"

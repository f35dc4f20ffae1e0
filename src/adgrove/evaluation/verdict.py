"""The verdict, and the sentence that states it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from adgrove.evaluation.estimates.intervals import Z
from adgrove.evaluation.estimates.standings import Standings
from adgrove.evaluation.results import PolicyResult, VerdictName
from adgrove.evaluation.traffic import Traffic
from adgrove.tables.cells import listed

NARROW = 0.1  # An interval is narrow if it reaches this share of the mean reward to each side.
_OFFERS_NAMED = 8


@dataclass(frozen=True)
class Verdict:
    name: VerdictName
    summary: str
    tied: list[str]
    order: list[str]
    rows_needed: int | None = None


def decide(
    names: Sequence[str],
    standings: Standings,
    personal: Mapping[str, PolicyResult],
    traffic: Traffic,
) -> Verdict:
    """`personal` holds the policies that use context, and "auto" among them decides."""
    best, is_tied = names[standings.best], standings.tied()
    tied = [names[at] for at in np.argsort(-standings.merits) if is_tied[at] and names[at] != best]
    order = [names[at] for at in _order(standings, traffic)]
    gain, lift = personal["auto"].gain_over_best_offer, personal["auto"].lift_over_best_offer
    in_turn = listed(
        (f"{'then ' * bool(at)}{own!r}" for at, own in enumerate(order)), _OFFERS_NAMED
    )
    if gain and gain.low > 0:
        size = f"{gain.value:.3g} more a visitor (95% interval {gain.low:.3g} to {gain.high:.3g})"
        if lift:
            size = f"{lift.value:.1%} more (95% interval {lift.low:.1%} to {lift.high:.1%})"
        rival = f"the best fixed order, {in_turn}" if order else f"the best single offer, {best!r}"
        summary = f"Personalize: choosing for each visitor earns {size} than {rival}."
        return Verdict("personalize", summary, tied, order)
    judged = np.isfinite(standings.strengths)
    margin = float(np.median((standings.highs - standings.lows)[judged])) / 2
    if is_tied[judged].all() and margin > NARROW * traffic.typical_reward:
        return _too_little_data(margin, traffic, tied, order)
    if order:
        ties = f" The log cannot tell {best!r} from {listed(map(repr, tied))}." if tied else ""
        advice = f"Show each visitor the first offer that they may see, in the order {in_turn}"
        return Verdict("best_offer", f"{advice}: {_still_open(personal)}.{ties}", tied, order)
    ties = f", which the log cannot tell from {listed(map(repr, tied))}" if tied else ""
    summary = f"Show everyone {best!r}{ties}: {_still_open(personal)}."
    return Verdict("best_offer", summary, tied, order)


def against_baseline(verdict: Verdict, policies: Mapping[str, PolicyResult]) -> Verdict:
    """Lead with the site's own rule, and advise a change only where it clearly beats that rule."""
    ahead = [
        name
        for name in (["auto"] if verdict.name == "personalize" else ["best_offer", "auto"])
        if (gain := policies[name].gain_over_baseline) and gain.low > 0
    ]
    policy = policies[ahead[0] if ahead else "auto"]
    rule = "your own rule (the baseline)"
    if not (gain := policy.gain_over_baseline):
        lead = f"The log shows too little to compare personalizing with {rule}."
        return replace(verdict, summary=f"{lead} {verdict.summary}")
    size = f"{gain.value:+.3g} a visitor, 95% interval {gain.low:+.3g} to {gain.high:+.3g}"
    if lift := policy.lift_over_baseline:
        size = f"{lift.value:+.1%}, 95% interval {lift.low:+.1%} to {lift.high:+.1%}"
    fixed = "best fixed order" if verdict.order else "best single offer"
    if ahead == ["auto"]:
        rest = verdict.summary
        if verdict.name != "personalize":
            rest = f"Personalize, though the log cannot show that this beats the {fixed} too."
        lead = f"Personalizing beats {rule}: {size}."
        return replace(verdict, name="personalize", summary=f"{lead} {rest}", rows_needed=None)
    if ahead:
        return replace(verdict, summary=f"The {fixed} beats {rule}: {size}. {verdict.summary}")
    finding = f"personalizing {'earns less' if gain.high < 0 else 'shows no clear gain'} ({size})"
    if verdict.name == "too_little_data" and gain.high >= 0:
        return replace(verdict, summary=f"Against {rule}, {finding}. {verdict.summary}")
    summary = f"Keep {rule} for now: against it, {finding}, and the {fixed} shows no clear gain."
    return replace(verdict, name="baseline", summary=summary, rows_needed=None)


def _order(standings: Standings, traffic: Traffic) -> list[int]:
    """Return the offers that are someone's best eligible one, or none if all may see the best."""
    if traffic.eligible is None:
        return []
    ranking = np.argsort(-standings.merits, kind="stable")
    order: list[int] = ranking[np.unique(traffic.eligible.least(np.argsort(ranking)))].tolist()
    return [] if order == [standings.best] else order


def _too_little_data(margin: float, traffic: Traffic, tied: list[str], order: list[str]) -> Verdict:
    rows, typical_reward = traffic.showings, traffic.typical_reward
    start = "Too little data: the offers cannot be told apart"
    if typical_reward == 0:
        summary = (
            f"{start}, since none of the {rows:,} rows has a reward (rates are ±{margin:.2g})."
        )
        return Verdict("too_little_data", summary, tied, order)
    width = margin / typical_reward
    needed = _rounded(rows * (width / NARROW) ** 2)
    summary = (
        f"{start}, their intervals are about ±{width:.0%} of the mean reward, and narrowing them "
        f"to ±{NARROW:.0%} takes about {needed:,} {'showings' if traffic.weighing else 'rows'}"
    )
    if traffic.explores_little and not traffic.weighing:
        spread = Z * float(traffic.rewards.std()) / (NARROW * typical_reward)
        even = _rounded(traffic.offer_count * spread**2)
        if 0 < even < needed / 2:
            summary += f" served like these, or {even:,} served at random"
    return Verdict("too_little_data", f"{summary}.", tied, order, needed)


def _rounded(rows: float) -> int:
    return int(float(f"{rows:.2g}"))


def _is_ahead(policy: PolicyResult) -> bool:
    return policy.gain_over_best_offer is not None and policy.gain_over_best_offer.low > 0


def _still_open(personal: Mapping[str, PolicyResult]) -> str:
    """An `auto` that fell back to one offer bounds nothing, so every model has its say."""
    gains = [gain.high for policy in personal.values() if (gain := policy.gain_over_best_offer)]
    lifts = [lift.high for policy in personal.values() if (lift := policy.lift_over_best_offer)]
    if not gains or personal["auto"].gain_over_best_offer is None:
        return "the log does not show enough to bound the gain from personalizing"
    if max(gains) <= 0:
        return "no personalized policy that was tried earns more"
    most = f"{max(lifts):.1%}" if lifts else f"{max(gains):.3g} a visitor"
    if ahead := [name for name, policy in personal.items() if _is_ahead(policy)]:
        return (
            f"adgrove's blend of models shows no clear gain yet, but {' and '.join(ahead)} "
            f"{'do' if len(ahead) > 1 else 'does'}, and one of up to {most} is not ruled out"
        )
    return f"personalizing shows no clear gain, though one of up to {most} is not ruled out"

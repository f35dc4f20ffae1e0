"""An evaluation in plain sentences and tables, which the page and the terminal share."""

from typing import NamedTuple

from adgrove.evaluation.results import Evaluation, OfferResult
from adgrove.reports import glossary
from adgrove.reports.figures import UNKNOWN, brief_text, lift_text, reward_text
from adgrove.reports.glossary import Term
from adgrove.tables.cells import listed

_MODELS = ("logistic", "forest", "boosted", "auto")
_OFFERS_NAMED = 20
_NEARLY_ALL = 0.999


class Grid(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def what_was_measured(result: Evaluation) -> str:
    name = repr(result.reward_name)
    size = f"over {result.rows:,} showings of {len(result.offers):,} offers"
    if result.measure == "rate":
        return f"The share of showings that led to {name}, {size}."
    if result.measure == "amount":
        return f"The average of {name} for each showing, {size}."
    costs = [f"{own.cost:,.10g} for {offer!r}" for offer, own in ranked(result) if own.cost]
    less = f", less the offer's cost ({listed(costs, 3)})" if costs else ""
    return f"Profit for each showing, {size}: {result.value:,.10g} for each unit of {name}{less}."


def what_it_is_worth(result: Evaluation) -> str:
    if result.verdict == "too_little_data":
        mean = brief_text(result.as_logged, result.measure)
        return f"Nothing that the log can show yet. As it was served, it got {mean}."
    if against_rule := _worth_over_baseline(result):
        return against_rule
    if result.verdict == "personalize":
        return f"{_personal_worth(result)} {_contrast(result)}".strip()
    if result.order:
        fixed = result.policies["best_offer"].reward
        if fixed is None:
            return "The log shows too little of this order to say."
        own = f"This order gets {brief_text(fixed.value, result.measure)}."
        return f"{own} {_over_the_log(result, fixed.value)}"
    return f"{_contrast(result)} {_over_the_log(result, _merit(result.offers[result.best_offer]))}"


def _worth_over_baseline(result: Evaluation) -> str:
    name = "best_offer" if result.verdict == "best_offer" else "auto"
    own, rule = result.policies[name], result.policies.get("baseline")
    if not (rule and rule.reward and own.reward and own.gain_over_baseline):
        return ""
    ours, theirs = (brief_text(one.value, result.measure) for one in (own.reward, rule.reward))
    advised = (
        "Personalizing" if name == "auto" else f"The {policy_terms(result)[name].title.lower()}"
    )
    figures = f"{advised} gets {ours}, against {theirs} for your own rule"
    if result.verdict == "baseline":
        return f"{figures}, so count on no gain from a change."
    return f"{figures}. That is {_more(result, own.gain_over_baseline.value)}."


def _personal_worth(result: Evaluation) -> str:
    own, fixed = result.policies["auto"].reward, result.policies["best_offer"].reward
    gain = result.policies["auto"].gain_over_best_offer
    if not (own and fixed and gain):
        return ""
    ours, theirs = (brief_text(one.value, result.measure) for one in (own, fixed))
    rival = policy_terms(result)["best_offer"].title.lower()
    more = _more(result, gain.value)
    return f"Personalizing gets {ours}, against {theirs} for the {rival}. That is {more}."


def _contrast(result: Evaluation) -> str:
    """Set the best offer beside the next and the last. Eligible offers met different visitors."""
    if result.order:
        return ""
    (name, best), *others = ranked(result)
    rivals = [
        f"{brief_text(_merit(own), result.measure)} for {other!r}"
        for other, own in dict([others[0], others[-1]]).items()
    ]
    figure = brief_text(_merit(best), result.measure)
    return f"Shown to everyone, {name!r} gets {figure}, against {' and '.join(rivals)}."


def _over_the_log(result: Evaluation, value: float) -> str:
    served = f"The mix of offers in the log got {brief_text(result.as_logged, result.measure)}"
    if value <= result.as_logged:
        return f"{served}, so expect no gain over it."
    doubt = " Offers this close may swap places, so count on less." * bool(result.tied_offers)
    return f"{served}, so the change brings about {_more(result, value - result.as_logged)}.{doubt}"


def _more(result: Evaluation, gain: float) -> str:
    thousand = f"{brief_text(1000 * gain)} more for every 1,000 showings"
    if result.measure == "rate":
        return f"{brief_text(100 * gain)} percentage points, or {thousand}"
    return thousand


def why_the_best_differs(result: Evaluation) -> str:
    """Say why the best single offer's figure among the policies is not that offer's own."""
    picks = [f"{name!r} to {share:.0%}" for name, share in result.best_offer_shares.items()]
    scoring = (
        "it is chosen again for each part of the log from the other parts, as if that part were "
        "still to come, and is scored in the same way as the other policies"
    )
    if order := listed(map(repr, result.order), _OFFERS_NAMED):
        return (
            f"The best fixed order is {order}. Its figure is no one "
            f"offer's, since visitors who may not see one get the next. Also, {scoring}. So it "
            f"showed {listed(picks)} of the visitors."
        )
    start = f"The best single offer's figure may differ from that of {result.best_offer!r}, since"
    if result.best_offer_shares.get(result.best_offer, 0) >= _NEARLY_ALL:
        return f"{start} {scoring}. Here it was {result.best_offer!r} every time."
    return f"{start} {scoring}. So it showed {listed(picks)} of the visitors."


def ranked(result: Evaluation) -> list[tuple[str, OfferResult]]:
    """The recommended offers come first."""
    places = {name: at for at, name in enumerate(result.order or [result.best_offer])}
    return sorted(
        result.offers.items(), key=lambda o: (places.get(o[0], len(places)), -_merit(o[1]))
    )


def _merit(offer: OfferResult) -> float:
    return offer.profit.value if offer.profit else offer.rate


def policy_terms(result: Evaluation) -> dict[str, Term]:
    terms = glossary.POLICIES | ({"best_offer": glossary.BEST_ORDER} if result.order else {})
    return {name: terms[name] for name in result.policies}


def earned(result: Evaluation) -> str:
    """Name what the policies are compared by."""
    return "Profit" if result.measure == "profit" else _reward_title(result)


def _reward_title(result: Evaluation) -> str:
    name = repr(result.reward_name)
    return f"Rate of {name}" if result.reward_measure == "rate" else f"Mean {name}"


def offer_grid(result: Evaluation) -> Grid:
    offers = [own for _, own in ranked(result)]
    columns = {
        "Offer": [name for name, _ in ranked(result)],
        "Showings": [f"{own.rows:,}" for own in offers],
    }
    if any(own.eligible < 1 for own in offers):
        columns["May see it"] = [f"{own.eligible:.1%}" for own in offers]
    kind = result.reward_measure
    columns[_reward_title(result)] = [reward_text(own.reward, kind) for own in offers]
    if result.measure == "profit":
        columns["Cost"] = [f"{own.cost:,.10g}" for own in offers]
        columns["Profit"] = [reward_text(own.profit, "profit") for own in offers]
    return Grid([*columns], list(map(list, zip(*columns.values(), strict=True))))


def policy_grid(result: Evaluation) -> Grid:
    """Rows start with the policy's key."""
    best = "best order" if result.order else "best offer"
    rows = [
        [
            name,
            reward_text(own.reward, result.measure),
            "" if name == "random" else lift_text(own.lift_over_random),
            "" if name == "best_offer" else lift_text(own.lift_over_best_offer),
        ]
        for name, own in result.policies.items()
    ]
    header = ["Policy", earned(result), "Lift over random", f"Lift over {best}"]
    if "baseline" in result.policies:  # The harder comparison takes the place of the easiest.
        header[2] = "Lift over your rule"
        for row, (name, own) in zip(rows, result.policies.items(), strict=True):
            row[2] = "" if name == "baseline" else lift_text(own.lift_over_baseline)
    return Grid(header, rows)


def auc_grid(result: Evaluation) -> Grid | None:
    rows = [
        [name, *(UNKNOWN if own.auc[m] is None else f"{own.auc[m]:.3f}" for m in _MODELS)]
        for name, own in ranked(result)
    ]
    is_known = any(auc is not None for own in result.offers.values() for auc in own.auc.values())
    titles = [glossary.POLICIES[name].title for name in _MODELS[:-1]]
    return Grid(["Offer", *titles, "Blend"], rows) if is_known else None

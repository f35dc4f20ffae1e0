"""How often `evaluate`'s 95% intervals hold the truth, on simulated logs.

    python benchmarks/intervals.py

Each row is a way of serving offers. Its logs cycle through three truths (pure noise, one best
offer, and tastes that differ) and two click rates. A policy's true value is the mean, over the
held-out rows, of its probabilities times the simulator's click rates.
"""

from collections import defaultdict
from itertools import pairwise

import numpy as np
import polars as pl
from sections import print_table, run_sections

import adgrove
from adgrove.evaluation.study import evaluate_log
from adgrove.explore import draw
from adgrove.simulation.campaign import Campaign
from adgrove.tables import LogColumns, read_log

ROWS, OFFERS, VARIABLES = 6_000, 4, 11
TRUTHS = {"noise": (0, 0), "one best": (0, 0.15), "tastes": (1.5, 0.1)}
CLICK_RATES = (0.04, 0.15)
SEEDS = range(100, 148)


def uneven(campaign, visitors, rng):
    """Fixed, unequal shares."""
    return np.tile(rng.permutation([0.55, 0.25, 0.12, 0.08]), (ROWS, 1))


def targeted(campaign, visitors, rng):
    """Mostly the offer that a rule on device and visits picks."""
    favorite = 2 * (visitors["device"] == "phone").to_numpy() + (visitors["visits"] >= 3).to_numpy()
    return 0.3 / OFFERS + 0.7 * np.eye(OFFERS)[favorite]


def eligible(campaign, visitors, rng):
    """Unequal odds among each row's own offers. The first is for regular visitors only."""
    allowed = rng.random((ROWS, OFFERS)) < 0.7
    allowed[:, 0] &= (visitors["visits"] >= 3).to_numpy()
    allowed[np.arange(ROWS), rng.integers(1, OFFERS, ROWS)] = True
    odds = allowed * rng.uniform(1, 4, (ROWS, OFFERS))
    return odds / odds.sum(axis=1, keepdims=True)


def served_by(rule):
    def serve(campaign, visitors, rates, rng):
        table = rule(campaign, visitors, rng)
        shown, rows = draw(table, rng), np.arange(ROWS)
        log = pl.DataFrame(
            {
                "offer": np.array(campaign.offer_names)[shown],
                "reward": rng.random(ROWS) < rates[rows, shown],
                "propensity": table[rows, shown],
            }
        )
        if table.all():
            return log
        sets = [np.array(campaign.offer_names)[row > 0].tolist() for row in table]
        return log.with_columns(eligible=pl.Series(sets))

    return serve


def estimated(campaign, visitors, rates, rng):
    """Targeted, and the propensities are lost."""
    return served_by(targeted)(campaign, visitors, rates, rng).drop("propensity")


def auto(campaign, visitors, rates, rng):
    """Written by the default policy while it learns."""
    policy, parts = adgrove.Policy(campaign.offer_names, seed=int(rng.integers(2**31))), []
    for start, stop in pairwise([0, 300, 600, 1200, 2400, 4000, ROWS]):
        contexts = visitors[start:stop]
        choices = policy.choose(contexts)
        shown = [campaign.offer_names.index(offer) for offer in choices.offer]
        clicks = rng.random(len(shown)) < rates[np.arange(start, stop), shown]
        policy.learn(contexts, choices.offer, clicks, choices.probability)
        columns = {"offer": list(choices.offer), "reward": clicks}
        parts.append(pl.DataFrame(columns | {"propensity": choices.probability}))
    return pl.concat(parts)


WAYS = {
    "uneven": served_by(uneven),
    "targeted": served_by(targeted),
    "eligible": served_by(eligible),
    "auto": auto,
    "estimated": estimated,
}


def trial(way, seed):
    """Return the truth's name, the evaluation, and (kind, estimate, true value) for each claim."""
    truth = list(TRUTHS)[seed % len(TRUTHS)]
    personal, gap = TRUTHS[truth]
    click_rate = CLICK_RATES[seed % len(CLICK_RATES)]
    campaign = Campaign(
        OFFERS, VARIABLES, click_rate=click_rate, personal=personal, gap=gap, seed=seed
    )
    rng = np.random.default_rng([seed, list(WAYS).index(way)])
    visitors = campaign.visitors(ROWS, rng)
    rates = campaign.rates(visitors)
    served = WAYS[way](campaign, visitors, rates, rng)
    log = read_log(served.hstack(visitors), LogColumns(**{name: name for name in served.columns}))
    rates = rates[:, [campaign.offer_names.index(name) for name in log.offer_names]]
    values = defaultdict(float)

    def watch(rows, choices):
        for name, table in choices.items():
            values[name] += (table * rates[rows]).sum() / ROWS

    result = evaluate_log(log, seed=seed, threads=1, watch=watch)
    claims = []
    for at, name in enumerate(log.offer_names):
        could = slice(None) if log.eligible is None else log.eligible.table()[:, at]
        claims.append(("offer rates", result.offers[name].reward, rates[could, at].mean()))
    for name, policy in result.policies.items():
        claims.append(("policy rewards", policy.reward, values[name]))
        if name != "random":
            lift = values[name] / values["random"] - 1
            claims.append(("lifts over random", policy.lift_over_random, lift))
        if name != "best_offer":
            lift = values[name] / values["best_offer"] - 1
            claims.append(("lifts over best offer", policy.lift_over_best_offer, lift))
    gain = values["auto"] - values["best_offer"]
    claims.append(("auto's gain", result.policies["auto"].gain_over_best_offer, gain))
    return truth, result, claims


def summary(claims):
    """Coverage; then the root mean square of error over half-width, times 1.96, which is 1 for
    exact intervals and less for wide ones; then the share withheld, if any."""
    given = [(estimate, truth) for estimate, truth in claims if estimate]
    covered = np.mean([e.low - 1e-9 <= truth <= e.high + 1e-9 for e, truth in given])
    errors = [
        (truth - e.value) / reach
        for e, truth in given
        if (reach := e.high - e.value if truth > e.value else e.value - e.low) > 1e-9
    ]
    withheld = f", {1 - len(given) / len(claims):.0%} null" if len(given) < len(claims) else ""
    return f"{covered:.1%} ({1.96 * np.sqrt(np.mean(np.square(errors))):.2f}{withheld})"


def coverage(_):
    by_way = {way: [trial(way, seed) for seed in SEEDS] for way in WAYS}
    by_way["all"] = [one for trials in by_way.values() for one in trials]
    kinds = list(dict.fromkeys(kind for *_, claims in by_way["all"] for kind, *_ in claims))
    rows = []
    for way, trials in by_way.items():
        claims = [claim for *_, own in trials for claim in own]
        cells = [summary([claim[1:] for claim in claims if claim[0] == kind]) for kind in kinds]
        for has_gain in (False, True):
            verdicts = [r.verdict for truth, r, _ in trials if (truth == "tastes") == has_gain]
            cells.append(f"{verdicts.count('personalize')} of {len(verdicts)}")
        rows.append([way, len(trials), *cells])
    print_table(["Served", "Logs", *kinds, "`personalize`, no gain", "`personalize`, tastes"], rows)


if __name__ == "__main__":
    run_sections(__doc__, coverage)

"""Koh and Gupta's experiments on a simulated campaign of their size, and verdicts on public logs.

    python benchmarks/campaign.py [--rows N] [--runs N] [--data DIR] [SECTION]...

Sections: `auc` (their Table 1 and Figure 1), `replay` (their Figure 3, beside the truth), the name
of one replayed policy, and `public`, which needs the folder of public data.
"""

import argparse
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from sections import print_table

import adgrove
from adgrove.evaluation.accuracy import auc_by_offer, auc_by_trees
from adgrove.evaluation.guards import check_log
from adgrove.evaluation.replaying import POLICIES, replay_log
from adgrove.models import ModelSettings, fit_model
from adgrove.reports.figures import lift_text, reward_text
from adgrove.simulation.campaign import Campaign
from adgrove.tables import LogColumns, read_log

OPEN_BANDIT = {"offer": "item_id", "reward": "click", "propensity": "propensity_score"}
PUBLIC = {
    "hillstrom": {"offer": "segment", "reward": "visit", "ignore": ["conversion", "spend"]},
    "information_train": {"offer": "TREATMENT", "reward": "PURCHASE"},
    "information_valid": {"offer": "TREATMENT", "reward": "PURCHASE"},
    "social_pressure": {"offer": "messages", "reward": "primary2006"},
    "starbucks": {"offer": "Promotion", "reward": "purchase", "value": 10, "cost": {"Yes": 0.15}},
    "obd_random_men": OPEN_BANDIT,
    "obd_bts_men": OPEN_BANDIT,
}


def simulated(rows):
    campaign = Campaign(offers=4, variables=800)
    frame = campaign.log(rows)
    return read_log(frame, LogColumns(reward="click")), campaign.rates(frame)


def auc(arguments):
    """As in the paper, 70% of the rows train and 30% test."""
    log, rates = simulated(arguments.rows)
    checked = check_log(log)
    train, test = np.split(np.arange(arguments.rows), [arguments.rows * 7 // 10])
    rows, traffic = checked.rows.take(test), checked.traffic.take(test)
    models = {
        name: fit_model(checked.observations(train), ModelSettings(name, threads=arguments.threads))
        for name in ("logistic", "forest")
    }
    scores = {name: model.estimate(rows)[0] for name, model in models.items()}
    logged = np.arange(len(test)), traffic.offers
    aucs = {
        name: auc_by_offer(traffic, own[logged])
        for name, own in (scores | {"true rates": rates[test]}).items()
    }
    lines = [[name, *(f"{x:.3f}" for x in [*own, np.mean(own)])] for name, own in aucs.items()]
    print_table(["AUC", *log.offer_names, "mean"], lines)
    curve = auc_by_trees(checked, models["forest"], test, seed=0)
    print_table(
        ["Trees", *(str(p.trees) for p in curve)], [["AUC", *(f"{p.auc:.3f}" for p in curve)]]
    )


def replay(arguments, policies):
    log, rates = simulated(arguments.rows)
    earned = defaultdict(list)

    def watch(rows, choices):
        for name, probabilities in choices.items():
            earned[name].append(((probabilities * rates[rows]).sum(), len(rows)))

    result = replay_log(log, arguments.runs, (), 0, arguments.threads, watch, policies)
    truth = {name: np.divide(*np.sum(parts, axis=0)) for name, parts in earned.items()}
    lines = [
        [
            name,
            reward_text(policy.reward, "rate"),
            f"{truth[name]:.2%}",
            lift_text(policy.lift_over_random),
            f"{truth[name] / truth['random'] - 1:+.1%}",
        ]
        for name, policy in result.policies.items()
    ]
    print_table(["Policy", "Replayed rate", "True rate", "Lift over random", "True lift"], lines)


def public(arguments):
    def line(name):
        started = time.perf_counter()
        path = arguments.data / "logs" / f"{name}.csv.gz"
        result = adgrove.evaluate(path, **PUBLIC[name], threads=arguments.threads)
        lifts = [lift_text(result.policies[m].lift_over_best_offer) for m in ("auto", "forest")]
        seconds = f"{time.perf_counter() - started:.1f}"
        return [name, f"{result.rows:,}", result.verdict, result.best_offer, *lifts, seconds]

    header = ["Log", "Rows", "Verdict", "Best offer", "auto over it", "forest over it", "Seconds"]
    print_table(header, map(line, PUBLIC))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", default=["auc", "replay"])
    parser.add_argument("--rows", type=int, default=820_311)
    parser.add_argument("--runs", type=int, default=2)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--data", type=Path, help="the folder of public data")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - {"auc", "replay", "public", *POLICIES}:
        parser.error(f"unknown sections: {', '.join(sorted(unknown))}")
    if "public" in arguments.sections:
        public(arguments) if arguments.data else parser.error("`public` needs --data")
    if "auc" in arguments.sections:
        auc(arguments)
    if chosen := [name for name in POLICIES if {name, "replay"} & set(arguments.sections)]:
        replay(arguments, chosen)

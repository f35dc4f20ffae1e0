"""Koh and Gupta's experiments on a simulated campaign of their size, and verdicts on public logs.

    python benchmarks/campaign.py [--data FOLDER] [SECTION]...

`auc` is their Table 1 and Figure 1, and `replay` their Figure 3, beside the truth.
"""

import subprocess
import sys
from collections import defaultdict

import numpy as np
from sections import best_time, needs_data, print_table, run_sections

import adgrove
from adgrove.evaluation.estimates.accuracy import auc_by_offer, auc_by_trees
from adgrove.evaluation.guards.checks import check_log
from adgrove.evaluation.replaying import replay_log
from adgrove.models import ModelSettings, fit_model
from adgrove.reports.figures import lift_text, reward_text
from adgrove.simulation.campaign import Campaign
from adgrove.tables import LogColumns, read_log

ROWS, RUNS = 820_311, 2
INFORMATION = {"offer": "TREATMENT", "reward": "PURCHASE"}
OPEN_BANDIT = {"offer": "item_id", "reward": "click", "propensity": "propensity_score"}
# Each log's file, title, credit and columns.
PUBLIC = [
    (
        *("hillstrom", "Hillstrom", "Kevin Hillstrom"),
        {"offer": "segment", "reward": "visit", "ignore": ["conversion", "spend"]},
    ),
    ("information_train", "Information, train", "Kim Larsen", INFORMATION),
    ("information_valid", "Information, valid", "Kim Larsen", INFORMATION),
    (
        *("social_pressure", "Social pressure", "Gerber, Green and Larimer"),
        {"offer": "messages", "reward": "primary2006"},
    ),
    (
        *("starbucks", "Starbucks", "Starbucks, via Udacity"),
        {"offer": "Promotion", "reward": "purchase", "value": 10, "cost": {"Yes": 0.15}},
    ),
    ("obd_random_men", "Open Bandit, random", "ZOZO", OPEN_BANDIT),
    ("obd_bts_men", "Open Bandit, Thompson", "ZOZO", OPEN_BANDIT),
]


def simulated():
    campaign = Campaign(offers=4, variables=800)
    frame = campaign.log(ROWS)
    return read_log(frame, LogColumns(reward="click")), campaign.rates(frame)


def auc(_):
    """As in the paper, 70% of the rows train and 30% test."""
    log, rates = simulated()
    checked = check_log(log)
    train, test = np.split(np.arange(ROWS), [ROWS * 7 // 10])
    rows, traffic = checked.rows.take(test), checked.traffic.take(test)
    models = {
        name: fit_model(checked.observations(train), ModelSettings(name))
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


def replay(_):
    log, rates = simulated()
    earned = defaultdict(list)

    def watch(rows, choices):
        for name, probabilities in choices.items():
            earned[name].append(((probabilities * rates[rows]).sum(), len(rows)))

    result = replay_log(log, RUNS, seed=0, watch=watch)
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


@needs_data
def public(data):
    lines = []
    for name, title, credit, columns in PUBLIC:
        result = adgrove.evaluate(data / "logs" / f"{name}.csv.gz", **columns)
        lifts = [lift_text(result.policies[m].lift_over_best_offer) for m in ("auto", "forest")]
        verdict = f"`{result.verdict}`"
        lines.append([title, credit, f"{result.rows:,}", verdict, result.best_offer, *lifts])
    print_table(["Log", "Credit", "Rows", "Verdict", "Best offer", "`auto`", "`forest`"], lines)
    command = [sys.executable, "-m", "adgrove", "evaluate", data / "logs/hillstrom.csv.gz"]
    command += ["--offer=segment", "--reward=visit", "--ignore=conversion", "--ignore=spend"]
    seconds = best_time(lambda: subprocess.run(command, capture_output=True, check=True), 1)
    print(f"`adgrove evaluate` on Hillstrom takes {seconds:.1f} s, start-up included.\n")


if __name__ == "__main__":
    run_sections(__doc__, public, auc, replay)

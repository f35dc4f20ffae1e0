"""Clicks earned from a simulated catalog beside the peers, and what a large catalog costs.

python benchmarks/catalogs.py [SECTION]...
"""

import time

import numpy as np
from catalog_peers import Adgrove, LightGbm, Thompson, VowpalWabbit
from catalog_tasks import KINDS, REQUESTS, make_task
from sections import print_table, run_sections

from adgrove import Policy

SEED = 20  # The defaults were chosen on other seeds.
PLAYERS = {
    "adgrove": (Adgrove, [None]),
    "LightGBM": (LightGbm, [(7, 0.3), (7, 1.0), (31, 0.3)]),
    "Vowpal Wabbit": (VowpalWabbit, ["-l 0.1", "-l 0.02 -q ua", "-l 0.1 -q ua"]),
    "Thompson": (Thompson, [20, 100]),
}


def play(player, setting, task, seed):
    """Return the clicks gained and the CPU seconds. Batches grow by an eighth, to 1,000 rows."""
    began_s, policy, picks, start = time.process_time(), player(task, setting, seed), [], 0
    while start < REQUESTS:
        rows = np.arange(start, min(REQUESTS, start + min(max(200, start // 8), 1000)))
        picks.append(policy.choose(rows))
        policy.learn(rows, picks[-1], task.clicks[rows, picks[-1]])
        start = rows[-1] + 1
    return task.gain(np.concatenate(picks)), time.process_time() - began_s


def gain(_):
    """Each peer is shown at the best of its settings for the task."""
    rows, ratios = [], []
    for kind in KINDS:
        task = make_task(kind, SEED)
        best = [
            max(play(own, s, task, SEED) for s in settings) for own, settings in PLAYERS.values()
        ]
        rows.append([kind, *(f"{clicks:,.0f} in {seconds:.1f} s" for clicks, seconds in best)])
        ratios.append([best[0][0] / clicks for clicks, _ in best[1:]])
    means = np.exp(np.log(ratios).mean(axis=0))
    rows.append(["adgrove's multiple, geometric mean", "", *(f"{mean:.2f}" for mean in means)])
    print_table(["Clicks gained over random", *PLAYERS], rows)


def cost(_):
    """The same 20,000 rows and 50 candidates, in ever larger catalogs."""
    task, rows = make_task("described", SEED), []
    contexts, products = task.contexts.head(20_000), task.products.to_dicts()
    shown, clicks = task.candidates[:20_000, 0], task.clicks[:20_000, 0]
    for count in (3_000, 3_000, 200_000, 1_000_000 - 1):  # The first run loads the kernels.
        names = [f"p{number}" for number in range(count)]
        attributes = {name: products[at % len(products)] for at, name in enumerate(names)}
        policy = Policy(names, attributes=attributes, seed=0, threads=1)
        rows.append([f"{count:,}", *_costs(policy, names, contexts, shown, clicks)])
    header = ["Offers", "`learn`, ms", "`choose_one`, µs", "Add and remove an offer, µs"]
    print_table(header, rows[1:])


def _costs(policy, names, contexts, shown, clicks):
    rng, visitors = np.random.default_rng(0), contexts.head(2_000).to_dicts()
    slates = [[names[at] for at in rng.choice(len(names), 50, replace=False)] for _ in visitors]

    def choose():
        for visitor, slate in zip(visitors, slates, strict=True):
            policy.choose_one(visitor, slate)

    def swap():
        for number in range(2_000):
            policy.add_offer(f"new {number}", {"price": 10.0})
            policy.remove_offer(f"new {number}")

    learning_s = _cpu_s(lambda: policy.learn(contexts, [names[at] for at in shown], clicks))
    choose()  # An offer's attributes are read when it is first a candidate.
    return f"{1e3 * learning_s:.0f}", *(
        f"{1e6 * _cpu_s(own) / 2_000:.0f}" for own in (choose, swap)
    )


def _cpu_s(work):
    began_s = time.process_time()
    work()
    return time.process_time() - began_s


if __name__ == "__main__":
    run_sections(__doc__, gain, cost)

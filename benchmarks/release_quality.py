"""How good `train` and `evaluate` are on simulated logs with known truth, beside an older release.

python benchmarks/release_quality.py [OLDER_SRC] [--seeds 1 2 3]
"""

import argparse
import json
import os
from pathlib import Path

import numpy as np
import polars as pl
from releases import python
from scipy.special import expit, logit, rel_entr
from sections import print_table

NEW_ROWS, ORDER_SIZE = 20_000, 40.0


def campaign(offers, variables, **settings):
    def draw(rows, rng):
        from adgrove.simulation.campaign import Campaign

        truth = Campaign(offers, variables, seed=int(rng.integers(2**31)), **settings)
        return (visitors := truth.visitors(rows, rng)), truth.rates(visitors)

    return draw


def linear(rows, rng):
    numbers = rng.normal(size=(rows, 40))
    weights = rng.normal(0, 0.1, (40, 1)) + rng.normal(0, 0.06, (40, 3))
    return pl.DataFrame(numbers), expit(logit(0.04) + numbers @ weights)


def waves(rows, rng):
    numbers = rng.normal(size=(rows, 12))
    shapes = np.sin(numbers[:, :5] @ rng.normal(0, 0.6, (5, 8)) + rng.uniform(0, 6, 8))
    return pl.DataFrame(numbers), expit(logit(0.05) + shapes @ rng.normal(0, 0.3, (8, 5)))


def categories(rows, rng):
    columns, margins = {}, logit(0.008)
    for count in (3, 10, 50, 300, 2_000):
        shares = 1 / np.arange(1, count + 1)
        codes = rng.choice(count, rows, p=shares / shares.sum())
        columns[f"of_{count}"] = pl.Series([f"v{code}" for code in range(count)]).gather(codes)
        margins += (rng.normal(0, 0.35, (count, 1)) + rng.normal(0, 0.2, (count, 3)))[codes]
    return pl.DataFrame(columns), expit(margins)


LOGS = {  # Rows, what draws contexts and true rates, and whether a reward is an order's amount.
    "Campaign, 200,000 x 105": (200_000, campaign(4, 105), False),
    "Campaign, 12 offers, 10% clicks": (80_000, campaign(12, 30, click_rate=0.1), False),
    "Campaign, 10,000 rows": (10_000, campaign(3, 30, click_rate=0.08), False),
    "No tastes": (100_000, campaign(4, 50, personal=0, gap=0.2), False),
    "40 numbers, linear": (100_000, linear, False),
    "12 numbers, waves": (120_000, waves, False),
    "Categories, 1% clicks": (300_000, categories, False),
    "Amounts": (100_000, campaign(4, 20, click_rate=0.05), True),
}


def judge(name, seed, with_verdict=True):
    """Return the excess log loss, AUC and true value of a trained policy, and the verdict."""
    import adgrove

    (rows, draw, has_amounts), rng = LOGS[name], np.random.default_rng(seed)
    contexts, rates = draw(rows + NEW_ROWS, rng)
    shown = rng.integers(rates.shape[1], size=rows)
    rewards = (rng.random(rows) < rates[np.arange(rows), shown]).astype(float)
    rewards *= rng.gamma(2, ORDER_SIZE / 2, rows) if has_amounts else 1
    offers = pl.Series([f"o{offer:02}" for offer in range(rates.shape[1])])
    log = contexts[:rows].with_columns(offer=offers.gather(shown), reward=rewards)
    policy, rates = adgrove.train(log, reward="reward", seed=seed), rates[rows:]
    found = policy.predict(contexts[rows:])[:, np.argsort(policy.offers)]
    value = rates[np.arange(NEW_ROWS), found.argmax(axis=1)].mean() / rates.max(axis=1).mean()
    found = np.clip(found / (ORDER_SIZE if has_amounts else 1), 1e-3, 1 - 1e-3)
    excess = np.mean(rel_entr(rates, found) + rel_entr(1 - rates, 1 - found))
    ranked = rates.ravel()[np.argsort(found.ravel())]
    auc = ranked @ (np.cumsum(1 - ranked) - (1 - ranked) / 2) / ranked.sum() / (1 - ranked).sum()
    verdict = adgrove.evaluate(log, reward="reward", seed=seed).verdict if with_verdict else None
    return 1000 * excess, auc, value, verdict


def cells_of(source, name, seeds):
    script = f"print(json.dumps([release_quality.judge({name!r}, seed) for seed in {seeds}]))"
    env = os.environ | {"PYTHONPATH": str(source)}
    printed = python(
        Path(__file__).parent, "-c", f"import json, release_quality; {script}", env=env
    )
    *figures, verdicts = zip(*json.loads(printed), strict=True)
    excess, auc, value = np.mean(figures, axis=1)
    return [f"{excess:.3f}", f"{auc:.4f}", f"{value:.2%}", ", ".join(sorted(set(verdicts)))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("older", nargs="?", type=Path, help="The `src` folder of another release.")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    options = parser.parse_args()
    sources = {"Now": Path(__file__).resolve().parents[1] / "src"}
    sources |= {"Older": options.older.resolve()} if options.older else {}
    rows = (
        [name, release, *cells_of(source, name, options.seeds)]
        for name in LOGS
        for release, source in sources.items()
    )
    header = ["Log", "Release", "Excess log loss x 1,000", "AUC", "Share of the best value"]
    print_table([*header, "Verdicts"], rows)


if __name__ == "__main__":
    main()

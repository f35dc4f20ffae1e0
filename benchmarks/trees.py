"""Trees and policies beside their peers, in one run. All data is simulated.

python benchmarks/trees.py [SECTION]... [--lleaves PYTHON]

PYTHON is the interpreter of an environment with lleaves (see trees_peer.py), which is otherwise
left out. Comparisons are of CPU time, on one thread, through public calls.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import lightgbm
import numpy as np
import polars as pl
import xgboost
from scipy import sparse
from scipy.special import expit
from sections import best_time, print_table, run_sections
from sklearn.metrics import roc_auc_score

from adgrove import BoostedClassifier, ForestRegressor, Policy
from adgrove.simulation.campaign import Campaign
from adgrove.trees.scoring import Scorer

ROWS, TEST_ROWS, SINGLE_ROWS, LEAF_ROWS, TREES, BINS = 130_000, 30_000, 1000, 50, 100, 64
KINDS, SEEDS = ("sparse", "dense"), (11, 12, 13)
FITTERS = (
    "XGBoost, 64 bins",
    "adgrove, 64 bins",
    "The same, with sampled misses",
    "adgrove, 255 bins",
)
AUC_SLACK = 0.002  # The peer's AUC counts as reached within this.

cpu_time = partial(best_time, clock=time.process_time)


class Table(NamedTuple):
    X: Any
    y: np.ndarray
    new_X: Any
    new_rates: np.ndarray

    def auc(self, scores):
        """Return the AUC that new rows would give on average, which their true rates tell."""
        weights = np.append(self.new_rates, 1 - self.new_rates)
        labels = np.arange(len(weights)) < len(scores)
        return roc_auc_score(labels, np.tile(scores, 2), sample_weight=weights)


@cache
def table(kind, seed=SEEDS[0]):
    """Make rows with about 3.5% clicks: 330 skewed flags and 10 numbers, or 30 numbers."""
    rng, size = np.random.default_rng(seed), ROWS + TEST_ROWS
    X = rng.standard_normal((size, 10 if kind == "sparse" else 30), np.float32)
    if kind == "sparse":
        flags = rng.random((size, 330), np.float32) < 0.5 / np.arange(1, 331) ** 0.7
        flags = sparse.csr_matrix(flags).astype(np.float32)
        first, second, third = flags[:, :3].toarray().T
        margins = flags @ (rng.normal(0, 0.5, 330) * (rng.random(330) < 0.2)) + 0.8 * first * third
        margins += X[:, 0] * (second - 0.5) + 0.4 * np.sin(2 * X[:, 1])
        X = sparse.hstack([sparse.csr_matrix(X), flags], "csr")
    else:
        margins = 0.6 * X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 3:9].sum(axis=1) / 4
    rates = expit(margins + np.log(0.038 / np.exp(margins).mean()))
    return Table(X[:ROWS], (rng.random(ROWS) < rates[:ROWS]).astype(int), X[ROWS:], rates[ROWS:])


def fit_time(model, data, repeats=2):
    model.fit(data.X[:2000], data.y[:2000])  # Loads compiled code.
    return cpu_time(lambda: model.fit(data.X, data.y), repeats)


def drawn_share(data):
    columns = data.X.shape[1]
    return (int(columns**0.5) + 0.01) / columns


def forest(_):
    def measure(data):
        ours = partial(ForestRegressor, TREES, min_samples_leaf=LEAF_ROWS, random_state=0)
        theirs = xgboost.XGBRFRegressor(
            n_estimators=TREES,
            max_depth=0,
            min_child_weight=LEAF_ROWS,
            subsample=0.632,
            colsample_bynode=drawn_share(data),
            max_bin=BINS,
            n_jobs=1,
        )
        models = [theirs, ours(max_bins=BINS), ours(max_bins=BINS, misses_per_click=8), ours()]
        return [(fit_time(model, data, 1), data.auc(model.predict(data.new_X))) for model in models]

    rows = []
    for kind in KINDS:
        means = np.mean([measure(table(kind, seed)) for seed in SEEDS], axis=0)
        for name, (taken, auc) in zip(FITTERS, means, strict=True):
            rows.append([kind, name, f"{taken:.2f}", f"{means[0, 0] / taken:.1f}x", f"{auc:.4f}"])
    print_table(["Columns", f"Forest of {TREES} trees", "Seconds", "Lead", "AUC"], rows)


def boosting(_):
    settings = {"max_depth": 6, "learning_rate": 0.1, "n_jobs": 1, "random_state": 0}
    ours = partial(BoostedClassifier, **settings)
    theirs, coarse = (
        partial(xgboost.XGBClassifier, max_bin=BINS, **settings),
        partial(ours, max_bins=BINS),
    )
    makers = [theirs, coarse, partial(coarse, misses_per_click=8), ours]

    def measure(data):
        """Time TREES trees, and then the fewest tens of trees that reach the peer's AUC."""
        goal = None
        for make in makers:
            taken = fit_time(model := make(n_estimators=TREES), data, 1)
            aucs = [data.auc(margins) for margins in staged_margins(model, data.new_X)]
            goal = goal or aucs[-1] - AUC_SLACK
            needed = next((10 * (at + 1) for at, auc in enumerate(aucs) if auc >= goal), None)
            to_goal = fit_time(make(n_estimators=needed), data, 1) if needed else np.nan
            yield taken, aucs[-1], to_goal

    rows = []
    for kind in KINDS:
        means = np.mean([list(measure(table(kind, seed))) for seed in SEEDS], axis=0)
        for name, own in zip(FITTERS, means, strict=True):
            (taken, auc, to_goal), (lead, _, lead_to_goal) = own, means[0] / own
            reached = (
                [f"{to_goal:.2f}", f"{lead_to_goal:.1f}x"]
                if to_goal > 0
                else ["Not on every seed", ""]
            )
            rows.append([kind, name, f"{taken:.2f}", f"{lead:.1f}x", f"{auc:.4f}", *reached])
    header = [f"{TREES} trees, s", "Lead", "AUC", "To XGBoost's AUC, s", "Lead"]
    print_table(["Columns", "Boosting", *header], rows)


def staged_margins(model, X):
    """Yield the scores of the first 10 trees, the first 20, and so on."""
    for trees in range(10, TREES + 1, 10):
        if isinstance(model, BoostedClassifier):
            scorer = Scorer(model.ensemble_.first_trees(trees))
            yield scorer.score(model._layout.encode(X))[:, 0]
        else:
            yield model.predict(X, output_margin=True, iteration_range=(0, trees))


def threads(_):
    rows = []
    for kind in KINDS:
        X, y, *_ = table(kind)
        models = [
            ForestRegressor(TREES, min_samples_leaf=LEAF_ROWS, n_jobs=jobs) for jobs in (1, 2)
        ]
        ForestRegressor(1).fit(X[:100], y[:100])
        one, two = (best_time(partial(model.fit, X, y), 2) for model in models)
        rows.append([kind, f"{one:.2f}", f"{two:.2f}", f"{one / two:.2f}x"])
    print_table(["Columns", f"{TREES} trees on one thread, s", "On two, s", "Gain"], rows)


def growth(_):
    rows = []
    for kind in KINDS:
        X, y, *_ = table(kind)
        stack = sparse.vstack if kind == "sparse" else np.vstack
        large = stack([X] * 10), np.random.default_rng(0).permutation(np.tile(y, 10))
        small = X, large[1][: len(y)]  # Shuffled clicks, so that the copies of a row differ.
        for model in (ForestRegressor(10, min_samples_leaf=LEAF_ROWS), BoostedClassifier(30)):
            model.fit(X[:2000], y[:2000])  # Loads compiled code.
            usual, tenfold = (cpu_time(partial(model.fit, *data), 1) for data in (small, large))
            rows.append([kind, type(model).__name__, f"{tenfold / usual:.1f}x"])
    print_table(["Columns", "Model", "Time for ten times the rows"], rows)


def scoring(_):
    header = ["Columns", "Call", "adgrove, µs a row", "LightGBM", "Lead", "lleaves", "Lead"]
    print_table(header, scoring_rows())


def scoring_rows():
    for kind in KINDS:
        data = table(kind)
        batch = data.new_X[:10_000]
        dense = batch.toarray() if kind == "sparse" else batch
        batches = [[batch], [dense]] if kind == "sparse" else [[dense]]
        singles = [[dense[at : at + 1] for at in range(SINGLE_ROWS)]]

        def train(trees, data=data, **settings):
            learned = lightgbm.Dataset(data.X, data.y)
            return lightgbm.train({"verbose": -1, "num_threads": 1, **settings}, learned, trees)

        ours = BoostedClassifier(200, max_depth=6).fit(data.X, data.y)
        limits = {"min_data_in_leaf": 1, "min_sum_hessian_in_leaf": 1, "lambda_l2": 1}
        theirs = train(200, objective="binary", max_depth=6, num_leaves=64, **limits)
        one, many = lleaves_times(theirs, dense)
        yield [kind, "`predict_proba`, one row", *race(ours.predict_proba, theirs, singles, one)]
        yield [kind, "`predict_proba`, batch", *race(ours.predict_proba, theirs, batches, many)]

        ours = ForestRegressor(50, min_samples_leaf=LEAF_ROWS).fit(data.X, data.y)
        bagging = {"boosting": "rf", "bagging_fraction": 0.632, "bagging_freq": 1}
        limits = {"num_leaves": 4096, "min_data_in_leaf": LEAF_ROWS}
        theirs = train(50, feature_fraction_bynode=drawn_share(data), **bagging, **limits)
        yield [kind, "Forest's `predict`, batch", *race(ours.predict, theirs, batches)]


def race(predict, booster, forms, lleaves=None):
    """Time each side on its fastest form of the same rows. A form is a list of matrices."""

    def seconds_a_row(call, parts, repeats):
        taken = cpu_time(lambda: list(map(call, parts)), repeats)
        return taken / sum(part.shape[0] for part in parts)

    we = min(seconds_a_row(predict, parts, 5) for parts in forms)
    they = min(seconds_a_row(partial(booster.predict, num_threads=1), parts, 3) for parts in forms)
    cells = [f"{we * 1e6:.2f}"]
    for peer in (they, lleaves):
        cells += [f"{peer * 1e6:.2f}", f"{peer / we:.1f}x"] if peer else ["", ""]
    return cells


def lleaves_times(booster, rows):
    if not OPTIONS.lleaves:
        return None, None
    with tempfile.TemporaryDirectory() as folder:
        booster.save_model(model := Path(folder, "model.txt"))
        np.save(saved := Path(folder, "rows.npy"), rows)
        script = Path(__file__).with_name("trees_peer.py")
        printed = subprocess.check_output([OPTIONS.lleaves, script, model, saved, str(SINGLE_ROWS)])
    return map(float, printed.split())


def choosing(_):
    campaign = Campaign(offers=4, variables=70)
    log = campaign.log(200_000)
    contexts = log.drop("offer", "click")
    policy = Policy(campaign.offer_names)
    policy.learn(contexts, log["offer"], log["click"])
    texts = contexts.select(pl.selectors.string())
    codes = {c.name: {value: code for code, value in enumerate(c.unique())} for c in texts}
    X = contexts.with_columns(pl.col(name).replace_strict(own) for name, own in codes.items())
    models = []
    for offer in campaign.offer_names:
        own = log["offer"] == offer
        data = lightgbm.Dataset(X.filter(own).to_numpy(), log["click"].filter(own).to_numpy())
        models.append(lightgbm.train({"objective": "binary", "verbose": -1}, data))
    names = contexts.columns
    coded = [(names.index(name), own) for name, own in codes.items()]

    def with_lightgbm(context):
        values = list(map(context.get, names))
        for place, own in coded:
            values[place] = own.get(values[place])
        row = np.array([values], float)
        return np.argmax([model.predict(row, num_threads=1)[0] for model in models])

    visitors = campaign.visitors(2000, np.random.default_rng(1)).to_dicts()
    we, they = (
        best_time(lambda: list(map(choose, visitors)), 3) / len(visitors)  # noqa: B023
        for choose in (policy.choose_one, with_lightgbm)
    )
    print_table(
        ["`choose_one`, µs", "Four LightGBM models, µs", "Lead"],
        [[f"{we * 1e6:.1f}", f"{they * 1e6:.0f}", f"{they / we:.1f}x"]],
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--lleaves")
    OPTIONS, sys.argv[1:] = parser.parse_known_args()
    run_sections(__doc__, forest, boosting, threads, growth, scoring, choosing)

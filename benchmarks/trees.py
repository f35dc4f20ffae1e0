"""Trees and policies beside their peers, in one run. All data is simulated.

python benchmarks/trees.py [SECTION]...
"""

from functools import cache, partial

import lightgbm
import numpy as np
import polars as pl
import xgboost
from scipy import sparse
from scipy.special import expit
from sections import best_time, print_table, run_sections
from sklearn.ensemble import RandomForestRegressor
from sklearn.metrics import roc_auc_score

from adgrove import BoostedClassifier, ForestRegressor, Policy
from adgrove.simulation.campaign import Campaign
from adgrove.trees.ensemble import Ensemble
from adgrove.trees.matrices import MatrixLayout
from adgrove.trees.scoring import Scorer

ROWS, TEST_ROWS, LEAF_ROWS, TREES = 140_000, 60_000, 50, 50


@cache
def table(kind):
    """Return training and test data with 3% clicks: 800 sparse columns, or 30 dense ones."""
    rng = np.random.default_rng(0)
    if kind == "sparse":
        log = Campaign(offers=1, variables=800).log(ROWS + TEST_ROWS)
        columns = log.drop("offer", "click").with_columns(pl.selectors.string().rank("dense"))
        X, y = sparse.csr_matrix(columns.to_numpy().astype(np.float32)), log["click"].to_numpy()
    else:
        X = rng.normal(size=(ROWS + TEST_ROWS, 30)).astype(np.float32)
        margins = 0.6 * X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 3:9].sum(axis=1) / 4 - 4.1
        y = rng.random(len(X)) < expit(margins)
    return X[:ROWS], y[:ROWS].astype(int), X[ROWS:], y[ROWS:].astype(int)


def fit_row(name, model, kind, ours=None):
    X, y, test_X, test_y = table(kind)
    model.fit(X[:2000], y[:2000])  # Loads compiled code.
    X = X.tocsc() if name == "scikit-learn" and kind == "sparse" else X
    taken = best_time(lambda: model.fit(X, y), 1) / model.n_estimators
    is_classifier = hasattr(model, "classes_")
    scores = model.predict_proba(test_X)[:, 1] if is_classifier else model.predict(test_X)
    ratio = f"{taken / float(ours[2]) * 1e3:.1f}x" if ours else ""
    return [kind, name, f"{taken * 1e3:.2f}", ratio, f"{roc_auc_score(test_y, scores):.3f}"]


def drawn_share(kind):
    columns = table(kind)[0].shape[1]
    return (int(columns**0.5) + 0.01) / columns


def forest(_):
    rows = []
    for kind in ("sparse", "dense"):
        settings = {"min_samples_leaf": LEAF_ROWS, "max_features": "sqrt", "random_state": 0}
        rows.append(ours := fit_row("adgrove", ForestRegressor(TREES, **settings), kind))
        theirs = xgboost.XGBRFRegressor(
            n_estimators=TREES,
            max_depth=0,
            min_child_weight=LEAF_ROWS,
            subsample=0.632,
            colsample_bynode=drawn_share(kind),
            n_jobs=1,
        )
        rows.append(fit_row("XGBoost", theirs, kind, ours))
        rows.append(fit_row("scikit-learn", RandomForestRegressor(TREES, **settings), kind, ours))
    print_table(["Columns", "Forest", "ms a tree", "adgrove's lead", "AUC"], rows)


def boosting(_):
    rows = []
    settings = {"n_estimators": 100, "max_depth": 6, "learning_rate": 0.1, "n_jobs": 1}
    for kind in ("sparse", "dense"):
        rows.append(ours := fit_row("adgrove", BoostedClassifier(**settings), kind))
        rows.append(fit_row("XGBoost", xgboost.XGBClassifier(**settings), kind, ours))
    print_table(["Columns", "Boosting", "ms a tree", "adgrove's lead", "AUC"], rows)


def threads(_):
    rows = []
    for kind in ("sparse", "dense"):
        X, y, *_ = table(kind)
        models = [ForestRegressor(255, min_samples_leaf=LEAF_ROWS, n_jobs=jobs) for jobs in (1, 2)]
        ForestRegressor(1).fit(X[:100], y[:100])
        one, two = (best_time(partial(model.fit, X, y), 2) for model in models)
        rows.append([kind, f"{one:.2f}", f"{two:.2f}", f"{one / two:.2f}x"])
    print_table(["Columns", "255 trees on one thread, s", "On two, s", "Gain"], rows)


def growth(_):
    rows = []
    for kind in ("sparse", "dense"):
        X, y, *_ = table(kind)
        stack = sparse.vstack if kind == "sparse" else np.vstack
        large = stack([X] * 10), np.random.default_rng(0).permutation(np.tile(y, 10))
        small = X, large[1][: len(y)]  # Shuffled clicks, so that the copies of a row differ.
        for model in (ForestRegressor(10, min_samples_leaf=LEAF_ROWS), BoostedClassifier(30)):
            usual, tenfold = (best_time(partial(model.fit, *data), 2) for data in (small, large))
            rows.append([kind, type(model).__name__, f"{tenfold / usual:.1f}x"])
    print_table(["Columns", "Model", "Time for ten times the rows"], rows)


def scoring(_):
    print_table(
        ["Columns", "Rows", "adgrove, µs a row", "LightGBM", "Lead"],
        [row for kind in ("sparse", "dense") for row in scoring_rows(kind)],
    )


def scoring_rows(kind):
    """Each side scores four separate copies of its own forest of 255 trees."""
    X, y, test_X, _ = table(kind)
    ours = ForestRegressor(255, min_samples_leaf=LEAF_ROWS, n_jobs=-1).fit(X, y)
    scorer, layout = Scorer(Ensemble.join([ours.ensemble_] * 4)), MatrixLayout.fit(X)
    settings = {"boosting": "rf", "bagging_fraction": 0.632, "bagging_freq": 1, "verbose": -1}
    settings |= {"num_leaves": 4096, "min_data_in_leaf": LEAF_ROWS, "max_bin": 255}
    settings["feature_fraction_bynode"] = drawn_share(kind)
    text = lightgbm.train(settings, lightgbm.Dataset(X, y), 255).model_to_string()
    theirs = [lightgbm.Booster(model_str=text) for _ in range(4)]
    batch = test_X[:4096]
    forms = [batch, batch.toarray()] if kind == "sparse" else [batch]
    rows = layout.encode(batch)
    singles = [rows.take([at]) for at in range(300)]

    def their_time(parts):
        return best_time(lambda: [m.predict(p, num_threads=1) for p in parts for m in theirs], 2)

    for label, count, our_work, their_forms in [
        (
            "one",
            300,
            lambda: [scorer.score(row) for row in singles],
            [[forms[-1][at : at + 1] for at in range(300)]],
        ),
        ("4,096", 4096, lambda: scorer.score(layout.encode(batch)), [[form] for form in forms]),
    ]:
        we, they = best_time(our_work, 3) / count, min(map(their_time, their_forms)) / count
        yield [kind, label, f"{we * 1e6:.1f}", f"{they * 1e6:.0f}", f"{they / we:.1f}x"]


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
    run_sections(__doc__, forest, boosting, threads, growth, scoring, choosing)

"""Imported models against their own library's fastest predict call, on simulated visitors.

Everything runs on one thread. The library gets a ready float32 array with a row for each visitor
and offer, and only predicts. adgrove starts from a dict or a frame, with categories as text, and
for one decision it also draws the offer.
"""

import time

import lightgbm
import numpy as np
import polars as pl
import xgboost
from sections import best_time, print_table, run_sections

import adgrove

NUMBERS = 20
TRAINING_ROWS = 20_000


def simulated(offers, categories):
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(TRAINING_ROWS, NUMBERS)).astype(np.float32)
    codes = rng.integers(0, [offers, 8, categories, categories], (TRAINING_ROWS, 4))
    margins = (numbers[:, :4] * rng.normal(size=(offers, 4))[codes[:, 0]]).sum(axis=1) / 2 - 2
    margins += numbers[:, 4] * numbers[:, 5] + rng.normal(size=categories)[codes[:, 1:]].sum(axis=1)
    numbers[rng.random(numbers.shape) < 0.05] = np.nan
    return np.hstack([codes, numbers], dtype=np.float32), rng.logistic(size=len(codes)) < margins


def fit_xgboost(table, clicks, trees, depth):
    kinds = ["c"] * 4 + ["q"] * NUMBERS
    data = xgboost.DMatrix(table, clicks, feature_types=kinds, enable_categorical=True, nthread=1)
    settings = {"objective": "binary:logistic", "max_depth": depth, "eta": 0.05, "nthread": 1}
    booster = xgboost.train(settings, data, trees)
    return booster, lambda rows: booster.inplace_predict(rows, validate_features=False)


def fit_lightgbm(table, clicks, trees, depth):
    settings = {"objective": "binary", "num_leaves": 2**depth, "learning_rate": 0.05}
    settings |= {"min_data_per_group": 20, "num_threads": 1, "verbose": -1}
    data = lightgbm.Dataset(table, clicks, categorical_feature=[0, 1, 2, 3])
    booster = lightgbm.train(settings, data, trees)
    return booster, lambda rows: booster.predict(rows, num_threads=1)


def compare(fit, trees, depth, offers, categories):
    table, clicks = simulated(offers, categories)
    booster, predict = fit(table, clicks, trees, depth)
    features = ["offer", "device", "city", "page", *(f"x{at}" for at in range(NUMBERS))]
    sizes = dict(zip(features, [offers, 8, categories, categories], strict=False))
    names = {name: [f"{name} {code}" for code in range(size)] for name, size in sizes.items()}
    start = time.perf_counter()
    policy = adgrove.import_model(booster, features=features, categories=names, threads=1)
    import_s = time.perf_counter() - start

    table = table[: min(max(30_000_000 // (trees * offers), 1024), TRAINING_ROWS)]
    frame = pl.DataFrame(table, features).drop("offer")
    frame = frame.with_columns(pl.format(f"{n} {{}}", pl.col(n).cast(int)) for n in features[1:4])
    pairs = np.repeat(table[:, None], offers, axis=1)
    pairs[:, :, 0] = np.arange(offers)
    rows, contexts = pairs.reshape(-1, len(features)), frame.head(200).to_dicts()
    gap = np.abs(policy.predict(frame).ravel() - predict(rows)).max()
    one = [
        best_time(lambda: [*map(policy.choose_one, contexts)], 4) / len(contexts),
        best_time(lambda: [*map(predict, pairs[: len(contexts)])], 4) / len(contexts),
    ]
    batch = [best_time(lambda: policy.predict(frame), 3), best_time(lambda: predict(rows), 2)]
    cells = [f"{trees} x {2**depth}", offers, f"{categories:,}"]
    for ours, theirs in (one, np.divide(batch, len(table))):
        cells += [f"{ours * 1e6:,.1f}", f"{theirs * 1e6:,.1f}", f"{theirs / ours:.1f}x"]
    return [*cells, f"{gap:.0e}", f"{import_s:.1f}"]


def report(cases):
    compare(fit_lightgbm, 2, 3, 2, 20)  # Loads the kernels.
    fits = {"XGBoost": fit_xgboost, "LightGBM": fit_lightgbm}
    header = ["Library", "Trees x leaves", "Offers", "Categories"]
    header += ["One decision, µs", "Library, µs", "Ratio", "Batch, µs a visitor", "Library, µs"]
    header += ["Ratio", "Largest gap", "Import, s"]
    print_table(header, ([name, *compare(fits[name], *case)] for case in cases for name in fits))


def small(_data):
    report([(30, 4, 3, 20), (100, 5, 10, 20)])


def large(_data):
    report([(500, 7, 10, 20)])


def wide(_data):
    """Splits on sets of many categories."""
    report([(300, 6, 10, 1000)])


def offers(_data):
    report([(100, 6, 200, 20)])


if __name__ == "__main__":
    run_sections(__doc__, small, large, wide, offers)

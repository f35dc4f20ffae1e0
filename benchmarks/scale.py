"""Training past memory and on Dask, beside XGBoost's external-memory mode. Clicks are simulated."""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from sections import measured, print_table, run_sections

VARIABLES, OFFERS, ROWS_IN_FILE = 400, list("abcd"), 100_000
FEW_TREES = 10


def visitors(seed):
    """Clicks depend on 27 of the variables, four of which each favor one offer."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((VARIABLES, ROWS_IN_FILE), np.float32)
    offers = rng.integers(len(OFFERS), size=ROWS_IN_FILE)
    shared = 0.5 * x[0] + 0.4 * (x[1] > 0.5) * x[2] + 0.1 * x[10:30].sum(axis=0)
    margins = shared + 0.5 * x[3 + offers, np.arange(ROWS_IN_FILE)] - 3.6
    clicks = rng.random(ROWS_IN_FILE) < 1 / (1 + np.exp(-margins))
    frame = pl.DataFrame({f"x{at}": column for at, column in enumerate(x)})
    return frame.with_columns(offer=pl.Series(OFFERS).gather(offers), reward=clicks.astype("i1"))


def write_log(folder, rows):
    folder.mkdir()
    for part in range(rows // ROWS_IN_FILE):
        visitors(part + 1).write_parquet(folder / f"{part}.parquet", compression="snappy")
    return folder


def auc_of(predict):
    """`predict` scores the visitors who were shown one offer."""
    from sklearn.metrics import roc_auc_score

    by_offer = visitors(0).partition_by("offer", as_dict=True).items()
    scores = np.concatenate([predict(offer, rows) for (offer,), rows in by_offer])
    return f"{roc_auc_score(pl.concat(rows['reward'] for _, rows in by_offer), scores):.4f}"


def trained(log, *options):
    from adgrove import Policy

    path = log.with_name("model")
    result = measured("-m", "adgrove", "train", log, "--seed", 0, "--output", path, *options)
    policy = Policy.load(path)
    return *result, auc_of(lambda offer, rows: policy.predict(rows)[:, OFFERS.index(offer)])


def xgboost_forests(log):
    """One forest for each offer, with leaves of the size that adgrove gives them."""
    import xgboost

    class Files(xgboost.DataIter):
        def __init__(self, offer):
            self.offer, self.rows, self.clicks = offer, {}, {}
            self.reset()
            super().__init__(cache_prefix=str(log.with_name("cache")))

        def reset(self):
            self.paths = iter(sorted(log.iterdir()))

        def next(self, give):
            if path := next(self.paths, None):
                rows = pl.scan_parquet(path).filter(offer=self.offer).collect()
                self.rows[path], self.clicks[path] = rows.height, rows["reward"].sum()
                give(data=rows[:, :VARIABLES].to_numpy(), label=rows["reward"].to_numpy())
            return path is not None

    for offer in OFFERS:
        matrix = xgboost.ExtMemQuantileDMatrix(files := Files(offer))
        rows, clicks = sum(files.rows.values()), sum(files.clicks.values())
        settings = {"num_parallel_tree": FEW_TREES, "subsample": 0.632, "eta": 1, "lambda": 0}
        settings |= {"colsample_bynode": VARIABLES**-0.5, "max_depth": 64}
        settings["min_child_weight"] = int(max((rows / clicks) ** 1.2, clicks**0.5))
        xgboost.train(settings, matrix, 1).save_model(log.with_name(f"{offer}.ubj"))


def xgboost_trained(log):
    import xgboost

    result = measured(__file__, "--peer", log)
    forests = {own: xgboost.Booster(model_file=log.with_name(f"{own}.ubj")) for own in OFFERS}
    return *result, auc_of(
        lambda own, rows: forests[own].inplace_predict(rows[:, :VARIABLES].to_numpy())
    )


def memory(_):
    table, first = [], {}
    for rows in (400_000, 4_000_000):
        with tempfile.TemporaryDirectory() as folder:
            log = write_log(Path(folder, "log"), rows)
            if not first:
                trained(log, "--model", "forest", "--trees", 1)  # Compiles the kernels.
            runs = {
                "adgrove, 180 trees an offer": trained(log, "--model", "forest"),
                f"adgrove, {FEW_TREES} trees": trained(
                    log, "--model", "forest", "--trees", FEW_TREES
                ),
                f"XGBoost, {FEW_TREES} trees": xgboost_trained(log),
            }
        for name, (seconds, peak, auc) in runs.items():
            growth = f"{seconds / first.setdefault(name, seconds):.1f}x"
            table.append([f"{rows:,}", name, f"{seconds:.0f} s", growth, f"{peak:,.0f} MiB", auc])
    print_table(["Rows", "Forest", "Time", "Growth", "Peak memory", "AUC"], table)


def cluster(_):
    from distributed import LocalCluster

    table, settings = [], {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(n_workers=os.cpu_count(), threads_per_worker=1, **settings) as workers,
    ):
        log = write_log(Path(folder, "log"), 400_000)
        places = {"Local": [], "Dask": ["--cluster", workers.scheduler_address]}
        for model in ("forest", "boosted"):
            for place, options in places.items():
                trained(log, "--model", model, "--trees", 1, *options)  # Loads the kernels.
                seconds, peak, auc = trained(log, "--model", model, *options)
                table.append([model, place, f"{seconds:.0f} s", f"{peak:,.0f} MiB", auc])
    print_table(["Model", "Where", "Time", "Command's peak memory", "AUC"], table)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--peer"]:
        xgboost_forests(Path(sys.argv[2]))
    else:
        run_sections(__doc__, memory, cluster)

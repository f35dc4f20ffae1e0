from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest


def visitors(rows, seed):
    rng = np.random.default_rng(seed)
    age, country = rng.normal(40, 12, rows), rng.choice(["FR", "DE", "NA"], rows)
    offer = rng.choice(["hats", "shoes", "caps"], rows)
    liked = np.where(offer == "hats", age > 45, (offer == "shoes") & (country == "FR"))
    return pl.DataFrame(
        {
            "offer": offer,
            "reward": (rng.random(rows) < 0.05 + 0.3 * liked).astype(int),
            "age": age,
            "basket": pl.Series(np.where(rng.random(rows) < 0.2, np.nan, rng.lognormal(size=rows))),
            "orders": rng.poisson(1, rows),
            "country": country,
            "member": rng.random(rows) < 0.3,
            "seen": [
                datetime(2025, 3, 1) + timedelta(hours=int(h)) for h in rng.integers(0, 200, rows)
            ],
            "session": [f"s{seed}-{row}" for row in range(rows)],
        }
    )


@pytest.fixture(scope="session")
def log():
    """Simulated clicks: older visitors like hats, and those in France like shoes."""
    return visitors(9_000, 0)


@pytest.fixture(scope="session")
def fresh():
    return visitors(20_000, 1)


@pytest.fixture(scope="session")
def logs(log, tmp_path_factory):
    """The log as a folder of files."""
    folder = tmp_path_factory.mktemp("logs")
    first, second, third = log.iter_slices(3_000)
    first.write_parquet(folder / "1.parquet")
    second.write_csv(folder / "2.csv")
    third.write_parquet(folder / "3.parquet")
    return folder


@pytest.fixture
def auc(fresh):
    from sklearn.metrics import roc_auc_score

    def on_fresh_visitors(policy):
        shown = [policy.offers.index(offer) for offer in fresh["offer"]]
        return roc_auc_score(fresh["reward"], policy.predict(fresh)[np.arange(len(shown)), shown])

    return on_fresh_visitors

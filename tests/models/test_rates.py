import numpy as np
import polars as pl
import pytest

from adgrove import Policy


@pytest.mark.parametrize("has_context", [False, True])
def test_a_small_offer_is_not_pulled_toward_a_large_one(has_context):
    rng, count = np.random.default_rng(0), 4000
    is_sofa = rng.random(count) < 0.9
    contexts = pl.DataFrame({"x": rng.normal(size=count)}) if has_context else [{}] * count
    amounts = np.where(is_sofa, 400 * (rng.random(count) < 0.05), 10 * (rng.random(count) < 0.2))
    policy = Policy(["sofa", "magnet"], seed=0, threads=1)
    policy.learn(contexts, np.where(is_sofa, "sofa", "magnet").tolist(), amounts)
    assert policy.predict(contexts[:200]).mean(axis=0) == pytest.approx([20, 2], rel=0.25)

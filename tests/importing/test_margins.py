import numpy as np
import pytest
import xgboost
from scipy import sparse

from adgrove.features import Rows
from adgrove.importing.margins import margin_ensemble
from adgrove.trees.scoring import Scorer


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("base", [None, 0.0])
@pytest.mark.parametrize("objective", ["binary:logistic", "reg:squarederror"])
def test_margins_on_encoded_rows_are_xgboosts(is_sparse, base, objective):
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(800, 3)).round(1).astype(np.float32)
    numbers[rng.random(numbers.shape) < 0.2] = np.nan
    flags = sparse.csr_array(rng.random((800, 5)) < 0.3)
    rows = Rows(numbers, flags.indptr.astype(int), flags.indices, np.arange(3, 8), np.arange(3))
    table = np.hstack([numbers, np.where(flags.toarray(), 1, np.nan if is_sparse else 0)])
    clicks = rng.random(800) < 0.2 + 0.3 * (numbers[:, 0] > 0) + 0.3 * flags.toarray()[:, 1]
    given = np.zeros(800) if base is None else rng.normal(size=800)
    data = xgboost.DMatrix(table, clicks, base_margin=None if base is None else given)
    booster = xgboost.train({"objective": objective, "nthread": 1}, data, 20)

    ensemble = margin_ensemble(booster, 3, 5, sparse=is_sparse, base=base)

    ensemble.check()
    expected = booster.predict(data, output_margin=True) - given
    np.testing.assert_allclose(Scorer(ensemble).score(rows)[:, 0], expected, atol=3e-6)

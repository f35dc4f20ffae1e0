import tracemalloc

import numpy as np
from sklearn.decomposition import PCA

from adgrove.models.basis import _principal_axes


def test_the_axes_of_a_wide_table_are_scikit_learns_and_take_little_memory():
    table = np.random.default_rng(0).normal(size=(40, 3_000))
    table -= table.mean(axis=0)
    tracemalloc.start()
    variances, axes = _principal_axes(table, 5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    theirs = PCA(5, svd_solver="full").fit(table)
    np.testing.assert_allclose(variances, theirs.explained_variance_ * 39 / 40)
    np.testing.assert_allclose(np.abs(theirs.components_ @ axes), np.eye(5), atol=1e-8)
    assert peak < table.nbytes

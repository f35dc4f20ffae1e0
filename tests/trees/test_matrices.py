import numpy as np
import pytest
from scipy import sparse

from adgrove.trees.matrices import MatrixLayout


def plain_cuts(sizes):
    levels = np.unique(sizes)
    if len(levels) > 16:
        levels = np.unique(np.sort(sizes)[np.arange(16) * len(sizes) // 16])
    return [(float(a) + float(b)) / 2 for a, b in zip([0, *levels], levels, strict=False)]


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_array])
def test_rare_values_become_steps_outward_from_zero(form):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(4000, 40)) * rng.choice([1, 3, 1000], 40)
    values = (values.round() * (rng.random(values.shape) < rng.uniform(0, 0.018, 40))).astype("f4")
    values[:, 3], values[:, 7] = rng.random(4000) < 0.5, rng.random(4000)
    layout = MatrixLayout.fit(form(values))
    assert np.flatnonzero(layout.is_number).tolist() == [7]
    for at, (own, cuts) in enumerate(
        zip(values.T, np.split(layout.cuts, layout.cut_starts[1:-1]), strict=True)
    ):
        steps = [-cut for cut in plain_cuts(-own[own < 0])] + plain_cuts(own[own > 0])
        assert cuts.tolist() == ([] if at == 7 else steps or [0.5])
    np.testing.assert_array_equal(layout.encode(form(values)).numbers, values[:, [7]])


def test_an_entry_stored_twice_counts_as_its_sum():
    twice = sparse.csr_array(([2.0, 4.0], [0, 0], [0] + [2] * 100), shape=(100, 1))
    assert MatrixLayout.fit(twice).cuts.tolist() == [3]
    assert twice.data.tolist() == [2, 4]

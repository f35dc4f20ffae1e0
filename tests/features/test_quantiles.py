import numpy as np

from adgrove.features.quantiles import fit_edges, to_bins


def test_only_a_table_far_wider_than_long_gets_few_bins_which_stay_even():
    numbers = np.random.default_rng(0).normal(size=(200, 1_200)).astype(np.float32)
    numbers[:, 1] = np.arange(200) == 7
    bins = to_bins(numbers, fit_edges(numbers))
    sizes = np.bincount(bins[:, 0])
    assert (len(sizes), sizes.max()) == (16, 13)
    assert np.bincount(bins[:, 1]).tolist() == [199, 1]
    assert np.isfinite(fit_edges(numbers[:, :500])[0]).sum() == 199

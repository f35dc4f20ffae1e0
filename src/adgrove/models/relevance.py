"""How much each column seems to matter, so that the smooth model can attend to those that do."""

import math

import numpy as np
from scipy import sparse

from adgrove.models.observations import Observations
from adgrove.runtime.arrays import Floats, Ints

_MOST_GAIN = 3.0
_FEWEST_ROWS = 6
_FEW_COLUMNS = 20


def column_sizes(
    data: Observations, levels: Floats, flags: sparse.csr_array, variances: Floats
) -> Floats:
    """Return a scale for each number and then each flag, which is 1 where it shows no effect.

    `levels` are the numbers on their common scale, and `variances` are those of all columns. The
    evidence is a column's squared correlation with the reward within each offer, summed over the
    offers, beyond what chance would give among so many columns.
    """
    counts = np.bincount(data.offers, minlength=data.offer_count)
    inverse_counts = 1 / np.maximum(counts, 1)
    means = np.bincount(data.offers, data.rewards, len(counts)) * inverse_counts
    errors = (data.rewards - means[data.offers]) / math.sqrt(data.variance)
    noise = np.bincount(data.offers, errors**2, len(counts)) * inverse_counts
    places, shape = (data.offers, np.arange(len(data))), (len(counts), len(data))
    members = sparse.csr_array(((counts >= _FEWEST_ROWS)[data.offers].astype("f4"), places), shape)
    weighted = members.multiply(errors.astype("f4")).tocsr()

    def evidence(moments: Floats, sums: Floats, squares: Floats, offers: Ints) -> Floats:
        scatter = np.maximum(squares - sums**2 * inverse_counts[offers], 0)
        return np.asarray(moments**2 / (scatter * noise[offers] + 2))

    everyone = np.arange(len(counts))[:, None]
    of_numbers = evidence(weighted @ levels, members @ levels, members @ levels**2, everyone)
    seen = (members @ flags).tocoo()
    moments = (weighted @ flags)[seen.row, seen.col] if seen.nnz else seen.data
    of_flags = evidence(moments, seen.data, seen.data, seen.row)
    total = np.append(of_numbers.sum(axis=0), np.bincount(seen.col, of_flags, flags.shape[1]))
    offers = max(int((counts >= _FEWEST_ROWS).sum()), 1)
    chance = offers + 2 * math.sqrt(offers) * math.log(max(len(total) / _FEW_COLUMNS, 1))
    excess = np.maximum(total - chance, 0)
    usual = excess @ variances / (variances.sum() or 1)
    return np.asarray(np.sqrt(1 + _MOST_GAIN * excess / (usual + offers)))

import numpy as np
import polars as pl
import pytest

from adgrove.features import Schema
from adgrove.models import Observations
from adgrove.models.basis import fit_basis, levels_of
from adgrove.models.describing import Describer, describe_rows


@pytest.mark.parametrize("width", [3, 37, 160])
def test_a_description_is_the_components_and_the_mixed_bumps(width):
    rng = np.random.default_rng(0)
    contexts = pl.DataFrame(rng.normal(size=(900, 7))).hstack(
        [pl.Series(f"page_{page}", rng.random(900) < 0.2) for page in range(40)]
    )
    rows = Schema.fit(contexts).encode(contexts)
    basis = fit_basis(Observations(rows, np.zeros(900, int), rng.random(900), 1), width, 0)
    numbers, flags = levels_of(basis.knots, basis.levels, rows.numbers), rows.flag_matrix()
    projection = basis.projection.astype(float)
    points = numbers @ projection[:7] + flags @ projection[basis.flag_slots] - basis.center
    distances = ((points[:, :, None] - basis.landmarks) ** 2).sum(axis=1)
    bumps = np.exp(-distances) @ basis.mixing - basis.bump_center
    found = describe_rows(Describer.of(basis), rows.numbers, rows.starts, rows.flags)
    np.testing.assert_allclose(found, np.column_stack([np.ones(900), points, bumps]), atol=2e-5)

import numpy as np
import pytest
from scipy.optimize import brentq

from adgrove.budgets.pacing.planner import solve_shades


def places_among(top, scores):
    """Share `top` places in proportion to the scores, with at most one for each."""
    if len(scores) <= top:
        return np.ones(len(scores))
    scale = brentq(lambda scale: np.minimum(scale * scores, 1).sum() - top, 0, 1 / scores.min())
    return np.minimum(scale * scores, 1)


@pytest.mark.parametrize("weights", [[0.8], [1, 1], [1, 0.6, 0.6, 0.1]])
@pytest.mark.parametrize("bidders", [1, 3, 30])
def test_planned_spend_shares_out_each_slot(weights, bidders):
    rng, weights = np.random.default_rng(bidders), np.array(weights, float)
    sharp, worth = rng.uniform(0.3, 1, bidders) ** 12, rng.uniform(1, 2, bidders)
    demand = (np.array([0, bidders]), np.arange(bidders, dtype=np.int32), worth)
    unlimited, unshaded = np.full(bidders, np.inf), np.zeros(bidders)
    spend = solve_shades(*demand, sharp, np.array([5.0]), weights, unlimited, unshaded, 1)
    drops = -np.diff(weights, append=0)
    shares = sum(drop * places_among(top, sharp) for top, drop in enumerate(drops, 1))
    np.testing.assert_allclose(spend, 5 * worth * shares, rtol=1e-9)

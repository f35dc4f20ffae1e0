import numpy as np
import pytest

from adgrove.service.lift.interval import capped, estimate
from adgrove.store.rollups.lift_sums import Cells


def visitors(count, rate, rng, large_share=0.0):
    """Return the decisions and rewards of returning visitors. A large order is 100 small ones."""
    decisions = rng.geometric(0.3, count)
    orders = rng.binomial(decisions, rate * rng.choice([0.2, 4.2], count, p=[0.8, 0.2]))
    return np.array([decisions, orders + 99 * rng.binomial(orders, large_share)], float)


def lift_between(*groups):
    return estimate(*capped(*(Cells.of(*own) for own in groups)))


def looks(lift, rng, large_share):
    groups = [Cells.from_rows([])] * 2
    for _ in range(25):
        for place, (count, rate) in enumerate([(950, 0.1 * (1 + lift)), (50, 0.1)]):
            more = Cells.of(*visitors(count, rate, rng, large_share))
            groups[place] = Cells(*np.hstack([groups[place], more]))
        yield estimate(*capped(*groups))


@pytest.mark.parametrize(("lift", "large_share"), [(0, 0), (0.5, 0), (0, 0.01), (0.5, 0.01)])
def test_the_interval_holds_under_constant_peeking_with_returning_visitors(lift, large_share):
    rng = np.random.default_rng(0)
    runs = [list(looks(lift, rng, large_share)) for _ in range(60)]
    assert sum(any(own and not own.low < lift < own.high for own in run) for run in runs) <= 3
    if lift and not large_share:
        assert sum(run[-1].low > 0 for run in runs) >= 57


@pytest.mark.parametrize("group", [0, 1])
@pytest.mark.parametrize("outlier", [(1, 1e9), (2000, 2000), (1e6, 0), (1, -1e9)])
def test_no_visitor_outweighs_a_few_others(group, outlier):
    rng = np.random.default_rng(0)
    groups = [visitors(40_000, 0.15, rng), visitors(4_000, 0.1, rng)]
    before = lift_between(*groups)
    groups[group] = np.column_stack([groups[group], outlier])
    after = lift_between(*groups)
    assert 0.1 < after.low < 0.5 < after.high < 1
    assert after.value == pytest.approx(before.value, abs=0.06)


def test_a_group_that_earns_nothing_is_found_to_be_worse():
    rng = np.random.default_rng(0)
    earning, idle = visitors(2000, 0.1, rng), visitors(2000, 0, rng)
    assert lift_between(earning, idle).low > 5
    assert lift_between(idle, earning).high < -0.8
    assert lift_between(idle, idle) is None
    assert lift_between(earning, idle[:, :10]) is None

import numpy as np
import pytest

from adgrove.evaluation.estimates.emphasis import emphasized
from adgrove.evaluation.estimates.profit import Profit
from adgrove.evaluation.estimates.standings import standings_of
from adgrove.evaluation.traffic import Traffic
from adgrove.tables.logs.eligible_lists import Eligible

ROWS, EVEN_ROWS = 8000, 800
TIMES, PLAIN = np.arange(ROWS), Profit()


def learning_log(rates, rng, early_boost=1.0):
    """An even start, and then each segment's favorite offer with the service's least propensity."""
    segments = rng.integers(len(rates), size=ROWS)
    chances = np.where(np.arange(4) == rates.argmax(axis=1)[segments, None], 0.961, 0.013)
    chances[:EVEN_ROWS] = 0.25
    offers = (rng.random(ROWS)[:, None] > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)
    rewards = rng.random(ROWS) < rates[segments, offers] * np.where(
        TIMES < EVEN_ROWS, early_boost, 1
    )
    return Traffic(
        4,
        offers,
        rewards * 1.0,
        chances[TIMES, offers],
        Eligible.from_table(np.ones((ROWS, 4), bool)),
    )


@pytest.mark.parametrize(
    "rates", [np.array([[0.12, 0.06, 0.06, 0.06]]), 0.05 + 0.25 * np.eye(4)[[0, 0, 1, 2]]]
)
def test_the_whole_log_is_more_exact_than_its_even_start_and_still_covers(rates):
    rng, truth, found = np.random.default_rng(0), rates.mean(axis=0), []
    for _ in range(100):
        log = learning_log(rates, rng)
        ways = (emphasized(log, TIMES), log.take(TIMES[:EVEN_ROWS]), log)
        found.append([standings_of(own, PLAIN) for own in ways])
    whole, start, plain = np.mean(
        [[(own.rates - truth) ** 2 for own in run] for run in found], (0, 2)
    )
    assert whole < 0.8 * start
    assert whole < 0.75 * plain
    assert np.mean([(own.lows < truth) & (truth < own.highs) for own, *_ in found]) > 0.93


def test_a_good_season_favors_no_offer():
    rng = np.random.default_rng(0)
    logs = (learning_log(np.full((1, 4), 0.1), rng, early_boost=3) for _ in range(100))
    rates = np.mean([standings_of(emphasized(log, TIMES), PLAIN).rates for log in logs], axis=0)
    assert rates == pytest.approx(rates.mean(), rel=0.05)


def test_a_log_that_explores_steadily_is_left_alone():
    log = learning_log(np.array([[0.12, 0.06, 0.06, 0.06]]), np.random.default_rng(0))
    for rows in (TIMES[:EVEN_ROWS], TIMES[EVEN_ROWS:]):
        assert emphasized(log.take(rows), rows).emphasis is None

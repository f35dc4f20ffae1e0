from collections import defaultdict

import numpy as np
import polars as pl
import pytest

from adgrove.evaluation import replaying
from adgrove.evaluation.replaying import replay_log
from adgrove.explore import draw
from adgrove.tables import LogColumns, read_log

ROWS = 8_000
PHONE = np.random.default_rng(0).random(ROWS) < 0.5
RATES = np.where(PHONE[:, None], [0.5, 0.1], [0.1, 0.4])


def log_of(table):
    rng, rows = np.random.default_rng(1), np.arange(ROWS)
    shown = draw(table, rng)
    clicks = rng.random(ROWS) < RATES[rows, shown]
    frame = pl.DataFrame({"offer": shown, "reward": clicks, "p": table[rows, shown], "x": PHONE})
    return read_log(frame, LogColumns(propensity="p"))


@pytest.fixture
def only(monkeypatch):
    """Replay fewer policies, which is quicker."""

    def keep(*names):
        kept = {name: replaying.POLICIES[name] for name in ("random", *names)}
        monkeypatch.setattr(replaying, "POLICIES", kept)

    return keep


@pytest.mark.parametrize("least", [0.5, 0.2])
def test_replay_agrees_with_the_truth_and_context_wins(least):
    table = np.where(PHONE[:, None], [least, 1 - least], [1 - least, least])
    earned, played = defaultdict(list), set()

    def watch(rows, choices):
        played.update(rows)
        for name, probabilities in choices.items():
            earned[name].extend((probabilities * RATES[rows]).sum(axis=1))

    result = replay_log(log_of(table), runs=2, threads=1, watch=watch)
    assert len(played) == ROWS - result.tuning_rows == 6_400
    for name, policy in result.policies.items():
        width = policy.reward.high - policy.reward.low
        assert abs(policy.reward.value - np.mean(earned[name])) < 0.75 * width < 0.09
        assert policy.visitors == pytest.approx(6_400 * least, rel=0.08)
        assert policy.curve[-1] == pytest.approx(policy.reward.value)
        assert (policy.reward.low > 0.33) == (name == "auto" or "forest" in name)
    assert ("rejection sampling" in result.notes[-1]) == (least < 0.5)


def test_more_runs_do_not_shrink_the_logs_own_error(only):
    only()
    log = log_of(np.full((ROWS, 2), 0.5))
    reward = replay_log(log, runs=30).policies["random"].reward
    assert reward.high - reward.value == pytest.approx(1.96 * (0.275 * 0.725 / 6400) ** 0.5, 0.05)


def test_threads_do_not_change_the_result(only):
    only("softmax")
    log = log_of(np.full((ROWS, 2), 0.5))
    results = [replay_log(log, 3, threads=threads) for threads in (1, 2)]
    assert results[0] == results[1]


def test_a_policy_is_not_scored_on_copies_of_the_rows_that_it_learned_from(only):
    only("forest+epsilon")
    rng = np.random.default_rng(0)
    once = pl.DataFrame(rng.normal(size=(600, 3))).with_columns(
        offer=rng.integers(2, size=600), reward=rng.random(600) < 0.3
    )
    result = replay_log(read_log(pl.concat([once] * 8)), 1)
    lift = result.policies["forest+epsilon"].lift_over_random
    assert lift.low < 0 < lift.high

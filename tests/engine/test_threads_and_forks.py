import logging
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from adgrove import Policy

ROWS = [{"n": row % 7, "tags": ["x", "y"][: row % 3]} for row in range(200)]
SHOWN, CLICKS = ["a", "b"] * 100, [1, 0, 0, 0, 0] * 40


def test_offers_changed_during_a_fit_stay_changed(caplog):
    """Halfway through, the fit logs a change in taste. That is when the other thread acts."""
    policy = Policy(["a", "b", "c"], "rates")
    for _ in range(2):
        policy.learn(ROWS * 5, ["a"] * 1000, [1, 0] * 500)
    policy.learn(ROWS * 5, ["a"] * 1000, [0] * 990 + [1] * 10)

    def change_offers(record):
        if "forgotten" in record.getMessage():
            with ThreadPoolExecutor(1) as other:
                other.submit(policy.remove_offer, "b").result(5)
                other.submit(policy.add_offer, "d").result(5)
        return True

    caplog.set_level(logging.INFO, "adgrove")
    logging.getLogger("adgrove").addFilter(change_offers)
    try:
        policy.learn(ROWS * 5, ["a"] * 1000, [0] * 990 + [1] * 10)
    finally:
        logging.getLogger("adgrove").removeFilter(change_offers)
    assert policy.offers == ["a", "c", "d"]
    assert policy.model.rates.rows.sum() == 2000


def test_threads_that_learn_together_keep_every_row():
    policy = Policy(["a", "b"], "rates")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: policy.learn(ROWS, SHOWN, CLICKS), range(16)))
    assert policy.model.rates.rows.sum() == 16 * 200


@pytest.mark.parametrize("seed", [None, 1])
def test_copies_draw_alike_only_with_a_seed(seed):
    data = pickle.dumps(Policy(["a", "b"], seed=seed))
    one, other = (pickle.loads(data).choose([{}] * 64).offer.tolist() for _ in range(2))
    assert (one == other) == (seed is not None)


FORKING = f"""
import os, signal
import polars as pl
from adgrove import AdgroveError, Policy

def in_child(work):
    if not (child := os.fork()):
        signal.alarm(100)
        try:
            print(work(), flush=True)
        except AdgroveError as error:
            print("refused" if "forked" in str(error) else error, flush=True)
        os._exit(0)
    os.waitpid(child, 0)

rows, shown, clicks = {ROWS}, {SHOWN}, {CLICKS}
policy, seeded = Policy(["a", "b"], "rates"), Policy(["a", "b"], seed=1)
for own in (policy, seeded):
    draw = lambda: "".join(own.choose_one({{}}).offer for _ in range(64))
    print(draw(), flush=True)
    in_child(draw), in_child(draw)
    print(draw(), flush=True)
learn = lambda: policy.learn(rows, shown, clicks) or policy.model.rates.rows.sum()
in_child(learn)
frame = pl.DataFrame(rows).sort("n")
in_child(learn)
learn()
saved = policy.to_bytes(include_rows=True)
in_child(lambda: len(policy.choose(rows)))
in_child(learn)
in_child(lambda: policy.choose(frame))
in_child(lambda: policy.choose_one({{"n": "1,234.5"}}))
in_child(lambda: policy.choose_one({{"tags": '["x"]'}}))
in_child(lambda: policy.to_bytes(include_rows=True))
in_child(lambda: Policy.from_bytes(saved))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="It forks, and lists threads as Linux does.")
def test_forks_draw_their_own_numbers_and_never_hang():
    run = subprocess.run(
        [sys.executable, "-c", FORKING], capture_output=True, text=True, check=True
    )
    lines = run.stdout.split()
    assert len(set(lines[:8])) == 8
    assert lines[8:] == ["200", "refused", "200", *["refused"] * 6]

import pickle
import time
from contextlib import closing

import pytest

from adgrove.store.clock import DOUBT_S, SteadyClock
from adgrove.store.log.records import DAY_S
from adgrove.store.maintenance import proven_time, tidying

MONTH_S, YEAR_S = 30 * DAY_S, 365 * DAY_S


class Machine:
    true_s = 1_750_000_000

    def __init__(self):
        self.clock = SteadyClock()

    def error_after(self, seconds, wrong_by_s=0):
        """Let time pass, and return how wrong the steady clock is when given this wrong a time."""
        self.true_s += seconds
        return self.clock.read(self.true_s + wrong_by_s) - self.true_s


@pytest.fixture
def machine(monkeypatch):
    made = Machine()
    monkeypatch.setattr(time, "clock_gettime", lambda _: made.true_s - Machine.true_s)
    return made


@pytest.mark.parametrize("jump_s", [MONTH_S, 3600, -3600, -MONTH_S])
def test_a_jump_is_followed_only_once_it_has_lasted(machine, jump_s):
    machine.clock.resume(machine.true_s, machine.true_s)
    for _ in range(3):  # Brief jumps do not add up.
        assert machine.error_after(1, jump_s) == machine.error_after(DOUBT_S - 1, jump_s) == 0
        assert machine.error_after(1) == 0
    assert machine.error_after(1, jump_s) == 0
    machine.clock = pickle.loads(pickle.dumps(machine.clock))  # As a new worker gets it.
    assert machine.error_after(1, jump_s) == 0
    assert machine.error_after(DOUBT_S, jump_s) == jump_s
    assert (machine.error_after(1), machine.error_after(DOUBT_S)) == (jump_s, 0)


def test_a_sleep_and_a_small_correction_are_followed_at_once(machine):
    assert machine.error_after(0) == machine.error_after(MONTH_S) == 0
    assert machine.error_after(1, -20) == -20


@pytest.mark.parametrize(("wrong_s", "at_first_s"), [(2 * YEAR_S, 2 * YEAR_S), (-YEAR_S, -3600)])
def test_a_wrong_start_is_put_right_at_once(machine, wrong_s, at_first_s):
    machine.clock.resume(machine.true_s - 3600, machine.true_s + wrong_s)
    assert machine.error_after(1, wrong_s) == at_first_s
    assert machine.error_after(1) == machine.error_after(1, wrong_s) == 0


def test_a_start_after_an_outage_takes_the_time_at_once(machine):
    machine.clock.resume(machine.true_s - YEAR_S, machine.true_s)
    assert machine.error_after(0) == 0


@pytest.mark.parametrize("jump_s", [MONTH_S, -MONTH_S])
def test_a_store_goes_by_it(location, monkeypatch, jump_s):
    true_time = time.time
    with closing(location.open(create=True)) as store:
        store.now()
        if location.url:
            later = f"SELECT extract(epoch FROM clock_timestamp()) + {jump_s}"
            monkeypatch.setattr("adgrove.store.backends.postgres.heartbeat._TIME", later)
            store.leads()  # It asks for the time.
            assert store._heartbeat.clock_offset_s == pytest.approx(jump_s, abs=30)
        else:
            monkeypatch.setattr(time, "time", lambda: true_time() + jump_s)
        assert store.now() == pytest.approx(true_time(), abs=30)


def run_for(store, seconds, clock):
    """Tidy as a service with a retention of 400 days does. Return the decisions that are left."""
    clock.now_s += seconds
    list(tidying.tidy(store, proven_time.advance(store, seconds), retention_days=400))
    with store.read() as db:
        (archived,) = db.one("SELECT coalesce(sum(decisions), 0) FROM archive")
        return archived + db.one("SELECT count(*) FROM decisions")[0]


@pytest.fixture
def logged(site, clock, monkeypatch):
    monkeypatch.setattr(site.store, "now", clock)
    site.place("a")
    site.decide()


@pytest.mark.parametrize("is_upgrade", [False, True])
@pytest.mark.parametrize("wrong_s", [2 * YEAR_S, -50 * YEAR_S])
def test_a_wrong_start_neither_deletes_the_log_nor_delays_retention(
    store, clock, logged, wrong_s, is_upgrade
):
    if not is_upgrade:
        proven_time.at_start(store)
    clock.now_s += wrong_s
    for _ in range(3):
        proven_time.at_start(store)
        assert run_for(store, DAY_S, clock) == 1
    clock.now_s -= wrong_s
    assert run_for(store, 396 * DAY_S, clock) == 1
    assert run_for(store, 2 * DAY_S, clock) == 0


def test_retention_catches_up_after_a_real_outage(store, clock, logged):
    proven_time.at_start(store)
    clock.now_s += 450 * DAY_S
    assert [run_for(store, 10 * DAY_S, clock) for _ in range(5)] == [1, 1, 1, 1, 0]
    assert proven_time.advance(store, 1) == clock()

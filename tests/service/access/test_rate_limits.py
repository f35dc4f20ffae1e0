import pytest

from adgrove.service.access import rate_limits
from adgrove.service.access.rate_limits import RateLimits, TooMany
from adgrove.store.key_hashes import NamedKey

KEY = NamedKey(name="web", role="browser", rate=100, id="1", hash="", created_us=0, revoked=False)


@pytest.fixture
def passes(clock):
    limits = RateLimits(clock)

    def take(address, visitor=None, what="decisions"):
        try:
            limits.take(KEY, what, address, visitor)
        except TooMany:
            return False
        return True

    take.limits = limits
    return take


def test_a_crowd_behind_one_address_gets_the_key_s_whole_rate(passes, clock):
    for visitor in range(6000):
        clock.now_s += 1 / 99
        assert passes("proxy", visitor) if visitor % 2 else passes("proxy")


def test_one_visitor_s_flood_costs_their_neighbors_nothing(passes):
    assert sum(passes("proxy", "loud") for _ in range(5000)) == 50
    assert all(passes("proxy", visitor) for visitor in range(500))


def test_a_flood_of_made_up_visitors_is_limited_and_quiet_addresses_go_first(passes, clock):
    flood = 0
    for step in range(20_000):  # 20 s.
        clock.now_s += 0.001
        flood += passes("loud", step)
        if step % 20 == 0:
            assert passes(f"quiet {step}", f"own {step}")
    assert flood + 1000 <= 100 * (20 + rate_limits.BURST_S)
    assert passes("loud", what="clicks")


def test_memory_is_bounded_and_a_clock_set_back_blocks_nobody(passes, clock, monkeypatch):
    monkeypatch.setattr(rate_limits, "_MOST_REMEMBERED", 100)
    assert sum(passes(str(n), n) for n in range(2000)) == 1000
    assert len(passes.limits._buckets) == 100
    clock.now_s -= 3600
    assert not passes("a")
    clock.now_s += 1
    assert passes("a")

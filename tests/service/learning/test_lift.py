import numpy as np
import pytest

from adgrove.service.learning.lift import compare
from adgrove.store.rollups import tally


def moments(decisions, clicks):
    zeros = np.zeros(len(clicks))
    rows = np.column_stack([zeros + 1, decisions, clicks, zeros, zeros])
    return rows.T @ rows


@pytest.mark.parametrize("lift", [0, 0.5])
def test_the_interval_holds_under_constant_peeking_with_returning_visitors(lift):
    rng, missed, found = np.random.default_rng(0), 0, 0

    def visitors(count, rate):
        decisions = rng.geometric(0.3, count)
        return moments(
            decisions, rng.binomial(decisions, rate * rng.choice([0.2, 4.2], count, p=[0.8, 0.2]))
        )

    for _ in range(100):
        treated, control, looks = 0, 0, []
        for _ in range(60):
            treated, control = (
                treated + visitors(950, 0.05 * (1 + lift)),
                control + visitors(50, 0.05),
            )
            looks.append(compare(treated, control, "clicks").lift_over_control)
        missed += any(look and not look.low < lift < look.high for look in looks)
        found += looks[-1].low > 0
    assert missed <= 5
    assert found >= 95 if lift else found <= 5


def test_rollups_equal_a_count_of_the_log(site, new_site):
    site.advertise("x", "100000")
    site.place({name: {"advertiser": "x", "bid": "0.25"} for name in "ab"} | {"h": {}}, control=0.4)
    rng, names, sites = np.random.default_rng(0), [], [site, new_site(1)]
    for turn in range(12):
        requests = [
            {"slots": 2, "visitor": int(n) or None} for n in rng.integers(-40, 400, 70).clip(0)
        ]
        names += [own["id"] for own in sites[turn % 2].visit(requests, lambda *_: 0.3, rng)]
        if turn % 3:
            tally.fold(site.store)
    totals = ({}, {})
    for logged in (site.ok("GET", f"decisions/{name}") for name in names):
        own = totals[logged["control"]].setdefault(logged["visitor"] or logged["id"], np.zeros(5))
        clicks = sum(offer["clicked"] for offer in logged["offers"])
        own += [
            own[0] == 0,
            1,
            clicks,
            0,
            sum(float(offer["charged"]) for offer in logged["offers"]),
        ]
    stats = site.ok("GET", "placements/p/stats")
    with site.store.read() as db:
        for control, visitors in enumerate(totals):
            rows = np.array(list(visitors.values()))
            assert tally.moments(db, ("p", 1, control)) == pytest.approx(rows.T @ rows)
    assert stats["offers"]["h"]["shown"] == stats["decisions"] == 840
    assert (
        stats["lift"]["lift_over_control"]["low"] < 0 < stats["lift"]["lift_over_control"]["high"]
    )
    assert "share the same budgets" in stats["lift"]["label"]
    metrics = site.call("GET", "/metrics").content.decode()
    assert 'adgrove_decisions_total{placement="p"} 840.0' in metrics
    site.place([], control=0.1)
    assert site.ok("GET", "placements/p/stats")["lift"]["control"]["decisions"] == 0

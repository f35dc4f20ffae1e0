"""What a visitor has seen depends on their group, so it must not decide which requests count."""

import pytest


def lift_after_visits(site, **request):
    """Each visitor comes six times and buys the same, so no group is better than another."""
    for _ in range(6):
        site.post_all("decisions", [{"placement": "p", "visitor": n, **request} for n in range(80)])
    site.post_all("purchases", [{"visitor": n, "id": n, "amount": 6} for n in range(80)])
    return site.ok("GET", "placements/p/stats")["lift"]


def test_a_capped_baseline_makes_no_lift(site):
    capped = {"cap": {"count": 2, "per_s": 86_400}}
    site.place({"own": capped, "b": {}, "c": {}}, goal="amount", holdout=0.5, control=0)
    lift = lift_after_visits(site, baseline="own")
    assert lift["baseline"]["per_decision"] == 1
    assert lift["lift_over_baseline"]["value"] == pytest.approx(0)


@pytest.mark.parametrize("count", [2, 3])
def test_offers_that_run_out_make_no_lift(site, count):
    capped = {"cap": {"count": count, "per_s": 86_400}}
    site.place({"a": capped, "b": capped}, goal="amount", control=0.5)
    lift = lift_after_visits(site)
    assert lift["personalized"]["per_decision"] == lift["control"]["per_decision"] == 1

from itertools import combinations

import numpy as np
import pytest

from adgrove.service.learning.dataset import newest_rows
from adgrove.store.catalog import items


def groups(site, placement="p", count=1000, **fields):
    requests = [{"placement": placement, "visitor": n, **fields} for n in range(count)]
    return [own["group"] for own in site.post_all("decisions", requests)]


def members(listed, group):
    return {visitor for visitor, own in enumerate(listed) if own == group}


def test_control_groups_are_independent_between_placements_and_comparisons(site):
    found = []
    for name in ("home", "checkout", "search", "home"):
        site.ok("PUT", f"placements/{name}", {"control": 0.3})
        site.ok("PUT", f"placements/{name}", {"control": 0.2})
        found.append(members(groups(site, name), "control"))
    assert all(160 < len(own) < 240 for own in found)
    assert all(20 < len(one & other) < 62 for one, other in combinations(found, 2))


def test_a_roll_out_moves_only_the_visitors_who_leave_the_holdout(site):
    site.place("ab", holdout=1, control=0.2)
    before = groups(site, baseline="a")
    assert set(before) == {"baseline"}
    for holdout in (0.5, 0.1):
        site.ok("PATCH", "placements/p", {"holdout": holdout})
        after = groups(site, baseline="a")
        assert all(old in (new, "baseline") for old, new in zip(before, after, strict=True))
        assert after.count("baseline") == pytest.approx(1000 * holdout, abs=45)
        assert after.count("control") == pytest.approx(200 * (1 - holdout), abs=40)
        before = after
    site.ok("PUT", "placements/p", {"control": 0.3})
    assert members(groups(site, baseline="a"), "baseline") == members(before, "baseline")
    assert "baseline" not in groups(site, count=100)


def test_shadow_mode_shows_what_the_site_names(site):
    site.place({"a": {"payload": 1}, "b": {}, "7": {}, "off": {"paused": True}}, holdout=1)
    (shown,) = site.decide(baseline="a", eligible=["b"])["offers"]
    assert (shown["offer"], shown["probability"], shown["payload"]) == ("a", 1, 1)
    assert site.shown(baseline=["b", 7, "b", "a"], slots=3) == ["b", "7", "a"]
    assert site.shown(baseline=["b", "a"]) == ["b"]
    assert site.shown(baseline=["off", "a"], slots=2) == ["a"]
    explained = site.decide(baseline="a", explain=True)["explain"]
    reasons = {name: own["reason"] for name, own in explained.items()}
    assert reasons == {"a": "shown", "b": "held_out", "7": "held_out", "off": "paused"}
    site.ok("POST", "placements/p/pause")
    assert site.shown(baseline="unlisted") == []


def test_an_unknown_baseline_never_fails_a_page(site):
    site.place("ab", holdout=1)
    answer = site.decide(baseline="unlisted")
    assert [own["offer"] for own in answer["offers"]] == ["unlisted"]
    assert site.click(answer["offers"][0]["token"]) == ("free", "0")
    assert site.ok("GET", f"decisions/{answer['id']}")["group"] == "baseline"
    for no_id in ("", "a\0b", "x" * 201, []):
        assert site.shown(baseline=no_id) in (["a"], ["b"])
    assert site.ok("GET", "placements/p/stats")["lift"]["baseline"]["per_decision"] == 1


def test_a_baseline_is_no_candidate_for_the_other_groups(site):
    site.place("abc", holdout=0, control=0.5)
    request = {"placement": "p", "eligible": ["a", "b"], "baseline": "c"}
    answers = site.post_all("decisions", [request, request | {"explain": True}] * 30)
    assert {own["offers"][0]["offer"] for own in answers} == {"a", "b"}
    assert answers[1]["explain"]["c"]["reason"] == "not_eligible"


def test_a_paid_baseline_keeps_to_its_budget_and_then_counts_in_no_group(site):
    site.advertise("x", "0.30")
    site.place({"ad": {"advertiser": "x", "bid": "0.30"}, "a": {}, "b": {}}, holdout=1)
    assert site.click(site.token(baseline="ad")) == ("billed", "0.30")
    site.ok("PATCH", "placements/p", {"holdout": 0.5})
    answers = site.post_all("decisions", [{"placement": "p", "baseline": "ad"}] * 40)
    assert {bool(own["offers"]) for own in answers if own["group"] == "baseline"} == {False}
    found = site.ok("GET", "placements/p/stats")["lift"]
    assert found["baseline"]["decisions"] == found["personalized_beside_baseline"]["decisions"] == 0


def test_learning_takes_the_propensity_over_both_groups_and_no_baseline(site):
    site.place("abc", control=0.3, holdout=0.2, model="logistic")
    rng = np.random.default_rng(0)
    site.visit([{}] * 300, lambda _, offer, __: 0.6 if offer == "a" else 0.05, rng)
    site.train()
    request = {"placement": "p", "slots": 2, "baseline": "unlisted"}
    answers = site.post_all("decisions", [request] * 3000)
    drawn = [
        [own["offer"] for own in one["offers"]] for one in answers if one["group"] != "baseline"
    ]
    assert site.train()["live"]
    with site.store.read() as db:
        rows = newest_rows(db, items.placement(db, "p"), site.clock(), 2 * len(drawn))
    assert rows["offer"].to_list() == [offer for pair in drawn for offer in pair]
    chances = rows["propensity"].to_numpy().reshape(-1, 2)
    assert chances[:, 0].min() >= 0.3 / 3
    for pair, (first, second) in zip(drawn[:40], chances, strict=False):
        assert drawn.count(pair) / len(drawn) == pytest.approx(first * second, abs=0.03)

import html

import numpy as np
import pytest

from adgrove.store.log.records import Group
from adgrove.store.rollups import journal, lift_sums, shard_fold, tally


def lift(site):
    return site.ok("GET", "placements/p/stats")["lift"]


@pytest.mark.parametrize("rows_at_once", [500, 20], ids=["at once", "by shard"])
def test_rollups_equal_a_count_of_the_log(site, new_site, monkeypatch, rows_at_once):
    monkeypatch.setattr(shard_fold, "ROWS_AT_ONCE", rows_at_once)
    site.advertise("x", "100000")
    ads = {name: {"advertiser": "x", "bid": "0.25"} for name in "ab"}
    site.place(ads | {"h": {}}, control=0.4, holdout=0.3)
    rng, asked, sites = np.random.default_rng(0), {}, [site, new_site(1)]
    for turn in range(12):
        requests = [
            {"slots": 2, "visitor": int(n) or None, "baseline": ["b", "h"][: rng.choice([0, 2])]}
            for n in rng.integers(-40, 400, 70).clip(0)
        ]
        answers = sites[turn % 2].visit(requests, lambda *_: 0.3, rng)
        asked |= {own["id"]: request for own, request in zip(answers, requests, strict=True)}
        if turn % 3:
            tally.fold(site.store)
    sides = {(rival, group): {} for rival in (1, 2) for group in (0, rival)}
    for name, request in asked.items():
        logged = site.ok("GET", f"decisions/{name}")
        group, offers = Group[logged["group"].upper()], logged["offers"]
        earned = [sum(float(own[key]) for own in offers) for key in ("clicked", "charged")]
        for rival in (1, 2) if request["baseline"] else (1,):
            if (totals := sides.get((rival, group))) is not None:
                totals.setdefault(logged["visitor"] or name, np.zeros(3))[:] += [1, *earned]
    stats = site.ok("GET", "placements/p/stats")
    with site.store.read() as db:
        for key, totals in sides.items():
            n, *rewards = np.transpose(list(totals.values()))
            for measure, y in zip(("clicks", "billed"), rewards, strict=True):
                cells = lift_sums.read(db, lift_sums.Side("p", 1, *key), measure)
                expected = [len(n), n.sum(), y.sum(), n @ n, n @ y, y @ y]
                assert np.sum(cells[2:], axis=1) == pytest.approx(expected)
                assert cells.visitors.min() >= 0
                assert cells.visitors[cells.reward > 0].sum() == np.count_nonzero(y)
    assert stats["offers"]["h"]["shown"] == stats["decisions"] == 840
    for name in ("lift_over_control", "lift_over_baseline"):
        assert stats["lift"][name]["low"] < 0 < stats["lift"][name]["high"]
    assert "share the same budgets" in stats["lift"]["label"]
    metrics = site.call("GET", "/metrics").content.decode()
    assert 'adgrove_decisions_total{placement="p"} 840.0' in metrics


def test_a_mistyped_reward_hardly_moves_the_lift(site):
    site.place("ab", goal="amount", control=0.3)
    answers = site.post_all("decisions", [{"placement": "p", "visitor": n} for n in range(600)])
    tokens = [own["offers"][0]["token"] for own in answers]
    site.post_all("rewards", [{"token": own, "amount": "19.99"} for own in tokens[::2]])
    before = lift(site)
    site.ok("POST", "rewards", {"token": tokens[1], "amount": 999_000_000})
    after = lift(site)
    assert after["lift_over_control"] == pytest.approx(before["lift_over_control"], abs=0.1)
    assert after[answers[1]["group"]]["capped"] == 1


def test_earlier_comparisons_stay_readable_with_their_dates_and_shares(site):
    site.place("ab", control=0.5)
    late = site.token()
    site.wait(60)
    site.decide()
    site.place([], control=0.2)  # It gets no decisions.
    site.place([], holdout=0.3)
    site.click(late)
    current, earlier = site.ok("GET", "placements/p/comparisons")["comparisons"]
    assert current == lift(site)
    assert current["personalized"]["decisions"] == current["control"]["decisions"] == 0
    terms = {"goal": "clicks", "control": 0.5, "holdout": 0.1, "number": 1}
    dates = {"first": "2025-06-02T08:00:00+00:00", "last": "2025-06-02T08:01:00+00:00"}
    assert earlier["comparison"] == terms | dates
    groups = [earlier[name] for name in ("personalized", "control")]
    assert sum(own["decisions"] * (own["per_decision"] or 0) for own in groups) == 1


def test_a_decision_with_one_possible_offer_counts_in_no_lift(site):
    site.place({"a": {}, "b": {}, "off": {"paused": True}}, control=0.3, holdout=0.3)
    requests = [{"eligible": ["a", "off"]}, {"eligible": ["a"], "baseline": "a"}, {"eligible": []}]
    site.visit(requests * 30, lambda *_: 1, np.random.default_rng(0))
    found = lift(site)
    assert [found[own]["visitors"] for own in ("personalized", "control", "baseline")] == [0] * 3
    assert found["personalized_beside_baseline"]["visitors"] == 0


def test_the_lift_over_a_baseline_takes_only_the_requests_that_named_one(site):
    """Those that name none click far more, and must not be credited to the model."""
    site.place("ab", control=0.1, holdout=0.5)
    requests = [{"visitor": n, "baseline": "a" if n % 2 else None} for n in range(3000)]

    def chance(request, offer, _):
        return {"a": 0.1, "b": 0.5}[offer] if request["baseline"] else 0.9

    site.visit(requests, chance, np.random.default_rng(0))
    found = lift(site)
    assert 0.5 < found["lift_over_baseline"]["low"] < 2 < found["lift_over_baseline"]["high"] < 5
    assert found["headline"] == "control"  # With no model yet, random offers do just as well.


def test_the_dashboard_leads_with_the_baseline_and_lists_earlier_comparisons(site):
    def page(path):
        return html.unescape(site.call("GET", path).content.decode())

    site.place("ab", control=0, holdout=1)
    site.decide(baseline="a")
    site.ok("GET", "placements/p/stats")
    assert "In shadow mode" in page("/placements/p")
    site.place([], holdout=0.5)
    requests = [{"visitor": n, "baseline": "a"} for n in range(1500)]
    site.visit(requests, lambda _, offer, __: {"a": 0.1, "b": 0.5}[offer], np.random.default_rng(0))
    value = lift(site)["lift_over_baseline"]["value"]
    assert f"Personalizing is {value:.0%} above the baseline in clicks." in page("/placements/p")
    assert "2025-06-02 to 2025-06-02" in page("/placements/p")
    assert '"Compared with">baseline<' in page("/")


def test_a_baseline_that_never_bills_gets_no_lift_in_billed_value(site):
    site.advertise("x", "100000")
    site.place({"ad": {"advertiser": "x", "bid": "0.40"}, "house": {}}, control=0, holdout=0.3)
    requests = [{"visitor": n, "baseline": "house"} for n in range(400)]
    site.visit(requests, lambda *_: 0.3, np.random.default_rng(0))
    found = lift(site)
    assert (found["measure"], found["headline"]) == ("clicks", "baseline")
    assert found["lift_over_baseline"]["low"] < 0 < found["lift_over_baseline"]["high"]


def test_the_measure_stays_the_goal_while_nothing_is_billed(site):
    site.advertise("x", "100")
    site.place({"ad": {"advertiser": "x", "bid": "0"}, "a": {}, "b": {}})
    site.visit([{}] * 5, lambda *_: 0.3, np.random.default_rng(0))
    assert lift(site)["measure"] == "clicks"


def test_the_overview_counts_only_the_decisions_behind_its_lift(site):
    site.place("ab", control=0, holdout=0.5)
    requests = [{"visitor": n, "baseline": "a" if n % 4 else None} for n in range(444)]
    site.visit(requests, lambda *_: 0.3, np.random.default_rng(0))
    assert lift(site)["headline"] == "baseline"
    assert ">333<" in site.call("GET", "/").content.decode()
    assert "Personalized, beside the baseline" in site.call("GET", "/placements/p").content.decode()


def test_a_negative_amount_subtracts_even_when_it_undoes_a_huge_one(site):
    site.place("ab", goal="amount", control=0)
    site.ok("POST", "rewards", {"token": site.token(visitor="u"), "amount": "0.30"})
    site.decide(visitor="v")
    visitor = site.worker.signer.visitor("v")
    for micros in (10**15, 100_000, -(10**15), -100_000):
        event = journal.Event("p", 1, 0, 1, 0, visitor, "a", amount_micros=micros)
        with site.store.write() as db:
            journal.append(db, journal.Entry(events=[event]))
        found = lift(site)["personalized"]
    assert found == {"visitors": 2, "decisions": 2, "per_decision": 0.15, "capped": 0}

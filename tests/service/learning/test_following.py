"""The service at its defaults, on simulated visitors and the test's clock."""

import heapq
from collections import Counter

import numpy as np
import pytest

from adgrove import Policy
from adgrove.service.learning.retraining import retrain
from adgrove.service.learning.schedule import is_due
from adgrove.store.catalog import items

FOUR = {"a": 0.03, "b": 0.03, "best": 0.11, "c": 0.03}


class Traffic:
    """`outcome(offer, slot, rng)` gives a delay and an amount (0 for a click), or nothing."""

    def __init__(self, site, outcome, trains=True, seed=0):
        self.site, self.outcome, self.trains = site, outcome, trains
        self.rng, self.coming = np.random.default_rng(seed), []

    def run(self, steps, step_s, visitors, **request):
        """Return each offer's share of the first slot."""
        site, shown = self.site, Counter()
        for _ in range(steps):
            for answer in site.post_all("decisions", [{"placement": "p", **request}] * visitors):
                shown[answer["offers"][0]["offer"]] += 1
                for slot, offer in enumerate(answer["offers"]):
                    if found := self.outcome(offer["offer"], slot, self.rng):
                        due_s = site.clock() + found[0]
                        heapq.heappush(self.coming, (due_s, offer["token"], found[1]))
            self._pass(step_s)
        return Counter({offer: count / shown.total() for offer, count in shown.items()})

    def _pass(self, seconds):
        site, end_s = self.site, self.site.clock() + seconds
        while self.coming and self.coming[0][0] < end_s:
            site.clock.now_s, due = self.coming[0][0], []
            while self.coming and self.coming[0][0] <= site.clock():
                due.append(heapq.heappop(self.coming))
            site.post_all("clicks", [{"token": token} for _, token, paid in due if not paid])
            site.post_all("rewards", [{"token": t, "amount": paid} for _, t, paid in due if paid])
        site.follow(end_s - site.clock())
        with site.store.read() as db:
            is_time = self.trains and is_due(db, items.placement(db, "p"), site.clock())
        if is_time:
            retrain(site.store, "p", site.clock(), is_requested=False)
            site.follow(0)


def clicks(rates, weights=(1,)):
    return lambda offer, slot, rng: rng.random() < rates[offer] * weights[slot] and (1, 0)


@pytest.mark.parametrize("trains", [True, False], ids=["with models", "by levels alone"])
def test_the_best_of_four_wins_within_a_minute_and_a_new_dud_fades(site, trains):
    site.place(list(FOUR))
    traffic = Traffic(site, clicks(FOUR | {"dud": 0.005}), trains)
    traffic.run(12, 4, 200)
    assert traffic.run(2, 4, 200)["best"] > 0.8
    assert site.explained("rate")["best"] == pytest.approx(0.11, abs=0.02)
    site.ok("PUT", "placements/p/offers/dud", {})
    assert traffic.run(1, 2, 100)["dud"] > 0.1
    traffic.run(4, 4, 200)
    assert traffic.run(2, 4, 200)["dud"] < 0.06
    assert bool(site.ok("GET", "placements/p/models")["live"]) == trains


def test_an_offer_that_stops_working_is_dropped_on_every_worker_with_no_training(site, new_site):
    site.place("ab")
    rates = {"a": 0.4, "b": 0.1}
    traffic = Traffic(site, clicks(rates), trains=False)
    traffic.run(1, 10, 2000)
    site.train()
    assert site.decide(explain=True)["explain"]["a"]["probability"] > 0.9
    rates["a"] = 0
    traffic.run(5, 4, 200)
    for worker in (site, new_site(1)):
        assert worker.decide(explain=True)["explain"]["b"]["probability"] > 0.9


def test_what_the_model_has_learned_is_not_counted_again(site):
    site.place("ab")
    Traffic(site, clicks({"a": 0.3, "b": 0.1}), trains=False).run(1, 10, 400)
    site.train()
    learned = site.explained("rate")
    site.follow()
    assert site.explained("rate") == pytest.approx(learned, rel=0.01)


def test_a_level_outlasts_a_change_to_its_offer(site):
    site.place("ab")
    Traffic(site, clicks({"a": 0.3, "b": 0.05}), trains=False).run(1, 10, 400)
    before = site.explained("rate")
    assert before["a"] > 3 * before["b"]
    for turn in range(110):  # So many that the worker starts a new book.
        site.ok("PUT", "placements/p/offers/a", {"payload": turn})
        assert site.explained("rate") == before


@pytest.mark.parametrize("visitor", ["eager", None])
def test_one_visitor_does_not_move_a_level(site, visitor):
    site.place("ab")
    rng = np.random.default_rng(0)
    requests = [{"visitor": f"v{n}", "context": {"n": n % 7}} for n in range(600)]
    site.visit(requests, lambda _, offer, slot: {"a": 0.15, "b": 0.03}[offer], rng)
    site.follow()
    site.visit([{"visitor": visitor, "eligible": ["b"]}] * 200, lambda *_: 1, rng)
    site.follow()
    rates = site.explained("rate")
    assert rates["b"] < 0.07 < rates["a"]


def sofa(delay_s):
    def outcome(offer, slot, rng):
        if offer == "sofa":
            return rng.random() < 0.05 and (delay_s(rng), 400)
        return rng.random() < 0.2 and (0.5, 10)

    return outcome


def test_the_sofa_wins_though_its_orders_come_late(site):
    site.place(["sofa", "impulse"], goal="amount", click_window_s=5)
    traffic = Traffic(site, sofa(lambda rng: 20))
    traffic.run(15, 4, 200)
    assert traffic.run(5, 4, 200)["sofa"] > 0.9
    assert site.explained("rate") == pytest.approx({"sofa": 20, "impulse": 2}, rel=0.3)


def test_an_offer_with_no_amounts_yet_gets_a_fair_trial_and_no_more(site):
    site.place(["dud", "impulse"], goal="amount")
    traffic = Traffic(site, lambda offer, *_: offer == "impulse" and (0.5, 2))
    traffic.run(1, 4, 100)
    assert traffic.run(2, 4, 200)["dud"] > 0.4
    traffic.run(1, 4, 200)
    assert traffic.run(1, 4, 200)["dud"] < 0.06


def test_a_model_that_learned_of_rare_late_orders_passes_though_none_is_held_out(site):
    site.place(["sofa", "impulse"], goal="amount")
    site.wait(0)
    offers = [own["offers"][0] for own in site.post_all("decisions", [{"placement": "p"}] * 600)]
    sofas = [own for own in offers if own["offer"] == "sofa"]
    for sold, amount in (
        ([own for own in offers if own not in sofas], 2),
        (sofas[20:230:35], 1000),
    ):
        site.post_all("rewards", [{"token": own["token"], "amount": amount} for own in sold])
        models = site.train()
    assert models["live"] == 2
    assert site.explained("rate")["sofa"] > 10


def test_the_sofa_wins_over_days_with_delays_of_hours(site):
    site.place(["sofa", "impulse"], goal="amount")
    traffic = Traffic(site, sofa(lambda rng: 6 * 3600 * rng.lognormal(0, 0.7)))
    traffic.run(18, 2 * 3600, 150)
    assert traffic.run(6, 2 * 3600, 150)["sofa"] > 0.9
    assert site.explained("rate")["sofa"] == pytest.approx(20, rel=0.25)


def test_heavy_traffic_does_not_crowd_slow_orders_out_of_training(site):
    site.place(["sofa", "impulse"], goal="amount", explore="random", training_window=1000)
    Traffic(site, sofa(lambda rng: 3600), trains=False).run(8, 900, 400)
    retrain(site.store, "p", site.clock())
    site.wait(0)
    assert site.explained("rate")["sofa"] == pytest.approx(20, rel=0.5)


def test_three_slots_are_learned_with_their_weights(site):
    rates, weights = {"a": 0.2, "b": 0.17, "c": 0.14}, (1, 0.5, 0.35)
    site.place(list(rates), control=0.5)
    Traffic(site, clicks(rates, weights)).run(4, 60, 1500, slots=3)
    learned = site.ok("GET", "placements/p/stats")["position_weights"]
    assert learned == pytest.approx(weights, abs=0.06)
    assert site.explained("rate") == pytest.approx(rates, abs=0.025)
    logged = site.ok("GET", f"decisions/{site.decide(slots=3)['id']}")["offers"]
    assert [offer["position_weight"] for offer in logged] == learned
    site.place(list(rates), position_weights=[1])
    assert site.ok("GET", "placements/p/stats")["position_weights"] == [1]


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
def test_weights_are_learned_with_no_control_group(site):
    rates, weights = {"a": 0.6, "b": 0.55, "c": 0.5}, (1, 0.5, 0.35)
    site.place(list(rates), control=0, model="rates")
    traffic = Traffic(site, clicks(rates, weights))
    traffic.run(1, 60, 100)  # So that no later draw is even.
    traffic.run(8, 60, 500, slots=3)
    learned = site.ok("GET", "placements/p/stats")["position_weights"]
    assert learned == pytest.approx(weights, abs=0.12)  # About two standard errors.


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
def test_uneven_draws_and_a_seller_s_two_ads_do_not_bias_the_weights(site):
    """The best ads usually stand first, and only one of `x`'s is ever shown."""
    rates, sellers = {"a": 0.8, "b": 0.8, "c": 0.4, "d": 0.3}, "xxyz"
    for seller in set(sellers):
        site.advertise(seller, "1000000")
    ads = {name: {"advertiser": own, "bid": "1"} for name, own in zip(rates, sellers, strict=True)}
    site.place(ads, control=1)
    site.ok("PATCH", "placements/p/offers/c", {"bid": "0.90"})
    site.ok("PATCH", "placements/p/offers/d", {"bid": "0.90"})
    Traffic(site, clicks(rates, (1, 0.5)), trains=False).run(1, 60, 6000, slots=2)
    site.train()
    learned = site.ok("GET", "placements/p/stats")["position_weights"]
    assert learned == pytest.approx([1, 0.5], abs=0.04)


def test_a_rollback_brings_back_the_model_as_it_was(site):
    def visit(count):
        requests = [{"context": {"likes": "ab"[n % 2]}} for n in rng.integers(2, size=count)]
        site.visit(requests, lambda own, offer, _: rates[own["context"]["likes"] == offer], rng)
        site.follow(60)

    def estimates():
        explained = [site.decide(context={"likes": own}, explain=True)["explain"] for own in "ab"]
        return [own[offer]["rate"] for own in explained for offer in "ab"]

    rng, rates = np.random.default_rng(0), (0.05, 0.4)
    site.place("ab", model="logistic")
    visit(1000)
    site.train()
    good = estimates()
    site.wait(60)
    site.ok("PUT", "placements/p/model", Policy(["a", "b"]).to_bytes())
    visit(3000)
    site.ok("POST", "placements/p/rollback", {"version": 1})
    for _ in range(2):
        site.follow()
        assert estimates() == pytest.approx(good, rel=0.2)
        visit(50)

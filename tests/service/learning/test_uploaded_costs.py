import numpy as np

import adgrove


def test_an_uploaded_model_s_costs_steer_decisions_and_outlast_retraining(site):
    rng, rates = np.random.default_rng(0), {"a": 0.5, "b": 0.3}
    log = [{"offer": name, "n": 10_000, "reward": 10_000 * rate} for name, rate in rates.items()]
    policy = adgrove.train(log, impressions="n", cost={"a": 9}, value=10)
    site.place("ab", control=0, floor=0.1)
    assert site.call("PUT", "/v1/placements/p/model", policy.to_bytes()).status == 200

    def chance_of_b():
        return site.decide(explain=True)["explain"]["b"]["probability"]

    assert chance_of_b() > 0.8
    site.visit([{"context": {}}] * 1500, lambda _, offer, *rest: {"a": 0.9, "b": 0.6}[offer], rng)
    assert site.train()["live"] == 2
    assert chance_of_b() > 0.8

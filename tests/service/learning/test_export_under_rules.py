"""Under each business rule, `evaluate` on the export recovers the simulated rates."""

import numpy as np
import pytest

import adgrove
from adgrove.service.learning import exporting

RATES = {"a": 0.5, "b": 0.25, "c": 0.1}
RULES = {
    "when": ({"when": {"member": True}}, {}),
    "cap": ({"cap": {"count": 1, "per_s": 86_400}}, {}),
    "sticky_s": ({}, {"sticky_s": 90}),
    "min_share": ({}, {}),
}


@pytest.mark.parametrize("rule", RULES)
def test_the_rates_and_the_order_are_recovered(site, tmp_path, rule):
    of_best, of_placement = RULES[rule]
    of_worst = {"min_share": 0.4} if rule == "min_share" else {}
    site.place({"a": of_best, "b": {}, "c": of_worst}, control=0.3, **of_placement)
    rng, decided = np.random.default_rng(0), set()
    requests = [{"visitor": f"v{n}", "context": {"member": n % 2 == 0}} for n in range(400)]
    for _ in range(5):
        answers = site.post_all("decisions", [{"placement": "p", **own} for own in requests])
        fresh = [own["offers"][0] for own in answers if own["id"] not in decided]
        decided.update(own["id"] for own in answers)
        clicked = [own for own in fresh if rng.random() < RATES[own["offer"]]]
        site.post_all("clicks", [{"token": own["token"]} for own in clicked])
        site.follow(60)  # So later rounds lean toward the better offers.
    site.wait(8 * 86_400)
    exporting.export(site.store, "p", path := tmp_path / "log.parquet", site.clock())
    result = adgrove.evaluate(path, threads=1)
    assert (result.rows, result.best_offer) == (len(decided), "a")
    assert (len(decided) < 2_000) == (rule == "sticky_s")
    for offer, own in result.offers.items():
        assert abs(own.rate - RATES[offer]) < 1.5 * (own.reward.high - own.reward.low) / 2 < 0.15
    assert result.order == (["a", "b"] if rule in ("when", "cap") else [])
    if rule != "cap":  # There, who may see what depends on the draws.
        truth = (0.5 + 0.25) / 2 if rule == "when" else 0.5
        assert result.policies["best_offer"].reward.value == pytest.approx(truth, abs=0.05)

import lightgbm
import numpy as np
import pandas as pd
import pytest

import adgrove


def taste(request, offer, _slot):
    return 0.4 if (request["context"]["home country"] == "FR") == (offer == "a") else 0.1


def test_an_imported_model_serves_until_training_beats_it(site):
    rng = np.random.default_rng(0)

    def visitors(count):
        return [
            {"context": {"home country": own}} for own in rng.choice(["FR", "DE"], count).tolist()
        ]

    choices = {"home country": ["FR", "DE"], "offer": ["a", "b"]}
    log = pd.DataFrame({key: pd.Categorical(rng.choice(own, 4000)) for key, own in choices.items()})
    chances = [taste({"context": row}, row["offer"], 0) for row in log.to_dict("records")]
    model = lightgbm.LGBMClassifier(n_estimators=40, verbose=-1, n_jobs=1)
    model.fit(log, rng.random(4000) < chances)
    site.place("ab", control=0)
    file = adgrove.import_model(model).to_bytes()
    assert site.call("PUT", "/v1/placements/p/model", file).json()["live"] == 1

    explained = site.decide(explain=True, context={"home country": "FR"})["explain"]
    french = pd.DataFrame({"home country": "FR", "offer": ["a", "b"]}, dtype="category")
    expected = model.predict_proba(french)[:, 1]
    assert [explained[offer]["rate"] for offer in "ab"] == pytest.approx(expected, abs=1e-6)
    assert explained["b"]["probability"] == pytest.approx(0.001, rel=0.01)

    site.visit(visitors(300), taste, rng)
    assert "no better than the uploaded" in site.train()["training"]
    site.visit(visitors(1500), lambda *visit: 0.5 - taste(*visit), rng)
    assert site.train()["live"] == 3

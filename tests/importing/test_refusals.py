import json
import pickle

import numpy as np
import pandas as pd
import pytest

from adgrove import AdgroveError, Policy, import_model
from adgrove.importing import tree_layout

from .conftest import OFFERS, make_estimator, make_visits, save

VISITS, CLICKS = make_visits(0, 400)
NUMBERS = VISITS[["spent", "joined"]].assign(offer=VISITS["offer"].cat.codes)
CLASSES = np.arange(400) % 3


def own_loss(clicks, margins):
    return margins - clicks, np.ones(len(clicks))


@pytest.mark.parametrize(
    ("library", "kind", "settings", "target", "cause"),
    [
        ("xgboost", "Classifier", {"booster": "gblinear"}, CLICKS, "linear booster"),
        ("xgboost", "Classifier", {}, CLASSES, "multiclass model, with 3 classes"),
        ("xgboost", "Regressor", {}, np.c_[CLICKS, CLASSES], "2 targets"),
        ("xgboost", "Regressor", {"objective": "rank:pairwise"}, CLICKS, "ranking model"),
        ("xgboost", "Regressor", {"objective": "count:poisson"}, CLICKS, "is count:poisson"),
        ("xgboost", "Classifier", {"objective": "binary:hinge"}, CLICKS, "is binary:hinge"),
        ("lightgbm", "Classifier", {"linear_tree": True}, CLICKS, "linear trees"),
        ("lightgbm", "Classifier", {}, CLASSES, "multiclass model, with 3 classes"),
        ("lightgbm", "Regressor", {"objective": "tweedie"}, CLICKS, "is tweedie"),
        ("lightgbm", "Regressor", {"objective": own_loss}, CLICKS, "is custom"),
        ("lightgbm", "Regressor", {"reg_sqrt": True}, CLICKS, "reg_sqrt"),
    ],
)
def test_what_cannot_be_converted_is_refused_with_its_cause(library, kind, settings, target, cause):
    model = make_estimator(library, kind, n_estimators=2, **settings).fit(NUMBERS, target)
    with pytest.raises(AdgroveError, match=f"cannot be imported: .*{cause}"):
        import_model(model, offers=[0, 1])


def test_lightgbms_ranker_is_refused():
    model = make_estimator("lightgbm", "Ranker").fit(NUMBERS, CLICKS, group=[200, 200])
    with pytest.raises(AdgroveError, match="ranking model"):
        import_model(model)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"offer": "ofer"}, r"no feature 'ofer'.* Did you mean 'offer'\?$"),
        ({"offer": "ad", "offers": OFFERS}, "no feature 'ad'"),
        ({"offers": ["hat"]}, r"knows no offer 'hat'\. Did you mean 'hats'\?$"),
        ({"offers": "hats"}, "must be a list"),
        ({"offer": "spent"}, "holds numbers. List the offers"),
        ({"offer": "spent", "offers": OFFERS}, "is 'bags' for the offer 'bags'"),
        ({"features": ["a"]}, "has 7 features, but `features` names 1"),
        ({"features": VISITS.columns[::-1]}, "another order"),
        ({"features": [*"abcde", "spent", "is_new"]}, "another order"),
        ({"features": [*"abcdef", "A"]}, "'a' and 'A' would read the same column"),
        ({"features": set("abcdefg")}, "must be a list, not a set"),
        ({"categories": {"town": ["a"]}}, "names 'town', which is not among"),
        ({"categories": {"city": ["a"]}}, "another number or order"),
        ({"categories": {"offer": OFFERS[::-1]}}, "another number or order.* 'bags', 'hats'"),
        ({"categories": {"store": [4000, 300, 70, 5]}}, "another number or order"),
        (
            {"offer": "ad", "attributes": {offer: {"spent": 1} for offer in OFFERS}},
            "'offer' seems to hold the offer",
        ),
        ({"categories": {"store": [1, "1", 2, 3]}}, "named twice"),
        ({"attributes": {"hats": {"spent": 1}}}, "does not describe 'bags', 'red shoes'"),
        ({"attributes": {offer: {"cost": 1} for offer in OFFERS}}, "no attribute is among"),
        ({"attributes": ["price"]}, "must map each offer"),
        ({"attributes": {}}, "describes no offer"),
        ({"rounds": 0}, "rounds must be"),
        ({"missing": "NA"}, "missing must be a number"),
        ({"missing": np.inf}, "too large"),
        ({"explore": "bold"}, "no way to explore"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_options_that_do_not_fit_the_model(library, fitted, options, cause):
    with pytest.raises(AdgroveError, match=cause):
        import_model(fitted[library], **options)


def test_models_that_lack_something(library):
    with pytest.raises(AdgroveError, match="not fitted"):
        import_model(make_estimator(library))
    with pytest.raises(AdgroveError, match=r"trained on an array.* its 3 columns"):
        import_model(make_estimator(library).fit(NUMBERS.to_numpy(), CLICKS))
    with pytest.raises(AdgroveError, match="it is a Policy, and not a path"):
        import_model(Policy(["a"]))


def test_too_few_names_for_the_codes():
    table = np.c_[VISITS["offer"].cat.codes, VISITS["store"].cat.codes]
    model = make_estimator("lightgbm").fit(table, CLICKS, categorical_feature=[0, 1])
    with pytest.raises(AdgroveError, match="only 1 are named"):
        import_model(model, "a", [0], features=["a", "b"], categories={"b": ["north"]})


def test_classes_whose_last_may_not_be_the_click():
    model = make_estimator("lightgbm").fit(VISITS, np.array(["no click", "click"])[CLICKS])
    with pytest.raises(AdgroveError, match="predicts the chance of 'no click'"):
        import_model(model)
    words = make_estimator("lightgbm").fit(VISITS, np.array(["No", "Yes"])[CLICKS])
    numbers = make_estimator("lightgbm").fit(VISITS, CLICKS)
    assert (import_model(words).predict(VISITS) == import_model(numbers).predict(VISITS)).all()


def test_one_hot_offers_must_all_be_listed(library):
    visits = pd.get_dummies(VISITS[["offer", "spent"]])
    model = make_estimator(library).fit(visits, CLICKS)
    for offers, cause in [
        (None, "one-hot column for each offer: 'bags', 'hats'"),
        (["bags", "red shoes"], "'offer_hats' seems to be the column of an offer"),
        ([*OFFERS, "caps", "belts"], "these do: 'caps', 'belts'"),
    ]:
        with pytest.raises(AdgroveError, match=cause):
            import_model(model, offers=offers)


def test_models_of_several_offers_must_agree(library, fitted):
    amounts = make_estimator(library, "Regressor").fit(VISITS, CLICKS)
    with pytest.raises(AdgroveError, match="some predict clicks, and others amounts"):
        import_model({"bags": fitted[library], "hats": amounts})
    coded = make_estimator(library).fit(VISITS.assign(city=VISITS["city"].cat.codes), CLICKS)
    with pytest.raises(AdgroveError, match="'city' has named categories in some models"):
        import_model({"bags": fitted[library], "hats": coded})


def test_too_many_copies_of_the_trees(fitted, monkeypatch):
    monkeypatch.setattr(tree_layout, "MOST_NODES", 100)
    with pytest.raises(AdgroveError, match="over 100 nodes"):
        import_model(fitted["xgboost"])


def test_foreign_files(fitted, tmp_path):
    booster = fitted["xgboost"].get_booster()
    for content, cause in [
        (pickle.dumps(fitted["lightgbm"]), "a pickle, which is never opened"),
        (Policy(["a"]).to_bytes(), "needs no import"),
        (f"[{','.join(booster.get_dump(dump_format='json'))}]".encode(), "a dump"),
        (json.dumps(fitted["lightgbm"].booster_.dump_model()).encode(), "it has no 'learner'"),
        (b"", "no format that adgrove reads"),
        (b"offer,click\n", "no format that adgrove reads"),
        (b"{i\x01a" * 100_000, "is damaged"),
    ]:
        (tmp_path / "model").write_bytes(content)
        with pytest.raises(AdgroveError, match=f"{cause}.*save_model"):
            import_model(tmp_path / "model")
    with pytest.raises(AdgroveError, match="Cannot read"):
        import_model(tmp_path / "absent")


@pytest.mark.parametrize(
    ("field", "value"),
    [("left_children", 0), ("right_children", 10**6), ("right_children", 1), ("split_indices", -1)],
)
def test_nodes_that_lead_astray(fitted, tmp_path, field, value):
    model = json.loads(fitted["xgboost"].get_booster().save_raw("json"))
    model["learner"]["gradient_booster"]["model"]["trees"][1][field][2] = value
    (tmp_path / "model.json").write_text(json.dumps(model))
    with pytest.raises(AdgroveError, match=r"model\.json is damaged"):
        import_model(tmp_path / "model.json")


@pytest.mark.parametrize("name", ["xgboost.json", "xgboost.ubj", "lightgbm.txt"])
@pytest.mark.filterwarnings("error")
def test_a_cut_file_is_refused_and_an_altered_one_never_crashes(name, fitted, tmp_path):
    path, rng = save(fitted[name.split(".")[0]], tmp_path / name), np.random.default_rng(0)
    whole, refused = path.read_bytes(), 0
    for size in np.linspace(0, len(whole) - 5, 40, dtype=int):
        path.write_bytes(whole[:size])
        with pytest.raises(AdgroveError):
            import_model(path)
    for _ in range(150):
        altered = bytearray(whole)
        altered[rng.integers(len(whole))] = rng.choice([*b"019-e ", rng.integers(256)])
        path.write_bytes(altered)
        try:
            policy = import_model(path)
        except AdgroveError:
            refused += 1
        else:
            assert np.isfinite(Policy.from_bytes(policy.to_bytes()).predict([{}])).all()
    assert 10 < refused < 150


def test_weighted_classes_get_a_note(library, caplog):
    model = make_estimator(library, scale_pos_weight=5).fit(VISITS, CLICKS)
    with caplog.at_level("INFO", "adgrove"):
        import_model(model)
    assert "its predictions are not click rates" in caplog.text


@pytest.mark.parametrize(
    "settings", [{"class_weight": "balanced"}, {"neg_bagging_fraction": 0.2, "subsample_freq": 1}]
)
def test_so_do_lightgbms_other_ways_to_weigh_them(settings, caplog):
    with caplog.at_level("INFO", "adgrove"):
        import_model(make_estimator("lightgbm", **settings).fit(VISITS, CLICKS))
    assert "its predictions are not click rates" in caplog.text


def test_attributes_that_the_model_does_not_know_get_a_note(fitted, caplog):
    attributes = {offer: {"city": "c1", "sotre": 5} for offer in OFFERS} | {"hats": {"city": "cl"}}
    with caplog.at_level("INFO", "adgrove"):
        import_model(fitted["lightgbm"], attributes=attributes)
    assert "left out: 'sotre'" in caplog.text
    assert "missing or unseen: 'city'" in caplog.text

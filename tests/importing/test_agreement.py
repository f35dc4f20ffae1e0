import logging

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost
from scipy import sparse

from adgrove import AdgroveError, import_model

from .conftest import OFFERS, assert_agrees, each_offer, make_estimator, make_visits, save

BAGGED = {"subsample": 0.6, "subsample_freq": 1}
SETTINGS = [
    ("xgboost", "Classifier", {}),
    ("xgboost", "Classifier", {"n_estimators": 200, "learning_rate": 0.1}),
    ("xgboost", "Classifier", {"booster": "dart", "rate_drop": 0.3}),
    ("xgboost", "Classifier", {"num_parallel_tree": 3, "subsample": 0.6}),
    ("xgboost", "Classifier", {"base_score": 0.01, "max_cat_to_onehot": 100}),
    ("xgboost", "Classifier", {"base_score": 1e-8, "max_delta_step": 4, "min_child_weight": 0}),
    ("xgboost", "Classifier", {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 40}),
    ("xgboost", "Classifier", {"tree_method": "approx", "gamma": 1000}),
    ("xgboost", "Classifier", {"missing": 0}),
    ("xgboost", "Classifier", {"missing": 0.1}),
    ("xgboost", "RFClassifier", {}),
    ("xgboost", "Regressor", {}),
    ("xgboost", "Regressor", {"objective": "reg:logistic"}),
    ("xgboost", "Regressor", {"objective": "reg:pseudohubererror"}),
    ("xgboost", "Regressor", {"objective": "reg:absoluteerror"}),
    ("lightgbm", "Classifier", {}),
    ("lightgbm", "Classifier", {"n_estimators": 100, "learning_rate": 0.9}),  # Nearly certain.
    ("lightgbm", "Classifier", {"boosting_type": "dart"}),
    ("lightgbm", "Classifier", {"boosting_type": "rf", **BAGGED}),
    ("lightgbm", "Classifier", {"sigmoid": 0.4, "boost_from_average": False}),
    ("lightgbm", "Classifier", {"zero_as_missing": True}),
    ("lightgbm", "Classifier", {"use_missing": False}),
    ("lightgbm", "Classifier", {"min_split_gain": 1000}),
    ("lightgbm", "Regressor", {}),
    ("lightgbm", "Regressor", {"objective": "cross_entropy"}),
    ("lightgbm", "Regressor", {"objective": "huber", "boosting_type": "rf", **BAGGED}),
]


def chance_of(model):
    if hasattr(model, "predict_proba"):
        return lambda visits: model.predict_proba(visits)[:, 1]
    return model.predict


def with_gaps(visits, seed=0):
    """Also in columns that had none in training."""
    rng, some = np.random.default_rng(seed), visits.head(200).copy()
    for column in ("joined", "store", "spent"):
        some[column] = some[column].mask(rng.random(len(some)) < 0.1)
    return some


@pytest.mark.parametrize(("library", "kind", "settings"), SETTINGS, ids=str)
def test_one_model_for_all_offers(library, kind, settings):
    visits, clicks = make_visits(len(str(settings)))
    model = make_estimator(library, kind, **settings).fit(visits, clicks)
    policy, some = import_model(model), with_gaps(visits)
    assert policy.offers == OFFERS
    assert_agrees(policy, some.drop(columns="offer"), each_offer(chance_of(model), some))


@pytest.mark.parametrize("name", ["xgboost.json", "xgboost.ubj", "lightgbm.txt"])
def test_files_and_boosters(name, fitted, tmp_path):
    model, some = fitted[name.split(".")[0]], with_gaps(make_visits(0)[0])
    booster = model.booster_ if name.endswith("txt") else model.get_booster()
    sources = [save(model, tmp_path / name), booster]
    if not name.endswith("ubj"):
        sources.append(tmp_path / "from-windows")
        sources[-1].write_bytes(b"\xef\xbb\xbf" + sources[0].read_bytes().replace(b"\n", b"\r\n"))
    for source in sources:
        assert_agrees(import_model(source), some, each_offer(chance_of(model), some))


@pytest.mark.parametrize("seed", range(3))
def test_a_model_for_each_offer_with_its_own_columns_and_codes(seed):
    visits, clicks = make_visits(seed)
    some, models, expected = with_gaps(visits), {}, []
    choices = [("xgboost", {}), ("lightgbm", {"zero_as_missing": True}), ("lightgbm", {})]
    for offer, (library, settings) in zip(OFFERS, np.roll(choices, seed, axis=0), strict=True):
        is_own = (visits["offer"] == offer) & (visits["city"].cat.codes % 5 != len(models))
        own = visits[is_own].drop(columns="offer").sample(5, axis=1, random_state=len(models))
        if "city" in own:
            own["city"] = own["city"].cat.remove_unused_categories()
        models[offer] = make_estimator(library, **settings).fit(own, clicks[is_own])
        seen = some[own.columns].copy()
        if "city" in own:
            seen["city"] = seen["city"].cat.set_categories(own["city"].cat.categories)
        expected.append(chance_of(models[offer])(seen))
    assert_agrees(import_model(models), some, np.column_stack(expected))


def thresholds_of(model):
    if hasattr(model, "booster_"):
        splits = model.booster_.trees_to_dataframe()["threshold"]
    else:
        splits = model.get_booster().trees_to_dataframe()["Split"]
    return splits.dropna().to_numpy(float)


@pytest.mark.parametrize("scale", [1e-36, 0.1, 1, 2**24 + 1, 1e37])
@pytest.mark.filterwarnings("ignore")
def test_numbers_at_and_beside_every_threshold(library, scale):
    rng = np.random.default_rng(1)
    values = rng.integers(-20, 20, 2000)
    table = np.where(values == 7, np.nan, values * scale)[:, None]
    clicks = rng.random(2000) < rng.random(40)[values]
    model = make_estimator(library).fit(table, clicks)
    near = np.append(thresholds_of(model), [0, 1e-35, -1e-35, np.float32(-1e-35)])
    single = near.astype(np.float32)
    halfway = (single.astype(float) + np.nextafter(single, np.float32(-np.inf))) / 2
    near = np.unique(np.concatenate([near, single, halfway]))
    tried = np.concatenate([near, np.nextafter(near, np.inf), np.nextafter(near, -np.inf)])
    tried = np.append(tried, [np.nan, np.inf, -np.inf, 1e300, -1e300, 3.3e38, -3.3e38])
    policy = import_model({"only": model}, features=["x"])
    assert_agrees(policy, pd.DataFrame({"x": tried}), chance_of(model)(tried[:, None])[:, None])


@pytest.mark.filterwarnings("ignore")
def test_arrays_with_integer_codes(library, caplog):
    visits, clicks = make_visits(2)
    coded = visits.assign(**{name: visits[name].cat.codes for name in ("offer", "city")})
    coded["store"], coded["city"] = (
        coded["store"].astype(int),
        coded["city"].mask(coded["city"] < 0),
    )
    is_category = coded.columns.isin(["offer", "city", "store", "is_new"])
    if library == "xgboost":
        model = make_estimator(library, feature_types=np.where(is_category, "c", "q").tolist())
        model.fit(coded.to_numpy(float), clicks)
    else:
        declared = np.flatnonzero(is_category).tolist()
        model = make_estimator(library).fit(
            coded.to_numpy(float), clicks, categorical_feature=declared
        )
    some = with_gaps(coded)
    some.loc[:20, "store"] = [-1, 0, 6, 5.5, 4001, 10**6, 3e9] * 3
    expected = each_offer(lambda own: chance_of(model)(own.to_numpy(float)), some, [2, 0])
    with caplog.at_level(logging.INFO, "adgrove"):
        policy = import_model(model, offers=[2, 0], features=coded.columns)
    assert (policy.offers, "contexts must hold their codes" in caplog.text) == ([2, 0], True)
    assert_agrees(policy, some, expected)
    with pytest.raises(AdgroveError, match="'city' is 'c4', which is not a number"):
        policy.choose_one({"city": "c4"})

    names = {"offer": OFFERS, "city": visits["city"].cat.categories}
    named = import_model(model, "offer", OFFERS[::-2], features=coded.columns, categories=names)
    assert_agrees(named, some.assign(city=visits["city"]), expected)


def test_an_unseen_category_is_missing(library, fitted):
    policy = import_model(fitted[library])
    assert (policy.predict([{"city": "Atlantis", "store": 6}]) == policy.predict([{}])).all()
    frame = make_visits(0)[0].head(70)
    unseen, absent = (policy.predict(frame.assign(city=city)) for city in ("Atlantis", None))
    assert (unseen == absent).all()


@pytest.mark.parametrize("drop_first", [False, True])
def test_one_hot_offers_and_their_attributes(library, drop_first):
    visits, clicks = make_visits(3)
    attributes = {
        offer: {"offer_price": price} for offer, price in zip(OFFERS, [9.9, 0.1, 25], strict=True)
    }

    def widened(own):
        prices = [attributes[offer]["offer_price"] for offer in own["offer"]]
        return pd.get_dummies(
            own.assign(offer_price=prices), columns=["offer"], drop_first=drop_first
        )

    model = make_estimator(library, colsample_bytree=0.6).fit(widened(visits), clicks)
    policy, some = import_model(model, offers=OFFERS, attributes=attributes), with_gaps(visits)
    assert_agrees(policy, some, each_offer(lambda own: chance_of(model)(widened(own)), some))


@pytest.mark.parametrize("method", ["exact", "hist"])
def test_xgboost_on_a_sparse_matrix_with_pruned_trees(method, tmp_path):
    visits, clicks = make_visits(4)
    visits = pd.get_dummies(visits[["offer", "spent", "is_new"]], columns=["offer"], dtype=float)
    data = xgboost.DMatrix(sparse.csr_matrix(visits.to_numpy(float)), clicks)
    settings = {"objective": "binary:logistic", "tree_method": method, "gamma": 3, "nthread": 1}
    booster = xgboost.train(settings, data, 10)
    rows = [
        np.hstack([visits.iloc[:99, :2], np.tile(own, (99, 1))]).astype(float) for own in np.eye(3)
    ]
    expected = np.column_stack([booster.inplace_predict(sparse.csr_matrix(own)) for own in rows])
    file = save(booster, tmp_path / "model.json")
    with pytest.raises(AdgroveError, match="as after training on a sparse matrix"):
        import_model(file, offers=OFFERS, features=visits.columns)
    policy = import_model(file, offers=OFFERS, features=visits.columns, missing=0)
    assert_agrees(policy, visits.iloc[:99, :2], expected)


def test_xgboost_after_early_stopping_is_as_its_own_predict(tmp_path, caplog):
    visits, clicks = make_visits(5)
    model = make_estimator("xgboost", n_estimators=99, early_stopping_rounds=5, num_parallel_tree=2)
    model.fit(visits[300:], clicks[300:], eval_set=[(visits[:300], clicks[:300])], verbose=False)
    booster, some = model.get_booster(), visits.head(70)
    best, last = each_offer(chance_of(model), some), each_offer(booster.inplace_predict, some)
    assert np.abs(best - last).max() > 0.01
    assert_agrees(import_model(model), some, best)
    assert_agrees(import_model(save(model, tmp_path / "a.json")), some, best)
    assert_agrees(import_model(booster, rounds=model.best_iteration + 1), some, best)
    with caplog.at_level(logging.INFO, "adgrove"):
        assert_agrees(import_model(save(booster, tmp_path / "b.json")), some, last)
    assert f"did best after {model.best_iteration + 1} of its" in caplog.text


def test_lightgbm_after_early_stopping_and_with_init_scores():
    visits, clicks = make_visits(5)
    data = lightgbm.Dataset(visits[300:], clicks[300:], init_score=np.full(1200, -0.5))
    booster = lightgbm.train(
        {"objective": "binary", "verbose": -1, "num_threads": 1, "learning_rate": 0.5},
        data,
        valid_sets=[data.create_valid(visits[:300], clicks[:300])],
        callbacks=[lightgbm.early_stopping(5, verbose=False)],
        keep_training_booster=True,
    )
    some, rounds = visits.head(70), booster.current_iteration()
    assert booster.best_iteration < rounds
    assert_agrees(import_model(booster), some, each_offer(booster.predict, some))
    expected = each_offer(lambda own: booster.predict(own, num_iteration=rounds), some)
    assert_agrees(import_model(booster, rounds=rounds), some, expected)


def test_lightgbms_ordered_categories_which_it_splits_as_numbers():
    visits, clicks = make_visits(6)
    visits["city"] = visits["city"].cat.as_ordered()
    model, some = make_estimator("lightgbm").fit(visits, clicks), with_gaps(visits)
    assert_agrees(import_model(model), some, each_offer(chance_of(model), some))

    visits["spent"] = pd.cut(visits["spent"], [-1, 1, 99], labels=["little", "much"])
    model, some = make_estimator("lightgbm").fit(visits, clicks), with_gaps(visits)
    with pytest.raises(AdgroveError, match="does not say which columns"):
        import_model(model)  # The last list would fit `is_new` too.
    names = {name: visits[name].cat.categories for name in visits.select_dtypes("category")}
    assert_agrees(import_model(model, categories=names), some, each_offer(chance_of(model), some))


def sized_visits(sizes, others):
    """`size` is a pandas category, and the column after it holds plain codes."""
    visits, clicks = make_visits(8)
    size = visits["store"].cat.rename_categories(sizes)
    return visits[["offer"]].assign(size=size, device=visits["joined"] % others), clicks


@pytest.mark.parametrize(
    ("sizes", "others", "is_ordered"),
    [([10, 20, 30, 40], 4, False), ([*"SMLX"], 3, False), ([1, 2, 3, 4], 5, True)],
)
def test_lightgbm_never_gives_a_list_to_the_wrong_column(sizes, others, is_ordered):
    visits, clicks = sized_visits(sizes, others)
    if is_ordered:
        visits["size"] = visits["size"].cat.as_ordered().cat.add_categories([99])
    declared = "auto" if is_ordered else ["offer", "device"]
    model = make_estimator("lightgbm").fit(visits, clicks, categorical_feature=declared)
    with pytest.raises(AdgroveError, match="does not say which columns"):
        import_model(model)
    names, some = {"offer": OFFERS, "size": visits["size"].cat.categories}, visits.head(99)
    with pytest.raises(AdgroveError, match="None is given as"):
        import_model(model, categories=names | {"size": names["size"][::-1]})
    assert_agrees(import_model(model, categories=names), some, each_offer(chance_of(model), some))


def test_the_users_lists_replace_a_wrong_guess_at_whose_they_are():
    visits, clicks = sized_visits([*"SMLX"], 4)
    model = make_estimator("lightgbm").fit(visits, clicks, categorical_feature=["offer", "device"])
    names, some = {"size": [*"SMLX"]}, visits.head(99)
    with pytest.raises(AdgroveError, match="None is given as 'bags'"):
        import_model(model, categories=names)
    policy = import_model(model, categories=names | {"offer": OFFERS})
    assert_agrees(policy, some, each_offer(chance_of(model), some))


def test_fractions_as_categories_need_one_spelling():
    visits, clicks = sized_visits([0.1, 0.25, 1, 20], 9)
    model, some = make_estimator("lightgbm").fit(visits, clicks), visits.head(99)
    expected = each_offer(chance_of(model), some)
    assert_agrees(import_model(model), some, expected)
    model.fit(sized_visits(np.float32([0.1, 0.25, 1, 20]), 9)[0], clicks)
    with pytest.raises(AdgroveError, match=r"has the category 0\.1000"):
        import_model(model)
    policy = import_model(model, categories={"size": ["0.1", "0.25", "1", "20"]})
    assert_agrees(policy, some, expected)


def test_lightgbm_on_names_with_outer_spaces():
    visits, clicks = make_visits(9)
    visits = visits.rename(columns={"spent": " spent"})
    model, some = make_estimator("lightgbm").fit(visits, clicks), visits.head(99)
    with pytest.raises(AdgroveError, match="'_spent' may have had an outer space"):
        import_model(model)
    policy = import_model(model, features=visits.columns)
    assert_agrees(policy, some, each_offer(chance_of(model), some))


def test_a_model_for_each_offer_that_was_trained_on_them_all(fitted):
    models, some = {"hats": fitted["xgboost"], "bags": fitted["lightgbm"]}, make_visits(0)[0][:99]
    expected = [each_offer(chance_of(model), some, [offer]) for offer, model in models.items()]
    assert_agrees(import_model(models), some.drop(columns="offer"), np.hstack(expected))


def test_names_that_are_not_ascii(library):
    visits, clicks = make_visits(7)
    names = ["Bern", "Genf", "Chur", "Zürich"]
    visits["store"] = visits["store"].cat.rename_categories(names)
    model, some = make_estimator(library).fit(visits, clicks), with_gaps(visits)
    if library == "xgboost":
        with pytest.raises(AdgroveError, match=r"not ASCII\. Give those of 'store'"):
            import_model(model)
        with pytest.raises(AdgroveError, match="in the order of their codes"):
            import_model(model, categories={"store": sorted(names)})
    policy = import_model(model, categories={"store": names} if library == "xgboost" else None)
    assert_agrees(policy, some, each_offer(chance_of(model), some))


def test_contexts_from_polars_and_files_match_names_with_spaces(library, fitted, tmp_path):
    some, policy = make_visits(0)[0].head(70), import_model(fitted[library])
    some.to_csv(tmp_path / "visits.csv")
    for source in (pl.DataFrame(some.to_dict("list"), strict=False), tmp_path / "visits.csv"):
        expected = each_offer(chance_of(fitted[library]), some)
        np.testing.assert_allclose(policy.predict(source), expected, rtol=0, atol=1e-6)

"""A policy with many offers, and candidates that carry values."""

import gc
import time
import tracemalloc

import numpy as np
import polars as pl
import pytest

from adgrove import AdgroveError, Policy

NAMES = [f"p{number}" for number in range(400)]
KINDS = {name: {"kind": "ab"[number % 2]} for number, name in enumerate(NAMES)}


def taught(names=NAMES, spoil=lambda candidates: candidates, **settings):
    """Visitors like offers of their own kind, and relevant candidates."""
    rng, policy = (
        np.random.default_rng(0),
        Policy(names, **settings, attributes={n: KINDS[n] for n in names[:400]}, seed=0),
    )
    shown, likes = rng.integers(min(len(names), 400), size=8000), rng.integers(2, size=8000)
    relevance = rng.random(8000)
    clicks = rng.random(8000) < np.where(shown % 2 == likes, 0.4, 0.1) * relevance
    candidates = [
        {"offer": names[at], "relevance": r} for at, r in zip(shown, relevance, strict=True)
    ]
    policy.learn(pl.DataFrame({"likes": np.array(["a", "b"])[likes]}), spoil(candidates), clicks)
    return policy


def pair(first, second):
    return [{"offer": "p0", "relevance": first}, {"offer": "p2", "relevance": second}]


@pytest.mark.parametrize("offers", [4, 400])
def test_every_way_of_choosing_follows_the_values(offers):
    policy, visitor = taught(NAMES[:offers]), {"likes": "a"}
    lists = [
        pair(0.9, 0.2),
        pair(0.2, 0.9),
        ["p1", {"offer": "p2", "relevance": 0.5}, "p3"],
        ["p3"],
    ]
    assert policy.choose([visitor] * 4, lists).offer.tolist() == ["p0", "p2", "p2", "p3"]
    table = policy.probabilities([visitor] * 4, lists)
    assert table.shape == (4, offers)
    assert table.sum(axis=1) == pytest.approx(1)
    for own, row in zip(lists, table, strict=True):
        choice = policy.choose_one(visitor, own)
        assert choice.probability == pytest.approx(row[NAMES.index(choice.offer)], rel=1e-9)
        np.testing.assert_allclose(policy.probabilities([visitor] * 2, own), [row, row], rtol=1e-9)


def test_the_stated_probabilities_are_those_of_the_draws():
    policy, lists = taught(explore="softmax", temperature=0.05), [NAMES[:12], NAMES[5:8]] * 5000
    choices = policy.choose([{"likes": "a"}] * 10_000, lists)
    stated = policy.probabilities([{"likes": "a"}] * 2, lists[:2]).mean(axis=0)
    drawn = np.bincount([int(name[1:]) for name in choices.offer], minlength=400) / 10_000
    assert np.count_nonzero(stated > 0.03) > 2
    assert drawn == pytest.approx(stated, abs=0.015)


@pytest.mark.parametrize("wrong", ["high", [1], {"a": 1}, None, float("nan"), object()])
def test_a_value_of_the_wrong_kind_is_missing(wrong):
    def spoiled(value):
        return lambda given: [own | {"relevance": value} for own in given[:50]] + given[50:]

    policy, clean = taught(spoil=spoiled(wrong)), taught(spoil=spoiled(None))
    found = policy.probabilities([{}], pair(wrong, 0.5))
    np.testing.assert_array_equal(found, clean.probabilities([{}], ["p0", pair(0, 0.5)[1]]))


@pytest.mark.parametrize(
    ("eligible", "message"),
    [
        (["p0", {"relevance": 1}], "candidate {'relevance': 1} has no 'offer'"),
        (["p0", {"offer": "p0"}], "candidate 'p0' is listed twice"),
        ([{"offer": "q0"}], "no offer 'q0'"),
        ({"offer": "p0"}, "must be a list"),
    ],
)
def test_bad_candidates(eligible, message):
    policy = Policy(NAMES)
    with pytest.raises(AdgroveError, match=message):
        policy.choose_one({}, eligible)
    with pytest.raises(AdgroveError, match=message):
        policy.choose([{}], eligible)
    with pytest.raises(AdgroveError, match=f"Row 2: .*{message}"):
        policy.choose([{}, {}], [["p1"], eligible])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"offers": ["p0", {"relevance": 1}]}, "has no 'offer'"),
        ({"exposures": [1, 0]}, "row 2 has 0"),
        ({"exposures": [1, "some"]}, "An exposure is a number"),
        ({"exposures": [1]}, "2 contexts but 1 exposures"),
    ],
)
def test_bad_rows(change, message):
    good = {"contexts": [{}, {}], "offers": NAMES[:2], "rewards": [0, 1]}
    with pytest.raises(AdgroveError, match=message):
        Policy(NAMES).learn(**good | change)


def test_values_and_exposures_may_come_in_some_calls_only():
    policy = Policy(["a"], window=900)
    policy.learn([{}] * 400, ["a"] * 400, [1, 0, 0, 0] * 100)
    shown = [{"offer": "a", "near": row % 16 < 8} for row in range(400)]
    policy.learn([{}] * 400, shown, [1, *[0] * 7] * 50, exposures=[0.5] * 400)
    policy = Policy.from_bytes(policy.to_bytes(include_rows=True))
    policy.learn([{}] * 400, ["a"] * 400, [1, 0, 0, 0] * 100)
    assert policy.predict([{}]) == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize(("offers", "model"), [(400, "auto"), (20, "auto"), (20, "forest")])
def test_a_shelf_gives_a_new_offer_its_prior_and_reuses_places(offers, model):
    policy = Policy.from_bytes(taught(NAMES[:offers], model=model).to_bytes())
    shelf, fans = policy.shelf(), [{"likes": "a"}, {"likes": "b"}]
    shelf.put_all([7, 2], ["new", "p1"], [{"kind": "a"}, None])
    both, relevant = np.array([7, 2]), {"relevance": 0.75}
    (first, spread), (second, _) = shelf.estimate(fans, [both] * 2, [[relevant, {}]] * 2)
    assert (first[0], second[0]) == pytest.approx((0.3, 0.075), rel=0.25)
    assert (first[1], second[1]) == pytest.approx(policy.predict(fans)[:, 1])
    assert 0.01 < spread[0] < 0.15
    assert shelf.untried(both).tolist() == [True, False]
    shelf.put(7, "p1")
    shelf.put(5000, "p1")
    means, _ = policy.shelf(shelf).estimate(fans[:1], [np.array([7, 5000])])[0]
    assert means == pytest.approx(shelf.estimate(fans[:1], [both])[0][0])
    assert means == pytest.approx(first[1])


def test_an_untried_offer_of_a_catalog_competes_on_its_prior():
    policy = taught()
    policy.add_offer("likely", {"kind": "a"})
    policy.add_offer("unlikely", {"kind": "b"})
    chances = policy.probabilities([{"likes": "a"}], ["p1", "likely", "unlikely"])[0]
    assert chances[-2] > 0.99


def test_offers_come_and_go_in_bounded_memory(monkeypatch):
    monkeypatch.setattr("adgrove.engine.policy._MOST_REMOVED", 50)
    policy, sizes = Policy(["first", "second"], seed=0), []
    tracemalloc.start()
    for number in range(3000):
        policy.add_offer(number, {"price": number})
        policy.remove_offer(policy.offers[1])
        assert policy.choose_one({}, [number]).offer == number
        if number in (500, 2999):
            gc.collect()  # Empties Python's free lists, which hold up to 2,000 tuples of a size.
            sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[1] - sizes[0] < 100_000
    assert policy.offers == ["first", 2999]
    policy.learn([{}], [2990], [1])  # A late outcome of an offer that had none before.


def test_time_follows_the_candidates_and_not_the_catalog():
    def cpu_s(offers):
        policy = taught(NAMES + [f"more{number}" for number in range(offers)])
        gc.collect()  # Or a full collection, which outlasts all of this work, might fall within it.
        began_s = time.process_time()
        for number in range(500):
            policy.add_offer(f"new{number}", {"kind": "a"})
            policy.choose([{}], [[*NAMES[:30], f"new{number}"]])
            policy.choose_one({}, NAMES[:30])
            policy.remove_offer(f"new{number}")
        policy.learn([{}] * 1000, ["p0", "p1"] * 500, [1, *[0] * 9] * 100)
        assert len(policy.model.rates.rows) == 401
        return time.process_time() - began_s

    cpu_s(0)
    assert cpu_s(200_000) < 2 * cpu_s(0)


def test_a_million_offers_are_the_limit():
    with pytest.raises(AdgroveError, match="1 to 1,000,000 offers, not 1,000,001"):
        Policy(range(1_000_001))


def returning(people, loyal):
    """Each context meets ten of 200 offers again and again. If `loyal`, it likes only some."""
    rng, policy = np.random.default_rng(0), Policy(NAMES, seed=0)
    who, which = rng.integers(people, size=20_000), rng.integers(10, size=20_000)
    likes = rng.random((people, 10)) < 0.25
    clicks = rng.random(20_000) < (0.6 * likes[who, which] if loyal else 0.15)
    contexts = [{"height": float(own)} for own in rng.normal(size=people)]
    offers = [[NAMES[at] for at in rng.choice(200, 10, replace=False)] for _ in range(people)]
    shown = [offers[person][at] for person, at in zip(who, which, strict=True)]
    policy.learn([contexts[person] for person in who], shown, clicks)

    def share_liked(own):
        picks = own.choose(contexts, offers).offer
        return likes[range(people), list(map(list.index, offers, picks))].mean()

    return policy, share_liked


def test_a_returning_visitors_clicks_count_only_while_the_rows_are_held():
    policy, share_liked = returning(1000, loyal=True)
    assert share_liked(policy) > 0.75
    assert share_liked(Policy.from_bytes(policy.to_bytes(include_rows=True))) > 0.75
    without_rows = Policy.from_bytes(policy.to_bytes())
    assert share_liked(without_rows) < 0.4
    assert without_rows.predict([{"height": 0}])[0, :200].mean() == pytest.approx(0.15, rel=0.15)


@pytest.mark.parametrize("people", [20, 400])
def test_earlier_clicks_do_not_count_where_many_visitors_share_a_context(people):
    policy, _ = returning(people, loyal=False)
    assert policy.model.is_for_catalog
    assert np.abs(policy.model.pairs.history_effects).max() < 0.1

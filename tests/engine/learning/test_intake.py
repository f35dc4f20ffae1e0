import copy
import pickle
from datetime import UTC, date, datetime

import numpy as np
import pytest

from adgrove import AdgroveError, Policy
from adgrove.engine.learning.batch import NewRows
from adgrove.engine.learning.memory import Memory
from adgrove.engine.learning.refits import Refits


def visitor(rng):
    return {
        "age": rng.integers(18, 80),
        "basket": float(rng.exponential(20)) if rng.random() < 0.9 else None,
        "device": {"kind": str(rng.choice(["phone", "desk"])), "is_new": bool(rng.integers(2))},
        "tags": ["a", "b", "c"][: rng.integers(4)],
        "day": date(2030, 1, int(rng.integers(1, 28))),
        "seen": datetime(2030, 1, 1, int(rng.integers(24)), tzinfo=UTC),
    }


@pytest.fixture(scope="module")
def taught():
    rng, policy = np.random.default_rng(0), Policy(["a", "b", 3], model="rates", seed=1)
    offers = ["a", "b", 3] * 2000
    policy.learn([visitor(rng) for _ in offers], offers, rng.random(len(offers)) < 0.2)
    return policy.to_bytes(include_rows=True)


def outcome(policy, *arguments, **options):
    try:
        policy.learn(*arguments, **options)
    except AdgroveError as error:
        return str(error)
    return policy.to_bytes(include_rows=True)


def test_single_rows_skip_the_table_and_give_the_same_policy(taught, monkeypatch):
    rng, tables, read = np.random.default_rng(1), [], NewRows.read
    quick, full = Policy.from_bytes(taught), Policy.from_bytes(taught)
    rows = [(visitor(rng), ["a", "b", 3][at % 3], at % 5 == 0) for at in range(330)]
    for context, offer, click in rows:  # Only a list counts as plain.
        full.learn((context,), [offer], [click], [0.5])
    monkeypatch.setattr(NewRows, "read", lambda *given: tables.append(1) or read(*given))
    for context, offer, click in rows:
        quick.learn([context], [offer], [click], [0.5])
        context["tags"].append("later")
    assert len(tables) == 1  # The row that brought a refit.
    assert quick.model.rates.rows.sum() == 6316
    assert quick.to_bytes(include_rows=True) == full.to_bytes(include_rows=True)


def test_single_candidates_with_values_and_exposures_skip_the_table_too(taught, monkeypatch):
    rng, quick, full = np.random.default_rng(1), *map(Policy.from_bytes, [taught] * 2)
    shown = [
        {"offer": "a", "fit": rng.normal(), "new": True},
        {"offer": 3, "rank": np.int8(2)},
        "b",
    ]
    rows = [(visitor(rng), own, share) for own in shown for share in (1, 0.3)]
    for context, candidate, share in rows:
        full.learn((context,), [candidate], [1], exposures=[share])
    monkeypatch.delattr(NewRows, "read")
    for context, candidate, share in rows:
        quick.learn([context], [candidate], [1], exposures=[share])
    shown[0]["fit"] = "later"
    assert quick.to_bytes(include_rows=True) == full.to_bytes(include_rows=True)


@pytest.mark.parametrize(
    "change",
    [
        *({"contexts": [{"age": odd}]} for odd in ("old", "7", 1.5, True, 2**70, [1], np.nan)),
        *({"contexts": [{"basket": odd}]} for odd in (3, np.inf, np.float32(0.1), np.nan)),
        *({"contexts": [{"device.kind": odd}]} for odd in (7, "\ud800", "", "2030-01-01", True)),
        *({"contexts": [odd]} for odd in ({}, {"Age": 3}, {"new": 1}, {"day": "soon"}, "age")),
        *({"contexts": [{"tags": odd}]} for odd in ([], [1], "a")),
        {"contexts": [{"device.kind": "x", "device": {"kind": "y"}}]},
        *({"offers": odd} for odd in (["c"], [" a"], [3.0], [None], [True], "a", ["a", "b"])),
        *({"rewards": odd} for odd in ([np.nan], [1e19], ["yes"], [None], 1, np.ones((1, 1)))),
        *({"propensities": odd} for odd in ([0], [1.1], [1e-20], [True], [1 + 1e-7], [])),
        *({"exposures": odd} for odd in ([0.5], [1], [0], [2], [], [None])),
        *({"offers": [{"offer": "a", "x": odd}]} for odd in (np.nan, 2**70, [1], {}, None, "é")),
        *({"offers": [odd]} for odd in ({}, {"offer": 3}, {"offer": None}, {"offer": "a", 1: 2})),
    ],
    ids=ascii,
)
def test_an_odd_row_fares_as_it_does_in_a_table(taught, change):
    given = {"contexts": [{"age": 30}], "offers": ["a"], "rewards": [1]} | change
    quick = outcome(Policy.from_bytes(taught), **given)
    given["contexts"] = tuple(given["contexts"])
    assert quick == outcome(Policy.from_bytes(taught), **given)


@pytest.mark.parametrize(
    "copied", [copy.deepcopy, lambda own: pickle.loads(pickle.dumps(own))], ids=["copy", "pickle"]
)
def test_a_copy_has_the_waiting_rows_and_no_later_ones(taught, copied):
    policy = Policy.from_bytes(taught)
    policy.learn([{"age": 30}], ["a"], [1])
    before, others = policy.to_bytes(True), [copied(policy), policy.with_offers(policy.offers)]
    policy.learn([{"age": 31}], ["b"], [0])
    assert [other.to_bytes(True) for other in others] == [before, before]
    assert len({taught, before, policy.to_bytes(True)}) == 3


def test_refits_are_due_as_a_pass_over_all_rows_would_say():
    rng, answers = np.random.default_rng(2), []
    for _ in range(300):
        new, added = rng.integers(1, 120), rng.integers(0, 20)
        offers = rng.choice(3, 2000, p=[0.5, 0.495, 0.005]).astype(np.int32)
        offers[-new - added :][rng.random(new + added) < rng.random() / 3] = 2
        rewards = 1e9 + rng.normal(size=2000)
        rewards[-new - added :] += rng.random()
        kept, unfitted = 2000 - added, new + added
        memory = Memory(
            offer_names=("0", "1", "2"), offers=offers[:kept], rewards=rewards[:kept], unfitted=new
        )
        recent = rewards[-unfitted - 100 :]
        gap = abs(recent[100:].mean() - recent[:100].mean())
        shifted = unfitted >= 20 and gap > 3.5 * recent.std() * (1 / 100 + 1 / unfitted) ** 0.5
        rare = np.sum(offers[-unfitted:] == 2)
        expected = unfitted >= 100 or shifted or (rare >= 20 and 2 * rare >= np.sum(offers == 2))
        assert Refits(memory).is_due(list(map(str, offers[kept:])), rewards[kept:]) == expected
        answers.append(expected)
    assert 0.2 < np.mean(answers) < 0.8

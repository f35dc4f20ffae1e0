import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import chisquare

from adgrove import AdgroveError
from adgrove.explore import EXPLORERS, Explorer, draw, draw_one

MEAN, SPREAD = np.array([0.05, 0.03, 0.05, 0.01]), np.array([0.004, 0.02, 0.004, 0.001])


@pytest.mark.parametrize(
    ("explorer", "expected"),
    [
        (Explorer("random"), [0.25] * 4),
        (Explorer("greedy"), [0.5, 0, 0.5, 0]),
        (Explorer("greedy", floor=0.2), [0.45, 0.05, 0.45, 0.05]),
        (Explorer("epsilon", epsilon=0.4), [0.4, 0.1, 0.4, 0.1]),
        (Explorer("softmax", temperature=0.02), softmax(MEAN / 0.02)),
        (Explorer("softmax", temperature=1e-200), [0.5, 0, 0.5, 0]),
        (Explorer("adaptive-softmax", 0.5, 0.02), softmax(MEAN / 0.02) / 2 + [0.25, 0, 0.25, 0]),
        (Explorer("ucb"), [0.0005, 0.9985, 0.0005, 0.0005]),
    ],
)
def test_known_probabilities(explorer, expected):
    assert explorer.probabilities(MEAN, SPREAD) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(6))
def test_thompson_is_each_offers_share_of_wins(seed):
    rng = np.random.default_rng(seed)
    mean, spread = rng.normal(size=5), np.exp(rng.uniform(-6, 1.5, 5))
    wins = np.bincount(rng.normal(mean, spread, (200_000, 5)).argmax(axis=1), minlength=5)
    found = Explorer("thompson", floor=0).probabilities(mean, spread)
    assert found == pytest.approx(wins / wins.sum(), abs=0.01)


@pytest.mark.parametrize("name", EXPLORERS)
def test_properties(name):
    rng = np.random.default_rng(0)
    mean, spread = rng.normal(size=(300, 6)).round(1), rng.choice([0, 0.01, 1], (300, 6))
    mean[:, 5], spread[:, 5] = mean[:, 4], spread[:, 4]
    eligible = rng.random((300, 6)) < 0.6
    eligible[:, 4:] = True
    explorer = Explorer(name)
    found = explorer.probabilities(mean, spread, eligible=eligible)
    assert found.sum(axis=1) == pytest.approx(1)
    assert (found[~eligible] == 0).all()
    assert found[:, 4] == pytest.approx(found[:, 5])
    floor = 0.002 * (name in ("auto", "ucb", "thompson"))
    assert (found * eligible.sum(axis=1, keepdims=True) >= floor * eligible * (1 - 1e-12)).all()
    assert explorer.probabilities(mean, spread, np.full(6, 64.0), eligible) == pytest.approx(found)
    assert (explorer.probabilities(mean[7], spread[7], eligible=eligible[7]) == found[7]).all()
    assert not explorer.probabilities(mean[0], spread[0], eligible=np.zeros(6, bool)).any()


@pytest.mark.parametrize("name", ["auto", "epsilon", "softmax", "thompson"])
def test_drawn_frequencies_match_the_probabilities(name):
    stated = Explorer(name).probabilities(MEAN, SPREAD)
    picks = draw(np.tile(stated, (200_000, 1)), np.random.default_rng(0))
    assert chisquare(np.bincount(picks, minlength=4), 200_000 * stated).pvalue > 0.001
    rng = np.random.default_rng(0)
    assert [draw_one(stated, rng) for _ in range(200)] == picks[:200].tolist()


def test_adaptive_softmax_follows_how_much_the_estimates_move():
    explorer = Explorer("adaptive-softmax")
    for _ in range(6):
        explorer = explorer.adapted(MEAN, MEAN * 1.001, np.asarray)
    assert explorer.epsilon < 0.01
    assert explorer.adapted(MEAN, MEAN[::-1], np.asarray).epsilon > 0.6


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": "thomson"}, "Did you mean 'thompson'"),
        ({"epsilon": 1.5}, "epsilon must be a number from 0 to 1"),
        ({"floor": float("nan")}, "floor must be"),
        ({"temperature": 0}, "temperature must be a number above 0"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(AdgroveError, match=message):
        Explorer(**settings)

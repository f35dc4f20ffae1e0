import math

import numpy as np
import polars as pl
import pytest
from scipy import sparse

from adgrove.allocation.bipartite.matching import Graph, Matcher, compare_matchings
from adgrove.allocation.bipartite.maximum import maximum_size
from adgrove.allocation.readers.edge_file import match, read_graph
from adgrove.errors import AdgroveError


def test_the_lectures_graph():
    result = match([(1, "a"), (1, "c"), (2, "b"), (3, "b"), (3, "d"), (4, "a")])
    assert result.maximum == 4
    assert result.algorithms["greedy"].pairs == {"1": "a", "2": "b", "3": "d"}


def test_greedys_worst_case():
    edges = [(1, "a"), (1, "c"), (2, "b"), (2, "d"), (3, "b"), (4, "a")]
    assert match(edges).algorithms["greedy"].ratio == 1 / 2


@pytest.mark.parametrize("seed", range(20))
def test_matchings_are_valid_and_at_least_half_of_the_maximum(seed):
    edges = [(str(a), str(w)) for a, w in np.random.default_rng(seed).integers(15, size=(30, 2))]
    result = match(edges, seed=seed)
    for found in result.algorithms.values():
        assert set(found.pairs.items()) <= set(edges)
        assert len(set(found.pairs.values())) == found.size
        assert result.maximum / 2 <= found.size <= result.maximum
    matcher = Matcher("greedy")
    arrivals = dict.fromkeys(a for a, _ in edges)
    singly = {a: matcher.match_one(w for b, w in edges if b == a) for a in arrivals}
    assert {a: w for a, w in singly.items() if w} == result.algorithms["greedy"].pairs


def test_ranking_beats_greedy_on_the_triangular_graph():
    neighbors = [range(99, arrival - 1, -1) for arrival in range(100)]
    result = match([(a, w) for a in range(100) for w in neighbors[a]], runs=200)
    matchers = [Matcher(seed=seed) for seed in range(30)]
    singly = np.mean([[m.match_one(n) is not None for n in neighbors] for m in matchers])
    assert result.algorithms["greedy"].ratio == 1 / 2
    for ratio in (result.algorithms["ranking"].ratio, singly):
        assert ratio == pytest.approx(1 - 1 / math.e, abs=0.012)


@pytest.mark.parametrize(
    ("name", "vertices", "published"),
    [
        ("socfb-Caltech36", 769, 0.859),
        ("socfb-Reed98", 962, 0.859),
        ("bio-CE-GN", 2220, 0.934),
        ("econ-beause", 507, 0.937),
    ],
)
def test_ranking_gives_the_published_ratios(public_data, name, vertices, published):
    graph, rng = read_graph(public_data / "graphs" / f"{name}.txt"), np.random.default_rng(0)
    lists, size, maximum = np.split(graph.neighbors, graph.starts[1:-1]), 0, 0
    for seed in range(60):
        drawn = [lists[at] for at in rng.integers(vertices, size=vertices) if at < len(lists)]
        starts = np.cumsum([0, *map(len, drawn)])
        arrivals = Graph([""] * len(drawn), graph.waiting, starts, np.concatenate(drawn))
        result = compare_matchings(arrivals, seed=seed)
        size, maximum = size + result.algorithms["ranking"].size, maximum + result.maximum
    assert size / maximum == pytest.approx(published, abs=0.005)


@pytest.mark.parametrize(
    ("edges", "message"),
    [([], "no edges"), ([(1, 2), (3,)], "Edge 2"), ([(1, 2), (3, None)], "row 2.*is missing")],
)
def test_bad_edges(edges, message):
    with pytest.raises(AdgroveError, match=message):
        match(edges)


@pytest.mark.parametrize("edges_each", [0.5, 1.5, 3, 8])
def test_the_maximum_agrees_with_scipy(edges_each):
    rng = np.random.default_rng(0)
    for _ in range(50):
        shape = rng.integers(1, 200, 2)
        edges = sparse.csr_array(rng.random(shape) < edges_each / shape[1])
        expected = (sparse.csgraph.maximum_bipartite_matching(edges) >= 0).sum()
        starts, twice = 2 * edges.indptr.astype(np.int64), edges.indices.repeat(2)
        assert maximum_size(starts // 2, edges.indices, shape[1]) == expected
        assert maximum_size(starts, twice, shape[1]) == expected


def test_dominoes_cover_a_large_board():
    """Its many equally long paths stall a search that does not remember its dead ends."""
    board = np.arange(200 * 200).reshape(200, 200)
    pairs = np.vstack([np.c_[side[:-1].ravel(), side[1:].ravel()] for side in (board, board.T)])
    is_white = (pairs[:, :1] // 200 + pairs[:, :1]) % 2
    edges = np.random.default_rng(0).permutation(np.where(is_white, pairs, pairs[:, ::-1]))
    assert match(pl.DataFrame(edges)).maximum == 20_000

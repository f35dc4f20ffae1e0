"""Online bipartite matching: each arriving vertex takes a free neighbor at once, or none.

Greedy takes the first free neighbor listed, and gets at least half of the maximum. RANKING (Karp,
Vazirani and Vazirani) shuffles the waiting vertices once and takes the free neighbor that comes
first in that order, and gets 1 - 1/e of the maximum on average.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from adgrove.allocation.bipartite.maximum import UNMATCHED, maximum_size
from adgrove.errors import AdgroveError, require_count, require_known
from adgrove.runtime.arrays import Floats, Ints
from adgrove.runtime.jit import kernel

ALGORITHMS = ("greedy", "ranking")
MAX_RUNS = 100_000


class Graph(NamedTuple):
    """Arrival i's neighbors are `neighbors[starts[i]:starts[i + 1]]`, as places in `waiting`."""

    arriving: list[str]
    waiting: list[str]
    starts: Ints
    neighbors: Ints


@dataclass(frozen=True)
class MatchResult:
    size: float  # For RANKING, the mean over the runs.
    ratio: float
    pairs: dict[str, str]  # From arriving to waiting vertex, in the first run.


@dataclass(frozen=True)
class Matching:
    arriving: int
    waiting: int
    maximum: int
    runs: int
    algorithms: dict[str, MatchResult]

    def to_dict(self) -> dict[str, Any]:
        algorithms = {
            name: {"size": result.size, "ratio": result.ratio}
            for name, result in self.algorithms.items()
        }
        return {**vars(self), "algorithms": algorithms}


class Matcher:
    """Matches vertices one arrival at a time. Waiting vertices need not be known in advance."""

    def __init__(self, algorithm: str = "ranking", seed: int | None = None) -> None:
        require_known("algorithm", algorithm, ALGORITHMS)
        self._rng = np.random.default_rng(seed) if algorithm == "ranking" else None
        self._ranks: dict[Hashable, float] = {}
        self.taken: set[Hashable] = set()

    def match_one(self, neighbors: Iterable[Hashable]) -> Hashable | None:
        """Return the neighbor that this arrival takes, or None if all are taken."""
        if isinstance(neighbors, str):
            raise AdgroveError(f"The neighbors must be a list, such as [{neighbors!r}].")
        free = (vertex for vertex in neighbors if vertex not in self.taken)
        partner = min(free, key=self._rank, default=None)
        if partner is not None:
            self.taken.add(partner)
        return partner

    def _rank(self, vertex: Hashable) -> float:
        if vertex not in self._ranks:
            self._ranks[vertex] = self._rng.random() if self._rng else 0.0
        return self._ranks[vertex]


@kernel
def _match_in_order(starts: Ints, neighbors: Ints, rank: Floats, partner: Ints) -> int:
    """Give each arrival its free neighbor of least rank. This uses up `rank`."""
    size = 0
    for arrival in range(len(partner)):
        chosen, least = UNMATCHED, np.inf
        for edge in range(starts[arrival], starts[arrival + 1]):
            if rank[neighbors[edge]] < least:
                chosen, least = neighbors[edge], rank[neighbors[edge]]
        partner[arrival] = chosen
        if chosen != UNMATCHED:
            rank[chosen] = np.inf
            size += 1
    return size


def compare_matchings(graph: Graph, runs: int = 1, seed: int | None = 0) -> Matching:
    require_count("runs", runs, MAX_RUNS)
    rng, waiting = np.random.default_rng(seed), len(graph.waiting)
    maximum = maximum_size(graph.starts, graph.neighbors, waiting)
    algorithms = {
        "greedy": _result(graph, [np.zeros(waiting)], maximum),
        "ranking": _result(graph, (rng.random(waiting) for _ in range(runs)), maximum),
    }
    return Matching(len(graph.arriving), waiting, maximum, runs, algorithms)


def _result(graph: Graph, orders: Iterable[Floats], maximum: int) -> MatchResult:
    partner, sizes, pairs = np.empty(len(graph.arriving), np.int64), [], {}
    for rank in orders:
        sizes.append(_match_in_order(graph.starts, graph.neighbors, rank, partner))
        if len(sizes) == 1:
            partners = zip(graph.arriving, partner.tolist(), strict=True)
            pairs = {name: graph.waiting[at] for name, at in partners if at != UNMATCHED}
    size = sum(sizes) / len(sizes) if len(sizes) > 1 else sizes[0]
    return MatchResult(size, size / maximum if maximum else 1.0, pairs)

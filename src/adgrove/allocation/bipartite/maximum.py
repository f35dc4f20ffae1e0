"""The size of a maximum bipartite matching, by the push-relabel method.

Each waiting vertex has a distance: at least how many partners must move for it to come free. An
unmatched arrival takes its nearest neighbor, whose old partner then looks for another. Now and then
a search from the free vertices makes the distances exact, which ends the hopeless attempts.

SciPy's `maximum_bipartite_matching` does not finish in a minute on a grid of 200 by 200.
"""

import numpy as np

from adgrove.runtime.arrays import Ints
from adgrove.runtime.jit import inlined, kernel

UNMATCHED = -1


def maximum_size(starts: Ints, neighbors: Ints, waiting: int) -> int:
    """Arrival i's neighbors are `neighbors[starts[i]:starts[i + 1]]`, each below `waiting`."""
    from scipy.sparse import csr_array

    edges = (np.ones(len(neighbors), np.bool_), neighbors, starts)
    back = csr_array(edges, shape=(len(starts) - 1, waiting)).tocsc()
    return _push(starts, neighbors, back.indptr.astype(np.int64), back.indices.astype(np.int32))


@kernel
def _push(starts: Ints, neighbors: Ints, back_starts: Ints, back_neighbors: Ints) -> int:
    never = len(back_starts) - 1  # No real distance is this long.
    holder, distance = np.full(never, UNMATCHED, np.int32), np.zeros(never, np.int32)
    partner = np.full(len(starts) - 1, UNMATCHED, np.int32)
    seeking, size, visits = np.arange(len(partner)), 0, 0
    while len(seeking):
        displaced = 0
        for arrival in seeking:
            nearest, least, second = UNMATCHED, never, never
            for vertex in neighbors[starts[arrival] : starts[arrival + 1]]:
                second = min(second, max(least, distance[vertex]))
                if distance[vertex] < least:
                    nearest, least = vertex, distance[vertex]
            visits += starts[arrival + 1] - starts[arrival]
            if nearest == UNMATCHED:
                continue
            if holder[nearest] == UNMATCHED:
                size += 1
            else:
                seeking[displaced], partner[holder[nearest]] = holder[nearest], UNMATCHED
                displaced += 1
            holder[nearest], partner[arrival] = arrival, nearest
            distance[nearest] = min(second + 1, never)
        seeking = seeking[:displaced]
        if 2 * visits > len(neighbors):
            _measure(back_starts, back_neighbors, holder, partner, distance)
            visits = 0
    return size


@inlined
def _measure(starts: Ints, arrivals: Ints, holder: Ints, partner: Ints, distance: Ints) -> None:
    """Make the distances exact, by a breadth-first search from the free waiting vertices."""
    never = len(holder)
    queue, found, done = np.empty(never, np.int32), 0, 0
    for vertex in range(never):
        distance[vertex] = never
        if holder[vertex] == UNMATCHED:
            distance[vertex], queue[found] = 0, vertex
            found += 1
    while done < found:
        vertex = queue[done]
        done += 1
        for arrival in arrivals[starts[vertex] : starts[vertex + 1]]:
            held = partner[arrival]
            if held != UNMATCHED and distance[held] == never:
                distance[held], queue[found] = distance[vertex] + 1, held
                found += 1

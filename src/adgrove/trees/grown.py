"""What is done with a tree once it has grown: sending other rows down it, and copying it out."""

from typing import NamedTuple

import numpy as np

from adgrove.runtime.arrays import Array, Floats, Ints
from adgrove.runtime.jit import lean_kernel
from adgrove.trees.binning import Binned
from adgrove.trees.grower import Workspace
from adgrove.trees.histogram import rows_in
from adgrove.trees.partition import partition
from adgrove.trees.splitting import LEAF


class Tree(NamedTuple):
    """Nodes in preorder. Rows that fail a node's test go to the next node, and the others jump."""

    tests: Ints  # 2 * test + 1 where the test is negated, which puts the larger child next.
    jumps: Ints
    values: Floats
    gains: Floats


def send_down(data: Binned, work: Workspace, node_count: int, start: int, stop: int) -> Ints:
    """Sort `work.rows[start:stop]`, which the tree did not grow on, into its nodes.

    Return each node's start and stop among the rows, or -1 if the node was pruned away.
    """
    ranges = np.full((node_count, 2), -1)
    ranges[0] = start, stop
    _send_down(data, work.nodes, work.rows, work.spare, ranges)
    return ranges


@lean_kernel
def _send_down(data: Binned, nodes: Array, rows: Array, spare: Array, ranges: Ints) -> None:
    for index in range(len(ranges)):
        node, start, stop = nodes[index], ranges[index, 0], ranges[index, 1]
        if start >= 0 and node["test"] != LEAF:
            middle = start + partition(data, node["test"], rows[start:], stop - start, spare)
            ranges[node["child"], 0], ranges[node["child"], 1] = start, middle
            ranges[node["child"] + 1, 0], ranges[node["child"] + 1, 1] = middle, stop


def harvest(work: Workspace, node_count: int) -> Tree:
    """Copy the grown tree out of the workspace."""
    integers, floats = np.empty((2, node_count), np.int32), np.empty((2, node_count), np.float32)
    size = _lay_out(work.nodes, np.empty((node_count, 2), np.int64), integers, floats)
    return Tree(integers[0, :size], integers[1, :size], floats[0, :size], floats[1, :size])


@lean_kernel
def _lay_out(nodes: Array, pending: Ints, integers: Ints, floats: Floats) -> int:
    tests, jumps, values, gains = integers[0], integers[1], floats[0], floats[1]
    pending[0, 0], pending[0, 1] = 0, 0  # A node, and the place of the parent that jumps to it.
    size, top = 0, 0
    while top >= 0:
        node, parent = nodes[pending[top, 0]], pending[top, 1]
        top -= 1
        jumps[parent] = size - parent
        while node["test"] != LEAF:
            negated = int(2 * rows_in(nodes[node["child"]]["weight"]) < rows_in(node["weight"]))
            tests[size], values[size], gains[size] = 2 * node["test"] + negated, 0, node["gain"]
            top += 1
            pending[top, 0], pending[top, 1] = node["child"] + 1 - negated, size
            size += 1
            node = nodes[node["child"] + negated]
        tests[size], jumps[size], values[size], gains[size] = LEAF, 0, node["value"], 0
        size += 1
    return size

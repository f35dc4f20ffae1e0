"""Growing one tree, for a forest or for boosting.

Nodes own ranges of one array of rows. Growth is depth first and enters the smaller child first, so
the stack, with one histogram for each of its places, never passes log2(rows). Only the smaller
child's rows are summed, and the larger keeps its parent's histogram less that.
"""

import math
from typing import NamedTuple

import numpy as np

from adgrove.runtime.arrays import Array, Ints
from adgrove.runtime.jit import inlined, lean_kernel
from adgrove.trees.binning import Binned
from adgrove.trees.histogram import (
    Counters,
    clear,
    count_flags,
    hessian_in,
    make_counters,
    rows_in,
    subtract,
    sum_listed,
    sum_numbers,
)
from adgrove.trees.partition import make_room, partition
from adgrove.trees.randomness import random_below
from adgrove.trees.splitting import (
    LEAF,
    Limits,
    Scratch,
    Split,
    best_flag_split,
    best_number_split,
    make_scratch,
    score_of,
)

NO_DEPTH_LIMIT = 2**30

# A node's children are `child`, for the rows that fail its test, and `child + 1`.
NODE = np.dtype(
    [(name, np.int64) for name in ("test", "child", "start", "depth", "gradient", "weight")]
    + [("gain", np.float64), ("value", np.float64)]
)


class Growth(NamedTuple):
    """How a tree grows. A split's gain is half the rise in G²/(H + λ), and must exceed gamma."""

    drawn: int  # Candidates drawn at each split.
    min_rows: int
    max_depth: int = NO_DEPTH_LIMIT
    min_hessian: float = 0.0
    reg_lambda: float = 0.0
    gamma: float = 0.0
    post_prune: bool = False  # Grow through splits that gain too little, and cut them afterwards.
    zero_is_pure: bool = False  # No gradient is negative, so a zero sum leaves nothing to split.


class Workspace(NamedTuple):
    """One thread's memory."""

    cells: Array  # Each row's cell.
    rows: Array
    spare: Array
    histograms: Array
    stack: Ints
    nodes: Array
    candidates: Array
    columns: Array  # Every number, and in a second row the drawn ones.
    scratch: Scratch
    counters: Counters
    carried: int  # How many numbers have cells kept by subtraction: all of them or none.
    has_plain_rows: bool  # The rows with no gradient come last, and have the same weight.


def candidate_count(data: Binned) -> int:
    return len(data.cell_starts) - 1 + len(data.flag_groups) - 1


def make_workspace(data: Binned, growth: Growth, has_plain_rows: bool = False) -> Workspace:
    size, numbers = data.bins.shape
    leaves = min(size // growth.min_rows + 1, 2 ** min(growth.max_depth, 30))
    places = min(growth.max_depth, math.ceil(math.log2(size + 1))) + 2
    # Summing every number for the smaller child beats summing the drawn ones for both children
    # only if many are drawn.
    carried = numbers if 3 * growth.drawn > candidate_count(data) else data.listed_numbers
    rows, spare = make_room(size)
    return Workspace(
        cells=np.zeros((size, 2), np.int64),
        rows=rows,
        spare=spare,
        histograms=np.empty((places, data.cell_starts[-1], 2), np.int64),
        stack=np.empty(places, np.int64),
        nodes=np.empty(2 * leaves, NODE),
        candidates=np.empty(candidate_count(data), np.uint32),
        columns=np.arange(2 * numbers, dtype=np.uint32).reshape(2, numbers),
        scratch=make_scratch(),
        counters=make_counters(data),
        carried=carried,
        has_plain_rows=has_plain_rows,
    )


@lean_kernel
def sum_carried(data: Binned, work: Workspace, rows: Array, histogram: Array) -> None:
    """Fill the cells that children inherit by subtraction."""
    clear(histogram[: data.cell_starts[data.listed_numbers]])
    weighted = first_plain(work, rows)
    listed = weighted if len(data.bit_rows) else len(rows)
    sum_listed(data, work.cells, rows[:listed], histogram)
    if listed < len(rows):
        weight, flags = work.cells[rows[-1], 1], histogram[: len(data.bitsets)]
        count_flags(data.bit_rows, weight, rows[listed:], work.counters, flags)
    if work.carried > data.listed_numbers:
        sum_numbers(data, work.cells, rows, weighted, work.columns[0], work.counters, histogram)


@inlined
def first_plain(work: Workspace, rows: Array) -> int:
    """Return where the plain rows (see `histogram`) start among a node's."""
    low, high = 0 if work.has_plain_rows else len(rows), len(rows)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if work.cells[rows[middle], 0] else (low, middle)
    return low


@lean_kernel
def grow(
    data: Binned,
    work: Workspace,
    size: int,
    growth: Growth,
    units: tuple[float, float],
    state: Array,
) -> int:
    """Grow a tree on `work.rows[:size]`, whose sums are in the first histogram. Count its nodes."""
    gradient_unit, hessian_unit = units
    gain_unit = 0.5 * gradient_unit * gradient_unit / hessian_unit
    min_hessian = max(growth.min_hessian / hessian_unit, 1.0)
    limits = Limits(growth.min_rows, min_hessian, growth.reg_lambda / hessian_unit)
    nodes, stack = work.nodes, work.stack
    _plant(work, size)
    count, top = 1, 0
    while top >= 0:
        node = nodes[stack[top]]
        node["value"] = node["gradient"] * gradient_unit / hessian_unit
        node["value"] /= max(hessian_in(node["weight"]) + limits.reg_lambda, 1.0)
        if not _may_split(node, growth):
            top -= 1
            continue
        whole = score_of(node["gradient"], node["weight"], limits)
        # The margin keeps rounding from passing as a gain.
        to_beat = -1.0 if growth.post_prune else whole * (1 + 1e-12) + growth.gamma / gain_unit
        cell = Split(to_beat, LEAF, node["gradient"], node["weight"])
        rows = work.rows[range_of(node)]
        best = _best_split(data, work, rows, work.histograms[top], cell, growth, limits, state)
        if best.test == LEAF:
            top -= 1
            continue
        node["test"], node["child"] = best.test, count
        node["gain"] = (best.score - whole) * gain_unit
        failed = partition(data, best.test, work.rows[node["start"] :], len(rows), work.spare)
        gradient, weight = cell.gradient - best.gradient, cell.weight - best.weight
        start, depth = node["start"], node["depth"] + 1
        _sprout(nodes[count], start, depth, gradient, weight)
        _sprout(nodes[count + 1], start + failed, depth, best.gradient, best.weight)
        smaller = int(2 * failed > len(rows))
        stack[top], stack[top + 1] = count + 1 - smaller, count + smaller
        if _may_split(nodes[count], growth) or _may_split(nodes[count + 1], growth):
            rows = work.rows[range_of(nodes[count + smaller])]
            sum_carried(data, work, rows, work.histograms[top + 1])
            inherited = data.cell_starts[work.carried]
            subtract(work.histograms[top], work.histograms[top + 1, :inherited])
        count, top = count + 2, top + 1
    if growth.post_prune:
        _prune(nodes[:count], growth.gamma)
    return count


@inlined
def _plant(work: Workspace, size: int) -> None:
    weighted = first_plain(work, work.rows[:size])
    gradient, weight = 0, (size - weighted) * work.cells[work.rows[size - 1], 1]
    for row in work.rows[:weighted]:
        gradient += work.cells[row, 0]
        weight += work.cells[row, 1]
    _sprout(work.nodes[0], 0, 0, gradient, weight)
    work.stack[0] = 0
    for candidate in range(len(work.candidates)):
        work.candidates[candidate] = candidate


@inlined
def _sprout(node: np.void, start: int, depth: int, gradient: int, weight: int) -> None:
    node["test"], node["start"], node["depth"] = LEAF, start, depth
    node["gradient"], node["weight"] = gradient, weight


@inlined
def range_of(node: np.void) -> slice:
    return slice(node["start"], node["start"] + rows_in(node["weight"]))


@inlined
def _may_split(node: np.void, growth: Growth) -> bool:
    pure = growth.zero_is_pure and node["gradient"] == 0
    large = rows_in(node["weight"]) >= 2 * growth.min_rows
    return large and not pure and node["depth"] < growth.max_depth


@inlined
def _best_split(
    data: Binned,
    work: Workspace,
    rows: Array,
    histogram: Array,
    node: Split,
    growth: Growth,
    limits: Limits,
    state: Array,
) -> Split:
    """Try the drawn candidates, and then more while none of them has varied within the node."""
    candidates, numbers = work.candidates, data.bins.shape[1]
    best, any_varies = node, False
    tried, stop = 0, min(growth.drawn, len(candidates))
    while tried < len(candidates) and not any_varies:
        found = 0
        for position in range(tried, stop):
            if growth.drawn < len(candidates):
                other = position + random_below(state, len(candidates) - position)
                candidates[position], candidates[other] = candidates[other], candidates[position]
            candidate = np.int64(candidates[position])
            if candidate < numbers:
                work.columns[1, found] = candidate
                found += 1
            else:
                group = candidate - numbers
                best, varies = best_flag_split(data, histogram, group, node, best, limits)
                any_varies |= varies
        if found and not work.carried:
            drawn, weighted = work.columns[1, :found], first_plain(work, rows)
            sum_numbers(data, work.cells, rows, weighted, drawn, work.counters, histogram)
        for position in range(found):
            column = np.int64(work.columns[1, position])
            cells = histogram[data.cell_starts[column] : data.cell_starts[column + 1]]
            best, varies = best_number_split(cells, column, node, best, limits, work.scratch)
            any_varies |= varies
        tried, stop = stop, stop + 1
    return best


@inlined
def _prune(nodes: Array, gamma: float) -> None:
    """From the leaves up, undo each split that gains too little and has only leaves below it."""
    for index in range(len(nodes) - 1, -1, -1):
        node = nodes[index]
        if node["test"] == LEAF or node["gain"] > gamma:
            continue
        if nodes[node["child"]]["test"] == LEAF and nodes[node["child"] + 1]["test"] == LEAF:
            node["test"] = LEAF

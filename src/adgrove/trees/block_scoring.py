"""Scoring a block of rows at once, with one bit for each row in a mask.

Number a tree's leaves from 1, left to right. Each split is the border between two neighbors, and
border k's mask has the rows that end at leaf k or later. A split's own rows lie between two borders
above it, so its mask is a blend of their masks by its test: one step, with no branch.

In Gray code, leaf k differs from leaf k - 1 in one bit, the lowest that is set in k. So flipping
that bit's mask, a "plane", by each border's mask spells out every row's leaf. Leaf 0 is worth
nothing, and takes the rows that skip the tree.
"""

from typing import Any, NamedTuple

import numpy as np

from adgrove.runtime.arrays import Array, Floats, Ints
from adgrove.runtime.jit import inlined, kernel, lean_kernel, undispatched
from adgrove.runtime.scratch import aligned_zeros
from adgrove.runtime.searching import count_below
from adgrove.trees.intrinsics import MASK_WORDS, add_bits, blend_masks, flip_mask, lowest_bit

BLOCK_ROWS = 64 * MASK_WORDS

_FEWEST_SKIPPED = 16  # Fewer splits than this take less time than a mispredicted branch.
# The slots of the borders after a tree's last leaf and before its first.
_NO_ROWS, _EVERY_ROW = range(2)
_MOST_PLANES = 32

# A slot holds a border's mask while the splits below it need it. `passing` and `failing` are the
# slots to blend, and the split's leaves are `first` to `last`.
_SPLIT = np.dtype(
    [(name, np.uint32) for name in ("test", "passing", "failing", "border", "first", "last")]
)


class Tests(NamedTuple):
    of_numbers: Ints  # Each number's first test, then the first flag test.
    of_flags: Ints  # Each flag's test, or two past the last test if no tree uses it.
    thresholds: Floats
    missing: Array


class Steps(NamedTuple):
    splits: Array  # In preorder.
    split_starts: Ints  # Each tree's first split, then the number of splits.
    values: Floats  # Each tree's leaves, by their Gray codes.
    value_starts: Ints
    slots: int


def plan_steps(nodes: Array, values: Floats, tree_starts: Ints) -> Steps:
    """`nodes` has each node's 2 * test + negated, and its jump."""
    leaves_before = np.append(0, np.cumsum(nodes[: len(values), 1] == 0))
    planes = np.frexp(np.diff(leaves_before[tree_starts]))[1].astype(np.int64)
    split_starts = tree_starts - leaves_before[tree_starts]
    value_starts = np.append(0, np.cumsum(1 << planes))
    splits, leaves = np.empty(split_starts[-1], _SPLIT), np.zeros(value_starts[-1], np.float32)
    steps = Steps(splits, split_starts, leaves, value_starts, 0)
    bounds = np.zeros((np.diff(tree_starts).max(initial=0), 3), np.int64)
    return steps._replace(slots=_plan(nodes, values, tree_starts, leaves_before, bounds, steps))


@lean_kernel
def _plan(
    nodes: Array, values: Floats, tree_starts: Ints, leaves_before: Ints, bounds: Ints, steps: Steps
) -> int:
    """Fill `steps`, and count the slots. For each node of a tree, `bounds` gets the slots of the
    borders before and after its leaves, and its last leaf."""
    slots = 2
    for tree in range(len(tree_starts) - 1):
        root, end = tree_starts[tree], tree_starts[tree + 1]
        skipped = leaves_before[root] - 1
        _bound(bounds, 0, _EVERY_ROW, _NO_ROWS, leaves_before[end] - leaves_before[root])
        for node in range(root, end):
            test, jump = np.int64(nodes[node, 0]), np.int64(nodes[node, 1])
            at, first = node - root, leaves_before[node] - skipped
            if jump == 0:
                steps.values[steps.value_starts[tree] + _gray(first)] = values[node]
                continue
            before, after, last = bounds[at, 0], bounds[at, 1], bounds[at, 2]
            own, border = max(before, after) + 1, leaves_before[node + jump] - skipped
            split = steps.splits[node - leaves_before[node]]
            split["passing"], split["failing"] = (after, before) if test & 1 else (before, after)
            split["test"], split["border"] = test >> 1, border
            split["first"], split["last"] = first, last
            _bound(bounds, at + 1, before, own, border - 1)
            _bound(bounds, at + jump, own, after, last)
            slots = max(slots, own + 1)
    return slots


@inlined
def _bound(bounds: Ints, node: int, before: int, after: int, last: int) -> None:
    bounds[node, 0], bounds[node, 1], bounds[node, 2] = before, after, last


@inlined
def _gray(leaf: Any) -> Any:
    return leaf ^ (leaf >> 1)


def score_blocks(
    steps: Steps,
    tests: Tests,
    output_starts: Ints,
    contexts: tuple[Floats, Ints, Ints],
    masks: Array,
    start: int,
    stop: int,
    sums: Floats,
) -> None:
    """Write each output's sum of leaves for the rows from `start` to `stop`."""
    (numbers, starts, flags), masks = contexts, np.ascontiguousarray(masks)
    words, zeros = (1, np.zeros) if stop - start <= 64 else (MASK_WORDS, aligned_zeros)
    passed = zeros((len(tests.thresholds) + 2, words), np.uint64)
    slots = zeros((steps.slots, words), np.uint64)
    planes = zeros((_MOST_PLANES, words), np.uint64)
    codes, totals = zeros((64 * words,), np.uint32), zeros((64 * words,), np.float64)
    for first in range(start, stop, BLOCK_ROWS):
        last = min(first + BLOCK_ROWS, stop)
        passed.fill(0)
        _mask_tests(tests, numbers[first:last], starts[first : last + 1], flags, passed)
        own, room = sums[first:last], (slots, planes, codes, totals)
        _sum_trees(steps, output_starts, passed, masks, first // 64, room, own)


@kernel
def _mask_tests(tests: Tests, numbers: Floats, starts: Ints, flags: Ints, passed: Array) -> None:
    """Set each row's bit in the masks of the tests that it passes."""
    one, unused = np.uint64(1), len(passed) - 1
    for row in range(len(numbers)):
        bit = one << np.uint64(row & 63)
        for position in range(starts[row], starts[row + 1]):
            test = tests.of_flags[np.uint32(flags[np.uint64(position)])]
            passed[np.uint64(test), row >> 6] |= bit
    values, counts = np.empty(len(numbers), np.float32), np.empty(len(numbers), np.uint32)
    missing = np.empty((1, passed.shape[1]), np.uint64)
    for column in range(numbers.shape[1]):
        first, stop = tests.of_numbers[column], tests.of_numbers[column + 1]
        if first == stop:
            continue
        for word in range(passed.shape[1]):
            missing[0, word] = 0
        for row in range(len(numbers)):
            values[row] = numbers[row, column]
            if np.isnan(values[row]):
                missing[0, row >> 6] |= one << np.uint64(row & 63)
        count_below(tests.thresholds[first:stop], values, counts)
        # Mark each row at the highest threshold that it is above, and then at all lower ones.
        for row in range(len(numbers)):
            highest = np.uint64(first + counts[row] - 1 if counts[row] else unused)
            passed[highest, row >> 6] |= one << np.uint64(row & 63)
        for test in range(stop - 1, first - 1, -1):
            if test > first:
                flip_mask(passed, test - 1, passed, test)
            if tests.missing[test]:
                flip_mask(passed, test, missing, 0)


@undispatched
@lean_kernel
def _sum_trees(
    steps: Steps,
    output_starts: Ints,
    passed: Array,
    masks: Array,
    first_word: int,
    room: tuple[Array, Array, Array, Floats],
    sums: Floats,
) -> None:
    slots, planes, codes, totals = room
    for output in range(len(output_starts) - 1):
        for tree in range(output_starts[output], output_starts[output + 1]):
            for word in range(slots.shape[1]):
                slots[_EVERY_ROW, word] = (
                    masks[tree, first_word + word] if len(masks) else ~np.uint64(0)
                )
            splits = steps.splits[steps.split_starts[tree] : steps.split_starts[tree + 1]]
            _spell_leaves(splits, passed, slots, planes)
            values = steps.values[steps.value_starts[tree] : steps.value_starts[tree + 1]]
            for plane in range(lowest_bit(len(values))):
                for word in range((len(sums) + 63) // 64):
                    add_bits(codes, word, planes[plane, word], 1 << plane)
                flip_mask(planes, plane, planes, plane)
            for row in range(len(sums)):
                totals[row] += values[codes[row]]
            for row in range(len(codes)):
                codes[row] = 0
        for row in range(len(sums)):
            sums[row, output], totals[row] = totals[row], 0.0


@inlined
def _spell_leaves(splits: Array, passed: Array, slots: Array, planes: Array) -> None:
    """Write into empty `planes` the Gray code of each row's leaf in one tree."""
    flip_mask(planes, 0, slots, _EVERY_ROW)
    step = 0
    while step < len(splits):
        split = splits[np.uint64(step)]
        passing, failing = split["passing"], split["failing"]
        first, last = np.int64(split["first"]), np.int64(split["last"])
        own = max(passing, failing) + 1
        has_rows = blend_masks(slots, own, passed, split["test"], passing, failing)
        if has_rows | (last - first < _FEWEST_SKIPPED):
            flip_mask(planes, lowest_bit(split["border"]), slots, own)
            step += 1
            continue
        # No row comes here, so every border below has this same mask.
        flipped = _gray(first) ^ _gray(last)
        while flipped:
            flip_mask(planes, lowest_bit(flipped), slots, own)
            flipped &= flipped - 1
        step += int(last - first)

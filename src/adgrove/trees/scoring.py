"""Two scorers for one ensemble, which give the same sums.

One row: each distinct test is evaluated once into a byte table. In each round every tree looks
along its next few nodes for the first test that passes, jumps, and prefetches where it lands. No
step branches, so the trees' cache misses overlap.

A batch: each test is a bit mask over a block of rows, and a tree is walked once for the whole
block, with a mask of the rows that are still on the path.
"""

from typing import NamedTuple

import numpy as np

from adgrove.features.rows import Rows
from adgrove.runtime.arrays import Array, Floats, Ints
from adgrove.runtime.jit import inlined, kernel, lean_kernel, undispatched
from adgrove.runtime.threads import in_threads
from adgrove.trees.ensemble import Ensemble
from adgrove.trees.intrinsics import MASK_WORDS, lowest_bit, prefetch, split_mask
from adgrove.trees.splitting import LEAF

BLOCK_ROWS = 64 * MASK_WORDS
_EVERY_WORD = (1 << MASK_WORDS) - 1
_BLOCKS_PER_TASK = 8
_FEWEST_BATCH_ROWS = 64  # Fewer rows are faster one by one.
_NODES_AT_ONCE = 6
_ALL_ROWS = np.empty((0, 0), np.uint64)


class Packed(NamedTuple):
    """An ensemble as the kernels read it."""

    # Two for each node, of 16 bits if they fit: 2 * test + negated, and the jump. A leaf has the
    # test after the last, which always passes, and jumps nowhere.
    words: Array
    values: Floats
    tree_starts: Ints
    output_starts: Ints
    number_tests: Ints  # Each number's first test, then the first flag test.
    flag_tests: Ints  # Each flag's test, or one past the leaves' test if no tree uses it.
    thresholds: Floats
    missing: Array
    bases: Floats
    scales: Floats


class Scorer:
    def __init__(self, ensemble: Ensemble) -> None:
        tests, numbers = len(ensemble.test_columns), ensemble.number_count
        is_small = max(2 * tests, ensemble.node_jumps.max(initial=0)) < 2**16
        size = len(ensemble.node_tests)
        words = np.zeros((size + _NODES_AT_ONCE, 2), np.uint16 if is_small else np.uint32)
        words[:size, 0] = np.where(ensemble.node_tests == LEAF, 2 * tests, ensemble.node_tests)
        words[:size, 1] = ensemble.node_jumps
        number_tests = np.searchsorted(ensemble.test_columns, np.arange(numbers + 1))
        flag_tests = np.full(ensemble.flag_count, tests + 1)
        of_flags = np.arange(number_tests[-1], tests)
        flag_tests[ensemble.test_columns[of_flags] - numbers] = of_flags
        self._packed = Packed(
            words.ravel(),
            ensemble.node_values,
            ensemble.tree_starts,
            ensemble.output_starts,
            number_tests,
            flag_tests,
            ensemble.test_thresholds,
            ensemble.test_missing,
            ensemble.bases,
            ensemble.scales,
        )

    def score_some(
        self,
        contexts: tuple[Floats, Ints, Ints],
        pick_starts: Ints,
        picks: Ints,
        shared: int,
        shifts: Ints,
    ) -> Floats:
        """Score a few rows one by one, walking only the trees of the outputs that each needs.

        `contexts` are numbers, starts and flags, as in `Rows`. The result is flat. For each row it
        has the first `shared` outputs, and then the row's `picks` plus each of `shifts` in turn.
        """
        score = _SCORE_SOME[self._packed.words.itemsize]
        return score(self._packed, contexts, pick_starts, picks, shared, shifts)

    def score(self, rows: Rows, threads: int = 1, masks: Array = _ALL_ROWS) -> Floats:
        """Return rows x outputs. With `masks`, a bitset for each tree, a tree skips other rows."""
        if len(rows) < _FEWEST_BATCH_ROWS and masks is _ALL_ROWS:
            outputs, nothing = len(self._packed.bases), np.zeros(len(rows) + 1, np.int64)
            contexts = rows.numbers, rows.starts, rows.flags
            flat = self.score_some(contexts, nothing, nothing[:0], outputs, nothing[:0])
            return flat.reshape(len(rows), outputs)
        scores = np.empty((len(rows), len(self._packed.bases)))
        step = BLOCK_ROWS * min(_BLOCKS_PER_TASK, len(rows) // (BLOCK_ROWS * threads) + 1)

        def score_from(start: int) -> None:
            stop = min(start + step, len(rows))
            contexts = (rows.numbers, rows.starts, rows.flags)
            _score_blocks(self._packed, *contexts, masks, start, stop, scores)

        in_threads(score_from, range(0, len(rows), step), threads, "Scoring")
        return scores


@inlined
def _test_and_jump(words: Array, node: np.uint64) -> tuple[np.uint64, np.uint64]:
    return np.uint64(words[node + node]), np.uint64(words[node + node + np.uint64(1)])


@kernel
def _score_some(
    trees: Packed,
    contexts: tuple[Floats, Ints, Ints],
    pick_starts: Ints,
    picks: Ints,
    shared: int,
    shifts: Ints,
) -> Floats:
    numbers, starts, flags = contexts
    outputs = np.empty(shared * len(numbers) + len(shifts) * len(picks), np.int64)
    scores, end = np.empty(len(outputs)), 0
    outcomes = np.empty(len(trees.thresholds) + 2, np.uint16)
    for row in range(len(numbers)):
        first, tree_count = end, 0
        for output in range(shared):
            outputs[end] = output
            end += 1
        for shift in shifts:
            for at in range(pick_starts[row], pick_starts[row + 1]):
                outputs[end] = shift + picks[at]
                end += 1
        for output in outputs[first:end]:
            tree_count += trees.output_starts[output + 1] - trees.output_starts[output]
        nodes = np.empty((4, tree_count), np.uint64)
        _evaluate_tests(trees, numbers[row], flags[starts[row] : starts[row + 1]], outcomes)
        _walk_together(trees, outcomes.view(np.uint8), outputs[first:end], nodes, scores[first:end])
    return scores


_SCORE_SOME = {word_bytes: undispatched(_score_some) for word_bytes in (2, 4)}


@lean_kernel
def _evaluate_tests(trees: Packed, numbers: Floats, flags: Ints, outcomes: Array) -> None:
    """Write two bytes for each test: whether it passes, and whether its negation does."""
    passes, fails = np.uint16(0x0001), np.uint16(0x0100)
    for column, value in enumerate(numbers):
        first, stop = trees.number_tests[column], trees.number_tests[column + 1]
        own, thresholds = outcomes[first:stop], trees.thresholds[first:stop]
        if np.isnan(value):
            for test in range(len(own)):
                own[test] = passes if trees.missing[first + test] else fails
        else:
            for test in range(len(own)):
                own[test] = passes if value > thresholds[test] else fails
    outcomes[trees.number_tests[-1] :] = fails
    for flag in flags:
        outcomes[trees.flag_tests[flag]] = passes
    outcomes[len(trees.thresholds)] = passes


@inlined
def _advance(words: Array, passes: Array, node: np.uint64) -> tuple[np.uint64, bool]:
    """Take the first jump among the next nodes, or pass them all. Say if that may not be a leaf."""
    passed = np.uint64(1)
    for ahead in range(_NODES_AT_ONCE - 1, -1, -1):
        test, _ = _test_and_jump(words, node + np.uint64(ahead))
        passed += passed + np.uint64(passes[test])
    first = lowest_bit(passed)
    node += np.uint64(first)
    _, jump = _test_and_jump(words, node)
    node += jump if first < _NODES_AT_ONCE else np.uint64(0)
    prefetch(words, node + node)
    prefetch(words, node + node + np.uint64(2 * _NODES_AT_ONCE))
    return node, bool(jump) | (first == _NODES_AT_ONCE)


@lean_kernel
def _walk_together(
    trees: Packed, passes: Array, outputs: Ints, nodes: Array, scores: Floats
) -> None:
    words, reached, walking, places, moving = trees.words, nodes[0], nodes[1], nodes[2], nodes[3]
    count = 0
    for output in outputs:
        for root in trees.tree_starts[
            trees.output_starts[output] : trees.output_starts[output + 1]
        ]:
            walking[count], places[count] = count, root
            count += 1
    while count:
        for _ in range(2):  # Two rounds, and then the trees at a leaf drop out.
            for slot in range(count):
                places[slot], moving[slot] = _advance(words, passes, places[slot])
        still = np.uint64(0)
        for slot in range(count):
            tree, node = walking[slot], places[slot]
            reached[tree], walking[still], places[still] = node, tree, node
            still += moving[slot]
        count = np.int64(still)  # type: ignore[assignment]
    end = 0
    for place, output in enumerate(outputs):
        first, total = end, 0.0
        end += trees.output_starts[output + 1] - trees.output_starts[output]
        for leaf in reached[first:end]:
            total += np.float64(trees.values[leaf])
        scores[place] = trees.bases[output] + trees.scales[output] * total


@kernel
def _score_blocks(
    trees: Packed,
    numbers: Floats,
    starts: Ints,
    flags: Ints,
    masks: Array,
    start: int,
    stop: int,
    scores: Floats,
) -> None:
    tests = np.empty((len(trees.thresholds) + 2, MASK_WORDS), np.uint64)
    # Every mask on the stack holds a row, so the stack is never deeper than a block has rows.
    live = np.empty((BLOCK_ROWS + 2, MASK_WORDS), np.uint64)
    pending = np.empty((BLOCK_ROWS + 2, 2), np.int64)
    block = np.empty((2, MASK_WORDS), np.uint64)
    totals = np.empty(BLOCK_ROWS)
    for first in range(start, stop, BLOCK_ROWS):
        last = min(first + BLOCK_ROWS, stop)
        _mask_tests(trees, numbers[first:last], starts[first : last + 1], flags, tests, block)
        for output in range(len(trees.bases)):
            totals[:] = 0.0
            for tree in range(trees.output_starts[output], trees.output_starts[output + 1]):
                for word in range(MASK_WORDS):
                    live[0, word] = block[0, word]
                    if len(masks):
                        live[0, word] &= masks[tree, first // 64 + word]
                _walk_masks(trees, trees.tree_starts[tree], tests, live, pending, totals)
            for row in range(first, last):
                total = trees.scales[output] * totals[row - first]
                scores[row, output] = trees.bases[output] + total


@lean_kernel
def _mask_tests(
    trees: Packed, numbers: Floats, starts: Ints, flags: Ints, tests: Array, block: Array
) -> None:
    """Set each row's bit in the masks of the tests that it passes, and in `block[0]`."""
    present, missing = block[0], block[1]
    tests[:], present[:] = 0, 0
    for row in range(len(numbers)):
        bit = np.uint64(1) << np.uint64(row & 63)
        present[row >> 6] |= bit
        for flag in flags[starts[row] : starts[row + 1]]:
            tests[trees.flag_tests[flag], row >> 6] |= bit
    for column in range(numbers.shape[1]):
        first, stop = trees.number_tests[column], trees.number_tests[column + 1]
        if first == stop:
            continue
        missing[:] = 0
        for row in range(len(numbers)):
            bit, value = np.uint64(1) << np.uint64(row & 63), numbers[row, column]
            below = _count_below(trees.thresholds[first:stop], value)
            tests[first + below - 1 if below else len(tests) - 1, row >> 6] |= bit
            missing[row >> 6] |= bit if np.isnan(value) else np.uint64(0)
        # So far a row is marked only at the highest threshold that it is above.
        for word in range(MASK_WORDS):
            above = np.uint64(0)
            for test in range(stop - 1, first - 1, -1):
                above |= tests[test, word]
                tests[test, word] = above | missing[word] if trees.missing[test] else above


@inlined
def _count_below(ascending: Floats, value: float) -> int:
    low, size = 0, len(ascending)
    while size > 1:
        half = size >> 1
        low += half * int(ascending[low + half - 1] < value)
        size -= half
    return low + int(ascending[low] < value)


@lean_kernel
def _walk_masks(
    trees: Packed, root: int, tests: Array, live: Array, pending: Ints, totals: Floats
) -> None:
    """Add one tree's leaves to the totals of the rows in `live[0]`."""
    words, top = trees.words, 0
    node, occupied = np.uint64(root), _EVERY_WORD
    while True:
        test, jump = _test_and_jump(words, node)
        while jump and occupied:
            sides = split_mask(live, top, tests, test >> np.uint64(1), test & np.uint64(1))
            pending[top, 0], pending[top, 1] = node + jump, sides & _EVERY_WORD
            if sides & _EVERY_WORD:
                top += 1
            else:
                for word in range(MASK_WORDS):
                    live[top, word] = live[top + 1, word]
            node, occupied = node + np.uint64(1), sides >> MASK_WORDS
            test, jump = _test_and_jump(words, node)
        value = np.float64(trees.values[node])
        while occupied:
            word = lowest_bit(occupied)
            occupied &= occupied - 1
            bits = live[top, word]
            while bits:
                totals[np.uint64(64 * word + lowest_bit(bits))] += value
                bits &= bits - np.uint64(1)
        if top == 0:
            return
        top -= 1
        node, occupied = np.uint64(pending[top, 0]), pending[top, 1]

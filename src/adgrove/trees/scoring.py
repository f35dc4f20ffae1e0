"""Two scorers for one ensemble, which give the same sums.

One row: each distinct test is evaluated once into a byte table. In each round every tree looks
along its next few nodes for the first test that passes, jumps, and prefetches where it lands. No
step branches, so the trees' cache misses overlap.

A batch: see `block_scoring`.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from adgrove.features.rows import Rows
from adgrove.runtime.arrays import Array, Floats, Ints
from adgrove.runtime.jit import inlined, kernel, lean_part, undispatched
from adgrove.runtime.threads import in_threads
from adgrove.trees.block_scoring import BLOCK_ROWS, Steps, Tests, plan_steps, score_blocks
from adgrove.trees.ensemble import Ensemble
from adgrove.trees.intrinsics import lowest_bit, prefetch
from adgrove.trees.splitting import LEAF

FEWEST_BATCH_ROWS = 14  # Fewer rows are faster one by one.
FEW_ROWS = 64
WORD_BYTES = (2, 4)  # See `Packed`. Each has its own compiled code.

_BATCH_ROW_COST = 0.07  # Of one more row in a batch, over that of a row on its own.
_BLOCKS_PER_TASK = 8
_NODES_AT_ONCE = 6
_ALL_ROWS = np.empty((0, 0), np.uint64)
_NO_PICKS, _NOTHING = np.zeros(FEW_ROWS, np.int64), np.empty(0, np.int64)


class Packed(NamedTuple):
    """An ensemble as the one-row scorer reads it."""

    # Two for each node, of 16 bits if they fit: 2 * test + negated, and the jump. A leaf has the
    # test after the last, which always passes, and jumps nowhere.
    words: Array
    values: Floats
    tree_starts: Ints
    output_starts: Ints
    tests: Tests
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
        self.packed = Packed(
            words.ravel(),
            ensemble.node_values,
            ensemble.tree_starts,
            ensemble.output_starts,
            Tests(number_tests, flag_tests, ensemble.test_thresholds, ensemble.test_missing),
            ensemble.bases,
            ensemble.scales,
        )

    @cached_property
    def _steps(self) -> Steps:
        trees = self.packed
        return plan_steps(trees.words.reshape(-1, 2), trees.values, trees.tree_starts)

    def score_some(
        self,
        contexts: tuple[Floats, Ints, Ints],
        pick_starts: Ints,
        picks: Ints,
        shared: int,
        shifts: Ints,
    ) -> Floats:
        """Score the outputs that each row needs, in time that follows their number.

        `contexts` are numbers, starts and flags, as in `Rows`. The result is flat. For each row it
        has the first `shared` outputs, and then the row's `picks` plus each of `shifts` in turn.
        """
        if (rows := len(contexts[0])) >= FEWEST_BATCH_ROWS:
            outputs, wanted = len(self.packed.bases), shared * rows + len(shifts) * len(picks)
            if wanted / outputs >= FEWEST_BATCH_ROWS + _BATCH_ROW_COST * rows:
                self._score_run(contexts, _ALL_ROWS, 0, rows, sums := np.empty((rows, outputs)))
                return _picked(sums, pick_starts, picks, shared, shifts)
        score = _SCORE_SOME[self.packed.words.itemsize]
        return score(self.packed, contexts, pick_starts, picks, shared, shifts)

    def score(self, rows: Rows, threads: int = 1, masks: Array = _ALL_ROWS) -> Floats:
        """Return rows x outputs. With `masks`, a bitset for each tree, a tree skips other rows."""
        trees, contexts = self.packed, (rows.numbers, rows.starts, rows.flags)
        if len(rows) < FEWEST_BATCH_ROWS and masks is _ALL_ROWS:
            scores = self.score_some(contexts, _NO_PICKS, _NOTHING, len(trees.bases), _NOTHING)
            return scores.reshape(len(rows), len(trees.bases))
        sums, _ = np.empty((len(rows), len(trees.bases))), self._steps  # Before the threads start.
        step = BLOCK_ROWS * min(_BLOCKS_PER_TASK, len(rows) // (BLOCK_ROWS * threads) + 1)

        def score_from(start: int) -> None:
            self._score_run(contexts, masks, start, min(start + step, len(rows)), sums)

        in_threads(score_from, range(0, len(rows), step), threads, "Scoring")
        return sums

    def _score_run(
        self, contexts: tuple[Floats, Ints, Ints], masks: Array, start: int, stop: int, sums: Floats
    ) -> None:
        trees, own = self.packed, sums[start:stop]
        score_blocks(
            self._steps, trees.tests, trees.output_starts, contexts, masks, start, stop, sums
        )
        own *= trees.scales
        own += trees.bases


@kernel
def _picked(sums: Floats, pick_starts: Ints, picks: Ints, shared: int, shifts: Ints) -> Floats:
    scores, end = np.empty(shared * len(sums) + len(shifts) * len(picks)), 0
    for row in range(len(sums)):
        for output in range(shared):
            scores[end], end = sums[row, output], end + 1
        for shift in shifts:
            for at in range(pick_starts[row], pick_starts[row + 1]):
                scores[end], end = sums[row, shift + picks[at]], end + 1
    return scores


@inlined
def _test_and_jump(words: Array, node: np.uint64) -> tuple[np.uint64, np.uint64]:
    return np.uint64(words[node + node]), np.uint64(words[node + node + np.uint64(1)])


@kernel
def score_outputs(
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
    outcomes = np.empty(len(trees.tests.thresholds) + 2, np.uint16)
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
        _evaluate_tests(trees.tests, numbers[row], flags[starts[row] : starts[row + 1]], outcomes)
        _walk_together(trees, outcomes.view(np.uint8), outputs[first:end], nodes, scores[first:end])
    return scores


_SCORE_SOME = {word_bytes: undispatched(score_outputs) for word_bytes in WORD_BYTES}


@lean_part
def _evaluate_tests(tests: Tests, numbers: Floats, flags: Ints, outcomes: Array) -> None:
    """Write two bytes for each test: whether it passes, and whether its negation does."""
    passes, fails = np.uint16(0x0001), np.uint16(0x0100)
    for column, value in enumerate(numbers):
        first, stop = tests.of_numbers[column], tests.of_numbers[column + 1]
        own, thresholds = outcomes[first:stop], tests.thresholds[first:stop]
        if np.isnan(value):
            for test in range(len(own)):
                own[test] = passes if tests.missing[first + test] else fails
        else:
            for test in range(len(own)):
                own[test] = passes if value > thresholds[test] else fails
    own = outcomes[tests.of_numbers[-1] :]
    for test in range(len(own)):
        own[test] = fails
    for flag in flags:
        outcomes[tests.of_flags[flag]] = passes
    outcomes[len(tests.thresholds)] = passes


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


@lean_part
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

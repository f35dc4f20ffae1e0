"""The columns that the pair model reads: dense ones of a visitor, and sparse ones of a candidate.

Every number first becomes the normal score of its rank, so no outlier and no unit matters.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.special import ndtr, ndtri

from adgrove.features import AnyRows, Rows
from adgrove.models.basis import level_of, levels_of
from adgrove.models.observations import Observations
from adgrove.models.relevance import column_sizes
from adgrove.runtime.arrays import Floats, Ints
from adgrove.runtime.jit import summing_kernel
from adgrove.runtime.scratch import large_array

QUANTILES = ndtr(np.linspace(-3, 3, 21))
_SAMPLE_ROWS = 4_000
_CELLS_FOR_RELEVANCE = 500_000
_VISITOR_COLUMNS = 32
_FLAG_SIZE = 1.4

# A candidate's number has a column for its score, one for being missing, and triangular bumps
# along the score, which let its effect take any smooth shape.
_BUMPS, _BUMPS_REACH = 10, 2.4
COLUMNS_OF_NUMBER = 2 + _BUMPS
_SCORE_SIZE, _BUMP_SIZE = 0.7, 0.7


class Scale(NamedTuple):
    knots: Floats  # numbers x quantiles
    scores: Floats  # Each knot's normal score.

    @classmethod
    def of(cls, rows: AnyRows) -> Self:
        numbers = rows.take(slice(None, None, len(rows) // _SAMPLE_ROWS + 1)).in_memory().numbers
        knots, scores = np.zeros((2, rows.number_count, len(QUANTILES)), np.float32)
        for column, ordered in enumerate(np.sort(numbers, axis=0).T):
            if len(present := ordered[np.abs(ordered) < 1e37]):
                knots[column] = own = present[(QUANTILES * len(present)).astype(int)]
                ranks = np.searchsorted(present, own) + np.searchsorted(present, own, "right")
                scores[column] = ndtri(ranks / (2 * len(present)))
        return cls(knots, scores)


class VisitorColumns(NamedTuple):
    """A constant, then the context's columns that vary most and seem to matter, centered."""

    scale: Scale
    slots: Ints  # Where each number and then each flag goes, or 0 if it is not read.
    center: Floats


def fit_visitor_columns(data: Observations, is_blind: bool) -> VisitorColumns:
    scale, rows = Scale.of(data.rows), data.rows
    most = max(_CELLS_FOR_RELEVANCE // (rows.number_count + 10), _SAMPLE_ROWS)
    sample = data.take(slice(None, None, len(data) // most + 1))
    rows = sample.rows.in_memory()
    scores, shares = levels_of(*scale, rows.numbers), rows.flag_totals() / len(rows)
    means = np.append(scores.mean(axis=0), _FLAG_SIZE * shares)
    merits = np.append(scores.var(axis=0), _FLAG_SIZE**2 * shares * (1 - shares)) * (not is_blind)
    if np.count_nonzero(merits) > _VISITOR_COLUMNS:
        merits *= column_sizes(sample, scores, rows.flag_matrix(), merits) ** 2
    chosen = np.argsort(-merits, kind="stable")[: min(_VISITOR_COLUMNS, np.count_nonzero(merits))]
    slots = np.zeros(len(merits), np.int32)
    slots[chosen] = 1 + np.arange(len(chosen))
    return VisitorColumns(scale, slots, np.append(-1, means[chosen]).astype(np.float32))


def visitor_table(columns: VisitorColumns, rows: AnyRows) -> Floats:
    """Return columns x rows."""
    table = large_array((len(columns.center), len(rows)), np.float32)
    for run, part in rows.parts():
        _describe_each(columns, part.numbers, part.starts, part.flags, table, run.start)
    return table


@summing_kernel
def describe_visitor(columns: VisitorColumns, numbers: Floats, flags: Ints, found: Floats) -> None:
    slots, knots, scores = columns.slots, columns.scale.knots, columns.scale.scores
    for slot, center in enumerate(columns.center):
        found[slot] = -center
    for column, value in enumerate(numbers):
        if slots[column]:
            found[slots[column]] += level_of(knots, scores, column, value)
    for flag in flags:
        if slots[len(numbers) + flag]:
            found[slots[len(numbers) + flag]] += _FLAG_SIZE


@summing_kernel
def _describe_each(
    columns: VisitorColumns, numbers: Floats, starts: Ints, flags: Ints, table: Floats, first: int
) -> None:
    found = np.empty(len(table), np.float32)
    for row in range(len(numbers)):
        describe_visitor(columns, numbers[row], flags[starts[row] : starts[row + 1]], found)
        for slot, value in enumerate(found):
            table[slot, first + row] = value


def column_count(rows: Rows) -> int:
    """Count the sparse columns of attributes or values."""
    return COLUMNS_OF_NUMBER * rows.number_count + rows.flag_count


def column_variables(rows: Rows) -> Ints:
    return np.append(np.repeat(rows.number_variables, COLUMNS_OF_NUMBER), rows.flag_variables)


def candidate_matrix(scale: Scale, rows: Rows) -> sparse.csr_array:
    starts, columns, entries = expand(scale, rows.numbers, rows.starts, rows.flags)
    return sparse.csr_array((entries, columns, starts), (len(rows), column_count(rows)))


@summing_kernel
def expand(scale: Scale, numbers: Floats, starts: Ints, flags: Ints) -> tuple[Ints, Ints, Floats]:
    """Return attributes or values as sparse rows: each row's start, then columns and entries.

    A missing number counts as the median, plus a column of its own.
    """
    count, knots, scores = numbers.shape[1], scale.knots, scale.scores
    row_starts = starts + 3 * count * np.arange(len(starts))
    columns, entries = np.empty(row_starts[-1], np.int64), np.ones(row_starts[-1], np.float32)
    for row in range(len(numbers)):
        at = row_starts[row]
        for number in range(count):
            first, value = COLUMNS_OF_NUMBER * number, numbers[row, number]
            is_present = np.isfinite(value)
            score = level_of(knots, scores, number, value) if is_present else 0.0
            along = (_BUMPS - 1) * min(max(0.5 + score / (2 * _BUMPS_REACH), 0.0), 1.0)
            bump = min(int(along), _BUMPS - 2)
            columns[at] = first if is_present else first + 1
            entries[at] = _SCORE_SIZE * score if is_present else 1.0
            columns[at + 1], entries[at + 1] = first + 2 + bump, _BUMP_SIZE * (bump + 1 - along)
            columns[at + 2], entries[at + 2] = first + 3 + bump, _BUMP_SIZE * (along - bump)
            at += 3
        for place in range(starts[row], starts[row + 1]):
            columns[at] = COLUMNS_OF_NUMBER * count + flags[place]
            at += 1
    return row_starts, columns, entries

"""The kernels that fit the pair model, a column at a time.

Each works on the quadratic approximation of the loss: a row's error is the slope of its log
likelihood, and its weight is the curvature. Rows lie in the order of their offers.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from adgrove.runtime.arrays import Floats, Ints
from adgrove.runtime.jit import summing_kernel


class SparseColumns(NamedTuple):
    starts: Ints
    rows: Ints
    entries: Floats

    @classmethod
    def of(cls, matrix: sparse.sparray) -> Self:
        columns = sparse.csc_array(matrix, dtype=np.float32)
        columns.eliminate_zeros()
        return cls(columns.indptr.astype(np.int64), columns.indices.astype(np.uint32), columns.data)


@summing_kernel
def sum_by_offer(
    starts: Ints, column: Floats, errors: Floats, weights: Floats, slopes: Floats, curves: Floats
) -> None:
    """Write the slope and the curvature of each offer's weight on one of the visitor's columns."""
    for offer in range(len(slopes)):
        slope = curve = np.float32(0)
        for row in range(np.uint64(starts[offer]), np.uint64(starts[offer + 1])):
            slope += errors[row] * column[row]
            curve += weights[row] * column[row] * column[row]
        slopes[offer], curves[offer] = slope, curve


@summing_kernel
def move_by_offer(
    starts: Ints, column: Floats, steps: Floats, errors: Floats, weights: Floats, margins: Floats
) -> None:
    for offer in range(len(steps)):
        step = np.float32(steps[offer])
        for row in range(np.uint64(starts[offer]), np.uint64(starts[offer + 1])):
            margins[row] += step * column[row]
            errors[row] -= step * column[row] * weights[row]


@summing_kernel
def ridge_pass(
    columns: SparseColumns,
    center: Floats,
    errors: Floats,
    weights: Floats,
    variances: Floats,
    effects: Floats,
    curves: Floats,
) -> Floats:
    """Move each effect in turn to its best value, under a normal prior with these variances.

    Write each one's curvature, and return how far each row moved. A column counts less its
    `center`, which moves every row alike, so that part is kept as one number.
    """
    starts, rows, entries = columns
    moves, common = np.zeros(len(errors)), 0.0
    total_error = total_weight = 0.0
    for row in range(len(errors)):
        total_error += errors[row]
        total_weight += weights[row]
    for column, middle in enumerate(center):
        slope = weight = square = 0.0
        for at in range(np.uint64(starts[column]), np.uint64(starts[column + 1])):
            row, entry = rows[at], entries[at]
            slope += entry * (errors[row] - weights[row] * moves[row])
            weight += weights[row] * entry
            square += weights[row] * entry * entry
        slope -= common * weight + middle * total_error
        curves[column] = max(square - 2 * middle * weight + middle**2 * total_weight, 0.0)
        precision = 1 / variances[column]
        step = (slope - precision * effects[column]) / (curves[column] + precision)
        effects[column] += step
        for at in range(np.uint64(starts[column]), np.uint64(starts[column + 1])):
            moves[rows[at]] += step * entries[at]
        common -= step * middle
        total_error -= step * (weight - middle * total_weight)
    for row in range(len(moves)):
        moves[row] += common
    return moves

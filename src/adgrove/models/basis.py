"""A short, dense description of a visitor, for the smooth model.

Numbers are put on one scale, halfway between their value and their rank, and joined with the common
flags. Columns that seem to matter are enlarged. The description is a constant, the leading
principal components of those columns, and Gaussian bumps around k-means centers (Nyström's
approximation to an RBF kernel).
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from adgrove.features import Rows
from adgrove.models.observations import Observations
from adgrove.models.relevance import column_sizes
from adgrove.runtime.arrays import Floats, Ints
from adgrove.runtime.jit import summing_kernel, summing_part

CONSTANT, LINEAR, BUMPS = range(3)

_SAMPLE_ROWS = 4_000
_CELLS_FOR_RELEVANCE = 12_000_000
_QUANTILES = np.linspace(0.01, 0.99, 17)
_MOST_FLAGS = 256
_FLAG_SIZE = 1.4
_MOST_BUMPS = 64
_K_MEANS_ROUNDS = 3
_WHITENING = 0.3  # 0.5 is the plain RBF kernel. Less favors smoother shapes.


class Basis(NamedTuple):
    knots: Floats  # numbers x quantiles
    levels: Floats  # What each knot becomes.
    flag_slots: Ints  # Each flag's row of `projection`, or -1.
    projection: Floats  # (numbers + common flags) x components
    center: Floats
    landmarks: Floats  # components x bumps
    mixing: Floats  # bumps x bumps
    bump_center: Floats


def groups_of(basis: Basis) -> Ints:
    """Say which kind each entry of a description is."""
    return np.repeat([CONSTANT, LINEAR, BUMPS], [1, len(basis.center), len(basis.bump_center)])


def fit_basis(data: Observations, width: int, seed: int) -> Basis:
    """Fit a description with at most `width` entries beside the constant."""
    shuffled = np.random.default_rng(seed).permutation(len(data))
    most = _CELLS_FOR_RELEVANCE // (data.rows.number_count + 40)
    data = data if len(data) <= most else data.take(np.sort(shuffled[:most]))
    rows = data.rows.in_memory()
    sample = rows.take(shuffled[shuffled < len(data)][:_SAMPLE_ROWS])
    knots, levels = _common_scale(sample.numbers)
    numbers, shares = levels_of(knots, levels, rows.numbers), rows.flag_totals() / len(data)
    variances = np.append(numbers.var(axis=0), _FLAG_SIZE**2 * shares * (1 - shares))
    sizes = column_sizes(data, numbers, rows.flag_matrix(), variances)
    common = np.argsort(-(variances * sizes**2)[len(knots) :], kind="stable")[:_MOST_FLAGS]
    flag_slots = np.full(sample.flag_count, -1, np.int32)
    flag_slots[common] = len(knots) + np.arange(len(common))
    sizes = np.append(sizes[: len(knots)], _FLAG_SIZE * sizes[len(knots) + common])
    columns = _columns(sample, knots, levels, common)
    mean = columns.mean(axis=0)
    variances, directions = _principal_axes((columns - mean) * sizes, width * 3 // 5)
    projection = sizes[:, None] * directions / np.sqrt(variances.sum())
    points = (columns - mean) @ projection
    wanted = min(width - len(variances), _MOST_BUMPS, len(points) // 2) if len(variances) else 0
    landmarks = _k_means(points, wanted)
    strengths, mixing = _leading(_bumps(landmarks, landmarks), len(landmarks), 1e-4)
    mixing = mixing / strengths**_WHITENING
    bumps = _bumps(points, landmarks) @ mixing
    size = np.sqrt(bumps.var(axis=0).sum()) + 1e-9
    parts = (projection, mean @ projection, landmarks.T, mixing / size, bumps.mean(axis=0) / size)
    return Basis(knots, levels, flag_slots, *(np.array(part, "f4", order="C") for part in parts))


def standardized(rows: Rows) -> Floats:
    """Return the rows as centered, dense columns with a total variance of 1."""
    common = rows.commonest_flags(_MOST_FLAGS)
    columns = _columns(rows, *_common_scale(rows.numbers), common)
    columns[:, rows.number_count :] *= _FLAG_SIZE
    return np.asarray((columns - columns.mean(axis=0)) / (np.sqrt(columns.var(axis=0).sum()) or 1))


def _common_scale(numbers: Floats) -> tuple[Floats, Floats]:
    """Return each number's knots, and their levels."""
    knots, levels = np.zeros((2, numbers.shape[1], len(_QUANTILES)), np.float32)
    for column, ordered in enumerate(np.sort(numbers, axis=0).T):
        present = np.clip(ordered[~np.isnan(ordered)], -1e37, 1e37)
        if len(present):
            knots[column] = own = present[(_QUANTILES * len(present)).astype(int)]
            ranks = np.searchsorted(present, own) + np.searchsorted(present, own, "right")
            levels[column] = (_z_scores(own.astype(float)) + _z_scores(ranks)) / 2
    return knots, levels


def _columns(rows: Rows, knots: Floats, levels: Floats, flags: Ints) -> Floats:
    numbers = levels_of(knots, levels, rows.numbers)
    return np.hstack([numbers, rows.flag_matrix()[:, flags].toarray()], dtype=float)


def _z_scores(values: Floats | Ints) -> Floats:
    return np.asarray((values - values.mean()) / (values.std() or 1))


def _principal_axes(centered: Floats, most: int) -> tuple[Floats, Floats]:
    """Return the variances along the leading axes, and the axes.

    Rows x rows has the same eigenvalues as columns x columns, so the smaller one is decomposed.
    """
    rows, columns = centered.shape
    if columns <= rows:
        return _leading(centered.T @ centered / rows, most, 1e-6)
    variances, vectors = _leading(centered @ centered.T / rows, most, 1e-6)
    return variances, centered.T @ vectors / np.sqrt(rows * variances)


def _leading(symmetric: Floats, most: int, smallest: float) -> tuple[Floats, Floats]:
    """Return the largest eigenvalues, down to a share of the first, and their vectors."""
    values, vectors = linalg.eigh(np.atleast_2d(symmetric))
    kept = np.flatnonzero(values > max(smallest * values.max(initial=0), 1e-12))[::-1][:most]
    return values[kept], vectors[:, kept]


def _squared_distances(points: Floats, centers: Floats) -> Floats:
    return np.asarray((points**2).sum(1)[:, None] - 2 * points @ centers.T + (centers**2).sum(1))


def _bumps(points: Floats, centers: Floats) -> Floats:
    return np.exp(-_squared_distances(points, centers))


def _k_means(points: Floats, count: int) -> Floats:
    """A center never stands for one row alone, since centers are saved with the model."""
    centers = points[:count]
    for _ in range(_K_MEANS_ROUNDS * bool(count)):
        members = np.eye(len(centers))[_squared_distances(points, centers).argmin(axis=1)]
        sizes = members.sum(axis=0)
        centers = (members.T @ points)[sizes > 1] / sizes[sizes > 1, None]
    return centers


@summing_part
def level_of(knots: Floats, levels: Floats, column: int, value: float) -> float:
    """Interpolate between knots. A missing value is the middle of the scale."""
    if np.isnan(value):
        return np.float32(0)  # type: ignore[return-value]
    above = 0
    for knot in range(knots.shape[1]):
        above += knots[column, knot] < value
    if above == 0 or above == knots.shape[1]:
        return levels[column, max(above - 1, 0)]  # type: ignore[no-any-return]
    low, start = knots[column, above - 1], levels[column, above - 1]
    share = (value - low) / (knots[column, above] - low)
    return start + share * (levels[column, above] - start)  # type: ignore[no-any-return]


@summing_kernel
def levels_of(knots: Floats, levels: Floats, numbers: Floats) -> Floats:
    scaled = np.empty(numbers.shape, np.float32)
    for row in range(len(numbers)):
        for column in range(numbers.shape[1]):
            scaled[row, column] = level_of(knots, levels, column, numbers[row, column])
    return scaled

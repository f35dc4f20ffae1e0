"""Working out a visitor's description (see `basis`), for many rows or for one.

A point's squared distance from a landmark is |p|² - (2 p·L - |L|²). The part in brackets is linear
in the visitor's columns, as the point is, so one sum over a row's few columns gives both.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from adgrove.models.basis import Basis, level_of
from adgrove.runtime.arrays import Floats, Ints
from adgrove.runtime.jit import inlined, summing_kernel, summing_part

_VECTOR = 16  # Zeros pad sums to a multiple of this, since a remainder takes longer than a vector.
_FARTHEST = np.float32(40)
_LOG_2 = np.float32(math.log(2))
_SERIES = tuple(np.float32((-1) ** power / math.factorial(power)) for power in range(6, -1, -1))


class Describer(NamedTuple):
    """A basis as the kernels read it."""

    knots: Floats
    levels: Floats
    flag_slots: Ints
    # What each column adds to the point, and then to the brackets. Both start at the last row.
    effects: Floats
    mixing: Floats  # What each bump adds to the last entries, and where those start.
    components: int
    width: int  # Of a description.

    @classmethod
    def of(cls, basis: Basis) -> Self:
        points, landmarks = np.vstack([basis.projection, -basis.center]), basis.landmarks
        brackets = 2 * points.astype(float) @ landmarks
        brackets[-1] -= (landmarks**2).sum(axis=0)
        effects = _padded(np.hstack([points, _padded(brackets)]))
        mixing = np.vstack([_padded(basis.mixing.T).T, -basis.bump_center])
        sizes = len(basis.center), 1 + len(basis.center) + len(basis.bump_center)
        return cls(basis.knots, basis.levels, basis.flag_slots, effects, _padded(mixing), *sizes)


def _padded(table: Floats) -> Floats:
    padded = np.zeros((len(table), -(-table.shape[1] // _VECTOR) * _VECTOR), np.float32)
    padded[:, : table.shape[1]] = table
    return padded


@inlined
def room_to_describe(describer: Describer) -> Floats:
    return np.empty(1 + describer.effects.shape[1] + describer.mixing.shape[1], np.float32)


@summing_part
def describe(describer: Describer, numbers: Floats, flags: Ints, room: Floats) -> None:
    """Write one row's description at the start of `room`."""
    effects, mixing, components = describer.effects, describer.mixing, describer.components
    sums, mixed = room[1 : 1 + effects.shape[1]], room[1 + effects.shape[1] :]
    for place in range(len(sums)):
        sums[place] = effects[-1, place]
    for column in range(len(numbers)):
        level = level_of(describer.knots, describer.levels, column, numbers[column])
        for place in range(len(sums)):
            sums[place] += level * effects[column, place]
    for flag in flags:
        slot = describer.flag_slots[flag]
        if slot >= 0:
            for place in range(len(sums)):
                sums[place] += effects[slot, place]
    square, heights = np.float32(0), sums[components : components + len(mixing) - 1]
    for component in range(components):
        square += sums[component] ** 2
    for bump in range(len(heights)):
        heights[bump] = _fading(square - heights[bump])
    _mix(heights, mixing, mixed)
    room[0], last = 1, room[1 + components : describer.width]
    for entry in range(len(last)):
        last[entry] = mixed[entry]


@summing_part
def _mix(heights: Floats, mixing: Floats, mixed: Floats) -> None:
    for entry in range(len(mixed)):
        mixed[entry] = mixing[-1, entry]
    for bump in range(0, len(heights), 4):  # Four adds then share one load and one store.
        (a, b, c, d), own = heights[bump : bump + 4], mixing[bump:]
        for at in range(len(mixed)):
            mixed[at] += (a * own[0, at] + b * own[1, at]) + (c * own[2, at] + d * own[3, at])


@inlined
def _fading(distance: np.float32) -> np.float32:
    """Return exp(-distance) to six digits. Unlike `exp`, it compiles to vector code."""
    distance = min(distance, _FARTHEST)
    halvings = np.int32(distance / _LOG_2 + np.float32(0.5))
    rest, total = distance - np.float32(halvings) * _LOG_2, np.float32(0)
    for power in range(len(_SERIES)):
        total = total * rest + _SERIES[power]
    return total * np.int32((127 - halvings) << 23).view(np.float32)  # The bits of 2 ** -halvings.


@summing_kernel
def describe_rows(describer: Describer, numbers: Floats, starts: Ints, flags: Ints) -> Floats:
    descriptions, room = np.empty((len(numbers), describer.width)), room_to_describe(describer)
    _describe_each(describer, numbers, starts, flags, room, descriptions)
    return descriptions


@summing_part
def _describe_each(
    describer: Describer, numbers: Floats, starts: Ints, flags: Ints, room: Floats, table: Floats
) -> None:
    for row in range(len(numbers)):
        describe(describer, numbers[row], flags[starts[row] : starts[row + 1]], room)
        for entry in range(describer.width):
            table[row, entry] = room[entry]

"""Binary search for many values at once, inside kernels."""

import numpy as np

from adgrove.runtime.arrays import Array, Floats
from adgrove.runtime.jit import inlined


@inlined
def count_below(ascending: Floats, values: Floats, counts: Array) -> None:
    """Write how many of `ascending`, which is not empty, are below each value: none for NaN.

    All values take each step together, with no branch, so that no step waits for the one before.
    """
    for place in range(len(values)):
        counts[place] = 0
    size = len(ascending)
    while size:
        half = max(size >> 1, 1)
        probed, step = ascending[half - 1 :], np.uint32(half)
        for place in range(len(values)):
            counts[place] += step * np.uint32(probed[counts[place]] < values[place])
        size -= half

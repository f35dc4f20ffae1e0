"""SplitMix64 on a one-word state, so that each tree has its own stream whatever thread grows it."""

import numpy as np

from adgrove.runtime.arrays import Array
from adgrove.runtime.jit import inlined


def tree_seeds(seed: int, count: int) -> Array:
    """Return one state for each tree. Asking for more trees leaves the earlier ones alone."""
    return np.random.default_rng(seed).integers(2**64, size=(count, 1), dtype=np.uint64)


@inlined
def random_bits(state: Array) -> int:
    """Return 32 random bits."""
    mixed = state[0] = state[0] + np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(mixed >> np.uint64(32))  # type: ignore[return-value]


@inlined
def random_below(state: Array, limit: int) -> int:
    return (random_bits(state) * limit) >> 32

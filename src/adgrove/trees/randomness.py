"""SplitMix64 on a one-word state, so that each tree has its own stream whatever thread grows it."""

import numpy as np

from adgrove.runtime.arrays import Array
from adgrove.runtime.jit import inlined

_STEP = np.uint64(0x9E3779B97F4A7C15)


def tree_seeds(seed: int, count: int) -> Array:
    """Return one state for each tree. Asking for more trees leaves the earlier ones alone."""
    return np.random.default_rng(seed).integers(2**64, size=(count, 1), dtype=np.uint64)


@inlined
def bits_ahead(seed: np.uint64, draws: int) -> int:
    """Return the 32 random bits that follow so many other draws. A loop of these is vector code."""
    mixed = seed + _STEP * np.uint64(draws + 1)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(mixed >> np.uint64(32))  # type: ignore[return-value]


@inlined
def reserve(state: Array, draws: int) -> np.uint64:
    """Skip some draws, and return the seed from which `bits_ahead` makes them."""
    seed: np.uint64 = state[0]
    state[0] = seed + _STEP * np.uint64(draws)
    return seed


@inlined
def random_below(state: Array, limit: int) -> int:
    return (bits_ahead(reserve(state, 1), 0) * limit) >> 32

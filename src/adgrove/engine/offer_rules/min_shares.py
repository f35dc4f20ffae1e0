"""Minimum shares, as a change to a draw's probabilities."""

import numpy as np

from adgrove.runtime.arrays import Floats
from adgrove.runtime.jit import kernel


@kernel
def raised(chances: Floats, least: Floats) -> Floats:
    """Raise the chances that are below their least, and shrink the others in proportion.

    Shrinking can take another below its least, so repeat until it takes none.
    """
    least = least / max(least.sum(), 1.0)  # A worker may see half of a change to several offers.
    is_raised, scale, has_changed = np.zeros(len(chances), np.bool_), 1.0, True
    while has_changed:
        left, others, has_changed = 1.0, 0.0, False
        for offer, chance in enumerate(chances):
            if not is_raised[offer] and scale * chance < least[offer]:
                is_raised[offer] = has_changed = True
            if is_raised[offer]:
                left -= least[offer]
            else:
                others += chance
        scale = left / others if others > 0 and left > 1e-12 else 0.0
    return np.where(is_raised, least, scale * chances)

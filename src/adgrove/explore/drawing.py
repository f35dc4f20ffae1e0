"""Drawing an offer. Each row uses one uniform number, so batches and single draws agree."""

import numpy as np

from adgrove.runtime.arrays import Floats, Ints
from adgrove.runtime.jit import kernel


def draw(probabilities: Floats, rng: np.random.Generator) -> Ints:
    """Return the position drawn in each row, or -1 where every probability is 0."""
    return _pick_each(np.ascontiguousarray(probabilities), rng.random(len(probabilities)))


def draw_one(probabilities: Floats, rng: np.random.Generator) -> int:
    return pick(probabilities, rng.random())


@kernel
def pick(probabilities: Floats, uniform: float) -> int:
    picked = -1
    for offer, probability in enumerate(probabilities):
        if probability > 0:  # If rounding leaves the sum short, the last possible offer is taken.
            picked, uniform = offer, uniform - probability
            if uniform < 0:
                break
    return picked


@kernel
def _pick_each(probabilities: Floats, uniforms: Floats) -> Ints:
    picked = np.empty(len(uniforms), np.int64)
    for row, uniform in enumerate(uniforms):
        picked[row] = pick(probabilities[row], uniform)
    return picked

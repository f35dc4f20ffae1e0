"""From a few rows of a matrix to their predictions, in one call of a kernel.

Passing arrays in and out of kernels takes longer than 200 trees do, so it is done only once.
"""

import math

import numpy as np

from adgrove.runtime.arrays import Array, Floats
from adgrove.runtime.jit import kernel, undispatched
from adgrove.trees.matrices import MatrixLayout, Tables, scan
from adgrove.trees.scoring import WORD_BYTES, Packed, Scorer, score_outputs


def predict_few(matrix: Array, layout: MatrixLayout, scorer: Scorer, as_chances: bool) -> Floats:
    """Return a column of the output, or columns of the two classes' chances if it is log odds.

    Return no rows if any value is infinite.
    """
    predict = _PREDICT[scorer.packed.words.itemsize]
    return predict(matrix.astype(np.float32, "C"), layout.tables, scorer.packed, as_chances)


@kernel
def _predict(matrix: Floats, tables: Tables, trees: Packed, as_chances: bool) -> Floats:
    zeros = np.zeros(len(matrix) + 1, np.int64)
    nothing = zeros[:0]
    contexts, has_infinite = scan(
        matrix.ravel(), nothing, np.empty(0, np.int32), len(matrix), tables
    )
    outputs = score_outputs(trees, contexts, zeros, nothing, len(trees.bases), nothing)
    found = np.empty((0 if has_infinite else len(matrix), 2 if as_chances else 1))
    for row in range(len(found)):
        if as_chances:
            found[row, 0] = 1 / (1 + math.exp(min(outputs[row], 700.0)))
            found[row, 1] = 1 / (1 + math.exp(min(-outputs[row], 700.0)))
        else:
            found[row, 0] = outputs[row]
    return found


_PREDICT = {word_bytes: undispatched(_predict) for word_bytes in WORD_BYTES}

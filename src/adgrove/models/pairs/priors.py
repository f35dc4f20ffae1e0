"""The pair model's prior variances, in squared margins. MacKay's update learns them from the rows.

Effects lie as the visitor's columns x attribute columns, and the first of each is the constant.
"""

from typing import Any

import numpy as np

from adgrove.models.rates import evidence_variance
from adgrove.runtime.arrays import Floats, Ints

# The variances before any evidence.
OWN_LEVEL, OWN_TASTE, OF_VALUE = 0.36, 0.004, 0.3
_INTERCEPT, _OF_CONTEXT, _OF_ATTRIBUTE, _OF_PRODUCT = 4.0, 0.025, 0.12, 0.003
# How many well-determined weights such a belief counts for.
OWN_STRENGTH, _GROUP_STRENGTH, _SINGLE_STRENGTH = 5.0, 6.0, 3.0


def usual_effect_variances(visitor_columns: int, attribute_columns: int) -> Floats:
    variances = np.full((visitor_columns, attribute_columns), _OF_PRODUCT)
    variances[0], variances[:, 0] = _OF_ATTRIBUTE, _OF_CONTEXT
    variances[0, 0] = _INTERCEPT
    return variances


def learn_effect_variances(
    squares: Floats, settled: Floats, variables: Ints, variances: Floats
) -> None:
    """Update `variances`, from the squared effects and how far the rows have settled each.

    A product's variance is scaled for its attribute, for its visitor's column, for its attribute
    column, and last for itself. So a few large effects can stand out from many that are nil.
    """
    variances[1:, 0] = evidence_variance(
        squares[1:, 0].sum(), settled[1:, 0].sum(), _OF_CONTEXT, _GROUP_STRENGTH
    )

    def by_variable(squares: Floats, settled: Floats, usual: float) -> Any:
        sums = np.bincount(variables, squares), np.bincount(variables, settled)
        return evidence_variance(*sums, usual, _GROUP_STRENGTH)[variables]

    variances[0, 1:] = by_variable(squares[0, 1:], settled[0, 1:], _OF_ATTRIBUTE)
    squares, settled = squares[1:, 1:], settled[1:, 1:]
    scaled = by_variable(squares.sum(axis=0), settled.sum(axis=0), _OF_PRODUCT)
    for axis in (1, 0):
        found, count = (own.sum(axis, keepdims=True) for own in (squares / scaled, settled))
        scaled = scaled * evidence_variance(found, count, 1.0, _GROUP_STRENGTH)
    variances[1:, 1:] = evidence_variance(squares, settled, scaled, _SINGLE_STRENGTH)

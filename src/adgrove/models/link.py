"""Between expected rewards and margins, which are log odds for clicks and the amount otherwise."""

import numpy as np
from scipy.special import expit, logit

from adgrove.runtime.arrays import Floats


def to_margins(rewards: Floats, are_clicks: bool) -> Floats:
    return logit(rewards) if are_clicks else rewards


def from_margins(margins: Floats, are_clicks: bool) -> Floats:
    return expit(margins) if are_clicks else margins


def surprise(rewards: Floats, margins: Floats, are_clicks: bool, variance: float) -> float:
    """Return the negative log likelihood, up to a constant."""
    if are_clicks:
        return float(np.sum(np.logaddexp(0, margins) - rewards * margins))
    return float(np.sum((rewards - margins) ** 2) / (2 * variance))

"""Letting the periods in which a log explored count for more, when offers are compared.

A policy that learns starts evenly, and later shows most offers seldom. Those few rows have huge
weights, so a plain mean over the whole log is noisier than one over its start alone. Each period is
therefore weighted by the inverse of its variance. All offers share a period's weight, so a good
season still favors none of them.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from adgrove.evaluation.traffic import Traffic

_PERIOD_ROWS = 100
_WORTHWHILE = 1.25  # How many times smaller the variance must get.


def emphasized(traffic: Traffic, times: NDArray[np.int64] | None) -> Traffic:
    """Give the rows weights with a mean of 1, unless that would gain little."""
    if times is None or traffic.weighing or not traffic.explores_little:
        return traffic
    choices = traffic.candidate_counts
    shown, least = traffic.propensities, traffic.least_propensity()
    # The sum of 1/p over a row's offers, if the others shared the rest evenly. Unlike the weights
    # of the offers shown, this hardly depends on whether a rare one happened to be drawn.
    sums = 1 / shown + (choices - 1) ** 2 / np.maximum(1 - shown, least)
    ordered = np.sort(times)
    periods = np.searchsorted(np.unique(ordered[_PERIOD_ROWS::_PERIOD_ROWS]), times, "right")
    variances = np.bincount(periods, sums / choices**2)[periods] / np.bincount(periods)[periods]
    precision = float(np.mean(1 / variances))
    if precision * variances.mean() < _WORTHWHILE:
        return traffic
    return replace(traffic, emphasis=1 / variances / precision)

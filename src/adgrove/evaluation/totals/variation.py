"""How much rows of totals vary, and how much of that their breakdowns explain.

A row's rate is modeled as its offer's rate times a factor for each breakdown. What is left over
may be more than chance: visitors return, and each row has a random effect of its own. So a row of n
showings counts as n / (scale x (1 + correlation x n)) independent ones, as in Williams (1982). That
number is its exposure.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, fdtrc, stdtrit

from adgrove.evaluation.estimates.intervals import Z
from adgrove.evaluation.totals.breakdowns import Breakdown, crossed
from adgrove.runtime.arrays import Floats, Ints

MATERIAL = 0.05  # Of an offer's rate. An advantage that is smaller only widens its interval.

_ROUNDS, _REFITS = 25, 2
_FEW_VALUES = 8
_LEAST_FREEDOM = 0.25  # Of the rows.
_LEAST_RATE = 0.1  # Of the mean, so that a rate fitted as 0 does not make a row seem certain.
_CORRELATIONS = 60
_BY_CHANCE = 0.01  # For all the breakdowns together.


class TotalRows(NamedTuple):
    offers: Ints
    rates: Floats
    impressions: Floats
    are_clicks: bool

    @property
    def mean(self) -> float:
        """The mean size of a reward."""
        return float(np.average(np.abs(self.rates), weights=self.impressions)) or 1.0

    def variances(self, fitted: Floats) -> Floats:
        """Return a showing's variance. For amounts, only up to a scale."""
        if self.rates.min() < 0:
            return np.full(len(fitted), self.mean**2)
        least = _LEAST_RATE * self.mean
        if not self.are_clicks:
            return np.maximum(fitted, least) * self.mean
        return np.maximum(fitted * (1 - fitted), max(least * (1 - self.mean), 1e-12))


@dataclass(frozen=True)
class Variation:
    exposures: Floats
    noise: Floats  # The variance of each row's rate.
    freedom: int  # How many rows were left to measure it on. With none, it is chance alone.
    telling: list[Breakdown]  # Those that change the rate or the offers' order, strongest first.


class _Fit(NamedTuple):
    misfit: float
    standings: Floats  # Each row's offer's rate, relative to the others'.


def variation_of(rows: TotalRows, breakdowns: Sequence[Breakdown]) -> Variation:
    terms = _terms(rows.offers, breakdowns)
    left = _left_over(rows, terms)
    fitted = [own for own in breakdowns if own.column in terms]
    telling, proven = _telling(rows, fitted, terms, left)
    # A breakdown that is not proven may widen the intervals but never narrow them, since it may
    # fit the noise by chance. So take whichever fit leaves more noise.
    found = [
        _left_over(rows, {own.column: terms[own.column] for own in some})
        for some in ([telling, proven] if len(proven) < len(telling) else [telling])
    ]
    return replace(min(found, key=lambda own: (1 / own.noise).sum()), telling=telling)


def _left_over(rows: TotalRows, terms: dict[str, Ints]) -> Variation:
    freedom = _freedom(rows.offers, terms)
    # Weighted by impressions, the first fit would match the large rows and hide their effects.
    exposures: Floats = np.sqrt(rows.impressions)
    for _ in range(_REFITS):
        fitted = factors(rows, list(terms.values()), exposures).prod(axis=0)
        variances = rows.variances(fitted)
        squares = np.square(rows.rates - fitted) / variances
        inflation = _inflation(rows, squares, variances / variances.mean(), freedom)
        exposures = rows.impressions / inflation
    noise = variances / exposures
    if not rows.are_clicks:  # Their scale is no excess: it is the variance of one amount.
        exposures = exposures * inflation.min()
    return Variation(exposures, noise, freedom, [])


def factors(rows: TotalRows, terms: Sequence[Ints], weights: Floats) -> Floats:
    """Fit by raking. Return each row's offer's rate, and then its factor from each term."""
    parts = np.ones((1 + len(terms), len(weights)))
    fitted, earned = np.ones(len(weights)), weights * rows.rates
    if rows.rates.min() < 0:  # Ratios of gains and losses mean nothing.
        rates = np.bincount(rows.offers, earned) / np.bincount(rows.offers, weights)
        parts[0] = rates[rows.offers]
        return parts
    slack = 1e-9 * earned.mean() + 1e-300
    for _ in range(_ROUNDS if terms else 1):
        for part, groups in zip(parts, [rows.offers, *terms], strict=True):
            seen, expected = np.bincount(groups, earned), np.bincount(groups, weights * fitted)
            step = ((seen + slack) / (expected + slack))[groups]
            part *= step
            fitted *= step
    return parts


def _terms(offers: Ints, breakdowns: Sequence[Breakdown]) -> dict[str, Ints]:
    """Give each breakdown factors of its own for each offer, as far as the rows allow.

    How offers differ from day to day is always left over, since it says nothing of later days.
    """
    rows, count = len(offers), int(offers.max()) + 1
    terms = {own.column: own.groups for own in sorted(breakdowns, key=lambda own: own.size)}
    while len(terms) > 1 and _freedom(offers, terms) < _LEAST_FREEDOM * (rows - count):
        terms.popitem()
    for own in sorted(breakdowns, key=lambda own: own.size):
        is_small = own.size <= max(_FEW_VALUES, rows / count / 3)
        if own.column in terms and is_small and not own.is_period:
            wider = terms | {own.column: crossed(own.groups, offers)}
            if len(terms) == 1 or _freedom(offers, wider) >= _LEAST_FREEDOM * (rows - count):
                terms = wider
    return terms


def _freedom(offers: Ints, terms: dict[str, Ints]) -> int:
    used = sum(_parameters(offers, groups) for groups in terms.values())
    return max(0, len(offers) - int(offers.max()) - 1 - used)


def _parameters(offers: Ints, groups: Ints) -> int:
    """Count what a term adds to the offers' own rates."""
    of_group = np.zeros(groups.max() + 1, offers.dtype)
    of_group[groups] = offers
    is_crossed = np.array_equal(of_group[groups], offers)
    return int(groups.max() - (offers.max() if is_crossed else 0))


def _inflation(rows: TotalRows, squares: Floats, levels: Floats, freedom: int) -> Floats:
    """Find the scale and the correlation under which the squared residuals are likeliest.

    Where either would explain an excess, the correlation does, since it doubts large rows more.
    A row's effect multiplies its rate, so the correlation grows with its level, as in a sale.
    """
    counts, least = rows.impressions, 1.0 if rows.are_clicks else 1e-12
    if not freedom:
        return np.ones(len(counts))
    correlations = np.append(0, np.geomspace(0.1 / counts.max(), 10 / counts.min(), _CORRELATIONS))
    measured, misfits = np.empty((2, len(correlations)))
    for at, correlation in enumerate(correlations):
        shape = 1 + correlation * levels * (counts - 1)
        pearson = (squares * counts / shape).sum()
        measured[at] = pearson / freedom
        scale = max(measured[at], least)
        misfits[at] = freedom * np.log(scale * shape).mean() + pearson / scale
    is_plausible = (measured > least) & (misfits <= misfits.min() + Z**2)
    best = max([int(misfits.argmin()), *np.flatnonzero(is_plausible).tolist()])
    inflation = measured[best] * (1 + correlations[best] * levels * (counts - 1))
    return np.asarray(np.maximum(inflation * _widening(freedom), least))


def _widening(freedom: int) -> float:
    """A variance that was measured on few rows may be too low, as Student's t allows for.

    That holds also where it comes out as chance alone, which a few noisy rows often do.
    """
    return float(stdtrit(max(freedom, 2), 0.975) / Z) ** 2


def _chance_of(gain: float, parameters: int, freedom: int) -> float:
    """Return how often so many useless parameters would lower the misfit by this much."""
    if not freedom:
        return float(chdtrc(parameters, gain))
    return float(fdtrc(parameters, max(freedom, 2), gain * _widening(freedom) / parameters))


def _telling(
    rows: TotalRows, breakdowns: list[Breakdown], terms: dict[str, Ints], left: Variation
) -> tuple[list[Breakdown], list[Breakdown]]:
    """Return the breakdowns to allow for, and those of them whose effect is beyond chance."""
    noise = left.noise

    def fit(chosen: list[Breakdown]) -> _Fit:
        parts = factors(rows, [terms[own.column] for own in chosen], 1 / noise)
        misfit = float((np.square(rows.rates - parts.prod(axis=0)) / noise).sum())
        return _Fit(misfit, parts[0] / max(np.abs(parts[0]).mean(), 1e-300))

    chosen: list[Breakdown] = []
    proven: list[Breakdown] = []
    before = fit(chosen)
    for own in sorted(breakdowns, key=lambda own: fit([own]).misfit):
        after, added = fit([*chosen, own]), _parameters(rows.offers, terms[own.column])
        by_chance = _chance_of(max(before.misfit - after.misfit, 0), max(added, 1), left.freedom)
        # A short sale is easily lost among many days, though it decides between the offers.
        moves = np.abs(after.standings - before.standings).max()
        if is_proven := by_chance < _BY_CHANCE / len(breakdowns):
            proven.append(own)
        if is_proven or (own.is_period and moves > MATERIAL):
            chosen, before = [*chosen, own], after
    return chosen, proven

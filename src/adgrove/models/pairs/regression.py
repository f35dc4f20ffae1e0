"""Fitting the pair model.

An offer's weights are M'a + d: the effects M of its attributes a, and its own departure d. The
fit takes the visitor's columns in turn. For one column the rows reduce to two sums for each offer,
the departures are summed out, and what is left is a small ridge regression over the offers. So a
sweep costs rows x columns, and never the product of the visitor's and the offer's columns.
"""

from typing import Any

import numpy as np
from scipy import sparse

from adgrove.features import Rows
from adgrove.models.observations import Observations
from adgrove.models.pairs import columns as cols
from adgrove.models.pairs import priors
from adgrove.models.pairs.descent import SparseColumns, move_by_offer, ridge_pass, sum_by_offer
from adgrove.models.pairs.likelihood import Likelihood
from adgrove.models.pairs.pair_scoring import (
    HISTORY_COLUMNS,
    IDENTITY,
    LEVEL,
    USUAL_TILT,
    VARIANCE,
    Attributes,
    Pairs,
    Values,
    prior_profiles,
)
from adgrove.models.rates import evidence_variance
from adgrove.runtime.arrays import Floats

_SWEEPS, _MOMENTUM = 8, 0.6
_CAUTIONS = (0.4, 0.2, 0.1)  # For the first steps, which start far from the optimum.
_CAUTION = 0.02
# An offer's own tastes from fewer rows would teach nothing, and would spell out its visitors.
_FEWEST_ROWS_FOR_TASTES = 20


def fit_pairs(data: Observations, stands_alone: bool, is_blind: bool) -> tuple[Pairs, Floats]:
    """Also return each row's fitted rate. A model that `is_blind` ignores the context."""
    fit = _Fit(data, is_blind)
    for caution in _CAUTIONS:
        fit.move_levels(caution)
    earlier = None
    for sweep in range(_SWEEPS):
        fit.move_tastes()
        fit.move_levels()
        fit.learn_variances()
        fit.move_levels()
        if sweep < _SWEEPS - 1:
            earlier = fit.coast(earlier)
    fit.move_levels()
    rates = np.empty(len(data))
    rates[fit.order] = fit.likelihood.unit * fit.likelihood.rates(fit.margins)
    return fit.pairs(stands_alone), rates


class _Fit:
    def __init__(self, data: Observations, is_blind: bool) -> None:
        self.order = order = np.argsort(data.offers, kind="stable")
        self.likelihood = Likelihood(data, order)
        self.margins = np.full(len(data), self.likelihood.start, np.float32)
        self._start = np.array(self.likelihood.start)  # The margin that all rows have in common.
        self._counts = counts = np.bincount(data.offers, minlength=data.offer_count)
        self._starts = np.append(0, np.cumsum(counts))
        self._visitor = cols.fit_visitor_columns(data, is_blind)
        self._x = cols.visitor_table(self._visitor, data.rows.take(order))
        width = len(self._x)

        # The first attribute column is the constant: all zeros, less a center of -1.
        self._attributes = data.attributes or Rows.without_columns(data.offer_count)
        self._attribute_scale = cols.Scale.of(self._attributes)
        described = cols.candidate_matrix(self._attribute_scale, self._attributes)
        self._center = np.append(-1.0, counts / len(data) @ described)
        self._a = SparseColumns.of(sparse.hstack([sparse.csr_array((len(counts), 1)), described]))
        self._variables = cols.column_variables(self._attributes)
        self._effects, self._curves = np.zeros((2, width, len(self._center)))
        self._variances = priors.usual_effect_variances(width, len(self._center))

        self._own, self._own_curves = np.zeros((2, width, len(counts)))
        self._own_level, self._own_taste = priors.OWN_LEVEL, priors.OWN_TASTE
        self._has_tastes = counts >= _FEWEST_ROWS_FOR_TASTES
        self._doubt = np.zeros(len(counts))  # What each level's variance has added to it.

        values = Rows.without_columns(len(data)) if data.values is None or is_blind else data.values
        self._value_scale = cols.Scale.of(values)
        history = np.zeros((len(data), HISTORY_COLUMNS)) if data.history is None else data.history
        self._history = history[order]
        self._values = cols.candidate_matrix(self._value_scale, values.take(order))
        self._shown = sparse.hstack([self._values, sparse.csr_array(self._history)], "csr")
        self._f = SparseColumns.of(self._shown)
        self._value_effects = np.zeros(self._shown.shape[1])

    def move_levels(self, caution: float = _CAUTION) -> None:
        """Take a step for the values' effects, and one for the offers' levels."""
        errors, weights = self.likelihood.errors_and_weights(self.margins, caution)
        if len(self._f.entries):
            effects = self._value_effects
            center, before = (weights @ self._shown / weights.sum()).astype(float), effects.copy()
            prior, curves = np.full(len(effects), priors.OF_VALUE), np.empty(len(effects))
            errors64, weights64 = errors.astype(float), weights.astype(float)
            moves = ridge_pass(self._f, center, errors64, weights64, prior, effects, curves)
            self.margins += moves
            errors -= weights * moves
            self._start -= float((effects - before) @ center)
        self._move(0, self._own_level, errors, weights)

    def move_tastes(self) -> None:
        errors, weights = self.likelihood.errors_and_weights(self.margins, _CAUTION)
        own_variances = self._own_taste * self._has_tastes
        for column in range(1, len(self._x)):
            self._move(column, own_variances, errors, weights)

    def _move(self, column: int, own_variance: Any, errors: Floats, weights: Floats) -> None:
        """Move every weight on one of the visitor's columns."""
        x, own, curves = self._x[column], self._own[column], self._own_curves[column]
        slopes = np.empty(len(own))
        sum_by_offer(self._starts, x, errors, weights, slopes, curves)
        # The share of an offer's evidence that its own departure leaves for its attributes.
        left = 1 / (1 + curves * own_variance)
        slopes, curves = (slopes + curves * own) * left, curves * left
        fitted = self._variances[column], self._effects[column], self._curves[column]
        moves = ridge_pass(self._a, self._center, slopes, curves, *fitted)
        moved = own_variance * (slopes - curves * moves)
        move_by_offer(self._starts, x, moves + moved - own, errors, weights, self.margins)
        self._own[column] = moved

    def coast(self, earlier: list[Floats] | None) -> list[Floats]:
        """Go on the way that the last sweep went, and return where it ended.

        An offer that is shown to one kind of visitor has a level and tastes that are hard to tell
        apart. Steps of one at a time zigzag along that ridge, and momentum cuts across them.
        """
        parts: list[Floats] = [
            self.margins,
            self._effects,
            self._own,
            self._value_effects,
            self._doubt,
            self._start,
        ]
        now = [part.copy() for part in parts]
        for part, old in zip(parts, earlier or now, strict=True):
            part += _MOMENTUM * (part - old)
        return now

    def learn_variances(self) -> None:
        settled = 1 - 1 / (1 + self._own_curves[0] * self._own_level)
        squares = self._own[0] @ self._own[0]
        self._own_level = evidence_variance(
            squares, settled.sum(), priors.OWN_LEVEL, priors.OWN_STRENGTH
        )
        settled = 1 - 1 / (1 + self._own_curves[1:, self._has_tastes] * self._own_taste)
        squares = np.sum(self._own[1:] ** 2)
        self._own_taste = evidence_variance(
            squares, settled.sum(), priors.OWN_TASTE, priors.OWN_STRENGTH
        )
        settled = 1 - 1 / (1 + self._curves * self._variances)
        priors.learn_effect_variances(self._effects**2, settled, self._variables, self._variances)
        # The likelihood sees each offer's mean rate, which its doubt sets apart from its median.
        doubt = self.likelihood.skew * np.minimum(self._own_level * self._left(), 2.0)
        step = doubt - self._doubt
        common = float(step @ self._counts) / len(self.margins)
        self.margins += np.repeat(step - common, self._counts)
        self._doubt = doubt
        self._start -= common

    def _left(self) -> Floats:
        """The share of each level's prior variance that its offer's rows leave."""
        return np.asarray(1 / (1 + self._own_curves[0] * self._own_level))

    def pairs(self, stands_alone: bool) -> Pairs:
        value_effects, history_effects = np.split(self._value_effects, [-HISTORY_COLUMNS])
        tilts = self._values @ value_effects
        usual_tilt = float(tilts.mean())
        variances = 1 / (1 / self._variances[0] + self._curves[0])
        blank = np.zeros(LEVEL + len(self._x))
        blank[VARIANCE] = self._own_level + variances @ self._center**2
        blank[LEVEL:] = -self._effects @ self._center
        blank[LEVEL] += self._start + usual_tilt
        parts = (self._effects[:, 1:].T, variances[1:], self._center[1:])
        attributes = Attributes(
            self._attribute_scale, blank, *(np.array(part, "f4", order="C") for part in parts)
        )
        rows = self._attributes
        profiles = prior_profiles(attributes, rows.numbers, rows.starts, rows.flags)
        left, usual_history = self._left(), self._usual(self._history @ history_effects)
        inherited = profiles[:, VARIANCE] - self._own_level
        profiles[:, VARIANCE] = left * (self._own_level + left * inherited)
        profiles[:, LEVEL:] += self._own.T
        profiles[:, LEVEL] += self._doubt + usual_history
        if not stands_alone:
            profiles[:, USUAL_TILT] = np.where(
                self._counts, self._usual(tilts - usual_tilt), np.nan
            )
        blank[LEVEL] += self.likelihood.skew * min(self._own_level, 2.0)
        return Pairs(
            link=self.likelihood.link,
            unit=self.likelihood.unit,
            stands_alone=stands_alone,
            visitor=self._visitor,
            attributes=attributes,
            values=Values(self._value_scale, np.append(value_effects, -usual_tilt)),
            profiles=profiles,
            history_effects=history_effects,
            usual_history=usual_history.astype(np.float32),
        )

    def _usual(self, part: Floats) -> Floats:
        """Return, for each offer, the constant that gives the same mean rate as a part of its
        rows' margins."""
        likelihood, offers = self.likelihood, np.repeat(np.arange(len(self._counts)), self._counts)

        def total(values: Floats) -> Floats:
            return np.bincount(offers, likelihood.exposures * values, len(self._counts)) + 1e-12

        usual = total(part) / total(np.ones(len(part))) * (self._counts > 0)
        if likelihood.link != IDENTITY and part.any():
            wanted = total(likelihood.rates(self.margins))
            for _ in range(3):
                usual += np.log(
                    wanted / total(likelihood.rates(self.margins - part + usual[offers]))
                )
        return usual

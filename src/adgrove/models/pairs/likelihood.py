"""How likely each row's reward is, given its margin and its exposure."""

import math

import numpy as np

from adgrove.models.observations import Observations
from adgrove.models.pairs.pair_scoring import IDENTITY, LOG, LOGIT
from adgrove.runtime.arrays import Floats, Ints

_MOST_REFUNDED = 0.2  # Past this share of the positive amounts, a mean may well be negative.
_WIDEST_MARGIN = 15.0


class Likelihood:
    """A quasi-likelihood, which assumes only a reward's mean and how its variance follows that."""

    def __init__(self, data: Observations, order: Ints) -> None:
        gained, lost = data.rewards.clip(min=0).sum(), -data.rewards.clip(max=0).sum()
        if data.are_clicks:
            self.link, self.unit, self.start = LOGIT, 1.0, math.log(data.mean / (1 - data.mean))
        elif lost < _MOST_REFUNDED * gained:
            self.link, self.unit, self.start = LOG, data.mean, 0.0
        else:
            self.link, self.unit = IDENTITY, data.effect_size
            self.start = data.mean / self.unit
        # How far a unit of variance in the margin moves the mean reward, in margins. A low rate
        # can be far higher than it seems, but not far lower, so doubt raises its mean.
        self.skew = {LOGIT: 0.5 - data.mean, LOG: 0.5, IDENTITY: 0.0}[self.link]
        self._rewards = (data.rewards[order] / self.unit).astype(np.float32)
        self.exposures = data.exposure_of_rows[order].astype(np.float32)
        self._are_whole = data.exposures is None

    def rates(self, margins: Floats) -> Floats:
        """Return the reward of a whole showing, in units."""
        if self.link == IDENTITY:
            return margins
        odds = np.exp(np.clip(margins, -_WIDEST_MARGIN, _WIDEST_MARGIN))
        return odds if self.link == LOG else odds / (1 + odds)

    def errors_and_weights(self, margins: Floats, caution: float) -> tuple[Floats, Floats]:
        """Return each row's slope and curvature. No row alone pulls further than 1/`caution`."""
        rates, exposures = self.rates(margins), self.exposures
        expected = exposures * rates
        errors: Floats = self._rewards - expected
        weights: Floats
        if self.link == LOGIT:
            weights = expected * (1 - rates)
            if not self._are_whole:  # The miss of a partial row says less.
                share = (1 - rates) / (1 - np.minimum(exposures, 1) * rates)
                errors, weights = errors * share, weights * share
        else:
            weights = expected if self.link == LOG else exposures
            noise = np.float32(max(float(errors @ errors) / float(weights.sum()), 1e-3))
            errors, weights = errors / noise, weights / noise
        if self.link != IDENTITY:
            weights = np.maximum(weights, np.float32(caution) * np.abs(errors))
        return errors, weights

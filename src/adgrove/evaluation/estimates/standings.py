"""Each offer's rate, and which single offer is best."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import ndtri

from adgrove.evaluation.estimates.intervals import Z
from adgrove.evaluation.estimates.off_policy import is_binary, unseen_noise
from adgrove.evaluation.estimates.profit import Profit
from adgrove.evaluation.traffic import Traffic, Weighing
from adgrove.runtime.arrays import Bools, Floats
from adgrove.tables.logs.eligible_lists import Eligible

_MOST_STEPS = 200
_RIDGE = 1e-9  # What the meetings leave open, such as the overall level, stays as it is.


@dataclass(frozen=True)
class Standings:
    """For each offer: its mean reward if every eligible visitor saw it, with an interval."""

    rates: Floats
    lows: Floats
    highs: Floats
    strengths: Floats  # Profit, comparable between offers that are eligible for different rows.
    errors_below: Floats  # The strengths' standard errors, which few clicks make lopsided.
    errors_above: Floats

    @property
    def merits(self) -> Floats:
        """Strength less one error, so that luck on a few rows does not win."""
        return self.strengths - self.errors_below

    @property
    def best(self) -> int:
        return int(self.merits.argmax())

    def tied(self) -> Bools:
        """Mark the offers that the log cannot tell from the best, the best included.

        The best was picked from all the pairs of offers, so the level is shared among them.
        """
        pairs = len(self.rates) * (len(self.rates) - 1) / 2
        margins = ndtri(1 - 0.025 / pairs) * np.hypot(
            self.errors_above, self.errors_below[self.best]
        )
        return np.asarray(self.strengths[self.best] - self.strengths <= margins)


def standings_of(traffic: Traffic, profit: Profit) -> Standings:
    weights = traffic.sizes / traffic.propensities
    totals = np.maximum(traffic.by_offer(weights), 1e-300)
    rates: Floats = traffic.by_offer(weights * traffic.rewards) / totals
    if weighing := traffic.weighing:
        rates, lows, highs = _of_totals(traffic, weighing, weights / totals[traffic.offers], rates)
    else:
        lows, highs = _intervals(traffic, weights, totals, rates)
    levelled = rates if traffic.eligible is None else _levelled(traffic, traffic.eligible, rates)
    strengths = np.where(totals < 1, -np.inf, profit.of(levelled))  # Unseen offers are last.
    strengths[list(traffic.strays)] = -np.inf
    below, above = profit.value * (rates - lows) / Z, profit.value * (highs - rates) / Z
    if weighing:  # What moves all offers alike blurs their rates, but not their order.
        swings = Z * weighing.swing * rates
        lows, highs = (
            rates - np.hypot(rates - lows, swings),
            rates + np.hypot(highs - rates, swings),
        )
    return Standings(rates, lows, highs, strengths, below, above)


def _of_totals(
    traffic: Traffic, weighing: Weighing, shares: Floats, rates: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return the rates and their bounds. `shares` are the rows' weights within their offers."""
    variances = traffic.by_offer(np.square(shares) * weighing.noise)
    if traffic.visitors is not None:
        misses = shares * (traffic.rewards - rates[traffic.offers])
        variances = np.maximum(variances, _clustered_squares(traffic, misses))
    below = above = Z * np.sqrt(variances)
    if weighing.are_clicks:
        most = 1 / np.maximum(traffic.by_offer(np.square(shares) / weighing.exposures), 1e-300)
        by_variance = rates * (1 - rates) / np.maximum(variances, 1e-300)
        lows, highs = _wilson(rates, np.where(by_variance > 0, np.minimum(most, by_variance), most))
        below, above = rates - lows, highs - rates
    below, above = (np.hypot(side, Z * weighing.doubts * rates) for side in (below, above))
    own = weighing.advantages
    return rates / own, (rates - below) / own, (rates + above) / own


def _intervals(
    traffic: Traffic, weights: Floats, totals: Floats, rates: Floats
) -> tuple[Floats, Floats]:
    counts, squares = traffic.by_offer(), traffic.by_offer(np.square(weights))
    residuals = traffic.rewards - rates[traffic.offers]
    effective = np.maximum(np.square(totals) / np.maximum(squares, 1), 1e-9)
    seen = _clustered_squares(traffic, weights * residuals) / np.maximum(totals, 1) ** 2
    chances = np.maximum(traffic.chances(), 1)
    chance = 3 * np.sqrt(np.maximum(squares - np.square(totals) / chances, 0))
    typical = np.maximum(np.abs(rates), traffic.typical_reward)
    doubt = typical * np.maximum(chances - totals - chance, 0) / chances
    if is_binary(traffic.rewards):
        by_variance = np.where(seen > 1e-20, rates * (1 - rates) / np.maximum(seen, 1e-20), np.inf)
        lows, highs = _wilson(rates, np.minimum(effective, by_variance))
        return np.clip(lows - doubt, 0, rates), np.clip(highs + doubt, rates, 1)
    noise = traffic.by_offer(np.square(residuals)) / np.maximum(counts - 1, 1)
    noise += unseen_noise(traffic.rewards, counts.astype(int))
    margins = Z * np.sqrt(np.maximum(seen, noise / effective)) + doubt
    return rates - margins, rates + margins


def _clustered_squares(traffic: Traffic, values: Floats) -> Floats:
    if traffic.visitors is None:
        return traffic.by_offer(np.square(values))
    count = traffic.offer_count
    pairs, members = np.unique(traffic.visitors * count + traffic.offers, return_inverse=True)
    return np.bincount(pairs % count, np.square(np.bincount(members, values)), count).astype(float)


def _wilson(rates: Floats, rows: Floats) -> tuple[Floats, Floats]:
    middle = (rates * rows + Z**2 / 2) / (rows + Z**2)
    margin = Z * np.sqrt(np.maximum(rows * rates * (1 - rates), 0) + Z**2 / 4) / (rows + Z**2)
    return middle - margin, middle + margin


def _levelled(traffic: Traffic, eligible: Eligible, rates: Floats) -> Floats:
    """Compare offers only on the rows where they competed, by least squares.

    Otherwise an offer that is eligible only for keen visitors would look the best.
    """
    misses = traffic.sizes * (traffic.rewards - rates[traffic.offers]) / traffic.propensities
    present, chances = eligible.matrix(), traffic.chances()
    sizes, count = np.diff(eligible.starts), traffic.offer_count
    shares = eligible.by_list(traffic.sizes) / sizes
    leads = -(eligible.by_list(misses) / sizes) @ present

    def meetings(shifts: Floats) -> Floats:
        """Multiply by offers x offers of how often two met, which is too large to write out."""
        return np.asarray((1 + _RIDGE) * chances * shifts - (shares * (present @ shifts)) @ present)

    rounding = _RIDGE * float(np.linalg.norm(misses))
    operator = LinearOperator((count, count), meetings, dtype=float)
    return np.asarray(rates + cg(operator, leads, rtol=1e-6, atol=rounding, maxiter=_MOST_STEPS)[0])
